//! Holds the timeline to a rate, by steering the thinner's threshold.

use omnitrace_analysis::{Durations, Thinner};
use omnitrace_events::{Detail, Edge, Nanos, Sink, Track, category};

/// Of the slice budget, two fifths may be spent at once, so that a short run is whole. The rest is earned over this
/// many seconds, and a longer run goes on at that rate.
const EARNING_SECONDS: u64 = 600;
/// The threshold is set again after this many slices or this much time.
const WINDOW_SLICES: u64 = 20_000;
const WINDOW_NS: u64 = 250_000_000;

pub struct Volume {
    pub thinner: Thinner,
    pub highest_threshold_ns: u64,
    at_once: u64,
    per_second: u64,
    start: Nanos,
    window_start: Nanos,
    seen_before_window: u64,
}

impl Volume {
    pub fn new(slice_budget: u64) -> Self {
        let (start, at_once) = (omnitrace_sampling::now(), slice_budget * 2 / 5);
        Self {
            thinner: Thinner::new(|name| name.category() == category::HOST),
            highest_threshold_ns: 0,
            at_once,
            per_second: ((slice_budget - at_once) / EARNING_SECONDS).max(1),
            start,
            window_start: start,
            seen_before_window: 0,
        }
    }

    pub fn admit(&mut self, track: Track, edges: &[Edge], details: &[Detail], sink: &mut dyn Sink) {
        let Some(last) = edges.last() else { return };
        self.thinner.thin(track, edges, details, sink);
        let (seen, window_ns) = (self.thinner.kept + self.thinner.left_out, last.time.since(self.window_start));
        if seen - self.seen_before_window < WINDOW_SLICES && window_ns < WINDOW_NS {
            return;
        }
        let earned = |nanoseconds: u64| (nanoseconds / 1000).saturating_mul(self.per_second) / 1_000_000;
        let unspent = (self.at_once + earned(last.time.since(self.start))).saturating_sub(self.thinner.kept);
        // If the next window is like this one, it fits what it earns. Savings are spent by halves, so that the
        // detail fades and does not end abruptly.
        self.thinner.threshold_ns = self.thinner.durations.threshold_for(earned(window_ns) + unspent / 2);
        self.highest_threshold_ns = self.highest_threshold_ns.max(self.thinner.threshold_ns);
        self.thinner.durations = Durations::default();
        (self.window_start, self.seen_before_window) = (self.window_start.max(last.time), seen);
    }
}
