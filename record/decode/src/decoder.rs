//! Takes a log's records in order, and hands each to the part that knows it.

use crate::functions::Functions;
use crate::samples::Samples;
use crate::shards::Shards;
use crate::stream::{Stream, Workspace};
use crate::{Config, Output};
use omnitrace_analysis::{count, thread_counter};
use omnitrace_apis::{Api, DecoderConfig, Locator, ProcessDecoders, Sender};
use omnitrace_events::{Event, Name, Nanos, Note, NoteKind, Owner, Reading, Role, Sink, Task, category};
use omnitrace_log::{Block, CounterValue, Record, Round, ThreadCheckpoint};
use omnitrace_sampling::unwinding::CodeMap;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The bits of the APIs whose messages need nothing but their own thread.
const OWN_APIS: u32 = 1 << Api::OpenMp as u32 | 1 << Api::Omitted as u32;

/// Blocks wait for those of later rounds for at most this much of the run. The shards draw on one budget of slices, so none
/// may get far ahead.
const LONGEST_DEFERRAL_NS: u64 = 600_000_000;

#[derive(Default)]
struct Process {
    /// It gets them with its first block.
    decoders: Option<Arc<Mutex<ProcessDecoders>>>,
    /// Of its latest `exec`, and the round that told of it. The calls before it may be in the round after.
    executed: Option<(Nanos, u64)>,
}

pub struct Decoder<O> {
    shards: Shards<O>,
    processes: FxHashMap<u32, Process>,
    code: Arc<Mutex<CodeMap>>,
    samples: Samples,
    functions: Arc<Functions>,
    decoder_config: Arc<DecoderConfig>,
    flow_seed: u64,
    region_metrics: u32,
    processes_so_far: u64,
    /// Of the latest round.
    time: Nanos,
    damaged_records: u64,
    /// How many cores it may use, and whether the program has none to spare, so that each must take its share.
    pub cores: usize,
    pub is_pinned: bool,
    /// Whether nothing is asked of the outputs before [`Self::finish`]. Several rounds are then decoded in one go where
    /// that changes nothing, so that the cores wait for each other less often.
    pub may_defer: bool,
    /// The time of the oldest round whose blocks are still waiting in the shards.
    deferred_since: Option<Nanos>,
}

/// Whether the record means the same before and after the blocks around it are decoded.
fn may_overtake_blocks(record: &Record) -> bool {
    match record {
        Record::Block(block) => block.apis & !OWN_APIS == 0,
        Record::PythonFrame { .. } => true,
        other => !other.is_lasting(),
    }
}

impl<O: Output> Decoder<O> {
    pub fn new(config: Config, trunk: O) -> Self {
        Self {
            shards: Shards::new(trunk),
            processes: FxHashMap::default(),
            code: Arc::new(Mutex::new(CodeMap::new(config.samples.naming()))),
            samples: Samples::new(config.samples, config.start),
            functions: Arc::default(),
            decoder_config: config.decoders.into(),
            flow_seed: config.flow_seed,
            region_metrics: config.region_metrics,
            processes_so_far: 0,
            time: config.start,
            damaged_records: 0,
            cores: usize::MAX,
            is_pinned: false,
            may_defer: false,
            deferred_since: None,
        }
    }

    /// The trunk first.
    pub fn outputs(&mut self) -> impl Iterator<Item = &mut O> {
        self.shards.iter_mut().map(|shard| &mut shard.output)
    }

    /// No call from before this is still to come.
    pub fn time(&self) -> Nanos {
        self.time
    }

