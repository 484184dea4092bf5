//! Keeps track of the processes and threads, and turns what the kernel says about them into observations.

mod output;
mod polling;

use crate::address_space::{AddressSpace, Files};
use crate::metrics::{ProcessMetrics, ThreadMetrics};
use crate::perf::{Record, Source};
use crate::procfs::{self, Usage};
use crate::unsampled::{Ledger, Markers, Payment};
use crate::unwind::{History, Scene, Stack, StackWalker, marker};
use crate::x86_64::Registers;
use crate::{Mapping, Observation, StackOptions, memory_maps, now};
use omnitrace_events::timer::TimerSample;
use omnitrace_events::{Name, Nanos, Task};
use output::Output;
use polling::call_the_roll;
use rustc_hash::FxHashMap;

/// A sample on an event's overflow stands for the time since the previous one, up to this much.
const LONGEST_OVERFLOW_NS: u64 = 10_000_000;
/// Without perf, an address in no known mapping makes us read the mappings again, but not more often than this.
const REMAP_INTERVAL_NS: u64 = 10_000_000;

#[derive(Default)]
struct Thread {
    ledger: Ledger,
    history: History,
    metrics: ThreadMetrics,
    counts: FxHashMap<Name, u64>,
}

#[derive(Default)]
struct Process {
    space: AddressSpace,
    mapped_at: Nanos,
    threads: FxHashMap<u32, Thread>,
    metrics: ProcessMetrics,
    awaits_program: bool,
}

impl Process {
    fn thread(&mut self, task: Task, time: Nanos) -> (&mut Thread, Scene<'_>) {
        let new = || {
            let usage = procfs::read_of(task, "stat").ok().and_then(|stat| Usage::parse(&stat)).unwrap_or_default();
            Thread { ledger: Ledger::joining(time, usage.kernel_ns), ..Thread::default() }
        };
        (self.threads.entry(task.tid).or_insert_with(new), Scene { pid: task.pid, space: &mut self.space })
    }
}

pub struct Interpreter {
    pub files: Files,
    processes: FxHashMap<u32, Process>,
    walker: StackWalker,
    markers: Markers,
    output: Output,
    /// Whether perf tells of threads and mappings. If not, we have to look.
    has_perf: bool,
    /// Whether time in the kernel gives no samples.
    misses_kernel: bool,
}

impl Interpreter {
    pub fn new(options: StackOptions, has_perf: bool, misses_kernel: bool) -> Self {
        let markers = Markers {
            kernel: marker(options.category, "[kernel]"),
            queued: marker(options.category, "[waiting: CPU]"),
        };
        let (files, walker) = (Files::new(options.clone()), StackWalker::new(options.category));
        Self {
            files,
            processes: FxHashMap::default(),
            walker,
            markers,
            output: Output { observations: Vec::new(), options },
            has_perf,
            misses_kernel,
        }
    }

