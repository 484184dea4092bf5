//! How many calls a thread may record one by one, and when.
//!
//! It starts with enough for a run of a few seconds. Beyond that it gets more only at the start of a window, so all
//! threads and ranks record the same moments. Windows become rarer as the run gets older.

use omnitrace_events::{DetailWindows, Nanos};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A thread draws on its process's first calls in steps of this many, so that threads rarely meet there.
const STEP: u64 = 1024;
/// However many threads share a window, each gets enough to show a few turns of its loop.
const FEWEST_PER_WINDOW: u64 = 256;
/// A run uses every window up to this age, and from then on half as many each time that its age doubles.
const YOUTH_SECONDS: u64 = 64;
const LONGEST_SPACING: u64 = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Budget {
    pub windows: DetailWindows,
    pub start: Nanos,
    /// The calls that a thread may record before it is held to windows, and that all threads of a process may.
    pub first_of_thread: u64,
    pub first_of_process: u64,
    /// For all threads of a process.
    pub per_window: u64,
}

impl Budget {
    /// For a timeline that is to have about that many slices.
    pub fn new(slices: u64, windows: DetailWindows, start: Nanos) -> Self {
        Self {
            windows,
            start,
            first_of_thread: slices / 5,
            first_of_process: slices * 3 / 5,
            per_window: slices / 1000,
        }
    }

    /// When the first window after `time` starts. A run of another age has all of these windows, or some of them.
    fn next_window(&self, time: Nanos) -> Nanos {
        let age_seconds = time.since(self.start) / 1_000_000_000;
        let spacing = (age_seconds / YOUTH_SECONDS + 1).next_power_of_two().min(LONGEST_SPACING);
        self.windows.start((self.windows.latest(time) + 1).next_multiple_of(spacing))
    }
}

pub struct ProcessAllowance {
    budget: Budget,
    first_calls_left: AtomicU64,
    /// How many live threads have needed more than a window gave them.
    busy_threads: AtomicU32,
}

impl ProcessAllowance {
    pub fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self { budget, first_calls_left: budget.first_of_process.into(), busy_threads: 0.into() })
    }
}

pub struct Allowance {
    process: Arc<ProcessAllowance>,
    calls: u64,
    first_calls_left: u64,
    next_window: Nanos,
    is_busy: bool,
}

impl Allowance {
    pub fn new(process: Arc<ProcessAllowance>) -> Self {
        let first_calls_left = process.budget.first_of_thread;
        Self { process, calls: 0, first_calls_left, next_window: Nanos(0), is_busy: false }
    }

    /// Says whether a call that begins at `time` may be recorded, and counts it if so.
    #[inline(always)]
    pub fn admit(&mut self, time: Nanos) -> bool {
        if time >= self.next_window || self.calls == 0 && self.first_calls_left > 0 {
            self.top_up(time);
        }
        let is_admitted = self.calls > 0;
        self.calls -= u64::from(is_admitted);
        is_admitted
    }

    /// Whether [`Self::admit`] is sure to refuse.
    #[inline(always)]
    pub fn is_spent(&self, time: Nanos) -> bool {
        self.calls | self.first_calls_left == 0 && time < self.next_window
    }

    #[cold]
    fn top_up(&mut self, time: Nanos) {
        let ProcessAllowance { budget, first_calls_left, busy_threads } = &*self.process;
        if time >= self.next_window {
            let share = budget.per_window / u64::from(busy_threads.load(Relaxed).max(1));
            self.calls = self.calls.max(share).max(FEWEST_PER_WINDOW);
            self.next_window = budget.next_window(time);
            return;
        }
        if !std::mem::replace(&mut self.is_busy, true) {
            busy_threads.fetch_add(1, Relaxed);
        }
        let wanted = STEP.min(self.first_calls_left);
        self.calls = first_calls_left.update(Relaxed, Relaxed, |left| left.saturating_sub(wanted)).min(wanted);
        self.first_calls_left = if self.calls == 0 { 0 } else { self.first_calls_left - self.calls };
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.process.busy_threads.fetch_sub(self.is_busy.into(), Relaxed);
    }
}

#[test]
fn threads_of_different_pace_and_age_record_the_same_moments_and_no_more_than_they_may() {
    const SECOND: u64 = 1_000_000_000;
    let windows = DetailWindows { wall_offset_ns: 1_800_000_000 * SECOND as i64 };
    let window_starts = |start: u64, step_ns: u64| {
        let mut allowance = Allowance::new(ProcessAllowance::new(Budget::new(500_000, windows, Nanos(start))));
        let admitted = (start / step_ns..600 * SECOND / step_ns).filter(|call| allowance.admit(Nanos(call * step_ns)));
        let admitted: Vec<_> = admitted.collect();
        let runs: Vec<_> = admitted.chunk_by(|a, b| a + 1 == *b).collect();
        assert!(runs[0].len() > 100_000 && runs[1..].iter().all(|run| run.len() <= 500));
        Vec::from_iter(runs[1..].iter().map(|run| {
            let (time, window) = (Nanos(run[0] * step_ns), windows.latest(Nanos(run[0] * step_ns)));
            assert!(time.since(windows.start(window)) < step_ns);
            window
        }))
    };
    let (older, younger) = (window_starts(0, 100_000), window_starts(5 * SECOND, 170_000));
    assert!((100..200).contains(&older.len()), "{}", older.len());
    assert!(older.iter().filter(|&&window| window >= younger[0]).all(|window| younger.contains(window)));
}
