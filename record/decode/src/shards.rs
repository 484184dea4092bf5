//! Shares the threads out among the shards, and has those work side by side. As a sink, it sends each event to the
//! outputs that need it.

use crate::Output;
use crate::functions::Functions;
use crate::shard::Shard;
use omnitrace_events::{Event, Sink, Task, Track};
use omnitrace_log::{Job, Workers};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// A thread keeps its shard, and nobody knows beforehand which threads will be busy. With more shards than cores, the
/// busy ones are unlikely to share one.
const SHARDS_PER_WORKER: usize = 4;
const MOST_SHARDS: usize = 256;
/// Decoding less takes no longer than waking a worker would.
const FEWEST_BYTES_TO_SHARE: usize = 16 << 10;

struct Thread {
    number: u32,
    name: String,
    /// It gets one with its first block.
    shard: Option<usize>,
}

/// Shards with their indices.
type Numbered<O> = Vec<(usize, Box<Shard<O>>)>;

pub struct Shards<O> {
    /// The output of the first is the trunk, which gets all that is no thread's calls or regions.
    shards: Vec<Box<Shard<O>>>,
    threads: FxHashMap<Task, Thread>,
    workers: Workers<Numbered<O>>,
}

impl<O: Output> Shards<O> {
    pub fn new(trunk: O) -> Self {
        Self { shards: vec![Shard::new(trunk)], threads: FxHashMap::default(), workers: Workers::new("decode") }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Shard<O>> {
        self.shards.iter_mut().map(|shard| &mut **shard)
    }

    /// The trunk first.
    pub fn into_outputs(self) -> impl Iterator<Item = O> {
        self.shards.into_iter().map(|shard| shard.output)
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.threads.keys().copied().collect()
    }

    /// `None` for a thread that is not alive.
    pub fn number(&self, task: Task) -> Option<u32> {
        Some(self.threads.get(&task)?.number)
    }

    /// `None` for a thread that has had no block.
    pub fn of(&mut self, task: Task) -> Option<&mut Shard<O>> {
        Some(&mut self.shards[self.threads.get(&task)?.shard?])
    }

    /// The same, but a live thread gets one.
    pub fn assign(&mut self, task: Task) -> Option<&mut Shard<O>> {
        let Thread { number, name, shard } = self.threads.get_mut(&task)?;
        let index = *shard.get_or_insert_with(|| {
            let most =
                if self.workers.count() > 1 { MOST_SHARDS.min(SHARDS_PER_WORKER * self.workers.count()) } else { 1 };
            if self.shards.len() < most && self.shards.iter().all(|shard| shard.threads > 0) {
                let branch = self.shards[0].output.branch();
                self.shards.extend(branch.map(Shard::new));
            }
            let index = (0..self.shards.len()).min_by_key(|&index| self.shards[index].threads).unwrap_or(0);
            self.shards[index].threads += 1;
            if index > 0 {
                self.shards[index].output.accept(Event::Thread { task, number: *number, name });
            }
            index
        });
        Some(&mut self.shards[index])
    }

    /// Decodes the blocks that wait in the shards, on at most that many cores.
    pub fn decode_blocks(&mut self, functions: &Arc<Functions>, cores: usize, is_pinned: bool) {
        let waiting = self.shards.iter().map(|shard| shard.waiting_bytes()).enumerate().filter(|&(_, bytes)| bytes > 0);
        let mut waiting: Vec<_> = waiting.collect();
        waiting.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let shareable_bytes: usize = waiting.iter().skip(1).map(|&(_, bytes)| bytes).sum();
        let count = cores.min(self.workers.count()).min(waiting.len()).min(1 + shareable_bytes / FEWEST_BYTES_TO_SHARE);
        if count <= 1 {
            return waiting.into_iter().for_each(|(index, _)| self.shards[index].decode_blocks(functions));
        }
        let mut idle: Vec<_> = self.shards.drain(..).map(Some).collect();
        let mut shares: Vec<(usize, Vec<_>)> = std::iter::repeat_with(Default::default).take(count).collect();
        for (index, bytes) in waiting {
            let (load, shards) = shares.iter_mut().min_by_key(|(load, _)| *load).expect("there are several");
            *load += bytes;
            shards.extend(idle[index].take().map(|shard| (index, shard)));
        }
        let job = |(worker, (_, mut shards)): (usize, (usize, Numbered<O>))| {
            let functions = Arc::clone(functions);
            let work = move || {
                shards.iter_mut().for_each(|(_, shard)| shard.decode_blocks(&functions));
                shards
            };
            Job { worker, work: Box::new(work) }
        };
        let done = self.workers.run(shares.into_iter().enumerate().map(job).collect(), is_pinned);
        done.into_iter().flatten().for_each(|(index, shard)| idle[index] = Some(shard));
        self.shards.extend(idle.into_iter().flatten());
    }
}

impl<O: Output> Sink for Shards<O> {
    fn accept(&mut self, event: Event<'_>) {
        let (first, second) = match event {
            Event::Slices { track: Track::Calls(task) | Track::Regions(task), .. } => {
                (self.threads.get(&task).and_then(|thread| thread.shard).unwrap_or(0), None)
            }
            Event::Thread { task, number, name } => {
                let thread = self.threads.entry(task).or_insert(Thread { number, name: String::new(), shard: None });
                name.clone_into(&mut thread.name);
                (0, thread.shard)
            }
            Event::ThreadEnd(task) => {
                let Some(Thread { shard, .. }) = self.threads.remove(&task) else { return };
                shard.iter().for_each(|&index| self.shards[index].threads -= 1);
                (shard.unwrap_or(0), Some(0))
            }
            Event::ProcessEnd(_) => return self.iter_mut().for_each(|shard| shard.output.accept(event)),
            _ => (0, None),
        };
        for index in [first].into_iter().chain(second.filter(|&second| second != first)) {
            self.shards[index].output.accept(event);
        }
    }
}
