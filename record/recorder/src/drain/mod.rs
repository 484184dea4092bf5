//! From the records in shared memory to slices.
//!
//! The `pool` hands out chunks. Each thread's `stream` reads its own in order, and its `call_stack` matches entries
//! with exits, with times from the `clock` and names from `subjects`. The `throttle` watches the rate, and so does a `pause`. Hooks'
//! `messages` go to their decoders.

mod call_stack;
mod clock;
mod measurer;
mod messages;
mod pause;
mod pool;
mod roomy_vec;
mod shared_memory;
mod stream;
mod subjects;
mod throttle;
mod x86_64;

pub use clock::Clock;
pub use shared_memory::{Doorbell, SharedMemory};

use crate::output::coverage::Block;
use crate::plans::CodeMaps;
use crate::plans::Registry;
use call_stack::{Context, Edges};
use omnitrace_apis::{Decoders, LateEnd};
use omnitrace_events::{Event, Nanos, Sink, Task, timer};
use omnitrace_sampling::ObserverHandle;
use pause::Pause;
use pool::Pool;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use stream::Stream;
use subjects::Subjects;
use throttle::Throttle;

const CLOCK_ERROR_NS: u64 = 100_000;
const CHUNKS_PER_ROUND: usize = 8;
/// A round looks at every stream, so with many it is longer.
const STREAMS_PER_CHUNK: usize = 16;

/// A stream is read until it has gone past both.
#[derive(Clone, Copy)]
struct Limit {
    chunks: usize,
    time: Nanos,
}

/// What did not make it from the probes to the stream.
pub struct Losses {
    pub records: u64,
    pub damaged_records: u64,
    pub samples: u64,
    pub processes: u32,
}

pub struct Drain {
    memory: &'static SharedMemory,
    pool: Pool<'static>,
    streams: FxHashMap<Task, Stream>,
    /// Of any record that has been read.
    latest: Nanos,
    context: Context,
    throttle: Option<Throttle>,
    pause: Pause,
    /// It gets the timers' samples.
    observer: ObserverHandle,
    code_maps: CodeMaps,
}

impl Drain {
    pub fn new(
        memory: &'static SharedMemory,
        clock: Clock,
        registry: Arc<Registry>,
        may_throttle: bool,
        observer: ObserverHandle,
        code_maps: CodeMaps,
    ) -> Self {
        let (subjects, decoders) = (Subjects::new(registry), Decoders::new(code_maps.locator()));
        let context = Context { clock, subjects, decoders, edges: Edges::default(), details: Vec::new() };
        Self {
            memory,
            pool: Pool::new(memory.arena),
            streams: FxHashMap::default(),
            latest: Nanos(0),
            context,
            throttle: may_throttle.then(Throttle::default),
            pause: Pause::default(),
            observer,
            code_maps,
        }
    }

    /// Takes note of the chunks that threads have started. `introduce` is told of each new thread before its slices.
    pub fn collect<S: Sink>(&mut self, sink: &mut S, mut introduce: impl FnMut(Task, &mut S)) {
        self.context.clock.synchronise();
        for (chunk, sender, id) in self.pool.take_announced() {
            let task = sender.task;
            if id == timer::STREAM {
                let (sample, stack) = shared_memory::take_timer_sample(self.pool.chunk(chunk));
                introduce(Task { pid: sample.pid, tid: sample.tid }, sink);
                self.observer.add_timer_sample(sample, stack);
                self.pool.recycle(chunk);
                continue;
            }
            if self.streams.get(&task).is_some_and(|stream| stream.id != id) {
                // The thread called `exec`, or its id has gone to another.
                self.finish(task, Nanos(0), sink);
            }
            let stream = self.streams.entry(task).or_insert_with(|| {
                introduce(task, sink);
                let mut stream = Stream::new(id, sender, self.memory.arena.header.region_metrics.load(Relaxed));
                stream.stack.is_muted = self.memory.arena.labels[chunk as usize].is_muted.load(Relaxed) != 0;
                stream
            });
            stream.push(chunk);
        }
        self.pool.refill(self.streams.len());
    }

    /// Reads a round's worth of the collected chunks, and says whether more is likely to be waiting by now.
    ///
    /// The decoders hold on to a round's messages, so rounds are short enough for those to stay in the cache. But each
    /// takes every thread as far as the one before took any.
    pub fn read(&mut self, sink: &mut impl Sink) -> bool {
        let limit = Limit { chunks: self.chunks_per_round(), time: self.latest };
        let tasks: Vec<_> =
            self.streams.iter().filter(|(_, stream)| stream.has_news(&self.pool)).map(|(&task, _)| task).collect();
        let chunks: usize = tasks.into_iter().map(|task| self.read_stream_until(task, limit, sink)).sum();
        self.pool.refill(self.streams.len());
        self.context.decoders.settle(sink);
        self.end_late_calls(sink);
        let is_busy = chunks >= limit.chunks;
        if !is_busy {
            self.pool.wake_waiting_threads();
        }
        is_busy
    }

    pub fn rounds_behind(&self, task: Task) -> usize {
        self.streams.get(&task).map_or(0, |stream| stream.unread_chunks() / self.chunks_per_round())
    }

    fn chunks_per_round(&self) -> usize {
        CHUNKS_PER_ROUND + self.streams.len() / STREAMS_PER_CHUNK
    }

    fn end_late_calls(&mut self, sink: &mut impl Sink) {
        for LateEnd { task, api, name, time } in std::mem::take(&mut self.context.decoders.late_ends) {
            if let Some(stream) = self.streams.get_mut(&task) {
                stream.stack.time = stream.stack.time.max(time);
                stream.stack.end_call(api as u8, Some(name), &mut self.context.edges);
                stream.send(&mut self.context, sink);
            }
        }
    }

