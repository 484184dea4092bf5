//! Holds the probes to a few percent of the run, by switching the busiest off.
//!
//! Threads earn calls as time passes and spend them by firing probes. While there are calls to spend nothing is
//! throttled, so a short run is recorded whole, and so is a short burst in a long one.
//!
//! Code that has been put back cannot be patched again while threads run in it. So a function that was only one of many
//! busy ones is first ignored for a while, which can be undone: it may have been busy only during the program's start.

use super::{Counts, IGNORED_BY_THROTTLE, set_ignored};
use omnitrace_events::Nanos;
use omnitrace_events::arena::{Header, IGNORED_CAPACITY};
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
/// A function that makes one in so many of all calls is taken out at once, as even ignored probes would slow it.
const DOMINANT_SHARE: u64 = 32;
/// For how long a function is ignored the first time, and the second. The third time its probes are taken out.
const IGNORED_FOR_NS: [u64; 2] = [100_000_000, 400_000_000];

/// Whether no two functions share a flag, so that ignoring one leaves the others alone.
fn has_own_flags(header: &Header) -> bool {
    (header.id_count.load(Relaxed) as usize) < IGNORED_CAPACITY
}

pub struct Throttle {
    saved_calls: u64,
    window_calls: u64,
    window_ns: u64,
    /// The count of all calls when the window began.
    window_start: u64,
    taken_out: usize,
    /// The ids that are ignored, each with the time at which it is to be restored.
    ignored: Vec<(Nanos, u32)>,
}

impl Throttle {
    pub fn new() -> Self {
        let (window_ns, window_start, taken_out, ignored) = Default::default();
        Self { saved_calls: MOST_SAVED_CALLS, window_calls: WINDOW_CALLS, window_ns, window_start, taken_out, ignored }
    }

    /// What has fired during a pause does not count.
    pub fn resume(&mut self, counts: &Counts) {
        self.window_start = counts.fired;
    }

    /// Whether the function is only ignored for a while.
    pub fn will_restore(&self, id: u32) -> bool {
        self.ignored.iter().any(|&(_, ignored)| ignored == id)
    }

    /// Switches the functions on again whose time is up, and returns their ids.
    pub fn restore(&mut self, time: Nanos, counts: &mut Counts, header: &Header) -> Vec<u32> {
        let is_overdue = !has_own_flags(header);
        let restore = |(_, id): (_, u32)| {
            set_ignored(header, id as usize, IGNORED_BY_THROTTLE, false);
            counts.by_id[id as usize].is_off = false;
            id
        };
        self.ignored.extract_if(.., |(due, _)| *due <= time || is_overdue).map(restore).collect()
    }

    /// Returns whether there was room to tell the processes.
    fn switch_off(&mut self, id: u32, is_dominant: bool, time: Nanos, counts: &mut Counts, header: &Header) -> bool {
        let may_ignore = !is_dominant && has_own_flags(header);
        let count = &mut counts.by_id[id as usize];
        if let Some(ignored_ns) = IGNORED_FOR_NS.get(usize::from(count.times_off)).filter(|_| may_ignore) {
            set_ignored(header, id as usize, IGNORED_BY_THROTTLE, true);
            self.ignored.push((Nanos(time.0 + ignored_ns), id));
        } else if let Some(place) = header.throttled.get(self.taken_out) {
            place.store(id, Relaxed);
            self.taken_out += 1;
        } else {
            return false;
        }
        (count.is_throttled, count.is_off, count.times_off) = (true, true, count.times_off + 1);
        true
    }

    /// Takes note that the threads have run for `elapsed_ns`. Returns the ids that it has switched off.
    pub fn choose(&mut self, time: Nanos, elapsed_ns: u64, counts: &mut Counts, header: &Header) -> Vec<u32> {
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
        let is_off =
            |&(calls, id): &(u64, u32)| self.switch_off(id, calls >= spent / DOMINANT_SHARE, time, counts, header);
        let ids: Vec<_> = hottest.filter(is_off).map(|(_, id)| id).collect();
        let window_calls = if remaining > earned { 2 * self.window_calls } else { self.window_calls / 2 };
        self.window_calls = window_calls.clamp(WINDOW_CALLS, LONGEST_WINDOW_CALLS);
        header.throttled_count.store(self.taken_out as u32, Release);
        ids
    }
}
