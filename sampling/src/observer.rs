//! The thread that reads perf's rings and the metrics. It is not the one that drains the probes' buffers, because
//! reading a large library's tables must not make the program wait.

use crate::address_space::{AddressSpace, Files, Trampolines};
use crate::metrics::Metrics;
use crate::perf::{Record, Rings};
use crate::unwind::StackWalker;
use crate::{memory_maps, now, threads_of};
use omnitrace_events::{Frame, Nanos, Reading, Task};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;

/// The longest that news of a thread waits in a ring.
const LONGEST_SLEEP_NS: u64 = 20_000_000;
/// Metrics are read less often where there are so many processes that it would take over 1% of a core.
const METRICS_INTERVAL_PER_PROCESS_NS: u64 = 2_000_000;

pub enum Observation {
    Started {
        task: Task,
        parent: Task,
    },
    Renamed {
        task: Task,
        name: String,
    },
    /// The process is now another program. `name` may be cut short.
    Executed {
        pid: u32,
        name: String,
        time: Nanos,
    },
    /// The file name of the program that the process has just become.
    Loaded {
        pid: u32,
        file_name: String,
    },
    Ended {
        task: Task,
        time: Nanos,
    },
    Sample {
        task: Task,
        time: Nanos,
        weight_ns: u64,
        stack: Vec<Frame>,
    },
    Reading(Reading),
    /// The kernel dropped this many records because a ring was full.
    Lost(u64),
}

pub struct Options {
    /// The first process to read metrics of.
    pub pid: u32,
    /// Whether it was running before the rings were opened.
    pub is_attached: bool,
    /// `None` where perf cannot be used. There is then no news of threads either.
    pub rings: Option<Rings>,
    pub metrics_hz: Option<f64>,
}

enum Request {
    Watch(u32),
    Trampolines(Trampolines),
}

/// For other threads to tell the observer things.
#[derive(Clone)]
pub struct ObserverHandle(mpsc::Sender<Request>);

impl ObserverHandle {
    /// Has the process's metrics read, even if perf never mentions it.
    pub fn watch(&self, pid: u32) {
        let _ = self.0.send(Request::Watch(pid));
    }

    /// To be called before any process maps them.
    pub fn add_trampolines(&self, trampolines: Trampolines) {
        let _ = self.0.send(Request::Trampolines(trampolines));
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
        let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
        let stopped = stop.try_clone()?;
        let thread = std::thread::Builder::new()
            .name("observer".into())
            .spawn(move || observe(options, &requests, &stopped, report))?;
        Ok(Self { handle: ObserverHandle(sender), stop, thread })
    }

    /// Returns once everything up to now has been reported.
    pub fn finish(self) {
        let _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
}

#[derive(Default)]
struct Process {
    space: AddressSpace,
    threads: usize,
    awaits_program: bool,
}

#[derive(Default)]
struct Interpreter {
    processes: FxHashMap<u32, Process>,
    files: Files,
    walker: StackWalker,
    metrics: Option<Metrics>,
    period_ns: u64,
    observations: Vec<Observation>,
}

fn observe(
    options: Options,
    requests: &mpsc::Receiver<Request>,
    stop: &OwnedFd,
    mut report: impl FnMut(Vec<Observation>),
) {
    let Options { pid, is_attached, mut rings, metrics_hz } = options;
    let period_ns = rings.as_ref().map_or(0, |rings| rings.period_ns);
    let mut interpreter =
        Interpreter { metrics: metrics_hz.map(|_| Metrics::default()), period_ns, ..Default::default() };
    interpreter.watch(pid);
    if is_attached {
        interpreter.adopt(pid);
    }
    let mut metrics_due = Nanos(0);
    let mut is_stopping = false;
    loop {
        let until = now();
        for request in requests.try_iter() {
            match request {
                Request::Watch(pid) => interpreter.watch(pid),
                Request::Trampolines(trampolines) => interpreter.files.add_trampolines(trampolines),
            }
        }
        if let Some(rings) = &mut rings {
            rings.drain(until, |time, record| interpreter.interpret(time, record));
        }
        let mut sleep_ns = LONGEST_SLEEP_NS;
        if let (Some(metrics), Some(hz)) = (&mut interpreter.metrics, metrics_hz) {
            if until >= metrics_due {
                metrics.read(|reading| interpreter.observations.push(Observation::Reading(reading)));
                let interval_ns = ((1e9 / hz) as u64).max(metrics.count() as u64 * METRICS_INTERVAL_PER_PROCESS_NS);
                metrics_due = Nanos(until.0 + interval_ns);
            }
            sleep_ns = sleep_ns.min(metrics_due.since(now()));
        }
        if !interpreter.observations.is_empty() {
            report(std::mem::take(&mut interpreter.observations));
        }
        if is_stopping {
            return;
        }
        let descriptors = [stop.as_fd()].into_iter().chain(rings.iter().flat_map(Rings::descriptors));
        let mut awaited: Vec<_> =
            descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
        let _ = poll(&mut awaited, Timespec::try_from(Duration::from_nanos(sleep_ns)).ok().as_ref());
        is_stopping = !awaited[0].revents().is_empty();
    }
}

impl Interpreter {
    fn watch(&mut self, pid: u32) {
        self.metrics.iter_mut().for_each(|metrics| metrics.watch(pid));
    }

    /// Learns what perf would have told of a process if it had been there from the start.
    fn adopt(&mut self, pid: u32) {
        let process = self.processes.entry(pid).or_default();
        process.threads = threads_of(pid).map_or(1, |threads| threads.len());
        memory_maps(pid)
            .iter()
            .flatten()
            .filter(|mapping| mapping.is_code)
            .for_each(|mapping| process.space.map(mapping, &mut self.files));
    }

    fn interpret(&mut self, time: Nanos, record: Record<'_>) {
        let observation = match record {
            Record::Sample { task, registers, stack } => {
                let stack = self.walker.walk(&self.processes.entry(task.pid).or_default().space, registers, stack);
                Observation::Sample { task, time, weight_ns: self.period_ns, stack }
            }
            Record::Mapped { pid, mapping } => {
                let process = self.processes.entry(pid).or_default();
                process.space.map(&mapping, &mut self.files);
                let file_name = mapping
                    .path
                    .file_name()
                    .filter(|_| mapping.is_file() && std::mem::take(&mut process.awaits_program));
                let Some(file_name) = file_name else { return };
                Observation::Loaded { pid, file_name: file_name.to_string_lossy().into_owned() }
            }
            Record::Named { task, name, by_exec: true } => {
                self.processes.insert(task.pid, Process { threads: 1, awaits_program: true, ..Default::default() });
                Observation::Executed { pid: task.pid, name: String::from_utf8_lossy(name).into_owned(), time }
            }
            Record::Named { task, name, .. } => {
                Observation::Renamed { task, name: String::from_utf8_lossy(name).into_owned() }
            }
            Record::Started { task, parent } => {
                if task.pid != parent.pid {
                    let space = self.processes.get(&parent.pid).map(|parent| parent.space.clone()).unwrap_or_default();
                    self.processes.insert(task.pid, Process { space, ..Default::default() });
                    self.watch(task.pid);
                }
                self.processes.entry(task.pid).or_default().threads += 1;
                Observation::Started { task, parent }
            }
            Record::Ended(task) => {
                match self.processes.get_mut(&task.pid) {
                    Some(process) if process.threads > 1 => process.threads -= 1,
                    _ => drop(self.processes.remove(&task.pid)),
                }
                Observation::Ended { task, time }
            }
            Record::Lost(count) => Observation::Lost(count),
        };
        self.observations.push(observation);
    }
}
