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

struct Posted {
    from: Envelope,
    /// Whether it matches a message from exactly there.
    is_certain: bool,
    /// Whether its completion will be seen.
    is_watched: bool,
}

fn covers(wanted: Envelope, message: Envelope) -> bool {
    [ANY, message.rank].contains(&wanted.rank) && [ANY, message.tag].contains(&wanted.tag)
}

/// Receives are known by their serial numbers, and completed ones also by a `T`.
pub struct Inbox<T> {
    serials: u64,
    /// Those without an ordinal.
    posted: BTreeMap<u64, Posted>,
    /// Those of them that have completed.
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
        let (serials, posted, waiting, ordinals, counts, lost, matched) = Default::default();
        Self { serials, posted, waiting, ordinals, counts, lost, matched }
    }
}

impl<T> Inbox<T> {
    pub fn post(&mut self, from: Envelope) -> u64 {
        self.serials += 1;
        let is_certain = from.rank != ANY && from.tag != ANY;
        self.posted.insert(self.serials, Posted { from, is_certain, is_watched: true });
        self.serials
    }

    /// It may have been cancelled.
    pub fn doubt(&mut self, serial: u64) {
        self.posted.get_mut(&serial).into_iter().for_each(|posted| posted.is_certain = false);
    }

    /// It matched nothing.
    pub fn withdraw(&mut self, serial: u64) {
        self.posted.remove(&serial);
        self.ordinals.remove(&serial);
        self.resolve();
    }

    /// It will match something, and nobody will tell what.
    pub fn abandon(&mut self, serial: u64) {
        self.ordinals.remove(&serial);
        match self.posted.get_mut(&serial) {
            Some(posted) if posted.is_certain => posted.is_watched = false,
            Some(&mut Posted { from, .. }) => {
                self.lost.extend((!self.lost.contains(&from)).then_some(from));
                self.withdraw(serial);
            }
            None => {}
        }
    }

    pub fn complete(&mut self, serial: u64, from: Envelope, receive: T) {
        if let Some(ordinal) = self.ordinals.remove(&serial) {
            return self.matched.push((receive, from, Some(ordinal)));
        }
        self.posted.insert(serial, Posted { from, is_certain: true, is_watched: false });
        self.waiting.insert(serial, (from, receive));
        self.resolve();
        if self.waiting.len() > MOST_WAITING {
            self.stop_waiting();
        }
    }

    pub fn stop_waiting(&mut self) {
        let first_obstacle =
            |inbox: &Self| inbox.waiting.iter().find_map(|(&serial, &(from, _))| inbox.obstacle(serial, from));
        while let Some(serial) = first_obstacle(self) {
            self.abandon(serial);
        }
    }

    fn obstacle(&self, serial: u64, from: Envelope) -> Option<u64> {
        let mut earlier = self.posted.range(..serial);
        earlier.find(|(_, posted)| !posted.is_certain && covers(posted.from, from)).map(|(&serial, _)| serial)
    }

    fn resolve(&mut self) {
        let mut next = 0;
        while let Some((&serial, &(from, _))) = self.waiting.range(next..).next() {
            next = serial + 1;
            let is_lost = self.lost.iter().any(|&lost| covers(lost, from));
            if is_lost || self.obstacle(serial, from).is_none() {
                self.posted.remove(&serial);
                let ordinal = (!is_lost).then(|| self.count_up_to(serial, from));
                self.matched.extend(self.waiting.remove(&serial).map(|(_, receive)| (receive, from, ordinal)));
            }
        }
    }

    /// Gives ordinals to the earlier receives from the same place, and returns the next.
    fn count_up_to(&mut self, serial: u64, from: Envelope) -> u64 {
        let count = self.counts.entry(from).or_default();
        for (earlier, posted) in self.posted.extract_if(..serial, |_, posted| posted.from == from) {
            self.ordinals.extend(posted.is_watched.then_some((earlier, *count)));
            *count += 1;
        }
        std::mem::replace(count, *count + 1)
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
                let serial = inbox.post(Envelope { rank: blur(message.rank), tag: blur(message.tag) });
                let is_cancelled = random.u8(..8) == 0;
                if is_cancelled {
                    inbox.doubt(serial);
                } else {
                    let count = counts.entry(message).or_default();
                    expected.push((serial, message, Some(std::mem::replace(count, *count + 1))));
                }
                open.push((serial, (!is_cancelled).then_some(message)));
            } else {
                match open.swap_remove(random.usize(..open.len())) {
                    (serial, Some(message)) => inbox.complete(serial, message, serial),
                    (serial, None) => inbox.withdraw(serial),
                }
            }
        }
        inbox.matched.sort_by_key(|matched| matched.0);
        assert_eq!(inbox.matched, expected);
        assert!(inbox.posted.is_empty() && inbox.ordinals.is_empty());
    }
}
