//! Works out which of a sender's messages each receive on one communicator got.
//!
//! Messages with the same source and tag go to receives in the order in which those were posted, whatever the order in
//! which they complete. So a receive's ordinal is open until every earlier one that may have matched such a message
//! (a wildcard, or one that is being cancelled) has completed.

use super::{ANY, Envelope};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// Once this many receives wait for an earlier one, that is given up.
const MOST_WAITING: usize = 4096;

/// Beyond this many sources and tags, each keeps only its count while no receive is posted for it.
const MANY_CHANNELS: usize = 1024;

/// Stands for a receive that has been posted, or for several in a row with the same source and tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    from: Envelope,
    serial: u64,
    messages: u64,
}

fn covers(wanted: Envelope, message: Envelope) -> bool {
    [ANY, message.rank].contains(&wanted.rank) && [ANY, message.tag].contains(&wanted.tag)
}

/// A receive without an ordinal that matches a message from exactly its channel.
struct Certain {
    serial: u64,
    messages: u64,
    /// Whether its completion is still to be seen.
    is_watched: bool,
}

/// The messages with one source and tag.
#[derive(Default)]
struct Channel {
    /// How many have their ordinals.
    count: u64,
    /// In the order in which they were posted.
    certain: VecDeque<Certain>,
}

impl Channel {
    fn place(&self, serial: u64) -> Result<usize, usize> {
        self.certain.binary_search_by_key(&serial, |certain| certain.serial)
    }

    #[inline]
    fn next_ordinal(&mut self, messages: u64) -> u64 {
        self.count = self.count.wrapping_add(messages);
        self.count.wrapping_sub(messages)
    }
}

/// Completed receives that have to wait for their ordinals are known by a `T`.
pub struct Inbox<T> {
    serials: u64,
    channels: FxHashMap<Envelope, Channel>,
    /// The receives without an ordinal that are not certain, by serial.
    uncertain: BTreeMap<u64, Ticket>,
    /// The certain ones that have completed.
    waiting: BTreeMap<u64, (Ticket, T)>,
    /// Those that have an ordinal and have not completed.
    ordinals: FxHashMap<u64, u64>,
    /// What receives may have matched that were never seen to complete. These channels can no longer be counted.
    lost: Vec<Envelope>,
    /// The receives that have waited, with their ordinals if those can be known, for the caller to take.
    pub matched: Vec<(T, Envelope, Option<u64>)>,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (serials, channels, uncertain, waiting, ordinals, lost, matched) = Default::default();
        Self { serials, channels, uncertain, waiting, ordinals, lost, matched }
    }
}

impl<T> Inbox<T> {
    #[inline]
    pub fn post(&mut self, from: Envelope, messages: u64) -> Ticket {
        self.serials += 1;
        let ticket = Ticket { from, serial: self.serials, messages };
        if from.rank != ANY && from.tag != ANY {
            let certain = Certain { serial: ticket.serial, messages, is_watched: true };
            self.channels.entry(from).or_default().certain.push_back(certain);
        } else {
            self.uncertain.insert(ticket.serial, ticket);
        }
        ticket
    }

    fn remove_certain(&mut self, ticket: Ticket) -> Option<Certain> {
        let channel = self.channels.get_mut(&ticket.from)?;
        channel.certain.remove(channel.place(ticket.serial).ok()?)
    }

    /// It may have been cancelled.
    pub fn doubt(&mut self, ticket: Ticket) {
        if self.remove_certain(ticket).is_some() {
            self.uncertain.insert(ticket.serial, ticket);
        }
    }

    /// Gives its ordinal, if it has one.
    fn remove(&mut self, ticket: Ticket) -> Option<u64> {
        let was_open = self.remove_certain(ticket).is_some() || self.uncertain.remove(&ticket.serial).is_some();
        if was_open { None } else { self.ordinals.remove(&ticket.serial) }
    }

    /// It matched nothing.
    pub fn withdraw(&mut self, ticket: Ticket) {
        self.remove(ticket);
        self.resolve();
    }

    /// It will match something, and nobody will tell what.
    pub fn abandon(&mut self, ticket: Ticket) {
        if let Some(channel) = self.channels.get_mut(&ticket.from)
            && let Ok(place) = channel.place(ticket.serial)
        {
            return channel.certain[place].is_watched = false;
        }
        if self.uncertain.contains_key(&ticket.serial) && !self.lost.contains(&ticket.from) {
            self.lost.push(ticket.from);
        }
        self.withdraw(ticket);
    }

