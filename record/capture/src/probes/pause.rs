//! Makes probes cheap while the recording is paused.
//!
//! Functions that are called rarely are still followed, so that a window opens with the frames that are open by then.
//! The others are marked in a table that probes look at before they read the clock.

use super::{Counts, IGNORED_IN_PAUSE, set_ignored};
use omnitrace_events::Nanos;
use omnitrace_events::arena::{Header, IGNORED_CAPACITY};

/// A function that is called more often than this is ignored.
const NANOSECONDS_PER_CALL: u64 = 200_000;
/// The rate is judged over at least this many calls of all functions, and this many of the one.
const WINDOW_CALLS: u64 = 2000;
const FEWEST_CALLS: u64 = 16;

pub struct Pause {
    /// When it began, if there is one now.
    since: Option<Nanos>,
    /// By id, modulo its length. It is kept for the next pause.
    is_ignored: Vec<bool>,
    window_start: (Nanos, u64),
}

impl Default for Pause {
    fn default() -> Self {
        Self { since: None, is_ignored: vec![false; IGNORED_CAPACITY], window_start: (Nanos(0), 0) }
    }
}

impl Pause {
    pub fn is_on(&self) -> bool {
        self.since.is_some()
    }

    pub fn set(&mut self, since: Option<Nanos>, counts: &mut Counts, header: &Header) {
        (self.since, self.window_start) = (since, (since.unwrap_or_default(), counts.fired));
        counts.take_recent(true);
        for id in (0..IGNORED_CAPACITY).filter(|&id| self.is_ignored[id]) {
            set_ignored(header, id, IGNORED_IN_PAUSE, since.is_some());
        }
    }

    /// Records up to `time` have been read. Returns the ids of the further functions that are now ignored.
    pub fn review(&mut self, time: Nanos, counts: &mut Counts, header: &Header) -> Vec<u32> {
        let (start, fired_before) = self.window_start;
        if counts.fired - fired_before < WINDOW_CALLS {
            return Vec::new();
        }
        self.window_start = (time.max(start), counts.fired);
        let most_calls = FEWEST_CALLS.max(time.since(start) / NANOSECONDS_PER_CALL);
        let hot = counts.take_recent(true).into_iter().filter(|&(calls, _)| calls > most_calls);
        let mark = |(_, id): (u64, u32)| {
            self.is_ignored[id as usize % IGNORED_CAPACITY] = true;
            set_ignored(header, id as usize, IGNORED_IN_PAUSE, true);
            id
        };
        hot.map(mark).collect()
    }
}
