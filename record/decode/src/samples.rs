//! Turns the records of sampling into samples with names, and fills in the time that gives none.

use crate::sample_filter::{SampleFilter, Wish};
use omnitrace_analysis::{duration, thread_counter};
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
/// Only a damaged record has a longer one.
const LONGEST_PERIOD_NS: u64 = 1 << 40;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SampleConfig {
    /// One for each way of sampling that is on.
    pub wishes: Vec<Wish>,
    /// The time that a made-up sample stands for; `None` if samples are not taken by time.
    pub period_ns: Option<u64>,
    /// The same for threads that are blocked; `None` if waiting is not sampled.
    pub blocked_period_ns: Option<u64>,
    pub inlines: bool,
    /// Whether threads sample the first period of their lives themselves.
    pub timers_cover_first_period: bool,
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
    /// What the copies of perf and of the thread's timer, and the reads from the process, have left.
    copied: [StackImage; 2],
    read: StackImage,
    /// The round in which a deep stack was last read.
    read_in: Option<u64>,
    counts: FxHashMap<Name, u64>,
    /// Whether perf's next sample of it is left out.
    skips_next: bool,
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
    threads_started: u64,
    /// The CPU time that all samples stand for, whether they were kept or not, and the longest period of any.
    sampled_ns: u64,
    longest_period_ns: u64,
}

fn thread(threads: &mut FxHashMap<Task, Thread>, task: Task, time: Nanos) -> &mut Thread {
    threads.entry(task).or_insert_with(|| Thread { unsampled: Unsampled::joining(time), ..Thread::default() })
}

/// `make` is given the period that each of its samples stands for. Returns the CPU time that they stand for.
fn send(
    filter: &mut SampleFilter,
    (task, number): NumberedTask,
    period_ns: Option<u64>,
    sink: &mut dyn Sink,
    make: impl FnOnce(u64) -> Vec<WeightedSample>,
) -> u64 {
    let (Some(weight_ns), mut running_ns) = (period_ns, 0) else { return 0 };
    for WeightedSample { time, stack: Stack { frames, is_inferred }, is_waiting } in make(weight_ns) {
        let sample = Sample { task, time, weight_ns, cpu: None, stack: &frames, is_inferred };
        filter.keep(sample, number, is_waiting).into_iter().for_each(|sample| sink.accept(Event::Sample(sample)));
        running_ns += if is_waiting { 0 } else { weight_ns };
    }
    running_ns
}

impl Samples {
    pub fn new(config: SampleConfig, start: Nanos) -> Self {
        let [kernel, queued, unknown_caller] =
            ["[kernel]", "[waiting: CPU]", "[unknown caller]"].map(|name| marker(config.category(), name));
        let (walker, filter) = (StackWalker::new(config.category()), SampleFilter::new(config.wishes.clone(), start));
        let (threads, round, threads_started, sampled_ns, longest_period_ns) = Default::default();
        let markers = Markers { kernel, queued, unknown_caller };
        Self { config, walker, markers, filter, threads, round, threads_started, sampled_ns, longest_period_ns }
    }

    pub fn start_thread(&mut self, task: Task, time: Nanos) {
        // The timer has the first period, and each of perf's samples the half period on either side of it. So the first of
        // those counts half, which is the same as counting in every other thread.
        self.threads_started += 1;
        let skips_next = self.config.timers_cover_first_period && self.threads_started.is_multiple_of(2);
        self.threads.insert(task, Thread { unsampled: Unsampled::starting(time), skips_next, ..Thread::default() });
    }

    /// A note on how much of the run's CPU time has no samples, unless chance would explain it.
    pub fn note_on_missing_time(&self, total_ns: u64) -> Option<Note> {
        let by_chance_ns = self.longest_period_ns.max(self.config.period_ns?) * (8 + 2 * self.threads_started.isqrt());
        let missing_ns = total_ns.checked_sub(self.sampled_ns).filter(|&ns| ns > by_chance_ns.max(total_ns / 20))?;
        Some(Note::remark(format!(
            "Unsampled: {} of the program's {} of CPU time, so the samples' shares are those of the rest. Samples miss \
             the start of each process, and short threads in which no timer can run.",
            duration(missing_ns),
            duration(total_ns)
        )))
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
                self.sampled_ns += send(&mut self.filter, numbered, self.config.period_ns, sink, fill);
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
        let &StackSample { task, time, ref cause, registers, is_in_kernel, cpu, ref copy, ref python } = sample;
        let thread = thread(&mut self.threads, task, time);
        let copied = &mut thread.copied[usize::from(matches!(cause, SampleCause::Timer { .. }))];
        copied.unpack(copy)?;
        let later = (thread.read_in == Some(self.round)).then_some(&thread.read);
        let mut stack = self.walker.sampled(space, (registers, python), copied, later, &mut thread.history);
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
            SampleCause::Clock { .. } if std::mem::take(&mut thread.skips_next) => return Some(()),
            SampleCause::Clock { period_ns } => (1, period_ns),
            SampleCause::Timer { periods, period_ns } => {
                thread.unsampled.is_kernel_sampled |= is_in_kernel;
                (periods.min(MOST_PERIODS), period_ns)
            }
            SampleCause::Counter { is_trigger: true, .. } => {
                (1, thread.unsampled.since_latest(time).min(LONGEST_OVERFLOW_NS))
            }
            SampleCause::Counter { .. } => return Some(()),
        };
        let fill = |period_ns| thread.unsampled.fill(Some(time), Some(&stack.frames), period_ns, self.markers);
        let filled_ns = send(&mut self.filter, (task, number), self.config.period_ns, sink, fill);
        self.sampled_ns =
            self.sampled_ns.saturating_add(weight_ns.saturating_mul(periods.into())).saturating_add(filled_ns);
        self.longest_period_ns = self.longest_period_ns.max(weight_ns.min(LONGEST_PERIOD_NS));
        // A timer's sample may reach capture a round after a later one of perf's.
        let earliest = thread.unsampled.note_sample(time, &stack.frames);
        stack.frames.extend(is_in_kernel.then_some(self.markers.kernel));
        for back in (0..u64::from(periods)).rev() {
            let time = Nanos(time.0.saturating_sub(back.saturating_mul(weight_ns))).max(earliest);
            let (stack, is_inferred) = (&stack.frames, stack.is_inferred);
            let sample = Sample { task, time, weight_ns, cpu: Some(cpu), stack, is_inferred };
            self.filter.keep(sample, number, false).into_iter().for_each(|sample| sink.accept(Event::Sample(sample)));
        }
        Some(())
    }

    pub fn kernel_time(&mut self, numbered: NumberedTask, time: Nanos, kernel_ns: u64, sink: &mut dyn Sink) {
        let Thread { unsampled, .. } = thread(&mut self.threads, numbered.0, time);
        unsampled.note_kernel_time(kernel_ns, self.longest_period_ns);
        let fill = |period_ns| unsampled.fill(Some(time), None, period_ns, self.markers);
        self.sampled_ns += send(&mut self.filter, numbered, self.config.period_ns, sink, fill);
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
            ThreadState::Blocked { system_call, instruction_pointer, ref copy, ref python } => {
                *read_in = None;
                read.unpack(copy)?;
                let stack = unsampled.blocked_at.insert(self.walker.blocked(space, instruction_pointer, read, python));
                if !self.walker.explains_wait(stack) {
                    stack.frames.push(waiting(system_call));
                }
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