    pub fn decode(&mut self, round: &Round) {
        let defers = self.may_defer
            && round.records.iter().all(may_overtake_blocks)
            && self.processes.values().all(|process| process.executed.is_none());
        if !defers || self.deferred_since.is_some_and(|since| round.time.since(since) > LONGEST_DEFERRAL_NS) {
            self.decode_deferred();
        }
        self.time = self.time.max(round.time);
        self.samples.round += 1;
        let mut has_blocks = false;
        for records in round.records.chunk_by(|a, b| matches!((a, b), (Record::Block(_), Record::Block(_)))) {
            for record in records {
                self.damaged_records += u64::from(self.take(record).is_none());
            }
            if defers {
                self.deferred_since.get_or_insert(round.time);
            } else if matches!(records[0], Record::Block(_)) {
                has_blocks = true;
                self.shards.decode_blocks(&self.functions, self.cores, self.is_pinned);
                self.settle();
            }
        }
        if !has_blocks {
            self.settle();
        }
    }

    fn decode_deferred(&mut self) {
        if self.deferred_since.take().is_some() {
            self.shards.decode_blocks(&self.functions, self.cores, self.is_pinned);
        }
    }

    fn settle(&mut self) {
        for (&pid, Process { decoders, executed }) in &mut self.processes {
            let Some(decoders) = decoders else { continue };
            decoders.lock().unwrap().settle(self.time, &mut self.shards);
            let task = Task::main_thread(pid);
            // The stream stays, as it may be the new program's already.
            if let Some((time, _)) = executed.take_if(|(_, round)| *round < self.samples.round)
                && let Some(shard) = self.shards.of(task)
                && let Some(stream) = shard.streams.get_mut(&task).filter(|stream| stream.time() <= time)
            {
                stream.end_frames(time, &mut shard.space, &mut shard.output);
            }
        }
    }

    /// `None` if the record makes no sense.
    fn take(&mut self, record: &Record) -> Option<()> {
        let (shards, samples) = (&mut self.shards, &mut self.samples);
        let code = || self.code.lock().unwrap();
        match *record {
            Record::Process { pid, parent, ref name } => {
                self.processes.entry(pid).or_default();
                shards.accept(Event::Process { pid, parent, name });
            }
            Record::Thread { task, number, ref name } => {
                self.processes.get(&task.pid)?;
                shards.accept(Event::Thread { task, number, name });
            }
            Record::Started { task, time } => samples.start_thread(task, time),
            Record::ThreadEnd { task, time } => self.end_thread(task, time)?,
            Record::ProcessEnd { pid, time } => self.end_process(pid, time)?,
            Record::Forked { parent, child } => code().fork(parent, child),
            Record::Executed { pid, time } => {
                code().execute(pid);
                samples.execute(Task::main_thread(pid), time);
                self.processes.get_mut(&pid)?.executed = Some((time, samples.round));
            }
            Record::Mapped { pid, ref mapping } => code().map(pid, mapping),
            Record::Remapped { pid, ref mappings } => code().remap(pid, mappings),
            Record::GeneratedSymbols { pid, ref lines } => code().space(pid).add_generated_symbols(lines),
            Record::PythonFrame { pid, ref frame } => code().define_python_frame(pid, frame),
            Record::Function(ref function) => Arc::make_mut(&mut self.functions).define(function, &mut code()),
            Record::Block(ref block) => self.queue(block)?,
            Record::Definitions(_) => {}
            Record::Throttled { ref ids, time } => {
                let functions = Arc::make_mut(&mut self.functions);
                let names = ids.iter().filter_map(|&id| functions.throttle(id));
                names.for_each(|name| shards.accept(Event::Throttled { name, time }));
                shards.iter_mut().for_each(|shard| shard.give_up_on_unseen(functions));
            }
            Record::Restored { ref ids } => ids.iter().for_each(|&id| Arc::make_mut(&mut self.functions).restore(id)),
            Record::Ignored { ref ids } => {
                let functions = Arc::make_mut(&mut self.functions);
                ids.iter().for_each(|&id| functions.ignore(id));
                shards.iter_mut().for_each(|shard| shard.give_up_on_unseen(functions));
            }
            Record::Switched { is_recording, time } => {
                Arc::make_mut(&mut self.functions).paused_since = (!is_recording).then_some(time);
                shards.iter_mut().for_each(|shard| shard.output.switch(is_recording, time));
            }
            Record::DeepStack { task, ref copy } => samples.deep_stack(task, copy)?,
            Record::Sample(ref sample) => {
                samples.sample(sample, shards.number(sample.task)?, code().space(sample.task.pid), shards)?;
            }
            Record::KernelTime { task, time, kernel_ns } => {
                samples.kernel_time((task, shards.number(task)?), time, kernel_ns, shards);
            }
            Record::CpuTime { total_ns } => {
                let (time, note) = (self.time, samples.note_on_missing_time(total_ns));
                note.iter().for_each(|note| shards.accept(Event::Note { time, note }));
            }
            Record::Scheduled { task, time, schedule, ref state } => {
                samples.scheduled(
                    (task, shards.number(task)?),
                    (time, schedule, state),
                    code().space(task.pid),
                    shards,
                )?;
            }
            Record::Reading(CounterValue { owner, ref category, ref name, ref unit, time, value }) => {
                let name = match owner {
                    Owner::Thread(task) => thread_counter(name, shards.number(task)?),
                    _ => Name::with_role(category, name, Role::SampledCounter),
                };
                let unit = Name::new(category::TEXT, unit).text();
                shards.accept(Event::Reading(Reading { owner, name, unit, time, value }));
            }
            Record::Note { time, ref note } => shards.accept(Event::Note { time, note }),
        }
        Some(())
    }