    /// Gives the ordinal, or that it cannot be known. `None` if that is for [`Self::matched`] to tell.
    #[inline]
    pub fn complete(&mut self, ticket: Ticket, from: Envelope, wait: impl FnOnce() -> T) -> Option<Option<u64>> {
        let has_few_channels = self.channels.len() < MANY_CHANNELS;
        if self.uncertain.is_empty()
            && self.lost.is_empty()
            && let Some(channel) = self.channels.get_mut(&from)
            && channel.certain.pop_front_if(|first| first.serial == ticket.serial).is_some()
        {
            if !has_few_channels && channel.certain.is_empty() {
                channel.certain.shrink_to_fit();
            }
            return Some(Some(channel.next_ordinal(ticket.messages)));
        }
        self.complete_out_of_turn(ticket, from, wait)
    }

    #[inline(never)]
    fn complete_out_of_turn(
        &mut self,
        ticket: Ticket,
        from: Envelope,
        wait: impl FnOnce() -> T,
    ) -> Option<Option<u64>> {
        let settled @ Ticket { serial, messages, .. } = Ticket { from, ..ticket };
        if let Some(ordinal) = self.remove(ticket) {
            return Some(Some(ordinal));
        } else if self.waiting.is_empty() && self.obstacle(settled).is_none() {
            return Some(self.give_ordinal(settled));
        }
        let channel = self.channels.entry(from).or_default();
        let (Ok(place) | Err(place)) = channel.place(serial);
        channel.certain.insert(place, Certain { serial, messages, is_watched: false });
        self.waiting.insert(serial, (settled, wait()));
        self.resolve();
        if self.waiting.len() > MOST_WAITING {
            self.stop_waiting();
        }
        None
    }

    pub fn stop_waiting(&mut self) {
        while let Some(ticket) = self.waiting.values().find_map(|&(ticket, _)| self.obstacle(ticket)) {
            self.abandon(ticket);
        }
    }

    fn obstacle(&self, later: Ticket) -> Option<Ticket> {
        self.uncertain
            .range(..later.serial)
            .map(|(_, &earlier)| earlier)
            .find(|earlier| covers(earlier.from, later.from))
    }

    fn is_lost(&self, from: Envelope) -> bool {
        self.lost.iter().any(|&lost| covers(lost, from))
    }

    fn resolve(&mut self) {
        let mut next = 0;
        while let Some((&serial, &(ticket, _))) = self.waiting.range(next..).next() {
            next = serial + 1;
            if (self.is_lost(ticket.from) || self.obstacle(ticket).is_none())
                && let Some((_, receive)) = self.waiting.remove(&serial)
            {
                self.remove_certain(ticket);
                let ordinal = self.give_ordinal(ticket);
                self.matched.push((receive, ticket.from, ordinal));
            }
        }
    }

    /// The earlier receives from the same place get theirs first.
    fn give_ordinal(&mut self, ticket: Ticket) -> Option<u64> {
        (!self.is_lost(ticket.from)).then_some(())?;
        let channel = self.channels.entry(ticket.from).or_default();
        while let Some(earlier) = channel.certain.pop_front_if(|earlier| earlier.serial < ticket.serial) {
            let ordinal = channel.next_ordinal(earlier.messages);
            self.ordinals.extend(earlier.is_watched.then_some((earlier.serial, ordinal)));
        }
        Some(channel.next_ordinal(ticket.messages))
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
                let wanted = Envelope { rank: blur(message.rank), tag: blur(message.tag) };
                let ticket = inbox.post(wanted, if wanted == message { random.u64(1..4) } else { 1 });
                let is_cancelled = random.u8(..8) == 0;
                if is_cancelled {
                    inbox.doubt(ticket);
                } else {
                    let count = counts.entry(message).or_default();
                    expected.push((ticket.serial, message, Some(std::mem::replace(count, *count + ticket.messages))));
                }
                open.push((ticket, (!is_cancelled).then_some(message)));
            } else {
                match open.swap_remove(random.usize(..open.len())) {
                    (ticket, Some(message)) => {
                        let at_once = inbox.complete(ticket, message, || ticket.serial);
                        inbox.matched.extend(at_once.map(|ordinal| (ticket.serial, message, ordinal)));
                    }
                    (ticket, None) => inbox.withdraw(ticket),
                }
            }
        }
        inbox.matched.sort_by_key(|matched| matched.0);
        assert_eq!(inbox.matched, expected);
        assert!(inbox.channels.values().all(|channel| channel.certain.is_empty()));
        assert!(inbox.uncertain.is_empty() && inbox.ordinals.is_empty());
    }
}
