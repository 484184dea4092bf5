//! The thread that reads perf's rings and /proc. It is not the one that drains the probes' buffers, because reading a
//! large library's tables must not make the program wait.

use crate::interpreter::Interpreter;
use crate::metrics::{DeviceMetrics, Machine};
use crate::{Mapping, Observation, Options, Trampolines, now, truncation, until_shared_tick};
use omnitrace_events::Nanos;
use omnitrace_events::timer::TimerSample;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

/// The longest that a sample waits in a ring. The longer, the likelier a deep stack is to have changed meanwhile.
/// The shorter, the more often the program loses its core and its caches to us.
const LONGEST_SLEEP_NS: u64 = 40_000_000;
/// Without perf, a process's mappings have to be read while it still has them.
const LONGEST_SLEEP_WITHOUT_PERF_NS: u64 = 20_000_000;
/// Observations are gathered for this long, however often we wake.
const REPORT_INTERVAL_NS: u64 = 10_000_000;
/// How often the time in the kernel is read if the metrics are not.
const USAGE_INTERVAL_NS: u64 = 40_000_000;
/// With many threads, /proc is read less often: the usage for about 1% of a core, and blocked threads for 5%.
const USAGE_INTERVAL_PER_THREAD_NS: u64 = 2_000_000;
const BLOCKED_INTERVAL_PER_THREAD_NS: u64 = 300_000;

enum Request {
    Mappings(u32, Vec<Mapping>),
    Trampolines(Trampolines),
    TimerSample(TimerSample, Vec<u8>),
}

/// For other threads to tell the observer things.
#[derive(Clone)]
pub struct ObserverHandle {
    requests: mpsc::Sender<Request>,
    /// Whether there is no perf to tell of them.
    pub needs_mappings: bool,
}

impl ObserverHandle {
    /// In case there is no perf to tell of a process and its mappings.
    pub fn set_mappings(&self, pid: u32, mappings: Vec<Mapping>) {
        let _ = self.requests.send(Request::Mappings(pid, mappings));
    }

    /// To be called before any process maps them.
    pub fn add_trampolines(&self, trampolines: Trampolines) {
        let _ = self.requests.send(Request::Trampolines(trampolines));
    }

    pub fn add_timer_sample(&self, sample: TimerSample, stack: Vec<u8>) {
        let _ = self.requests.send(Request::TimerSample(sample, stack));
    }
}

pub struct Observer {
    pub handle: ObserverHandle,
    stop: OwnedFd,
    thread: JoinHandle<()>,
}

impl Observer {
    /// `report` gets the observations in batches, in time order.
    pub fn spawn(options: Options, report: impl FnMut(Vec<Observation>) + Send + 'static) -> io::Result<Self> {
        let (sender, requests) = mpsc::channel();
        let handle = ObserverHandle { requests: sender, needs_mappings: options.rings.is_none() };
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        let stopped = stop.try_clone()?;
        let thread = std::thread::Builder::new()
            .name("observer".into())
            .spawn(move || observe(options, &requests, &stopped, report))?;
        Ok(Self { handle, stop, thread })
    }

