//! The recorder's book-keeping of chunks. It trusts nothing that it reads from shared memory.

use super::shared_memory::wake_all;
use omnitrace_apis::Sender;
use omnitrace_events::Task;
use omnitrace_events::arena::{Arena, Chunk};
use std::sync::atomic::Ordering::Relaxed;

/// How many full chunks may wait for us before threads have to: 32 MB, or a million calls.
const BACKLOG: usize = 1024;
/// A further chunk would be the next to be taken, and a process has to map as far as the chunks that it takes.
const HELD_FROM_BACKLOG: usize = 64;
/// Waiting threads are woken when this many chunks are free again, so that they get on for a while.
const CHUNKS_PER_WAKE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Spare,
    Offered,
    Taken,
}

pub struct Pool<'a> {
    arena: Arena<'a>,
    states: Vec<State>,
    /// Not in circulation. The most recently used is last.
    spare: Vec<u32>,
    /// Chunks that an interrupted probe may still write to.
    pub pinned: usize,
    wanted_in_circulation: usize,
    freed_since_wake: usize,
}

impl<'a> Pool<'a> {
    pub fn new(arena: Arena<'a>) -> Self {
        let (states, spare) = (vec![State::Spare; arena.chunks.len()], (0..arena.chunks.len() as u32).rev().collect());
        let mut pool = Self { arena, states, spare, pinned: 0, wanted_in_circulation: 0, freed_since_wake: 0 };
        pool.refill(0);
        pool
    }

    pub fn chunk(&self, chunk: u32) -> &'a Chunk {
        &self.arena.chunks[chunk as usize]
    }

    /// The chunks that threads have started since the last call, oldest first, each with its thread and stream.
    pub fn take_announced(&mut self) -> Vec<(u32, Sender, u32)> {
        let mut announced = Vec::new();
        for chunk in self.arena.header.announced.take_all(self.arena.labels) {
            let (state, label) = (&mut self.states[chunk as usize], &self.arena.labels[chunk as usize]);
            if *state != State::Offered {
                break;
            }
            *state = State::Taken;
            let task = Task { pid: label.pid.load(Relaxed), tid: label.tid.load(Relaxed) };
            announced.push((chunk, Sender { task, origin: label.origin.load(Relaxed) }, label.stream.load(Relaxed)));
        }
        announced.reverse();
        announced
    }

    fn in_circulation(&self) -> usize {
        self.states.len() - self.spare.len()
    }

    fn offer(&mut self, chunk: u32) {
        self.states[chunk as usize] = State::Offered;
        self.arena.header.free.push(self.arena.labels, chunk);
    }

    /// Every tag in the chunk must be zero again.
    pub fn recycle(&mut self, chunk: u32) {
        if self.in_circulation() > self.wanted_in_circulation {
            self.states[chunk as usize] = State::Spare;
            return self.spare.push(chunk);
        }
        self.offer(chunk);
        self.freed_since_wake += 1;
        if self.freed_since_wake >= CHUNKS_PER_WAKE {
            self.wake_waiting_threads();
        }
    }

    /// Brings enough chunks into circulation for `streams` live threads and the backlog.
    pub fn refill(&mut self, streams: usize) {
        let held = streams + self.pinned;
        self.wanted_in_circulation = held.saturating_sub(HELD_FROM_BACKLOG) + BACKLOG;
        let missing = self.wanted_in_circulation.saturating_sub(self.in_circulation());
        for chunk in self.spare.split_off(self.spare.len().saturating_sub(missing)) {
            self.offer(chunk);
        }
        self.arena.header.exhausted.store((held >= self.states.len()).into(), Relaxed);
    }

    /// Unless they would only find that they have to go on waiting.
    pub fn wake_waiting_threads(&mut self) {
        let header = self.arena.header;
        if header.free.has_any() || header.exhausted.load(Relaxed) != 0 {
            self.freed_since_wake = 0;
            wake_all(&header.chunk_wanted);
        }
    }
}