    fn decoders_of(&mut self, pid: u32) -> Option<Arc<Mutex<ProcessDecoders>>> {
        let new = || {
            self.processes_so_far += 1;
            let first_flow = xxh3_64_with_seed(&self.processes_so_far.to_le_bytes(), self.flow_seed);
            let code = Arc::clone(&self.code);
            let locator: Locator =
                Arc::new(move |sender, address| code.lock().unwrap().locate([sender.task.pid, sender.origin], address));
            Arc::new(Mutex::new(ProcessDecoders::new(pid, first_flow, Arc::clone(&self.decoder_config), locator)))
        };
        Some(Arc::clone(self.processes.get_mut(&pid)?.decoders.get_or_insert_with(new)))
    }

    /// Leaves the block with its thread's shard.
    fn queue(&mut self, block: &Block) -> Option<()> {
        let &Block { task, stream: id, origin, is_muted, apis, .. } = block;
        let decoders = self.decoders_of(task.pid)?;
        if self.shards.assign(task)?.streams.get(&task).is_some_and(|stream| stream.id != id) {
            // The thread called `exec`, or its id has gone to another.
            let executed = self.processes.get_mut(&task.pid)?.executed.take_if(|_| task.is_main_thread());
            self.shards.of(task)?.decode_blocks(&self.functions);
            decoders.lock().unwrap().settle(self.time, &mut self.shards);
            self.shards.of(task)?.end_stream(task, executed.map_or(Nanos(0), |(time, _)| time));
        }
        if apis & !OWN_APIS != 0 {
            decoders.lock().unwrap().expect_thread(task.tid, apis);
        }
        let (shard, sender) = (self.shards.of(task)?, Sender { task, origin });
        shard.streams.entry(task).or_insert_with(|| Stream::new(id, sender, is_muted, decoders, self.region_metrics));
        shard.blocks.push(block.clone());
        Some(())
    }

    fn end_thread(&mut self, task: Task, time: Nanos) -> Option<()> {
        self.samples.end_thread((task, self.shards.number(task)?), time, &mut self.shards);
        self.shards.of(task).into_iter().for_each(|shard| shard.end_stream(task, time));
        self.reach(time);
        self.shards.accept(Event::ThreadEnd(task));
        Some(())
    }

    fn end_process(&mut self, pid: u32, time: Nanos) -> Option<()> {
        if let Some(decoders) = self.processes.remove(&pid)?.decoders {
            decoders.lock().unwrap().finish(time, &mut self.shards);
        }
        self.code.lock().unwrap().end_process(pid);
        self.shards.accept(Event::ProcessEnd(pid));
        Some(())
    }