    /// Returns once everything up to now has been reported.
    pub fn finish(self) {
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

/// Something to do at intervals, or never.
struct Chore {
    interval_ns: Option<u64>,
    per_thread_ns: u64,
    /// Samples must not keep time, or a program that does would always be found at the same point.
    keeps_time: bool,
    due: Nanos,
}

impl Chore {
    fn is_due(&mut self, time: Nanos, interpreter: &Interpreter) -> bool {
        let Some(interval_ns) = self.interval_ns.filter(|_| time >= self.due) else { return false };
        let mut wait_ns = interval_ns.max(interpreter.thread_count() * self.per_thread_ns);
        if self.keeps_time {
            // A rate over a much shorter time would be mostly noise.
            let until_tick = until_shared_tick(wait_ns);
            wait_ns = until_tick + if until_tick < wait_ns / 2 { wait_ns } else { 0 };
        }
        self.due = Nanos(now().0 + wait_ns);
        true
    }

    fn sleep_ns(&self) -> u64 {
        self.interval_ns.map_or(u64::MAX, |_| self.due.since(now()))
    }
}

fn observe(
    options: Options,
    requests: &mpsc::Receiver<Request>,
    stop: &OwnedFd,
    mut report: impl FnMut(Vec<Observation>),
) {
    let Options { pid, is_attached, mut rings, stacks, metrics_hz, metrics_end, cpus, devices } = options;
    let misses_kernel = stacks.period_ns.is_some() && rings.as_ref().is_some_and(|rings| !rings.includes_kernel);
    let kernel_interval_ns = misses_kernel.then_some(USAGE_INTERVAL_NS);
    let usage_interval_ns = metrics_hz.map(|hz| (1e9 / hz) as u64).or(kernel_interval_ns);
    let chore =
        |interval_ns, per_thread_ns, keeps_time| Chore { interval_ns, per_thread_ns, keeps_time, due: Nanos(0) };
    let mut usage = chore(usage_interval_ns, USAGE_INTERVAL_PER_THREAD_NS, true);
    let mut blocked = chore(stacks.blocked_period_ns, BLOCKED_INTERVAL_PER_THREAD_NS, false);
    let mut machine = metrics_hz.map(|_| Machine::new(&cpus));
    let mut devices = devices.as_ref().map(DeviceMetrics::start);
    let mut interpreter = Interpreter::new(stacks, rings.is_some(), misses_kernel);
    if is_attached || rings.is_none() {
        interpreter.adopt(pid);
    }
    truncation::read_lost_pages_as_zeroes();
    let longest_sleep_ns = if rings.is_some() { LONGEST_SLEEP_NS } else { LONGEST_SLEEP_WITHOUT_PERF_NS };
    let (mut is_stopping, mut reported_at) = (false, Nanos(0));
    loop {
        let time = now();
        for request in requests.try_iter() {
            match request {
                Request::Mappings(pid, mappings) if rings.is_none() => interpreter.remap(pid, &mappings),
                Request::Mappings(..) => {}
                Request::Trampolines(trampolines) => interpreter.files.add_trampolines(trampolines),
                Request::TimerSample(sample, stack) => interpreter.timer_sample(&sample, &stack),
            }
        }
        if let Some(rings) = &mut rings {
            rings.drain(time, |time, record| interpreter.interpret(time, record));
        }
        if blocked.is_due(time, &interpreter) {
            interpreter.sample_blocked_threads();
        }
        if time > metrics_end {
            (machine, usage.interval_ns) = (None, kernel_interval_ns);
            devices.take().iter().for_each(|devices| devices.collect(true, interpreter.observations()));
        }
        if usage.is_due(time, &interpreter) || is_stopping {
            interpreter.read_usage(machine.is_some());
            machine.iter_mut().for_each(|machine| machine.read(is_stopping, interpreter.observations()));
        }
        if is_stopping {
            interpreter.end_metrics(time);
        }
        if let Some(devices) = &devices {
            // Another user's process must not choose what we load.
            devices.follow(|| if is_attached { Vec::new() } else { interpreter.pids() });
            devices.collect(is_stopping, interpreter.observations());
        }
        if !interpreter.observations().is_empty() && (is_stopping || time.since(reported_at) >= REPORT_INTERVAL_NS) {
            reported_at = time;
            report(std::mem::take(interpreter.observations()));
        }
        if is_stopping {
            return;
        }
        let sleep_ns = until_shared_tick(longest_sleep_ns).min(usage.sleep_ns()).min(blocked.sleep_ns());
        let descriptors = [stop.as_fd()].into_iter().chain(rings.iter().flat_map(|rings| rings.at_risk(sleep_ns)));
        let mut awaited: Vec<_> =
            descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
        let _ = poll(&mut awaited, Timespec::try_from(Duration::from_nanos(sleep_ns)).ok().as_ref());
        is_stopping = !awaited[0].revents().is_empty();
    }
}
