//! The thread that makes the log's rounds, and the handle by which other threads talk to it.
//!
//! It wakes on ticks of the wall clock, so all recorders of a job take their turns on the cores at the same moments.

mod ending;
mod news;
mod unwatched;

pub use ending::Captured;

use crate::arena::{Clock, Doorbell, SharedMemory};
use crate::code_files::{CodeFiles, LoadedFile, Trampolines};
use crate::polling::{DeepStacks, Polling, PollingOptions};
use crate::probes::{FunctionLookup, Probes, PythonChoice};
use crate::samples::{Samples, SamplingOptions};
use crate::streams::Streams;
use crate::tasks::Tasks;
use omnitrace_apis::summary::Budget;
use omnitrace_events::timer::TimerSample;
use omnitrace_events::{Nanos, Note, Task};
use omnitrace_log::{Record, Round, ask_for_short_slice};
use omnitrace_sampling::procfs::descendants_of;
use omnitrace_sampling::{Mapping, now, until_shared_tick};
use rustc_hash::FxHashSet;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::JoinHandle;

/// The longer a sample waits, the likelier a deep stack is to have changed meanwhile. The shorter, the more often the
/// program loses its core and its caches to us. It is the usual interval of the metrics too, which then need no rounds of
/// their own.
const TICK_NS: u64 = 40_000_000;
/// While the program has no core to spare, each round costs it a fifth of a millisecond however little there is to do.
const TICK_WHEN_FULL_NS: u64 = 2 * TICK_NS;
/// Without perf, a process's threads and mappings have to be read while it still has them.
const TICK_WITHOUT_PERF_NS: u64 = 20_000_000;
/// A run that ends sooner has no log on disk.
const FIRST_FLUSH_NS: u64 = 200_000_000;
/// Looking for dead threads takes a system call for each, so with many it is done less often.
const ROLL_CALL_NS_PER_THREAD: u64 = 50_000;
/// The log is deleted in segments of about this size, as it is decoded.
const SEGMENT_BYTES: usize = 32 << 20;
/// A program that defines things without end gets no more of them into a log that outlives their blocks.
const MOST_DEFINITION_BYTES: usize = 32 << 20;

/// Where the rounds go. It may wait, and the program's threads then wait for chunks.
pub trait Outlet: Send + 'static {
    fn send(&mut self, round: Round, urgency: Urgency);
}

#[derive(Clone, Copy, Default)]
pub struct Urgency {
    /// Everything up to this round should now reach the disk.
    pub is_flush: bool,
    /// The program's speed does not matter for now, and somebody may be waiting for the trace.
    pub is_awaited: bool,
}

pub struct Options {
    pub memory: &'static SharedMemory,
    pub clock: Clock,
    /// The first process, its name, and when the recording of it began.
    pub pid: u32,
    pub name: String,
    pub start: Nanos,
    pub is_attached: bool,
    /// Whether every program is to load the runtime, so that one which does not is worth a note.
    pub expects_joins: bool,
    /// Whether threads take all their samples themselves, for want of perf.
    pub has_timers: bool,
    /// `Some` for a run that is recorded in windows: whether it starts in one.
    pub starts_recording: Option<bool>,
    /// `None` if every API call is to be written.
    pub budget: Option<Budget>,
    pub may_throttle: bool,
    /// Nothing is held back from the log for longer than this.
    pub flush_interval_ns: u64,
    pub functions: FunctionLookup,
    pub python_choice: PythonChoice,
    /// The library that every program is to load, if there is one.
    pub runtime: Option<PathBuf>,
    pub sampling: SamplingOptions,
    pub polling: PollingOptions,
}

/// What the service that hands out plans has learnt.
enum Report {
    Joined { pid: u32, time: Nanos },
    Mappings(u32, Vec<Mapping>),
    File(Box<LoadedFile>),
    Trampolines(Box<Trampolines>),
    Note(Note),
    Sample(Task, TimerSample, Vec<u8>),
}

enum Order {
    Switch { is_recording: bool, _done: mpsc::Sender<()> },
    Finish { time: Nanos, has_program_ended: bool },
}

