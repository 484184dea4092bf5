//! Turns the records of sampling into samples with names, and fills in the time that gives none.

use crate::sample_filter::{SampleFilter, Wish};
use omnitrace_analysis::thread_counter;
use omnitrace_events::{Event, Name, Nanos, Note, Owner, Reading, Sample, Sink, Task, category};
use omnitrace_log::{SampleCause, Schedule, StackCopy, StackImage, StackSample, ThreadState};
use omnitrace_sampling::unwinding::{
    AddressSpace, History, Markers, Naming, Stack, StackWalker, Unsampled, WeightedSample, marker, reason_for_waiting,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A sample on an event's overflow stands for the time since the previous one, up to this much.
const LONGEST_OVERFLOW_NS: u64 = 10_000_000;
/// Only a damaged record says that a timer expired more often before it was served.
const MOST_PERIODS: u32 = 1 << 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SampleConfig {
    /// One for each way of sampling that is on.
    pub wishes: Vec<Wish>,
    /// The time that a made-up sample stands for; `None` if samples are not taken by time.
    pub period_ns: Option<u64>,
    /// The same for threads that are blocked; `None` if waiting is not sampled.
    pub blocked_period_ns: Option<u64>,
    pub inlines: bool,
    pub is_on_overflow: bool,
}

impl SampleConfig {
    /// That of the frames' names.
    pub fn category(&self) -> &'static str {
        if self.is_on_overflow { category::OVERFLOW } else { category::SAMPLED }
    }

    pub(crate) fn naming(&self) -> Naming {
        Naming { category: self.category(), inlines: self.inlines }
    }
}

#[derive(Default)]
struct Thread {
    unsampled: Unsampled,
    history: History,
    /// What the samples' copies, and the reads from the process, have left.
    copied: StackImage,
    read: StackImage,
    /// The round in which a deep stack was last read.
    read_in: Option<u64>,
    counts: FxHashMap<Name, u64>,
}

/// A live thread, and its number in its process.
type NumberedTask = (Task, u32);

pub struct Samples {
    config: SampleConfig,
    walker: StackWalker,
    markers: Markers,
    filter: SampleFilter,
    threads: FxHashMap<Task, Thread>,
    pub round: u64,
}

fn thread(threads: &mut FxHashMap<Task, Thread>, task: Task, time: Nanos) -> &mut Thread {
    threads.entry(task).or_insert_with(|| Thread { unsampled: Unsampled::joining(time), ..Thread::default() })
}

/// `make` is given the period that each of its samples stands for.
fn send(
    filter: &mut SampleFilter,
    (task, number): NumberedTask,
    period_ns: Option<u64>,
    sink: &mut dyn Sink,
    make: impl FnOnce(u64) -> Vec<WeightedSample>,
) {
    let Some(weight_ns) = period_ns else { return };
    for WeightedSample { time, stack: Stack { frames, is_inferred }, is_waiting } in make(weight_ns) {
        let sample = Sample { task, time, weight_ns, stack: &frames, is_inferred };
        filter.keep(sample, number, is_waiting).into_iter().for_each(|sample| sink.accept(Event::Sample(sample)));
    }
}

impl Samples {
    pub fn new(config: SampleConfig, start: Nanos) -> Self {
        let [kernel, queued] = ["[kernel]", "[waiting: CPU]"].map(|name| marker(config.category(), name));
        let (walker, filter) = (StackWalker::new(config.category()), SampleFilter::new(config.wishes.clone(), start));
        Self { config, walker, markers: Markers { kernel, queued }, filter, threads: FxHashMap::default(), round: 0 }
    }

    pub fn start_thread(&mut self, task: Task, time: Nanos) {
        self.threads.insert(task, Thread { unsampled: Unsampled::starting(time), ..Thread::default() });
    }

    pub fn execute(&mut self, task: Task, time: Nanos) {
        let thread = thread(&mut self.threads, task, time);
        thread.history = History::default();
        thread.unsampled.note_sample(time, &[]);
    }

    pub fn end_thread(&mut self, numbered: NumberedTask, time: Nanos, sink: &mut dyn Sink) {
        if let Some(Thread { mut unsampled, .. }) = self.threads.remove(&numbered.0) {
            for until in [Some(time), None] {
                let fill = |period_ns| unsampled.fill(until, None, period_ns, self.markers);
                send(&mut self.filter, numbered, self.config.period_ns, sink, fill);
            }
        }
        self.filter.end_thread(numbered.0);
    }

