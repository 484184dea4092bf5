//! What no record tells, and /proc has to be asked for: what each thread has used, and where it is blocked.

mod generated_symbols;
mod stacks;

pub use generated_symbols::GeneratedSymbols;
pub use stacks::{DeepStacks, ThreadStack};

use crate::python::define_frames;
use crate::samples::Samples;
use crate::tasks::Tasks;
use omnitrace_events::{Nanos, Task};
use omnitrace_log::Record;
use omnitrace_sampling::metrics::{DeviceMetrics, DeviceOptions, Machine};
use omnitrace_sampling::perf::own_cpus;
use omnitrace_sampling::{now, until_shared_tick};

/// How often the time in the kernel is read if the metrics are not.
const USAGE_INTERVAL_NS: u64 = 40_000_000;
/// With many threads, /proc is read less often: the usage for about 0.1% of a core, and blocked threads for 5%.
const USAGE_INTERVAL_PER_THREAD_NS: u64 = 8_000_000;
const BLOCKED_INTERVAL_PER_THREAD_NS: u64 = 300_000;
/// A thread that has not run costs this many times less, as only one short file of it is read.
const IDLE_THREADS_PER_BUSY: u64 = 4;

/// A program that uses this share of its cores has none left for us.
const FULL_LOAD: f64 = 0.75;

pub struct PollingOptions {
    pub metrics_hz: Option<f64>,
    /// Whether the user has asked for that rate, which then also holds while every core is busy.
    pub is_rate_given: bool,
    /// When the metrics and the devices cease to be read.
    pub metrics_end: Nanos,
    /// The CPUs whose frequency is among the metrics.
    pub cpus: Vec<u32>,
    pub devices: Option<DeviceOptions>,
    /// `None` if waiting is not sampled.
    pub blocked_period_ns: Option<u64>,
    /// Whether samples go by time, and time in the kernel gives none.
    pub misses_kernel: bool,
}

/// Something to do at intervals, or never.
struct Periodic {
    interval_ns: Option<u64>,
    due: Nanos,
}

impl Periodic {
    fn is_due(&self, time: Nanos) -> bool {
        self.interval_ns.is_some() && time >= self.due
    }

    fn wait_ns(&self, least_ns: u64) -> u64 {
        self.interval_ns.unwrap_or(0).max(least_ns)
    }
}

pub struct Polling {
    usage: Periodic,
    blocked: Periodic,
    misses_kernel: bool,
    metrics_end: Nanos,
    machine: Option<Machine>,
    devices: Option<DeviceMetrics>,
    /// Another user's process must not choose what we load.
    follows_libraries: bool,
    is_rate_given: bool,
    cores: usize,
    usage_read_at: Nanos,
    /// Whether the program has kept all of its cores busy lately.
    pub is_full: bool,
}

impl Polling {
    pub fn new(options: PollingOptions, is_attached: bool) -> Self {
        let PollingOptions { metrics_hz, is_rate_given, metrics_end, cpus, devices, blocked_period_ns, misses_kernel } =
            options;
        let interval_ns = metrics_hz.map(|hz| (1e9 / hz) as u64).or(misses_kernel.then_some(USAGE_INTERVAL_NS));
        Self {
            usage: Periodic { interval_ns, due: Nanos(0) },
            blocked: Periodic { interval_ns: blocked_period_ns, due: Nanos(0) },
            misses_kernel,
            metrics_end,
            machine: metrics_hz.map(|_| Machine::new(&cpus)),
            devices: devices.as_ref().map(DeviceMetrics::start),
            follows_libraries: !is_attached,
            is_rate_given,
            cores: own_cpus().len(),
            usage_read_at: now(),
            is_full: false,
        }
    }

    /// When [`Self::poll`] next has something to do.
    pub fn due(&self) -> Nanos {
        let dues = [&self.usage, &self.blocked].map(|it| it.interval_ns.map_or(Nanos(u64::MAX), |_| it.due));
        dues[0].min(dues[1])
    }

    pub fn poll(&mut self, is_last: bool, samples: &Samples, tasks: &mut Tasks, records: &mut Vec<Record>) {
        let time = now();
        if self.blocked.is_due(time) {
            let mut found = Vec::new();
            for (&task, thread) in tasks.threads_mut() {
                let read_python =
                    |stack_pointer| samples.with_python(|python| python.read_blocked(task, stack_pointer));
                found.extend(thread.stack.look_at_thread(task, &mut thread.metrics.schedule_file, read_python));
            }
            for (record, python) in found {
                if let Record::Scheduled { task, .. } = record {
                    define_frames(task.pid, &python, tasks, records);
                }
                records.push(record);
            }
            // Samples must not keep time, or a program that does would always be found at the same point.
            let wait_ns = self.blocked.wait_ns(tasks.live_threads() as u64 * BLOCKED_INTERVAL_PER_THREAD_NS);
            self.blocked.due = Nanos(now().0 + wait_ns);
        }
        if time > self.metrics_end {
            (self.machine, self.usage.interval_ns) = (None, self.misses_kernel.then_some(USAGE_INTERVAL_NS));
            self.is_full &= self.misses_kernel;
            self.devices.take().iter().for_each(|devices| devices.collect(true, records));
        }
        if self.usage.is_due(time) || is_last {
            let busy = self.read_usage(tasks, records);
            self.machine.iter_mut().for_each(|machine| machine.read(is_last, records));
            let threads = busy + (tasks.live_threads() as u64 - busy) / IDLE_THREADS_PER_BUSY;
            // A longer interval is a multiple of the usual one, so that all recorders of a job still read together.
            let usual_ns = self.usage.wait_ns(1) << u32::from(self.is_full && !self.is_rate_given);
            let wait_ns = (threads * USAGE_INTERVAL_PER_THREAD_NS / usual_ns).max(1) * usual_ns;
            // A rate over a much shorter time would be mostly noise.
            let until_tick = until_shared_tick(wait_ns);
            self.usage.due = Nanos(now().0 + until_tick + if until_tick < wait_ns / 2 { wait_ns } else { 0 });
        }
        if let Some(devices) = &self.devices {
            devices.follow(|| tasks.pids().filter(|_| self.follows_libraries).collect());
            devices.collect(is_last, records);
        }
    }

    /// Reads what each process and thread has used, and returns how many threads have run since the last time.
    fn read_usage(&mut self, tasks: &mut Tasks, records: &mut Vec<Record>) -> u64 {
        let (for_metrics, mut switches) = (self.machine.is_some(), Vec::<(Task, u64)>::new());
        let mut running_ns = 0;
        for (&task, thread) in tasks.threads_mut() {
            let Some((usage, since)) = thread.metrics.read(task) else { continue };
            switches.push((task, since.turns));
            running_ns += since.running_ns;
            if self.misses_kernel {
                records.push(Record::KernelTime { task, time: now(), kernel_ns: usage.kernel_ns });
            }
            if for_metrics {
                thread.metrics.report(task, usage, records);
            }
        }
        let elapsed_ns = now().since(std::mem::replace(&mut self.usage_read_at, now()));
        self.is_full = running_ns as f64 >= FULL_LOAD * self.cores as f64 * elapsed_ns as f64;
        for &(task, turns) in &switches {
            tasks.process(task.pid).into_iter().for_each(|process| process.metrics.context_switches += turns);
        }
        tasks
            .processes_mut()
            .filter(|_| for_metrics)
            .for_each(|(&pid, process)| _ = process.metrics.read(pid, records));
        switches.len() as u64
    }
}