    pub fn observations(&mut self) -> &mut Vec<Observation> {
        &mut self.output.observations
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    pub fn thread_count(&self) -> u64 {
        self.processes.values().map(|process| process.threads.len() as u64).sum()
    }

    /// Takes the process's mappings from a list, where perf has not told of them.
    pub fn remap(&mut self, pid: u32, mappings: &[Mapping]) {
        let process = self.processes.entry(pid).or_default();
        process.mapped_at = now();
        if !mappings.is_empty() {
            process.space = AddressSpace::of(mappings, &mut self.files);
        }
    }

    /// Learns what perf would have told of a process if it had been there from the start.
    pub fn adopt(&mut self, pid: u32) {
        self.remap(pid, &memory_maps(pid).unwrap_or_default());
        self.processes.entry(pid).and_modify(|process| call_the_roll(pid, process));
    }

    pub fn interpret(&mut self, time: Nanos, record: Record<'_>) {
        let observation = match record {
            Record::Sample { task, source, registers, stack, is_in_kernel } => {
                return self.sampled(task, time, source, registers, stack, is_in_kernel);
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
                let process = self.processes.entry(task.pid).or_default();
                (process.space, process.awaits_program) = (AddressSpace::default(), true);
                process.threads.retain(|&tid, _| tid == task.tid);
                let (thread, _) = process.thread(task, time);
                thread.history = History::default();
                thread.ledger.note_sample(time, &[]);
                Observation::Executed { pid: task.pid, name: String::from_utf8_lossy(name).into_owned(), time }
            }
            Record::Named { task, name, .. } => {
                Observation::Renamed { task, name: String::from_utf8_lossy(name).into_owned() }
            }
            Record::Started { task, parent } => {
                if task.pid != parent.pid {
                    self.fork(parent.pid, task.pid);
                }
                self.processes
                    .entry(task.pid)
                    .or_default()
                    .threads
                    .insert(task.tid, Thread { ledger: Ledger::starting(time), ..Thread::default() });
                Observation::Started { task, parent }
            }
            Record::Ended(task) => {
                self.end(task, time);
                Observation::Ended { task, time }
            }
            Record::Lost(count) => Observation::Lost(count),
        };
        self.output.observations.push(observation);
    }

    fn fork(&mut self, parent: u32, child: u32) {
        let space = self.processes.get(&parent).map(|parent| parent.space.clone()).unwrap_or_default();
        self.processes.insert(child, Process { space, ..Process::default() });
    }

    fn end(&mut self, task: Task, time: Nanos) {
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        if let Some(Thread { mut ledger, .. }) = process.threads.remove(&task.tid) {
            for until in [Some(time), None] {
                self.output.payments(task, |period_ns| ledger.pay(until, None, period_ns, self.markers));
            }
        }
        if process.threads.is_empty() {
            self.output.observations.extend(process.metrics.end(task.pid, time));
            self.processes.remove(&task.pid);
        }
    }

    /// A sample that a timer in the process took.
    pub fn timer_sample(&mut self, sample: &TimerSample, copy: &[u8]) {
        let task = Task { pid: sample.pid, tid: sample.tid };
        if !self.processes.contains_key(&task.pid) {
            // A forked child may be gone already, but it had what its parent has.
            self.fork(sample.parent, task.pid);
        }
        let registers = Registers::new(sample.instruction_pointer, sample.stack_pointer, sample.frame_pointer);
        let process = self.processes.get_mut(&task.pid).expect("it was just added");
        let is_stale = now().since(process.mapped_at) > REMAP_INTERVAL_NS;
        let (thread, mut scene) = process.thread(task, Nanos(sample.time));
        if is_stale
            && self
                .walker
                .sampled(&mut scene, registers, copy, &mut thread.history)
                .frames
                .contains(&self.walker.unknown)
        {
            self.remap(task.pid, &memory_maps(task.pid).unwrap_or_default());
        }
        let source = Source::Clock { periods: sample.periods };
        self.sampled(task, Nanos(sample.time), source, registers, copy, sample.is_in_kernel != 0);
    }

    fn sampled(
        &mut self,
        task: Task,
        time: Nanos,
        source: Source,
        registers: Registers,
        copy: &[u8],
        is_in_kernel: bool,
    ) {
        let (thread, mut scene) = self.processes.entry(task.pid).or_default().thread(task, time);
        let mut stack = self.walker.sampled(&mut scene, registers, copy, &mut thread.history);
        if let Source::Counter { metric, amount, .. } = source {
            let count = thread.counts.entry(metric).or_default();
            *count += amount;
            let reading =
                Observation::ThreadReading { task, what: metric.text(), unit: "", time, value: *count as f64 };
            let counted = self.output.is_wanted(time).then(|| Observation::Counted {
                time,
                task,
                metric,
                amount,
                stack: stack.frames.clone(),
            });
            self.output.observations.extend([reading].into_iter().chain(counted));
        }
        let (samples, weight_ns) = match source {
            Source::Clock { periods } => (periods, self.output.options.period_ns.unwrap_or(0)),
            Source::Counter { is_trigger: true, .. } => (1, thread.ledger.since_latest(time).min(LONGEST_OVERFLOW_NS)),
            Source::Counter { .. } => return,
        };
        self.output
            .payments(task, |period_ns| thread.ledger.pay(Some(time), Some(&stack.frames), period_ns, self.markers));
        thread.ledger.note_sample(time, &stack.frames);
        stack.frames.extend(is_in_kernel.then_some(self.markers.kernel));
        for back in (0..u64::from(samples)).rev() {
            let copy = Stack {
                frames: if back == 0 { std::mem::take(&mut stack.frames) } else { stack.frames.clone() },
                ..stack
            };
            let time = Nanos(time.0.saturating_sub(back * weight_ns));
            self.output.sample(task, Payment { time, stack: copy, is_waiting: false }, weight_ns);
        }
    }
}
