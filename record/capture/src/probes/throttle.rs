//! Holds the probes to a few percent of the run, by having the busiest taken out.
//!
//! Threads earn calls as time passes and spend them by firing probes. While there are calls to spend nothing is
//! throttled, so a short run is recorded whole, and so is a short burst in a long one.

use super::Counts;
use omnitrace_events::arena::Header;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A call costs about 20 ns in the thread and as much to decode, which may take its core: 2% at this rate.
const NANOSECONDS_PER_CALL: u64 = 2000;
const MOST_SAVED_CALLS: u64 = 1_000_000;
/// The rate is judged over at least this many calls.
const WINDOW_CALLS: u64 = 50_000;
/// It doubles up to this while the calls are spread too thinly to tell which functions make them, as in a compiler.
const LONGEST_WINDOW_CALLS: u64 = 16 * WINDOW_CALLS;
/// A function with fewer calls in a window is not what makes it expensive.
const FEWEST_CALLS: u64 = 16;

pub struct Throttle {
    saved_calls: u64,
    window_calls: u64,
    window_ns: u64,
    /// The count of all calls when the window began.
    window_start: u64,
    throttled: usize,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { saved_calls: MOST_SAVED_CALLS, window_calls: WINDOW_CALLS, window_ns: 0, window_start: 0, throttled: 0 }
    }
}

impl Throttle {
    /// What has fired during a pause does not count.
    pub fn resume(&mut self, counts: &Counts) {
        self.window_start = counts.fired;
    }

    /// Takes note that the threads have run for `elapsed_ns`. Returns the ids that it has told the processes to take out.
    pub fn choose(&mut self, elapsed_ns: u64, counts: &mut Counts, header: &Header) -> Vec<u32> {
        self.window_ns = self.window_ns.saturating_add(elapsed_ns);
        let spent = counts.fired - self.window_start;
        if spent < self.window_calls {
            return Vec::new();
        }
        self.window_start = counts.fired;
        let earned = std::mem::take(&mut self.window_ns) / NANOSECONDS_PER_CALL;
        // Threads that wait for us pass time too, and enough of them would earn more calls than we can take.
        let has_waited = std::mem::take(&mut counts.has_waited);
        let earned = if has_waited { earned.min(spent / 4) } else { earned };
        let mut recent = counts.take_recent(false);
        let left = (self.saved_calls + earned).checked_sub(spent);
        self.saved_calls = left.unwrap_or(0).min(MOST_SAVED_CALLS);
        if left.is_some() {
            self.window_calls = (self.window_calls / 2).max(WINDOW_CALLS);
            return Vec::new();
        }
        // Go well under the rate, so that this is not needed again at once.
        recent.sort_unstable_by(|a, b| b.cmp(a));
        let mut remaining: u64 = recent.iter().map(|(calls, _)| calls).sum();
        let hottest = recent.into_iter().take_while(|&(calls, _)| {
            remaining -= calls;
            calls >= FEWEST_CALLS && remaining + calls > earned / 2
        });
        let ids: Vec<_> = hottest
            .zip(&header.throttled[self.throttled..])
            .map(|((_, id), place)| {
                place.store(id, Relaxed);
                id
            })
            .collect();
        let window_calls = if remaining > earned { 2 * self.window_calls } else { self.window_calls / 2 };
        self.window_calls = window_calls.clamp(WINDOW_CALLS, LONGEST_WINDOW_CALLS);
        self.throttled += ids.len();
        header.throttled_count.store(self.throttled as u32, Release);
        ids
    }
}
