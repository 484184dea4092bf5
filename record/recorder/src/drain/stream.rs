//! Reads one thread's chunks in order, while the thread is still filling the last.
//!
//! A probe reserves its slot and then fills it, and a signal handler can run in between. That leaves a *hole* with
//! the handler's records after it. The hole's record belongs after those, and may come much later or never.

use super::call_stack::{CallStack, Context};
use super::measurer::Measurer;
use super::messages::Messages;
use super::pause::Pause;
use super::pool::Pool;
use omnitrace_apis::Sender;
use omnitrace_events::arena::SLOTS_PER_CHUNK;
use omnitrace_events::message::{MOST_SLOTS_AT_ONCE, Part};
use omnitrace_events::record::{Record, Slot};
use omnitrace_events::{Nanos, Sink};
use std::collections::VecDeque;

/// How many holes in a row are looked past: a message's, and one for each signal handler that interrupts another's
/// first probe.
const MOST_NESTED_HOLES: usize = MOST_SLOTS_AT_ONCE + 8;

struct Hole {
    chunk: u32,
    slot: usize,
    /// Once the stack is back at this depth, the handler is over.
    depth: usize,
}

impl Hole {
    fn read(&self, pool: &Pool<'_>) -> Option<Record> {
        pool.chunk(self.chunk)[self.slot].read()
    }
}

fn is_piece(record: Option<Record>) -> bool {
    matches!(record.and_then(Part::of), Some(Part::Piece(_)))
}

pub struct Stream {
    pub id: u32,
    pub stack: CallStack,
    measurer: Measurer,
    messages: Messages,
    chunks: VecDeque<u32>,
    /// The next slot of the first chunk.
    next: usize,
    /// The newest is last.
    holes: Vec<Hole>,
    /// Some pieces of a message after the holes have been read. A hole's message would take those for its own.
    is_amid_message: bool,
    /// Chunks that have been read but for their holes.
    pinned: Vec<u32>,
}

impl Stream {
    pub fn new(id: u32, sender: Sender, metric_bits: u32) -> Self {
        Self {
            id,
            stack: CallStack::default(),
            measurer: Measurer::new(sender.task, metric_bits),
            messages: Messages::new(sender),
            chunks: VecDeque::new(),
            next: 0,
            holes: Vec::new(),
            is_amid_message: false,
            pinned: Vec::new(),
        }
    }

    pub fn push(&mut self, chunk: u32) {
        self.chunks.push_back(chunk);
    }

    pub fn unread_chunks(&self) -> usize {
        self.chunks.len()
    }

    pub fn has_news(&self, pool: &Pool<'_>) -> bool {
        self.chunks.len() > 1
            || !self.holes.is_empty()
            || self.chunks.front().is_some_and(|&chunk| self.is_written_from_next(pool.chunk(chunk)))
    }

    fn is_written_from_next(&self, slots: &[Slot]) -> bool {
        slots[self.next..].iter().take(1 + MOST_NESTED_HOLES).any(|slot| slot.read().is_some())
    }

    /// Reads what the first chunk has, and says whether there is another to read.
    pub fn read_chunk(&mut self, pool: &mut Pool<'_>, context: &mut Context) -> bool {
        let Some(&chunk) = self.chunks.front() else {
            self.fill_holes(pool, context);
            return false;
        };
        let slots = pool.chunk(chunk);
        while self.next < SLOTS_PER_CHUNK {
            // A thread that has gone on to another chunk has reserved every slot of this one.
            if self.chunks.len() == 1 && !self.is_written_from_next(slots) {
                self.fill_holes(pool, context);
                return false;
            }
            // Stores are seen in order: if a record from after the handler is there, so is the hole's.
            let record = slots[self.next].read();
            self.fill_holes(pool, context);
            self.is_amid_message = !self.holes.is_empty() && is_piece(record);
            if record.is_some() {
                let end = if self.holes.is_empty() { SLOTS_PER_CHUNK } else { self.next + 1 };
                self.next += self.consume(&slots[self.next..end], context);
            } else {
                self.holes.push(Hole { chunk, slot: self.next, depth: self.stack.depth() });
                self.next += 1;
            }
        }
        self.chunks.pop_front();
        self.next = 0;
        self.pinned.push(chunk);
        pool.pinned += 1;
        self.unpin(chunk, pool);
        !self.chunks.is_empty()
    }

    /// Takes the records out of `slots` up to the first that is empty, and returns how many there were.
    fn consume(&mut self, slots: &[Slot], context: &mut Context) -> usize {
        let mut taken = 0;
        loop {
            taken += self.measurer.consume(&mut self.stack, &slots[taken..], context);
            match self.messages.consume(&mut self.stack, &slots[taken..], context) {
                0 => return taken,
                more => taken += more,
            }
        }
    }

    fn fill_holes(&mut self, pool: &mut Pool<'_>, context: &mut Context) {
        if self.is_amid_message {
            return;
        }
        // A handler that left by `longjmp` leaves its hole for good, and the holes before it are no likelier.
        let mut index = self.holes.len();
        while index > self.holes.len().saturating_sub(MOST_NESTED_HOLES) {
            index -= 1;
            if self.stack.depth() <= self.holes[index].depth && self.holes[index].read(pool).is_some() {
                // A message's pieces come in order, and before its head.
                let pieces = self.holes[..index].iter().rev().take_while(|hole| is_piece(hole.read(pool))).count();
                index -= pieces;
                for _ in 0..=pieces {
                    self.fill_hole(index, pool, context);
                }
            }
        }
    }

    fn fill_hole(&mut self, index: usize, pool: &mut Pool<'_>, context: &mut Context) {
        let Hole { chunk, slot, .. } = self.holes.remove(index);
        self.consume(&pool.chunk(chunk)[slot..=slot], context);
        self.unpin(chunk, pool);
    }

    fn unpin(&mut self, chunk: u32, pool: &mut Pool<'_>) {
        let position = self.pinned.iter().rposition(|&pinned| pinned == chunk);
        if let Some(position) = position.filter(|_| self.holes.iter().all(|hole| hole.chunk != chunk)) {
            self.pinned.remove(position);
            pool.pinned -= 1;
            pool.recycle(chunk);
        }
    }

    pub fn give_up_on_unseen(&mut self, pause: &Pause, context: &mut Context) {
        let (is_paused, Context { subjects, edges, .. }) = (pause.covers(self.stack.time), context);
        self.stack.give_up_on(|id| subjects.is_silenced(id) || is_paused && pause.is_ignored(id), edges);
    }

    /// Passes on the edges that this stream has just made.
    pub fn send(&mut self, context: &mut Context, sink: &mut impl Sink) {
        self.measurer.send(context, sink);
        let (task, edges) = (self.messages.sender.task, context.edges.take());
        if !edges.is_empty() {
            context.decoders.send_calls(task, edges, &context.details, sink);
            context.details.clear();
        }
        context.decoders.send_regions(task, sink);
    }

    /// The thread is gone, and all that it wrote has been read.
    pub fn finish(&mut self, time: Nanos, pool: &mut Pool<'_>, context: &mut Context) {
        for Hole { chunk, slot, .. } in std::mem::take(&mut self.holes) {
            self.consume(&pool.chunk(chunk)[slot..=slot], context);
        }
        self.stack.end_all(time, &mut context.edges);
        pool.pinned -= self.pinned.len();
        self.pinned.drain(..).chain(self.chunks.drain(..)).for_each(|chunk| pool.recycle(chunk));
    }
}
