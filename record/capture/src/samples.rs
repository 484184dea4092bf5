//! Empties perf's rings. That takes only memory, and never waits for a file, for /proc or for decoding.
//!
//! Each round empties them. A guard thread does so too whenever one fills up sooner, or the round is late.

use crate::python::RemoteStacks;
use omnitrace_events::timer::{TimerSample, stack_room};
use omnitrace_events::{Nanos, Task};
use omnitrace_log::{PythonStack, Registers, SampleCause, StackImage, StackSample};
use omnitrace_sampling::perf::{Record, Rings, SampleBudget};
use omnitrace_sampling::stacks::stack_len;
use omnitrace_sampling::unwinding::is_interpreters_file;
use omnitrace_sampling::{Mapping, now};
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use std::io;
use std::sync::{Arc, Mutex, Weak};

/// Beyond this the guard leaves the records to the kernel, which counts those that it drops.
const MOST_WAITING_BYTES: usize = 64 << 20;
/// The rate is judged over this much time.
const RATE_WINDOW_NS: u64 = 250_000_000;
/// Switching interrupts every thread, so a higher rate comes back only after this many windows in a row allowed it.
const WINDOWS_BEFORE_FASTER: u32 = 20;
/// A program whose API calls fill a slot this often makes some 40,000 of them a second.
const LOCK_STEP_NS_PER_SLOT: u64 = 5000;
/// perf's samples of a thread count again once its timer has given none for this much of its CPU time.
const TIMER_PATIENCE_NS: u64 = 500_000_000;
/// A new thread's timer gives its first sample within this time, which stands for what perf has sampled meanwhile too.
const FIRST_TIMER_DELAY_NS: u64 = 30_000_000;
/// A sample that is older than this by the time that it is read gets no Python frames.
const LONGEST_PYTHON_DELAY_NS: u64 = 10_000_000;

pub struct SamplingOptions {
    /// `None` where perf cannot be used. There is then no news of threads either.
    pub rings: Option<Rings>,
    /// The periods of the rings' clocks, or that of the processes' own timers. It is empty if samples do not go by time.
    pub periods_ns: Vec<u64>,
    /// `None` if the rate is to stay as it is.
    pub budget: Option<SampleBudget>,
}

/// What perf has to say.
pub enum News {
    /// With `is_deep`, the stack goes on beyond the copy.
    Sample {
        sample: StackSample,
        is_deep: bool,
    },
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    Named {
        task: Task,
        name: String,
        by_exec: bool,
    },
    Started {
        task: Task,
        parent: Task,
    },
    Ended(Task),
    Lost(u64),
}

#[derive(Default)]
struct Reader {
    rings: Option<Rings>,
    /// By thread: that of perf's copies, and that of its timer's.
    images: FxHashMap<Task, [StackImage; 2]>,
    waiting: Vec<(Nanos, News)>,
    waiting_bytes: usize,
    /// The threads that sample themselves because they run Python: since when, and for how much more of their time that is
    /// taken for granted.
    self_sampling: FxHashMap<Task, (Nanos, u64)>,
    python: RemoteStacks,
}

/// `stack` starts at the stack pointer, and `is_full` if it is as long as a copy can be.
fn pack(image: &mut StackImage, address: u64, stack: &[u8], is_full: bool) -> (omnitrace_log::StackCopy, bool) {
    let len = is_full.then(|| stack_len(address, stack)).flatten();
    (image.pack(address, &stack[..len.unwrap_or(stack.len())]), is_full && len.is_none())
}

impl Reader {
    /// With `may_move`, the calling thread goes to the CPU of each Python thread that it has to read. It then takes turns
    /// with that thread, whose frames hold still, and is woken there the moment that the next sample is taken.
    fn drain(&mut self, may_move: bool) {
        let (Some(rings), own_pid) = (&mut self.rings, std::process::id()) else { return };
        let reads_python = rings.wakes_at_each_sample;
        rings.drain(now(), |time, cpu, record| {
            let news = match record {
                // Switching a clock on does so for our own threads too.
                Record::Sample { task, .. } if task.pid == own_pid => return,
                Record::Sample { task, cause: SampleCause::Clock { period_ns }, .. }
                    if let Some((since, left_ns @ 1..)) = self.self_sampling.get_mut(&task)
                        && time >= *since =>
                {
                    return *left_ns = left_ns.saturating_sub(period_ns);
                }
                Record::Sample { task, cause, registers, stack, is_in_kernel, is_full } => {
                    let mut python = PythonStack::default();
                    if reads_python && now().since(time) < LONGEST_PYTHON_DELAY_NS {
                        if may_move && self.python.is_reading(task) {
                            move_to(cpu);
                        }
                        python = self.python.read_after_sample(task, registers.sp, stack);
                    }
                    let (copy, is_deep) =
                        pack(&mut self.images.entry(task).or_default()[0], registers.sp, stack, is_full);
                    self.waiting_bytes += copy.changes.len();
                    News::Sample {
                        sample: StackSample { task, time, cause, registers, is_in_kernel, cpu, copy, python },
                        is_deep,
                    }
                }
                Record::Mapped { pid, mapping } => {
                    if is_interpreters_file(&mapping.path) {
                        self.python.forget_process(pid);
                    }
                    News::Mapped { pid, mapping }
                }
                Record::Named { task, name, by_exec } => {
                    if by_exec {
                        self.self_sampling.remove(&task);
                        self.python.forget_process(task.pid);
                    }
                    News::Named { task, name: String::from_utf8_lossy(name).into_owned(), by_exec }
                }
                Record::Started { task, parent } => News::Started { task, parent },
                Record::Ended(task) => {
                    self.images.remove(&task);
                    News::Ended(task)
                }
                Record::Lost(count) => News::Lost(count),
            };
            self.waiting_bytes += size_of::<News>();
            self.waiting.push((time, news));
        });
    }
}

