//! Matches one thread's entries with its exits.
//!
//! Exceptions, `longjmp` and coroutines leave frames without an exit. The stack pointer in each record shows them up:
//! a frame is gone once the thread runs at or above the place of its return address.

use super::clock::Clock;
use super::subjects::Subjects;
use omnitrace_events::record::{Record, Slot, Tag};
use omnitrace_events::{Edge, Name, Nanos, Turn};

/// A stack pointer that is further than this above every frame is on another stack: a signal's or a coroutine's.
const SAME_STACK_BYTES: u64 = 256 << 10;

/// What all threads' stacks share.
pub struct Context {
    pub clock: Clock,
    pub subjects: Subjects,
    /// The output.
    pub edges: Vec<Edge>,
}

#[derive(Clone, Copy)]
struct Frame {
    stack: u64,
    name: Name,
    id: u32,
}

#[derive(Default)]
pub struct CallStack {
    frames: Vec<Frame>,
    /// The depths at which the frames go on on a higher stack. Between them, stack pointers only fall.
    switches: Vec<usize>,
    /// The depths of the frames whose exit probes have been taken out.
    given_up: Vec<usize>,
    /// Above this depth, a frame can be popped without a look at those two lists.
    plain_above: usize,
    /// Of the latest record.
    pub time: Nanos,
}

impl CallStack {
    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    /// Takes the records out of `slots` up to the first that is empty, and returns how many there were.
    pub fn consume(&mut self, slots: &[Slot], context: &mut Context) -> usize {
        let Context { clock, subjects, edges } = context;
        let conversion = clock.conversion();
        for (index, slot) in slots.iter().enumerate() {
            let Some(record) = slot.read() else { return index };
            slot.clear();
            self.time = self.time.max(conversion.nanos(record.ticks));
            let top = self.frames.last().copied();
            match (record.tag.kind(), top) {
                (Tag::EXIT, Some(top)) if top.stack == record.stack && self.frames.len() > self.plain_above => {
                    self.frames.pop();
                    edges.push(Edge { time: self.time, name: top.name, turn: Turn::End });
                }
                (Tag::ENTRY, _) => {
                    let is_nested = top.is_none_or(|top| record.stack < top.stack);
                    if !is_nested {
                        self.unwind_below(record.stack + 1, edges);
                    }
                    if let Some(name) = subjects.count(record.tag.id()) {
                        if !is_nested {
                            self.note_any_switch(record.stack);
                        }
                        self.frames.push(Frame { stack: record.stack, name, id: record.tag.id() });
                        edges.push(Edge { time: self.time, name, turn: Turn::Begin });
                    }
                }
                _ => self.unusual(record, subjects, edges),
            }
        }
        slots.len()
    }

    #[cold]
    fn unusual(&mut self, record: Record, subjects: &mut Subjects, edges: &mut Vec<Edge>) {
        match record.tag.kind() {
            Tag::EXIT => match self.find(record.stack + 1, |frame| frame.stack == record.stack) {
                Some(depth) => self.end_from(depth, Turn::End, edges),
                // Its entry was before a `fork`, or on a stack that we took for abandoned.
                None => self.unwind_below(record.stack, edges),
            },
            Tag::RESUME => self.unwind_below(record.stack, edges),
            Tag::HIT => drop(subjects.count(record.tag.id())),
            _ => subjects.damaged_records += 1,
        }
    }

    /// The depth of the outermost frame below `limit`, on the innermost stack where that frame `is_meant`.
    fn find(&self, limit: u64, is_meant: impl Fn(&Frame) -> bool) -> Option<usize> {
        let mut end = self.frames.len();
        self.switches.iter().copied().rev().chain([0]).find_map(|start| {
            let frames = &self.frames[start..std::mem::replace(&mut end, start)];
            let index = frames.partition_point(|frame| frame.stack >= limit);
            frames.get(index).filter(|frame| is_meant(frame)).map(|_| start + index)
        })
    }

    #[cold]
    fn unwind_below(&mut self, limit: u64, edges: &mut Vec<Edge>) {
        if let Some(depth) = self.find(limit, |frame| limit - frame.stack <= SAME_STACK_BYTES) {
            self.end_from(depth, Turn::Unwound, edges);
        }
    }

    #[cold]
    fn note_any_switch(&mut self, stack: u64) {
        if self.frames.last().is_some_and(|top| stack >= top.stack) {
            self.switches.push(self.frames.len());
            self.plain_above = self.frames.len() + 1;
        }
    }

    fn pop(&mut self, turn: Turn, edges: &mut Vec<Edge>) {
        edges.extend(self.frames.pop().map(|frame| Edge { time: self.time, name: frame.name, turn }));
        for depths in [&mut self.switches, &mut self.given_up] {
            depths.pop_if(|depth| *depth == self.frames.len());
        }
    }

    /// Ends the frame at `depth` for `turn`. Those inside it were unwound.
    fn end_from(&mut self, depth: usize, turn: Turn, edges: &mut Vec<Edge>) {
        while self.frames.len() > depth {
            self.pop(if self.frames.len() == depth + 1 { turn } else { Turn::Unwound }, edges);
        }
        self.end_given_up(edges);
    }

    /// A frame whose exit will never be seen ends at the last moment that it was certainly open, so that its time
    /// is a true lower bound.
    fn end_given_up(&mut self, edges: &mut Vec<Edge>) {
        while self.given_up.last().is_some_and(|&depth| depth + 1 == self.frames.len()) {
            self.pop(Turn::Unfinished, edges);
        }
        let special = [self.switches.last().map(|depth| depth + 1), self.given_up.last().map(|depth| depth + 2)];
        self.plain_above = special.into_iter().flatten().max().unwrap_or(0);
    }

    /// The functions whose ids are `is_throttled` will report no more exits.
    pub fn give_up_on(&mut self, is_throttled: impl Fn(u32) -> bool, edges: &mut Vec<Edge>) {
        self.given_up = (0..self.frames.len()).filter(|&depth| is_throttled(self.frames[depth].id)).collect();
        self.end_given_up(edges);
    }

    pub fn end_all(&mut self, time: Nanos, edges: &mut Vec<Edge>) {
        self.time = self.time.max(time);
        while !self.frames.is_empty() {
            self.pop(Turn::Unfinished, edges);
        }
        self.plain_above = 0;
    }
}