    fn read_stream(&mut self, task: Task, sink: &mut impl Sink) {
        self.read_stream_until(task, Limit { chunks: usize::MAX, time: Nanos(0) }, sink);
    }

    /// Returns how many chunks it has finished.
    fn read_stream_until(&mut self, task: Task, limit: Limit, sink: &mut impl Sink) -> usize {
        let mut chunks = 0;
        while let Some(stream) = self.streams.get_mut(&task) {
            let since = stream.stack.time;
            let has_more = stream.read_chunk(&mut self.pool, &mut self.context);
            // A thread's first records say nothing about how long it took to make them.
            let elapsed_ns = if since == Nanos(0) { 0 } else { stream.stack.time.since(since) };
            let time = stream.stack.time;
            let is_paused = self.pause.covers(time);
            if is_paused {
                stream.give_up_on_unseen(&self.pause, &mut self.context);
            }
            stream.send(&mut self.context, sink);
            if is_paused {
                self.consider_ignoring(time, sink);
            } else if self.pause.since.is_none() {
                self.consider_throttling(elapsed_ns, sink);
            }
            (chunks, self.latest) = (chunks + usize::from(has_more), self.latest.max(time));
            if !has_more || chunks >= limit.chunks && time.since(limit.time) > CLOCK_ERROR_NS {
                break;
            }
        }
        chunks
    }

    fn consider_throttling(&mut self, elapsed_ns: u64, sink: &mut impl Sink) {
        let subjects = &mut self.context.subjects;
        let Some(throttle) = &mut self.throttle else { return };
        let ids = throttle.choose(elapsed_ns, subjects, self.memory.arena.header);
        if ids.is_empty() {
            return;
        }
        for name in ids.iter().filter_map(|&id| subjects.silence(id)) {
            sink.accept(Event::Throttled { name, time: omnitrace_sampling::now() });
        }
        self.give_up_on_unseen(sink);
    }

    fn consider_ignoring(&mut self, time: Nanos, sink: &mut impl Sink) {
        if self.pause.review(time, &mut self.context.subjects, self.memory.arena.header) {
            self.give_up_on_unseen(sink);
        }
    }

    /// Ends the frames whose exits will not be recorded.
    fn give_up_on_unseen(&mut self, sink: &mut impl Sink) {
        for stream in self.streams.values_mut() {
            stream.give_up_on_unseen(&self.pause, &mut self.context);
            stream.send(&mut self.context, sink);
        }
    }

    /// With a time, probes are to cost as little as they can from then on.
    pub fn pause(&mut self, since: Option<Nanos>) {
        self.pause.set(since, &mut self.context.subjects, self.memory.arena.header);
        self.throttle.iter_mut().for_each(|throttle| throttle.resume(&self.context.subjects));
    }

    /// The thread was gone at `time`: reads the rest of its records and ends its open frames. A stream with later
    /// records is some other thread's, or another program's after `exec`, and is left alone.
    pub fn end_thread(&mut self, task: Task, time: Nanos, sink: &mut impl Sink) -> bool {
        self.read_stream(task, sink);
        let is_still_running =
            self.streams.get(&task).is_some_and(|stream| stream.stack.time.since(time) > CLOCK_ERROR_NS);
        if !is_still_running {
            self.finish(task, time, sink);
        }
        !is_still_running
    }

    /// The thread has become another program. Its stream may already be the new program's, so it stays open.
    pub fn end_frames_before(&mut self, task: Task, time: Nanos, sink: &mut impl Sink) {
        self.read_stream(task, sink);
        if let Some(stream) = self.streams.get_mut(&task).filter(|stream| stream.stack.time <= time) {
            stream.stack.end_all(time, &mut self.context.edges);
            stream.send(&mut self.context, sink);
            self.context.decoders.end_thread(task, time, sink);
        }
    }

    /// Ends a thread's frames whether or not it is still running. Only a dead thread's chunks may be used again, so
    /// for a live one this must be the end of the recording.
    pub fn finish(&mut self, task: Task, time: Nanos, sink: &mut impl Sink) {
        self.read_stream(task, sink);
        if self.context.decoders.has_promises(task) || self.context.decoders.awaits_others(task) {
            let siblings: Vec<_> = self.streams.keys().copied().filter(|other| other.pid == task.pid).collect();
            siblings.into_iter().for_each(|sibling| self.read_stream(sibling, sink));
        }
        self.context.decoders.part_with(task);
        self.end_late_calls(sink);
        if let Some(mut stream) = self.streams.remove(&task) {
            stream.finish(time, &mut self.pool, &mut self.context);
            stream.send(&mut self.context, sink);
            self.context.decoders.end_thread(task, stream.stack.time, sink);
        }
    }

    /// All its threads have been finished.
    pub fn end_process(&mut self, pid: u32, time: Nanos, sink: &mut impl Sink) {
        self.context.decoders.end_process(pid, time, sink);
        self.code_maps.forget(pid);
    }

    /// Tells the processes that are still running to stop recording.
    pub fn close(&mut self) {
        self.memory.close();
    }

    pub fn losses(&self) -> Losses {
        let header = self.memory.arena.header;
        let (records, processes) = (header.lost_records.load(Relaxed), header.lost_processes.load(Relaxed));
        Losses {
            records,
            damaged_records: self.context.subjects.damaged_records,
            samples: header.lost_samples.load(Relaxed),
            processes,
        }
    }

    pub fn blocks(&self) -> Vec<Block> {
        self.context.subjects.blocks()
    }
}

impl Drop for Drain {
    /// Even if the pump panics, the program must not wait for it.
    fn drop(&mut self) {
        self.close();
    }
}