fn move_to(cpu: u32) {
    if sched_getcpu() != cpu as usize && (cpu as usize) < CpuSet::MAX_CPU {
        let mut only = CpuSet::new();
        only.set(cpu as usize);
        let _ = sched_setaffinity(None, &only);
    }
}

fn guard(alarms: &[std::os::fd::OwnedFd], reader: &Weak<Mutex<Reader>>) {
    omnitrace_log::ask_for_short_slice();
    let mut awaited: Vec<_> = alarms.iter().map(|alarm| PollFd::new(alarm, PollFlags::IN)).collect();
    while !awaited.is_empty() && rustix::io::retry_on_intr(|| poll(&mut awaited, None)).is_ok() {
        // An event whose threads have all ended stays ready for good.
        awaited.retain(|alarm| !alarm.revents().intersects(PollFlags::HUP | PollFlags::ERR));
        let Some(reader) = reader.upgrade() else { return };
        let mut reader = reader.lock().unwrap();
        // The next alarm comes only after another watermark's worth, for which the ring must have room.
        let is_due = |rings: &Rings| rings.wakes_at_each_sample || rings.is_any_filling();
        if reader.waiting_bytes < MOST_WAITING_BYTES && reader.rings.as_ref().is_some_and(is_due) {
            reader.drain(true);
        }
    }
}

/// The time that one process's samples stand for, in one window.
#[derive(Default)]
struct Load {
    all_ns: u64,
    /// This leaves out the threads that are younger than a window, as a lower rate would miss those altogether.
    of_older_ns: u64,
    /// The same, with each sample counted by its cost.
    by_cost_ns: u64,
}

pub struct Samples {
    reader: Arc<Mutex<Reader>>,
    periods_ns: Vec<u64>,
    budget: Option<SampleBudget>,
    clock: usize,
    window_start: Nanos,
    loads: FxHashMap<u32, Load>,
    /// How many slots the messages of MPI and OpenMP have filled in this window.
    pub meeting_slots: u64,
    windows_with_room: u32,
}

impl Samples {
    pub fn new(SamplingOptions { rings, periods_ns, budget }: SamplingOptions) -> io::Result<Self> {
        let alarms = rings.as_ref().map(Rings::alarms);
        let reader = Arc::new(Mutex::new(Reader { rings, ..Reader::default() }));
        if let Some(alarms) = alarms {
            let reader = Arc::downgrade(&reader);
            std::thread::Builder::new().name("ring-guard".into()).spawn(move || guard(&alarms, &reader))?;
        }
        let (clock, loads, meeting_slots, windows_with_room) = Default::default();
        Ok(Self { reader, periods_ns, budget, clock, window_start: now(), loads, meeting_slots, windows_with_room })
    }