#[derive(Clone)]
pub struct CaptureHandle {
    reports: mpsc::Sender<Report>,
    orders: mpsc::Sender<Order>,
    doorbell: Doorbell,
    /// Whether there is no perf to tell of them.
    pub needs_mappings: bool,
}

impl CaptureHandle {
    /// A program has started with the runtime in it.
    pub fn joined(&self, pid: u32) {
        let _ = self.reports.send(Report::Joined { pid, time: now() });
    }

    /// These are all that the process has now.
    pub fn set_mappings(&self, pid: u32, mappings: Vec<Mapping>) {
        let _ = self.reports.send(Report::Mappings(pid, mappings));
    }

    /// To be called before the loader goes on.
    pub fn add_file(&self, file: LoadedFile) {
        let _ = self.reports.send(Report::File(file.into()));
    }

    /// To be called before any process maps them.
    pub fn add_trampolines(&self, trampolines: Trampolines) {
        let _ = self.reports.send(Report::Trampolines(trampolines.into()));
    }

    pub fn note(&self, note: Note) {
        let _ = self.reports.send(Report::Note(note));
    }

    /// For a thread that cannot sample itself. Returns whether the recording is still going on.
    pub fn add_sample(&self, task: Task, sample: TimerSample, stack: Vec<u8>) -> bool {
        self.reports.send(Report::Sample(task, sample, stack)).is_ok()
    }

    /// Returns once the recording has been started or paused.
    pub fn switch(&self, is_recording: bool) {
        let (_done, answer) = mpsc::channel();
        self.give(Order::Switch { is_recording, _done });
        let _ = answer.recv();
    }

    fn give(&self, order: Order) {
        let _ = self.orders.send(order);
        self.doorbell.ring();
    }
}

pub struct Capture {
    pub handle: CaptureHandle,
    thread: JoinHandle<Captured>,
}

impl Capture {
    pub fn spawn(options: Options, outlet: impl Outlet) -> io::Result<Self> {
        let ((reports, report_inbox), (orders, order_inbox)) = (mpsc::channel(), mpsc::channel());
        let (doorbell, needs_mappings) = (Doorbell(options.memory), options.sampling.rings.is_none());
        let rounds = Rounds::new(options, report_inbox, Box::new(outlet))?;
        let thread = std::thread::Builder::new().name("capture".into()).spawn(move || rounds.run(&order_inbox))?;
        Ok(Self { handle: CaptureHandle { reports, orders, doorbell, needs_mappings }, thread })
    }

    /// The recording ended at `time`. Returns once the last round has been sent, or with `None` if capture has failed.
    pub fn finish(self, time: Nanos, has_program_ended: bool) -> Option<Captured> {
        self.handle.give(Order::Finish { time, has_program_ended });
        self.thread.join().ok()
    }
}