    /// `None` if it makes no sense, here and below.
    pub fn deep_stack(&mut self, task: Task, copy: &StackCopy) -> Option<()> {
        let thread = thread(&mut self.threads, task, Nanos(0));
        thread.read_in = Some(self.round);
        thread.read.unpack(copy)
    }

    pub fn sample(
        &mut self,
        sample: &StackSample,
        number: u32,
        space: &AddressSpace,
        sink: &mut dyn Sink,
    ) -> Option<()> {
        let &StackSample { task, time, ref cause, registers, is_in_kernel, ref copy } = sample;
        let thread = thread(&mut self.threads, task, time);
        thread.copied.unpack(copy)?;
        let later = (thread.read_in == Some(self.round)).then_some(&thread.read);
        let mut stack = self.walker.sampled(space, registers, &thread.copied, later, &mut thread.history);
        if let &SampleCause::Counter { ref name, amount, .. } = cause {
            let metric = Name::new(category::METRIC, name);
            let count = thread.counts.entry(metric).or_default();
            *count = count.wrapping_add(amount);
            let (owner, name) = (Owner::Thread(task), thread_counter(name, number));
            sink.accept(Event::Reading(Reading { owner, name, unit: "", time, value: *count as f64 }));
            if self.filter.covers(time) {
                sink.accept(Event::Counted { task, time, metric, amount, stack: &stack.frames });
            }
        }
        let (periods, weight_ns) = match *cause {
            SampleCause::Clock { periods, period_ns } => (periods.min(MOST_PERIODS), period_ns),
            SampleCause::Counter { is_trigger: true, .. } => {
                (1, thread.unsampled.since_latest(time).min(LONGEST_OVERFLOW_NS))
            }
            SampleCause::Counter { .. } => return Some(()),
        };
        let fill = |period_ns| thread.unsampled.fill(Some(time), Some(&stack.frames), period_ns, self.markers);
        send(&mut self.filter, (task, number), self.config.period_ns, sink, fill);
        thread.unsampled.note_sample(time, &stack.frames);
        stack.frames.extend(is_in_kernel.then_some(self.markers.kernel));
        for back in (0..u64::from(periods)).rev() {
            let time = Nanos(time.0.saturating_sub(back.saturating_mul(weight_ns)));
            let sample = Sample { task, time, weight_ns, stack: &stack.frames, is_inferred: stack.is_inferred };
            self.filter.keep(sample, number, false).into_iter().for_each(|sample| sink.accept(Event::Sample(sample)));
        }
        Some(())
    }

    pub fn kernel_time(&mut self, numbered: NumberedTask, time: Nanos, kernel_ns: u64, sink: &mut dyn Sink) {
        let Thread { unsampled, .. } = thread(&mut self.threads, numbered.0, time);
        unsampled.note_kernel_time(kernel_ns);
        let fill = |period_ns| unsampled.fill(Some(time), None, period_ns, self.markers);
        send(&mut self.filter, numbered, self.config.period_ns, sink, fill);
    }

    pub fn scheduled(
        &mut self,
        numbered: NumberedTask,
        (time, schedule, state): (Nanos, Schedule, &ThreadState),
        space: &AddressSpace,
        sink: &mut dyn Sink,
    ) -> Option<()> {
        let Thread { unsampled, read, read_in, .. } = thread(&mut self.threads, numbered.0, time);
        let waiting = |system_call| marker(self.config.category(), reason_for_waiting(system_call));
        unsampled.note_schedule(time, schedule);
        match *state {
            ThreadState::Running => return Some(()),
            ThreadState::Blocked { system_call, instruction_pointer, ref copy } => {
                *read_in = None;
                read.unpack(copy)?;
                let stack = unsampled.blocked_at.insert(self.walker.blocked(space, instruction_pointer, read));
                stack.frames.push(waiting(system_call));
            }
            ThreadState::Hidden if unsampled.blocked_at.is_none() => {
                let text = "Waiting threads have no stacks, because ptrace is denied (kernel.yama.ptrace_scope).";
                sink.accept(Event::Note { time, note: &Note::remark(text) });
                unsampled.blocked_at = Some(Stack { frames: vec![waiting(None)], is_inferred: false });
            }
            ThreadState::Hidden | ThreadState::StillBlocked => {}
        }
        send(&mut self.filter, numbered, self.config.blocked_period_ns, sink, |period_ns| {
            unsampled.fill_blocked(time, period_ns)
        });
        Some(())
    }
}
