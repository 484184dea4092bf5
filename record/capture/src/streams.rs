//! All threads' streams. Each round has those with news packed, the busy ones on the cores where their threads run.

use crate::arena::{Announced, Clock, Pool, SharedMemory, take_timer_sample};
use crate::stream::{Packed, RoundRules, Stream};
use omnitrace_apis::summary::{Budget, ProcessSummary};
use omnitrace_events::timer::{self, TimerSample};
use omnitrace_events::{Nanos, Task};
use omnitrace_log::{Job, Workers};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Between rounds, each busy core may fill this many chunks before it wakes us. They are then still in its caches, and
/// a thread that stays within the throttle's rate never gets that far.
const CHUNKS_PER_WAKE: usize = 96;
/// Packing fewer takes no longer than waking a worker would.
const FEWEST_CHUNKS_TO_SHARE: usize = 4;

pub struct Streams {
    memory: &'static SharedMemory,
    clock: Clock,
    pool: Pool<'static>,
    budget: Option<Budget>,
    streams: FxHashMap<Task, Box<Stream>>,
    processes: FxHashMap<u32, Arc<ProcessSummary>>,
    workers: Workers<Vec<(Box<Stream>, Packed)>>,
    rules: RoundRules,
    /// What this round has made so far, in order for each thread.
    pub packed: Vec<Packed>,
    pub timer_samples: Vec<(Task, TimerSample, Vec<u8>)>,
}

impl Streams {
    /// Without a `budget`, every API call is written.
    pub fn new(memory: &'static SharedMemory, clock: Clock, budget: Option<Budget>) -> Self {
        let (arena, conversion) = (memory.arena, clock.conversion());
        arena.header.chunks_per_wake.store(CHUNKS_PER_WAKE as u32, Relaxed);
        let rules = RoundRules { arena, conversion, time: Nanos(0), is_paused: false, writes_all: false };
        let (pool, workers) = (Pool::new(arena), Workers::new("capture"));
        let (streams, processes, packed, timer_samples) = Default::default();
        Self { memory, clock, pool, budget, streams, processes, workers, rules, packed, timer_samples }
    }

    /// Packs what the threads have recorded up to now, and returns that time.
    pub fn pack(&mut self, is_paused: bool, writes_all: bool) -> Nanos {
        let time = self.clock.synchronise();
        self.rules = RoundRules { conversion: self.clock.conversion(), time, is_paused, writes_all, ..self.rules };
        for announced in self.pool.take_announced() {
            self.add_chunk(&announced);
        }
        let (rules, mut shares) = (self.rules, FxHashMap::<usize, (usize, Vec<Box<Stream>>)>::default());
        for (_, stream) in self.streams.extract_if(|_, stream| stream.has_news(rules.arena)) {
            let (chunks, streams) = shares.entry(self.workers.on_cpu(stream.cpu as usize)).or_default();
            *chunks += stream.full_chunks();
            streams.push(stream);
        }
        let busy_cores = shares.values().filter(|&&(chunks, _)| chunks > 0).count();
        // The chunk that a thread is still filling is taken to be half full.
        let chunks: usize = shares.values().map(|(chunks, streams)| chunks + streams.len().div_ceil(2)).sum();
        let has_many_threads =
            shares.values().map(|(_, streams)| streams.len()).sum::<usize>() > FEWEST_CHUNKS_TO_SHARE;
        let is_shared = (busy_cores > 1 || shares.len() > 1 && has_many_threads) && chunks >= FEWEST_CHUNKS_TO_SHARE;
        let pack = move |streams: Vec<Box<Stream>>| {
            let pack_one = |mut stream: Box<Stream>| {
                let packed = stream.pack(rules, false);
                (stream, packed)
            };
            Vec::from_iter(streams.into_iter().map(pack_one))
        };
        let results = if is_shared {
            let job = |(worker, (_, streams))| Job { worker, work: Box::new(move || pack(streams)) };
            // With half of the cores to spare, each worker will find one.
            let is_pinned = 2 * shares.len() > self.workers.count();
            self.workers.run(shares.into_iter().map(job).collect(), is_pinned)
        } else {
            shares.into_values().map(|(_, streams)| pack(streams)).collect()
        };
        for (stream, packed) in results.into_iter().flatten() {
            self.streams.insert(stream.template.task, stream);
            self.take(packed);
        }
        let chunks_per_wake = CHUNKS_PER_WAKE * busy_cores.max(1);
        let backlog =
            self.pool.refill(self.streams.values().map(|stream| stream.held_chunks()).sum(), 2 * chunks_per_wake);
        rules.arena.header.chunks_per_wake.store(chunks_per_wake.min(backlog / 2) as u32, Relaxed);
        time
    }

    fn add_chunk(&mut self, announced: &Announced) {
        let Announced { chunk, task, stream: id, .. } = *announced;
        if id == timer::STREAM {
            let (sample, stack) = take_timer_sample(&self.memory.arena.chunks[chunk as usize]);
            self.timer_samples.push((task, sample, stack));
            return self.pool.recycle(&[chunk]);
        }
        if let Some(stream) = self.streams.get_mut(&task) {
            if stream.template.stream == id {
                return stream.push(announced);
            }
            // The thread called `exec`, or its id has gone to another.
            self.finish(task);
            if task.is_main_thread() {
                self.end_process(task.pid);
            }
        }
        let new = || {
            let process = self.processes.entry(task.pid).or_insert_with(|| ProcessSummary::new(self.budget));
            Box::new(Stream::new(announced, Arc::clone(process)))
        };
        self.streams.entry(task).or_insert_with(new).push(announced);
    }

    fn take(&mut self, mut packed: Packed) {
        self.pool.recycle(&std::mem::take(&mut packed.emptied_chunks));
        self.packed.push(packed);
    }

    /// That of the thread's latest record.
    pub fn latest(&self, task: Task) -> Nanos {
        self.streams.get(&task).map_or(Nanos(0), |stream| stream.time)
    }

    /// Packs the rest of a thread's records. Only a dead thread's chunks may be used again, so for a live one this must
    /// be the end of the recording.
    pub fn finish(&mut self, task: Task) {
        if let Some(mut stream) = self.streams.remove(&task) {
            self.take(stream.pack(self.rules, true));
        }
    }

    pub fn end_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// Whether so many chunks have been filled during the round that the next should start at once.
    pub fn is_behind(&self) -> bool {
        let header = self.memory.arena.header;
        header.chunks_taken.load(Relaxed) > header.chunks_per_wake.load(Relaxed)
    }

    pub fn pool(&mut self) -> &mut Pool<'static> {
        &mut self.pool
    }
}