    fn reach(&mut self, time: Nanos) {
        self.outputs().take(1).for_each(|trunk| trunk.reach(time));
    }

    /// What [`Self::resume`] needs, besides the lasting records so far, to go on from here.
    pub fn checkpoint(&mut self) -> Vec<ThreadCheckpoint> {
        self.shards.iter_mut().flat_map(|shard| shard.streams.values().map(Stream::checkpoint)).collect()
    }

    /// Brings a new decoder to where another was at a checkpoint. Its output must have had all the events up to there.
    /// API calls that were open then have ended, and MPI's messages get no further arrows.
    pub fn resume(&mut self, lasting: &[Record], threads: &[ThreadCheckpoint]) {
        Arc::make_mut(&mut self.decoder_config).lacks_history = true;
        // By pid: the records that introduce the processes and threads which are alive.
        let (mut introductions, mut space) = (FxHashMap::<u32, Vec<&Record>>::default(), Workspace::default());
        for record in lasting {
            match *record {
                Record::Process { pid, .. } | Record::Thread { task: Task { pid, .. }, .. } => {
                    self.processes.entry(pid).or_default();
                    introductions.entry(pid).or_default().push(record);
                }
                Record::ThreadEnd { task: ended, .. } => {
                    let is_live = |record: &&Record| !matches!(record, Record::Thread { task, .. } if *task == ended);
                    introductions.entry(ended.pid).or_default().retain(is_live);
                }
                Record::ProcessEnd { pid, .. } => {
                    (_, _) = (introductions.remove(&pid), self.processes.remove(&pid));
                    self.code.lock().unwrap().end_process(pid);
                }
                Record::Definitions(Block { task, stream: id, origin, ref bytes, .. }) => {
                    let Some(decoders) = self.decoders_of(task.pid) else { continue };
                    let (mut stream, nowhere) =
                        (Stream::new(id, Sender { task, origin }, false, decoders, 0), &mut |_: Event<'_>| {});
                    stream.decode(bytes, &self.functions, &mut space, nowhere);
                    stream.end_frames(Nanos(0), &mut space, nowhere);
                }
                Record::Throttled { ref ids, .. } => {
                    ids.iter().for_each(|&id| _ = Arc::make_mut(&mut self.functions).throttle(id))
                }
                Record::Executed { pid, .. } => self.code.lock().unwrap().execute(pid),
                _ => _ = self.take(record),
            }
        }
        introductions.into_values().flatten().for_each(|record| _ = self.take(record));
        for thread in threads {
            let ThreadCheckpoint { task, stream: id, origin, is_muted, .. } = *thread;
            let Some((decoders, shard)) = self.decoders_of(task.pid).zip(self.shards.assign(task)) else { continue };
            let stream = Stream::new(id, Sender { task, origin }, is_muted, decoders, self.region_metrics);
            let stream = shard.streams.entry(task).insert_entry(stream).into_mut();
            stream.resume(thread, &self.functions, &mut shard.space, &mut shard.output);
        }
    }

    /// Ends whatever the log has left open, as one that is cut off does. Returns the outputs, the trunk first.
    pub fn finish(mut self) -> impl Iterator<Item = O> {
        self.decode_deferred();
        let time = self.time;
        self.shards.tasks().into_iter().for_each(|task| _ = self.end_thread(task, time));
        Vec::from_iter(self.processes.keys().copied()).into_iter().for_each(|pid| _ = self.end_process(pid, time));
        let damaged =
            self.damaged_records + self.shards.iter_mut().map(|shard| shard.space.damaged_records).sum::<u64>();
        if damaged > 0 {
            let text = format!("{} records made no sense: the program wrote over the shared buffers.", count(damaged));
            self.shards.accept(Event::Note { time, note: &Note::new(NoteKind::Lost, text) });
        }
        self.shards.into_outputs()
    }
}
