//! Works out which of a sender's messages each receive on one communicator got.
//!
//! Messages with the same source and tag go to receives in the order in which those were posted, whatever the order in
//! which they complete. So a receive's ordinal is open until every earlier one that may have matched such a message
//! (a wildcard, or one that is being cancelled) has completed.

use super::{ANY, Envelope};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Once this many receives wait for an earlier one, that is given up.
const MOST_WAITING: usize = 4096;

/// Stands for a receive that has been posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    from: Envelope,
    serial: u64,
}

fn covers(wanted: Envelope, message: Envelope) -> bool {
    [ANY, message.rank].contains(&wanted.rank) && [ANY, message.tag].contains(&wanted.tag)
}

/// Completed receives are known by a `T`.
pub struct Inbox<T> {
    serials: u64,
    /// Those without an ordinal that match a message from exactly there, and whether their completion will be seen.
    certain: BTreeMap<Ticket, bool>,
    /// The others without one, by serial.
    uncertain: BTreeMap<u64, Envelope>,
    /// The certain ones that have completed.
    waiting: BTreeMap<u64, (Envelope, T)>,
    /// Those that have an ordinal and have not completed.
    ordinals: FxHashMap<u64, u64>,
    counts: FxHashMap<Envelope, u64>,
    /// What receives may have matched that were never seen to complete. These channels can no longer be counted.
    lost: Vec<Envelope>,
    /// Completed receives with their ordinals, if those can be known, for the caller to take.
    pub matched: Vec<(T, Envelope, Option<u64>)>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (serials, certain, uncertain, waiting, ordinals, counts, lost, matched) = Default::default();
        Self { serials, certain, uncertain, waiting, ordinals, counts, lost, matched }
    }
}

impl<T> Inbox<T> {
    pub fn post(&mut self, from: Envelope) -> Ticket {
        self.serials += 1;
        let ticket = Ticket { from, serial: self.serials };
        if from.rank != ANY && from.tag != ANY {
            self.certain.insert(ticket, true);
        } else {
            self.uncertain.insert(ticket.serial, from);
        }
        ticket
    }

    /// It may have been cancelled.
    pub fn doubt(&mut self, ticket: Ticket) {
        self.uncertain.extend(self.certain.remove(&ticket).map(|_| (ticket.serial, ticket.from)));
    }

    /// Gives its ordinal, if it has one.
    fn remove(&mut self, ticket: Ticket) -> Option<u64> {
        let was_open = self.certain.remove(&ticket).is_some() || self.uncertain.remove(&ticket.serial).is_some();
        if was_open { None } else { self.ordinals.remove(&ticket.serial) }
    }

    /// It matched nothing.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.remove(ticket);
        self.resolve();
    }

    /// It will match something, and nobody will tell what.
    pub fn abandon(&mut self, ticket: Ticket) {
        if let Some(is_watched) = self.certain.get_mut(&ticket) {
            return *is_watched = false;
        }
        if self.uncertain.contains_key(&ticket.serial) && !self.lost.contains(&ticket.from) {
            self.lost.push(ticket.from);
        }
        self.withdraw(ticket);
    }

    pub fn complete(&mut self, ticket: Ticket, from: Envelope, receive: T) {
        let settled = Ticket { from, ..ticket };
        if let Some(ordinal) = self.remove(ticket) {
            self.matched.push((receive, from, Some(ordinal)));
        } else if self.waiting.is_empty() && self.obstacle(settled).is_none() {
            self.give_ordinal(settled, receive);
        } else {
            self.certain.insert(settled, false);
            self.waiting.insert(ticket.serial, (from, receive));
            self.resolve();
        }
        if self.waiting.len() > MOST_WAITING {
            self.stop_waiting();
        }
    }

    pub fn stop_waiting(&mut self) {
        let first_obstacle = |inbox: &Self| {
            inbox.waiting.iter().find_map(|(&serial, &(from, _))| inbox.obstacle(Ticket { from, serial }))
        };
        while let Some(ticket) = first_obstacle(self) {
            self.abandon(ticket);
        }
    }

    fn obstacle(&self, later: Ticket) -> Option<Ticket> {
        let mut earlier = self.uncertain.range(..later.serial).map(|(&serial, &from)| Ticket { from, serial });
        earlier.find(|earlier| covers(earlier.from, later.from))
    }

    fn is_lost(&self, from: Envelope) -> bool {
        self.lost.iter().any(|&lost| covers(lost, from))
    }

    fn resolve(&mut self) {
        let mut next = 0;
        while let Some((&serial, &(from, _))) = self.waiting.range(next..).next() {
            let ticket = Ticket { from, serial };
            next = serial + 1;
            if (self.is_lost(from) || self.obstacle(ticket).is_none())
                && let Some((_, receive)) = self.waiting.remove(&serial)
            {
                self.certain.remove(&ticket);
                self.give_ordinal(ticket, receive);
            }
        }
    }

    /// The earlier receives from the same place get theirs first.
    fn give_ordinal(&mut self, ticket: Ticket, receive: T) {
        let ordinal = (!self.is_lost(ticket.from)).then(|| {
            let count = self.counts.entry(ticket.from).or_default();
            for (earlier, is_watched) in self.certain.extract_if(Ticket { serial: 0, ..ticket }..ticket, |_, _| true) {
                self.ordinals.extend(is_watched.then_some((earlier.serial, *count)));
                *count += 1;
            }
            std::mem::replace(count, *count + 1)
        });
        self.matched.push((receive, ticket.from, ordinal));
    }
}

/// Messages are matched as the standard says, and the receives then complete in a random order.
#[test]
fn each_receive_gets_its_message_s_ordinal_in_any_order_of_completion() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..2000 {
        let mut inbox = Inbox::default();
        let (mut counts, mut open, mut expected) = (FxHashMap::<Envelope, u64>::default(), Vec::new(), Vec::new());
        let mut to_post = random.usize(1..30);
        while to_post + open.len() > 0 {
            if to_post > 0 && (open.is_empty() || random.u8(..3) > 0) {
                to_post -= 1;
                let message = Envelope { rank: random.i32(0..2), tag: random.i32(0..2) };
                let mut blur = |exact| if random.u8(..4) == 0 { ANY } else { exact };
                let ticket = inbox.post(Envelope { rank: blur(message.rank), tag: blur(message.tag) });
                let is_cancelled = random.u8(..8) == 0;
                if is_cancelled {
                    inbox.doubt(ticket);
                } else {
                    let count = counts.entry(message).or_default();
                    expected.push((ticket.serial, message, Some(std::mem::replace(count, *count + 1))));
                }
                open.push((ticket, (!is_cancelled).then_some(message)));
            } else {
                match open.swap_remove(random.usize(..open.len())) {
                    (ticket, Some(message)) => inbox.complete(ticket, message, ticket.serial),
                    (ticket, None) => inbox.withdraw(ticket),
                }
            }
        }
        inbox.matched.sort_by_key(|matched| matched.0);
        assert_eq!(inbox.matched, expected);
        assert!(inbox.certain.is_empty() && inbox.uncertain.is_empty() && inbox.ordinals.is_empty());
    }
}