    /// All that has happened up to now, in time order. With `ends_segment`, no later copy will refer to these.
    pub fn take_news(
        &mut self,
        timer_samples: Vec<(Task, TimerSample, Vec<u8>)>,
        ends_segment: bool,
    ) -> Vec<(Nanos, News)> {
        let reader = &mut *self.reader.lock().unwrap();
        for (task, timer, _) in timer_samples.iter().filter(|(_, timer, _)| timer.python_bytes > 0) {
            let patience_ns = TIMER_PATIENCE_NS.max(timer.period_ns.saturating_mul(4));
            let since = Nanos(timer.time.saturating_sub(FIRST_TIMER_DELAY_NS));
            reader.self_sampling.entry(*task).or_insert((since, 0)).1 = patience_ns;
        }
        reader.drain(false);
        for (task, timer, stacks) in timer_samples {
            let (entries, stack) = stacks.split_at(stacks.len().min(timer.python_bytes.into()));
            let python = PythonStack { entries: bytes::Bytes::copy_from_slice(entries), is_late: false };
            let registers =
                Registers { ip: timer.instruction_pointer, sp: timer.stack_pointer, bp: timer.frame_pointer };
            let is_full = stack.len() == stack_room(entries.len());
            let (copy, is_deep) = pack(&mut reader.images.entry(task).or_default()[1], registers.sp, stack, is_full);
            let cause = SampleCause::Timer { periods: timer.periods, period_ns: timer.period_ns };
            let (time, is_in_kernel, cpu) = (Nanos(timer.time), timer.is_in_kernel != 0, timer.cpu.into());
            reader.waiting.push((
                time,
                News::Sample {
                    sample: StackSample { task, time, cause, registers, is_in_kernel, cpu, copy, python },
                    is_deep,
                },
            ));
        }
        reader.waiting.sort_by_key(|&(time, _)| time);
        if ends_segment {
            reader.images.clear();
        }
        reader.waiting_bytes = 0;
        std::mem::take(&mut reader.waiting)
    }

    /// The present period. `None` if samples do not go by time.
    pub fn period_ns(&self) -> Option<u64> {
        self.periods_ns.get(self.clock).copied()
    }

    /// By the kernel's account. Without perf, that has only the processes that have been waited for.
    pub fn cpu_time_ns(&self) -> u64 {
        self.reader
            .lock()
            .unwrap()
            .rings
            .as_ref()
            .map_or_else(omnitrace_sampling::children_cpu_time_ns, Rings::cpu_time_ns)
    }

    /// Opens perf's events on a running process, and returns whether the kernel allowed it.
    pub fn watch(&mut self, pid: u32) -> bool {
        self.reader.lock().unwrap().rings.as_mut().is_some_and(|rings| rings.watch(pid).is_ok())
    }

    pub fn end_thread(&mut self, task: Task) {
        let reader = &mut *self.reader.lock().unwrap();
        reader.images.remove(&task);
        reader.self_sampling.remove(&task);
        reader.python.forget_thread(task);
    }

    pub fn with_python<T>(&self, work: impl FnOnce(&mut RemoteStacks) -> T) -> T {
        work(&mut self.reader.lock().unwrap().python)
    }

    /// For a sample of a thread that started at `start`.
    pub fn count(&mut self, sample: &StackSample, start: Nanos) {
        let period_ns = match sample.cause {
            SampleCause::Clock { period_ns } => period_ns,
            SampleCause::Timer { periods, period_ns } if !sample.python.entries.is_empty() => {
                period_ns.saturating_mul(periods.into()).min(TIMER_PATIENCE_NS)
            }
            _ => return,
        };
        if self.periods_ns.len() > 1 {
            let load = self.loads.entry(sample.task.pid).or_default();
            load.all_ns += period_ns;
            if sample.time.since(start) >= RATE_WINDOW_NS {
                load.of_older_ns += period_ns;
                load.by_cost_ns += period_ns * SampleBudget::cost_of_sample(sample.copy.changes.len());
            }
        }
    }

    /// Fits the rate to the process with the most busy threads. `is_full` says that the program has no core to spare.
    /// Returns the new period, if it has become longer.
    pub fn adjust_rate(&mut self, time: Nanos, is_full: bool) -> Option<u64> {
        let (budget, window_ns) = (self.budget?, time.since(self.window_start));
        (self.periods_ns.len() > 1 && window_ns >= RATE_WINDOW_NS).then(|| self.window_start = time)?;
        let is_in_lock_step = std::mem::take(&mut self.meeting_slots) * LOCK_STEP_NS_PER_SLOT >= window_ns;
        let counted_ns = |(_, load): (u32, Load)| {
            let of_older_ns = if is_full { load.by_cost_ns } else { load.of_older_ns };
            // Threads that meet so often are there to stay.
            if is_in_lock_step { of_older_ns.max(load.all_ns) } else { of_older_ns }
        };
        let busy_threads = self.loads.drain().map(counted_ns).max().unwrap_or(0) as f64 / window_ns as f64;
        let budget = if is_in_lock_step { budget.in_lock_step() } else { budget };
        let clock = budget.choose(&self.periods_ns, busy_threads);
        self.windows_with_room = if clock < self.clock { self.windows_with_room + 1 } else { 0 };
        let clock = if clock < self.clock { self.clock - 1 } else { clock };
        (clock > self.clock || self.windows_with_room >= WINDOWS_BEFORE_FASTER).then_some(())?;
        self.reader.lock().unwrap().rings.as_mut()?.use_clock(clock);
        self.windows_with_room = 0;
        (std::mem::replace(&mut self.clock, clock) < clock).then(|| self.periods_ns[clock])
    }
}