/// Closes the arena when it is dropped, so that the program does not wait for a capture that has failed.
struct OpenArena(&'static SharedMemory);

impl Drop for OpenArena {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Rounds {
    arena: OpenArena,
    streams: Streams,
    probes: Probes,
    samples: Samples,
    polling: Polling,
    deep_stacks: DeepStacks,
    tasks: Tasks,
    files: CodeFiles,
    reports: mpsc::Receiver<Report>,
    outlet: Box<dyn Outlet>,
    /// Of the round that is being made.
    records: Vec<Record>,
    /// The threads that are known to have ended. Their last chunks may have come too late for the round that heard so.
    ended: Vec<(Task, Nanos)>,
    /// Whether perf tells us of threads and programs. If not, we have to look.
    has_perf: bool,
    has_timers: bool,
    expects_joins: bool,
    runtime: Option<PathBuf>,
    has_any_joined: bool,
    /// The processes from which the kernel has taken perf's events, and those that they have started since.
    unwatched: FxHashSet<u32>,
    /// Those of them that have been given events again.
    watched_again: FxHashSet<u32>,
    is_recording: bool,
    lost_samples: u64,
    flush_interval_ns: u64,
    flush_due: Nanos,
    /// Whether the round that is being made is a flush.
    is_flush: bool,
    roll_call_due: Nanos,
    /// Of the present segment.
    segment_bytes: usize,
    starts_segment: bool,
    definition_bytes: usize,
}

impl Rounds {
    fn new(options: Options, reports: mpsc::Receiver<Report>, outlet: Box<dyn Outlet>) -> io::Result<Self> {
        let Options { memory, pid, start, is_attached, expects_joins, has_timers, flush_interval_ns, .. } = options;
        let mut rounds = Self {
            arena: OpenArena(memory),
            has_perf: options.sampling.rings.is_some(),
            streams: Streams::new(memory, options.clock, options.budget),
            probes: Probes::new(memory.python, options.functions, options.python_choice, options.may_throttle),
            samples: Samples::new(options.sampling)?,
            polling: Polling::new(options.polling, is_attached),
            deep_stacks: DeepStacks::default(),
            tasks: Tasks::default(),
            files: CodeFiles::default(),
            reports,
            outlet,
            records: Vec::new(),
            ended: Vec::new(),
            has_timers,
            expects_joins,
            runtime: options.runtime,
            has_any_joined: false,
            unwatched: FxHashSet::default(),
            watched_again: FxHashSet::default(),
            is_recording: true,
            lost_samples: 0,
            flush_interval_ns,
            flush_due: Nanos(start.0 + flush_interval_ns.min(FIRST_FLUSH_NS)),
            is_flush: false,
            roll_call_due: Nanos(0),
            segment_bytes: 0,
            starts_segment: false,
            definition_bytes: 0,
        };
        rounds.tasks.introduce_program(pid, &options.name, &mut rounds.records);
        if is_attached {
            rounds.tasks.look_for_threads(pid, &mut rounds.records);
            descendants_of(pid).into_iter().for_each(|descendant| rounds.take_in(descendant));
        } else {
            rounds.records.push(Record::Started { task: Task::main_thread(pid), time: start });
        }
        if is_attached || !rounds.has_perf {
            rounds.read_mappings(pid);
        }
        if let Some(is_recording) = options.starts_recording {
            rounds.is_recording = is_recording;
            rounds.probes.pause((!is_recording).then_some(start), memory.arena.header);
            rounds.records.push(Record::Switched { is_recording, time: start });
        }
        Ok(rounds)
    }

    fn run(mut self, orders: &mpsc::Receiver<Order>) -> Captured {
        ask_for_short_slice();
        let mut order = None;
        loop {
            let is_busy = match order.take().or_else(|| orders.try_recv().ok()) {
                Some(Order::Finish { time, has_program_ended }) => return self.finish(time, has_program_ended),
                Some(Order::Switch { is_recording, _done }) if is_recording != self.is_recording => self.switch(),
                _ => {
                    let time = self.gather(false);
                    self.send(time)
                }
            };
            if !is_busy {
                let tick_ns = match (self.has_perf, self.polling.is_full) {
                    (true, _) if !self.unwatched.is_empty() => TICK_WITHOUT_PERF_NS,
                    (true, false) => TICK_NS,
                    (true, true) => TICK_WHEN_FULL_NS,
                    (false, _) => TICK_WITHOUT_PERF_NS,
                };
                let sleep_ns = until_shared_tick(tick_ns).min(self.polling.due().min(self.flush_due).since(now()));
                Doorbell(self.arena.0).sleep(sleep_ns, || {
                    order = orders.try_recv().ok();
                    order.is_some()
                });
            }
        }
    }

    /// Starts the recording if it is paused, and pauses it otherwise. Returns what [`Self::send`] does.
    fn switch(&mut self) -> bool {
        let header = self.arena.0.arena.header;
        // Probes that were ignored until a moment ago belong before the window.
        if !self.is_recording {
            self.probes.pause(None, header);
        }
        self.flush_due = Nanos(0);
        // The round may have probes and samples from after its time, so decode must hear of the switch before them.
        let place = self.records.len();
        let time = self.gather(false);
        self.is_recording = !self.is_recording;
        self.records.insert(place, Record::Switched { is_recording: self.is_recording, time });
        if !self.is_recording {
            self.probes.pause(Some(time), header);
        }
        self.send(time)
    }

    /// Makes a round's records, and returns its time.
    fn gather(&mut self, is_last: bool) -> Nanos {
        let is_flush = now() >= self.flush_due;
        self.is_flush = is_flush;
        if is_flush {
            self.flush_due = Nanos(now().0 + until_shared_tick(self.flush_interval_ns));
        }
        if now() >= self.roll_call_due {
            self.call_the_roll();
        }
        self.watch_again();
        self.tasks.diagnose_unjoined(self.runtime.as_deref());
        let ended: FxHashSet<_> = self.ended.iter().copied().collect();
        let time = self.streams.pack(!self.is_recording, is_flush || is_last);
        // Whatever the packed records refer to, such as a mapping, was reported before they were made.
        self.take_news();
        if !self.has_perf {
            self.look_around(is_flush);
        }
        self.polling.poll(is_last, &self.samples, &mut self.tasks, &mut self.records);
        // An `exec` may have given one of the ids to a live thread meanwhile.
        let ended: Vec<_> = self.ended.extract_if(.., |end| ended.contains(end)).collect();
        self.end_threads(ended, time);
        time
    }

    /// Adds the blocks that have been packed, after whatever they need.
    fn add_blocks(&mut self, time: Nanos) {
        let (packed, mut elapsed_ns) = (std::mem::take(&mut self.streams.packed), 0u64);
        for packed in &packed {
            packed.block.iter().for_each(|block| self.tasks.introduce(block.task, &mut self.records));
            self.probes.count(&packed.fired, packed.is_muted, &mut self.records);
            self.probes.damaged_records += packed.damaged_records;
            self.samples.meeting_slots += packed.meeting_slots;
            elapsed_ns = elapsed_ns.saturating_add(packed.elapsed_ns);
        }
        let (blocks, definitions): (Vec<_>, Vec<_>) = packed.into_iter().map(|it| (it.block, it.definitions)).unzip();
        self.records.extend(blocks.into_iter().flatten().map(Record::Block));
        for block in definitions.into_iter().flatten() {
            self.definition_bytes += block.bytes.len();
            self.records.extend((self.definition_bytes < MOST_DEFINITION_BYTES).then_some(Record::Definitions(block)));
        }
        self.probes.review(time, elapsed_ns, self.arena.0.arena.header, &mut self.records);
    }

    /// Finds the threads that perf did not tell us the end of.
    fn call_the_roll(&mut self) {
        let time = now();
        let dead = self.tasks.find_dead(self.has_perf || self.has_timers);
        self.ended.extend(dead.into_iter().map(|task| (task, time)));
        let least_ns = match (self.has_perf, self.has_timers) {
            (true, _) => 1_000_000_000,
            (false, true) => 200_000_000,
            (false, false) => 10_000_000,
        };
        self.roll_call_due = Nanos(time.0 + least_ns.max(self.tasks.live_threads() as u64 * ROLL_CALL_NS_PER_THREAD));
    }

    /// Sends the round, and says whether the next should follow at once.
    fn send(&mut self, time: Nanos) -> bool {
        let round = Round { time, starts_segment: self.starts_segment, records: std::mem::take(&mut self.records) };
        self.starts_segment = self.ends_segment();
        self.segment_bytes = if self.starts_segment { 0 } else { self.segment_bytes + round.bytes() };
        if self.starts_segment {
            self.tasks.threads_mut().for_each(|(_, thread)| thread.stack.start_segment());
        }
        let is_winding_down = self.arena.0.arena.header.is_winding_down.swap(0, Relaxed) != 0;
        self.streams.pool().wake_waiting_threads();
        let is_awaited = is_winding_down || self.is_flush && !self.is_recording;
        self.outlet.send(round, Urgency { is_flush: self.is_flush, is_awaited });
        self.streams.is_behind()
    }

    /// Whether the round that is being made is the last of its segment.
    fn ends_segment(&self) -> bool {
        self.segment_bytes >= SEGMENT_BYTES
    }
}
