//! Finds out how many cores could decode without taking time from the program.
//!
//! A thread of idle priority would find them by itself. But it would starve on a full node with the decoder's state and
//! the allocator's locks in its hands, and it would still use up a container's CPU quota.

use omnitrace_events::{Nanos, Task};
use omnitrace_log::Schedule;
use omnitrace_sampling::now;
use omnitrace_sampling::perf::own_cpus;
use omnitrace_sampling::procfs::{Polled, idle_ns, schedule_of};

/// The kernel counts idle time in hundredths of a second.
const SHORTEST_INTERVAL_NS: u64 = 60_000_000;
/// A core still counts as spare if this much of it is busy, as capture may well be what runs there.
const TAKEN_BY_CAPTURE: f64 = 0.65;

struct Reading {
    time: Nanos,
    idle_ns: u64,
    own: Schedule,
}

/// It belongs to the thread that decodes.
pub struct SpareCores {
    cpus: Vec<u32>,
    /// How many of them a CPU quota keeps idle.
    forbidden: usize,
    schedule_file: Polled,
    latest: Option<Reading>,
    pub count: usize,
}

impl SpareCores {
    pub fn new() -> Self {
        let cpus = own_cpus();
        let forbidden = cpus.len().saturating_sub(std::thread::available_parallelism().map_or(1, usize::from));
        let mut spare = Self { cpus, forbidden, schedule_file: Polled::default(), latest: None, count: 0 };
        spare.update();
        spare
    }

    /// It does nothing if it was called a moment ago.
    pub fn update(&mut self) {
        let time = now();
        if self.latest.as_ref().is_some_and(|latest| time.since(latest.time) < SHORTEST_INTERVAL_NS) {
            return;
        }
        let task = Task { pid: std::process::id(), tid: rustix::thread::gettid().as_raw_pid() as u32 };
        let own = schedule_of(task, &mut self.schedule_file).unwrap_or_default();
        let reading = Reading { time, idle_ns: idle_ns(&self.cpus).unwrap_or(0), own };
        if let Some(before) = &self.latest {
            self.count = spare_between(before, &reading, self.count).saturating_sub(self.forbidden);
        }
        self.latest = Some(reading);
    }
}

/// Decoding has been using `in_use` cores. They count as spare unless it had to compete for them.
fn spare_between(before: &Reading, after: &Reading, in_use: usize) -> usize {
    let Schedule { running_ns, queued_ns, .. } = after.own.since(before.own);
    let has_competed = queued_ns > running_ns * 2 / 3;
    let own_ns = if has_competed { 0 } else { running_ns * in_use as u64 };
    let spare_ns = after.idle_ns.saturating_sub(before.idle_ns) + own_ns;
    (spare_ns as f64 / after.time.since(before.time) as f64 + TAKEN_BY_CAPTURE) as usize
}

#[test]
fn a_core_that_decoding_has_to_itself_stays_spare_and_one_that_it_shares_does_not() {
    let reading = |[time, idle_ns, running_ns, queued_ns]: [u64; 4]| Reading {
        time: Nanos(time),
        idle_ns,
        own: Schedule { running_ns, queued_ns, turns: 0 },
    };
    let spare = |after, in_use| spare_between(&reading([0; 4]), &reading(after), in_use);
    assert_eq!([spare([100, 4, 0, 0], 0), spare([100, 290, 0, 0], 0)], [0, 3]);
    assert_eq!([spare([100, 0, 85, 15], 1), spare([100, 0, 50, 50], 1)], [1, 0]);
}
