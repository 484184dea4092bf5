//! Holds the timeline to a rate, by steering the thinner's threshold.
//!
//! Capture bounds most API calls before they get here. Those that it cannot add up, such as regions or the MPI calls of
//! several threads, are thinned like functions, but keep the same windows of full detail.

use omnitrace_analysis::{Durations, Thinner};
use omnitrace_apis::summary::{Allowance, Budget, ProcessAllowance};
use omnitrace_events::{Detail, Edge, Event, Name, NameTable, Nanos, Sink, Track, category};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Of the slice budget, two fifths may be spent at once, so that a short run is whole. The rest is earned over this
/// many seconds, and a longer run goes on at that rate.
const EARNING_SECONDS: u64 = 600;
/// The threshold is set again after this many slices or this much time.
const WINDOW_SLICES: u64 = 20_000;
const WINDOW_NS: u64 = 250_000_000;

/// What the volumes of all of a run's shards draw on.
struct Account {
    at_once: u64,
    per_second: u64,
    start: Nanos,
    kept: AtomicU64,
    /// How many shards have had enough slices to need a threshold.
    busy_shards: AtomicU64,
    windows: Arc<ProcessAllowance>,
}

pub struct Volume {
    pub thinner: Thinner,
    pub highest_threshold_ns: u64,
    account: Arc<Account>,
    is_busy: bool,
    window_start: Nanos,
    kept_before_window: u64,
    seen_before_window: u64,
    is_api: NameTable<Option<bool>>,
    allowances: FxHashMap<Track, Allowance>,
}

impl Volume {
    pub fn new(slice_budget: u64, budget: Budget) -> Self {
        let at_once = slice_budget * 2 / 5;
        let per_second = ((slice_budget - at_once) / EARNING_SECONDS).max(1);
        // A window that capture has let through must not be cut short here.
        let windows = ProcessAllowance::new(Budget { per_window: 2 * budget.per_window, ..budget });
        let (kept, busy_shards) = Default::default();
        Self::drawing_on(Arc::new(Account { at_once, per_second, start: budget.start, kept, busy_shards, windows }))
    }

    fn drawing_on(account: Arc<Account>) -> Self {
        let (thinner, window_start) = (Thinner::new(may_thin), account.start);
        let (highest_threshold_ns, is_busy, kept_before_window, seen_before_window, is_api, allowances) =
            Default::default();
        Self {
            thinner,
            highest_threshold_ns,
            account,
            is_busy,
            window_start,
            kept_before_window,
            seen_before_window,
            is_api,
            allowances,
        }
    }

    /// For another shard.
    pub fn branch(&self) -> Self {
        Self::drawing_on(Arc::clone(&self.account))
    }

    pub fn admit(&mut self, track: Track, edges: &[Edge], details: &[Detail], sink: &mut dyn Sink) {
        let (Some(last), account) = (edges.last(), &self.account) else { return };
        let allowance = self.allowances.entry(track).or_insert_with(|| Allowance::new(Arc::clone(&account.windows)));
        let is_in_window = |&Edge { time, name, .. }: &Edge| {
            *self.is_api.entry(name).get_or_insert_with(|| !category::is_timed(name.category()) && may_thin(name))
                && allowance.admit(time)
        };
        self.thinner.thin_except(track, edges, details, is_in_window, sink);
        let (seen, window_ns) = (self.thinner.kept + self.thinner.left_out, last.time.since(self.window_start));
        if seen - self.seen_before_window < WINDOW_SLICES && window_ns < WINDOW_NS {
            return;
        }
        if seen >= WINDOW_SLICES && !std::mem::replace(&mut self.is_busy, true) {
            account.busy_shards.fetch_add(1, Relaxed);
        }
        let newly_kept = self.thinner.kept - std::mem::replace(&mut self.kept_before_window, self.thinner.kept);
        let kept = account.kept.fetch_add(newly_kept, Relaxed) + newly_kept;
        let earned = |nanoseconds: u64| (nanoseconds / 1000).saturating_mul(account.per_second) / 1_000_000;
        let unspent = (account.at_once + earned(last.time.since(account.start))).saturating_sub(kept);
        // If the next window is like this one, it fits what it earns. Savings are spent by halves, so that the
        // detail fades and does not end abruptly.
        let allowed = (earned(window_ns) + unspent / 2) / account.busy_shards.load(Relaxed).max(1);
        self.thinner.threshold_ns = self.thinner.durations.threshold_for(allowed);
        self.highest_threshold_ns = self.highest_threshold_ns.max(self.thinner.threshold_ns);
        self.thinner.durations = Durations::default();
        (self.window_start, self.seen_before_window) = (self.window_start.max(last.time), seen);
    }

    /// Forgets the tracks that end with `event`, if it is the end of a thread or a process.
    pub fn end_tracks(&mut self, event: Event<'_>) {
        self.thinner.end_tracks(event);
        omnitrace_analysis::forget_ended_tracks(&mut self.allowances, event);
    }
}

/// The work of GPUs, and the calls that ask for it, are all kept, as the tables of kernels are made from the timeline.
fn may_thin(name: Name) -> bool {
    let category = name.category();
    !(name.role().is_on_gpu()
        || category == category::TRACER
        || omnitrace_apis::GPU_CALL_CATEGORIES.contains(&category))
}
