//! The recorder's book-keeping of chunks. It trusts nothing that it reads from shared memory.

use super::prefetch_for_writing;
use super::shared_memory::wake_all;
use crate::process::is_running;
use omnitrace_events::Task;
use omnitrace_events::arena::Arena;
use omnitrace_events::record::Slot;
use std::sync::atomic::Ordering::Relaxed;

/// At least this many full chunks may wait for us before threads have to: 32 MB, or a million calls.
const BACKLOG: usize = 1024;
/// A further chunk would be the next to be taken, and a process has to map as far as the chunks that it takes.
const HELD_FROM_BACKLOG: usize = 64;
/// If more than one in this many chunks have been taken, fetching all labels is quicker than fetching theirs in turn.
const SWEEP_FRACTION: usize = 4;

/// A chunk that a thread has started, with what its label says.
pub struct Announced {
    pub chunk: u32,
    pub task: Task,
    pub stream: u32,
    pub origin: u32,
    pub is_muted: bool,
    pub cpu: u32,
}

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
    wanted_in_circulation: usize,
    /// The threads that were taking a chunk at the previous look.
    takers: Vec<Task>,
    /// A thread has died while it was taking a chunk, which has yet to be found.
    may_have_leaked: bool,
}

impl<'a> Pool<'a> {
    pub fn new(arena: Arena<'a>) -> Self {
        let (states, spare) = (vec![State::Spare; arena.chunks.len()], (0..arena.chunks.len() as u32).rev().collect());
        let mut pool =
            Self { arena, states, spare, wanted_in_circulation: 0, takers: Vec::new(), may_have_leaked: false };
        pool.refill(0, 0);
        pool
    }

    /// The chunks that threads have started since the last call, oldest first. It also takes back those of threads that
    /// were killed while they took them, as [`omnitrace_events::taking`] describes.
    pub fn take_announced(&mut self) -> Vec<Announced> {
        let (header, labels) = (self.arena.header, self.arena.labels);
        // Taking a chunk needs a microsecond, so only a thread that is still at it a round later can be dead.
        let before = std::mem::replace(&mut self.takers, header.takers.listed().collect());
        for &task in before.iter().filter(|task| self.takers.contains(task) && !is_running(**task)) {
            header.takers.remove(task);
            self.may_have_leaked = true;
        }
        if !self.may_have_leaked {
            return self.read_labels();
        }
        let free: Vec<_> = header.free.take_all(labels).collect();
        // A thread that was listed until now may have put its chunk back.
        self.may_have_leaked = header.takers.listed().next().is_some() || header.free.has_any();
        let (announced, mut is_free) = (self.read_labels(), vec![false; self.states.len()]);
        free.iter().for_each(|&chunk| is_free[chunk as usize] = true);
        for chunk in (0..self.states.len()).rev() {
            if self.states[chunk] == State::Offered && (is_free[chunk] || !self.may_have_leaked) {
                self.arena.chunks[chunk].iter().filter(|_| !is_free[chunk]).for_each(Slot::clear);
                self.offer(&[chunk as u32]);
            }
        }
        announced
    }

    /// For a thread that is gone although its id lives on, as when another thread of its process calls `exec`.
    pub fn forget_taker(&mut self, task: Task) {
        let takers = &self.arena.header.takers;
        if self.takers.contains(&task) && takers.listed().any(|listed| listed == task) {
            takers.remove(task);
            self.may_have_leaked = true;
        }
    }

    fn read_labels(&mut self) -> Vec<Announced> {
        let expected = (self.arena.header.chunks_taken.swap(0, Relaxed) as usize).min(self.in_circulation());
        // Each label says which is the next, so their cache misses would come one after the other.
        if expected > self.in_circulation() / SWEEP_FRACTION {
            let offered = self.arena.labels.iter().zip(&self.states).filter(|&(_, &state)| state == State::Offered);
            offered.take(self.in_circulation()).for_each(|(label, _)| prefetch_for_writing(label));
        }
        let mut announced = Vec::with_capacity(expected);
        for chunk in self.arena.header.announced.take_all(self.arena.labels) {
            let (state, label) = (&mut self.states[chunk as usize], &self.arena.labels[chunk as usize]);
            if *state != State::Offered {
                break;
            }
            *state = State::Taken;
            let [pid, tid, stream, origin, is_muted, cpu] =
                [&label.pid, &label.tid, &label.stream, &label.origin, &label.is_muted, &label.cpu]
                    .map(|it| it.load(Relaxed));
            announced.push(Announced { chunk, task: Task { pid, tid }, stream, origin, is_muted: is_muted != 0, cpu });
        }
        announced.reverse();
        announced
    }

    fn in_circulation(&self) -> usize {
        self.states.len() - self.spare.len()
    }

    fn offer(&mut self, chunks: &[u32]) {
        chunks.iter().for_each(|&chunk| self.states[chunk as usize] = State::Offered);
        self.arena.header.free.push_all(self.arena.labels, chunks);
    }

    /// Every tag in the chunks must be zero again.
    pub fn recycle(&mut self, chunks: &[u32]) {
        let surplus = self.in_circulation().saturating_sub(self.wanted_in_circulation);
        let (spare, offered) = chunks.split_at(surplus.min(chunks.len()));
        spare.iter().for_each(|&chunk| self.states[chunk as usize] = State::Spare);
        self.spare.extend(spare);
        self.offer(offered);
    }

    /// Brings enough chunks into circulation for those that threads hold and for a backlog. Returns how many the backlog
    /// has got.
    pub fn refill(&mut self, held: usize, backlog: usize) -> usize {
        self.wanted_in_circulation = held.saturating_sub(HELD_FROM_BACKLOG) + backlog.max(BACKLOG);
        let missing = self.wanted_in_circulation.saturating_sub(self.in_circulation());
        let chunks = self.spare.split_off(self.spare.len().saturating_sub(missing));
        self.offer(&chunks);
        self.arena.header.exhausted.store((held >= self.states.len()).into(), Relaxed);
        self.in_circulation().saturating_sub(held)
    }

    /// Unless they would only find that they have to go on waiting.
    pub fn wake_waiting_threads(&self) {
        let header = self.arena.header;
        if header.free.has_any() || header.exhausted.load(Relaxed) != 0 {
            wake_all(&header.chunk_wanted);
        }
    }
}
