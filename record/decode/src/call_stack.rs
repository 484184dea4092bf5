//! Matches one thread's entries with its exits.
//!
//! Exceptions, `longjmp` and coroutines leave frames without an exit. The stack pointer in each record shows them up:
//! a frame is gone once the thread runs at or above the place of its return address. A coroutine's frames are begun
//! again when it is resumed.

use crate::functions::{Functions, State};
use crate::roomy_vec::RoomyVec;
use omnitrace_events::record::Tag;
use omnitrace_events::{Edge, Name, Nanos, Turn};
use omnitrace_log::{OpenFrame, Probe, Unpacker};
use std::collections::BTreeMap;

/// A stack pointer that is further than this above every frame is on another stack: a signal's or a coroutine's.
const SAME_STACK_BYTES: u64 = 256 << 10;
/// Such a stack can also be an array in a live frame. But the calls that follow an unwinding start where the
/// abandoned ones did, so without other evidence only a stack pointer this close above a frame ends it.
const SAME_CALLER_BYTES: u64 = 4 << 10;

/// Frames that make calls are at least 16 bytes apart.
const INLINE_LEVELS: u64 = 15;
/// How far to look for the frame that a hook's exit belongs to.
const MOST_ABANDONED_FRAMES: usize = 4096;

/// A function that is resumed has its return address within this distance, which is the usual limit of a whole stack.
const LARGEST_FRAME_BYTES: u64 = 8 << 20;
/// Beyond this many, the frames of coroutines that may never run again are forgotten.
const MOST_SUSPENDED_FRAMES: usize = 1 << 18;

const ABOVE_EVERY_STACK: u64 = 1 << 60;

pub type Edges = RoomyVec<Edge>;

/// So many edges stay in the first-level cache while the sinks go over them.
pub const BATCH_EDGES: usize = 1024;

#[derive(Clone, Copy)]
struct Frame {
    stack: u64,
    name: Name,
    id: u32,
}

/// A frame whose function has jumped to code without probes, and that is open until that code is known to have returned.
#[derive(Clone, Copy)]
struct TailCall {
    depth: usize,
    /// The last moment at which it was certainly open. It ends then, unless its caller reports the return.
    time: Nanos,
    /// Whether its caller is sure to do so. Only then can a deeper call be taken to come from inside it.
    is_return_seen: bool,
}

#[derive(Default)]
pub struct CallStack {
    frames: RoomyVec<Frame>,
    /// The depths at which the frames go on on a higher stack. Between them, stack pointers only fall.
    switches: Vec<usize>,
    /// The depths of the frames whose exit probes have been taken out.
    given_up: Vec<usize>,
    tail_calls: Vec<TailCall>,
    /// The frames deeper than this can be popped without a look at those three lists.
    plain_above: usize,
    /// By stack pointer, the frames that were left without returning, each with that of its caller on the same stack.
    suspended: BTreeMap<u64, (Frame, Option<u64>)>,
    /// The indices of the edges that continue earlier calls, for whoever takes the edges to mark.
    pub resumed_edges: Vec<usize>,
    /// The time of the latest [`Tag::FRAMES_LEFT`], which speaks only for the record after it.
    frames_left_at: Option<Nanos>,
    /// The program has asked for its functions to be ignored.
    pub is_muted: bool,
    /// Of the latest record.
    pub time: Nanos,
}

impl CallStack {
    /// Does what [`Self::apply`] does, for as long as the block has nested calls of known functions and their returns,
    /// and up to a batch of edges. It has no branch on which of the two a record is, as a varied call tree would make
    /// that unpredictable.
    #[inline(never)]
    pub fn take_plain(&mut self, unpacker: &mut Unpacker, block: &[u8], functions: &Functions, edges: &mut Edges) {
        let Some(&filler) = self.frames.get(self.plain_above).filter(|_| !self.is_muted) else { return };
        let (mut time, by_id, depth_before, edges_before) = (self.time, functions.by_id(), self.frames.len, edges.len);
        // The first of these is never popped here.
        let frames = &mut self.frames.with_room(16, filler)[self.plain_above..];
        let (mut top, mut made) = (depth_before - 1 - self.plain_above, 0);
        let filler = Edge { time, name: filler.name, turn: Turn::End };
        let output = &mut edges.with_room(BATCH_EDGES, filler)[edges_before..][..BATCH_EDGES];
        unpacker.probes(block, |Probe { time: own_time, stack, tag }| {
            let name = match by_id.get(tag.id() as usize) {
                Some(&State::Timed(name)) => name,
                // Until the process has caught up with the throttle, these come at full speed.
                Some(State::Throttled(_)) => return tag.kind() != Tag::MEASURE,
                _ => return false,
            };
            let (Some([current, next]), Some(edge)) = (frames.get_mut(top..top + 2), output.get_mut(made)) else {
                return false;
            };
            let is_entry = tag.kind() == Tag::ENTRY;
            let stack = if stack == Tag::NO_FRAME { current.stack.saturating_sub(is_entry.into()) } else { stack };
            let is_return = (tag == Tag::new(current.id, Tag::EXIT)) & (stack == current.stack) & (top > 0);
            if !(is_entry & (stack < current.stack) | is_return) {
                return false;
            }
            time = time.max(own_time);
            *next = Frame { stack, name, id: tag.id() };
            *edge = Edge { time, name, turn: if is_entry { Turn::Begin } else { Turn::End } };
            (top, made) = (top + 2 * usize::from(is_entry) - 1, made + 1);
            true
        });
        (self.frames.len, edges.len, self.time) = (self.plain_above + top + 1, edges_before + made, time);
    }

    pub fn apply(&mut self, mut record: Probe, functions: &Functions, edges: &mut Edges) {
        let has_left_frames = self.frames_left_at.take() == Some(self.time);
        let reach = if has_left_frames { SAME_STACK_BYTES } else { SAME_CALLER_BYTES };
        self.time = self.time.max(record.time);
        if record.tag == Tag::FRAMES_LEFT {
            self.frames_left_at = Some(self.time);
            return;
        }
        if record.stack == Tag::NO_FRAME && matches!(record.tag.kind(), Tag::ENTRY | Tag::EXIT) {
            return self.apply_without_frame(record.tag, functions, edges);
        }
        // Only a damaged log has a stack pointer that no processor has.
        record.stack = record.stack.min(ABOVE_EVERY_STACK);
        if !self.tail_calls.is_empty() {
            self.settle_tail_call(Some(record), edges);
        }
        match record.tag.kind() {
            Tag::TAIL_CALL => self.begin_tail_call(record.stack, edges),
            Tag::ENTRY => {
                if self.frames.last().is_some_and(|top| top.stack <= record.stack) {
                    self.unwind_below(record.stack + 1, reach, edges);
                }
                self.begin(record.stack, record.tag.id(), functions, edges);
            }
            Tag::EXIT => match self.find(record.stack + 1, |frame| frame.stack == record.stack) {
                Some(depth) => self.end_from(depth, Turn::End, edges),
                // Its entry was before a `fork`, or on a stack that we took for abandoned.
                None => self.unwind_below(record.stack, SAME_CALLER_BYTES, edges),
            },
            Tag::HOOK_ENTRY => {
                // An inlined function takes a place just below its host's, above that of anything that the host calls.
                let lowest = record.stack.saturating_sub(INLINE_LEVELS);
                // Hooks see the far end of a frame, which may be of any size.
                self.unwind_below(lowest, SAME_STACK_BYTES, edges);
                let below_top =
                    self.frames.last().map(|top| top.stack.saturating_sub(1)).filter(|&below| below + 1 >= lowest);
                self.begin(
                    below_top.map_or(record.stack, |below| below.clamp(lowest, record.stack)),
                    record.tag.id(),
                    functions,
                    edges,
                );
            }
            // The exit hook may be called after the frame is gone, so only the id tells which ends.
            Tag::HOOK_EXIT => _ = self.end_innermost(|frame| frame.id == record.tag.id(), edges),
            _ if record.tag == Tag::PROBES_OFF => self.end_all(self.time, edges),
            Tag::RESUME => self.resume(record.stack, record.tag.id(), functions, edges),
            // Capture has counted the blocks of code that ran, and the records that make no sense.
            _ => {}
        }
    }

    fn apply_without_frame(&mut self, tag: Tag, functions: &Functions, edges: &mut Edges) {
        if tag.kind() == Tag::ENTRY {
            let stack = self.place_below_top(edges);
            self.begin(stack, tag.id(), functions, edges);
        } else if functions.name(tag.id()).is_some() {
            self.end_innermost(|frame| frame.id == tag.id(), edges);
        }
    }

    /// For a call that has no frame on the native stack.
    #[inline(always)]
    fn place_below_top(&mut self, edges: &mut Edges) -> u64 {
        if !self.tail_calls.is_empty() {
            self.settle_tail_call(None, edges);
        }
        self.frames.last().map_or(ABOVE_EVERY_STACK, |top| top.stack.saturating_sub(1))
    }

    fn begin_tail_call(&mut self, reported: u64, edges: &mut Edges) {
        let stack = reported & !Tag::RETURN_MAY_BE_UNSEEN;
        let Some(depth) = self.find(stack + 1, |frame| frame.stack == stack) else {
            return self.unwind_below(stack, SAME_CALLER_BYTES, edges);
        };
        self.end_from(depth + 1, Turn::Unwound, edges);
        if depth + 1 == self.frames.len() {
            self.tail_calls.pop_if(|known| known.depth == depth);
            self.tail_calls.push(TailCall { depth, time: self.time, is_return_seen: stack == reported });
            self.plain_above = depth + 1;
        }
    }

    /// Ends the innermost frame if it is in a tail call, unless `next` comes from inside that. `None` is a hook's begin.
    #[cold]
    fn settle_tail_call(&mut self, next: Option<Probe>, edges: &mut Edges) {
        let Some(tail_call) = self.tail_calls.last_mut().filter(|it| it.depth + 1 == self.frames.len()) else { return };
        let stack = self.frames[tail_call.depth].stack;
        match next {
            Some(next) if next.tag.kind() == Tag::HIT && next.stack == stack => tail_call.time = self.time,
            Some(next) if next.stack >= stack || !tail_call.is_return_seen => {}
            None if !tail_call.is_return_seen => {}
            _ => return,
        }
        let depth = tail_call.depth;
        self.end_from(depth, Turn::End, edges);
    }

    fn begin(&mut self, stack: u64, id: u32, functions: &Functions, edges: &mut Edges) {
        let Some(name) = (!self.is_muted).then(|| functions.name(id)).flatten() else { return };
        self.push(Frame { stack, name, id }, edges);
    }

    /// A call that a hook tells of takes a place just below the innermost frame, wherever the hook itself runs.
    /// Returns the index of its edge.
    #[inline(always)]
    pub fn begin_call(&mut self, api: u8, name: Name, edges: &mut Edges) -> usize {
        let stack = self.place_below_top(edges);
        self.push(Frame { stack, name, id: Tag::ID_LIMIT + u32::from(api) }, edges);
        edges.len() - 1
    }

    /// Ends the API's innermost call, or its innermost with that name. Returns the index of its edge.
    #[inline(always)]
    pub fn end_call(&mut self, api: u8, name: Option<Name>, edges: &mut Edges) -> Option<usize> {
        let is_meant =
            |frame: &Frame| frame.id == Tag::ID_LIMIT + u32::from(api) && name.is_none_or(|name| name == frame.name);
        if self.switches.is_empty()
            && self.given_up.is_empty()
            && self.tail_calls.is_empty()
            && let Some(&frame) = self.frames.last().filter(|frame| is_meant(frame))
        {
            self.frames.len -= 1;
            edges.push(Edge { time: self.time, name: frame.name, turn: Turn::End });
            return Some(edges.len() - 1);
        }
        self.end_innermost(is_meant, edges)
    }

    fn end_innermost(&mut self, is_meant: impl Fn(&Frame) -> bool, edges: &mut Edges) -> Option<usize> {
        let above = self.frames.iter().rev().take(MOST_ABANDONED_FRAMES).position(is_meant)?;
        let edge = edges.len() + above;
        self.end_from(self.frames.len() - 1 - above, Turn::End, edges);
        Some(edge)
    }

    #[inline(always)]
    fn push(&mut self, frame: Frame, edges: &mut Edges) {
        if self.frames.last().is_some_and(|top| top.stack <= frame.stack) {
            self.switches.push(self.frames.len());
            self.plain_above = self.frames.len();
        }
        self.frames.push(frame);
        edges.push(Edge { time: self.time, name: frame.name, turn: Turn::Begin });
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

    /// The function `id` goes on at `stack`, after an exception, a `longjmp` or a switch of stacks.
    fn resume(&mut self, stack: u64, id: u32, functions: &Functions, edges: &mut Edges) {
        let is_own = |frame: &Frame| frame.id == id && frame.stack - stack <= LARGEST_FRAME_BYTES;
        let mut end = self.frames.len();
        let nearest_on_each_stack = self.switches.iter().copied().rev().chain([0]).filter_map(|start| {
            let frames = &self.frames[start..std::mem::replace(&mut end, start)];
            Some(start + frames.partition_point(|frame| frame.stack >= stack).checked_sub(1)?)
        });
        let open =
            nearest_on_each_stack.filter(|&depth| is_own(&self.frames[depth])).min_by_key(|&it| self.frames[it].stack);
        let suspended = self.suspended.range(stack..).next().filter(|(_, (frame, _))| is_own(frame)).map(|(&at, _)| at);
        match (open, suspended) {
            // What was suspended so close to an open frame is on the same stack, and has since been overwritten.
            (Some(depth), _) if suspended.is_none_or(|at| at + SAME_CALLER_BYTES >= self.frames[depth].stack) => {
                self.suspend_from(depth + 1, edges)
            }
            (_, Some(at)) => self.begin_again(at, functions, edges),
            _ => self.unwind_below(stack, SAME_CALLER_BYTES, edges),
        }
    }

    /// Ends the frames from `depth` on, and remembers them in case they are a coroutine's.
    fn suspend_from(&mut self, depth: usize, edges: &mut Edges) {
        if self.suspended.len() > MOST_SUSPENDED_FRAMES {
            self.suspended.clear();
        }
        let mut caller = None;
        for &frame in self.frames[depth..].iter().filter(|frame| frame.id < Tag::ID_LIMIT) {
            let is_on_same_stack = |caller: &u64| (1..=SAME_STACK_BYTES).contains(&caller.wrapping_sub(frame.stack));
            self.suspended.insert(frame.stack, (frame, caller.replace(frame.stack).filter(is_on_same_stack)));
        }
        self.end_from(depth, Turn::Unwound, edges);
    }

    /// Begins the suspended frame at that stack pointer again, after its callers.
    fn begin_again(&mut self, innermost: u64, functions: &Functions, edges: &mut Edges) {
        let mut next = Some(innermost);
        let take = || self.suspended.remove(&next?).inspect(|&(_, caller)| next = caller);
        for (frame, _) in Vec::from_iter(std::iter::from_fn(take)).into_iter().rev() {
            self.reopen(OpenFrame { stack: frame.stack, id: frame.id }, functions, edges);
        }
    }

    /// Ends the frames below `limit`, if the outermost of them is within `reach` of it.
    fn unwind_below(&mut self, limit: u64, reach: u64, edges: &mut Edges) {
        if let Some(depth) = self.find(limit, |frame| limit - frame.stack <= reach) {
            self.end_from(depth, Turn::Unwound, edges);
        }
    }

    fn pop(&mut self, turn: Turn, edges: &mut Edges) {
        let Some(Frame { name, .. }) = self.frames.pop() else { return };
        let (time, turn) = match self.tail_calls.pop_if(|tail_call| tail_call.depth == self.frames.len()) {
            Some(tail_call) if !(tail_call.is_return_seen && turn == Turn::Unfinished) => (tail_call.time, Turn::End),
            _ => (self.time, turn),
        };
        edges.push(Edge { time, name, turn });
        self.tail_calls.last_mut().into_iter().for_each(|outer| outer.time = outer.time.max(time));
        for depths in [&mut self.switches, &mut self.given_up] {
            depths.pop_if(|depth| *depth == self.frames.len());
        }
    }

    /// Ends the frame at `depth` for `turn`. Those inside it were unwound.
    fn end_from(&mut self, depth: usize, turn: Turn, edges: &mut Edges) {
        while self.frames.len() > depth {
            self.pop(if self.frames.len() == depth + 1 { turn } else { Turn::Unwound }, edges);
        }
        self.end_given_up(edges);
    }

    /// A frame whose exit will never be seen ends at the last moment that it was certainly open, so that its time
    /// is a true lower bound.
    fn end_given_up(&mut self, edges: &mut Edges) {
        while self.given_up.last().is_some_and(|&depth| depth + 1 == self.frames.len()) {
            self.pop(Turn::Unfinished, edges);
        }
        let special = [
            self.switches.last().copied(),
            self.given_up.last().map(|depth| depth + 1),
            self.tail_calls.last().map(|it| it.depth + 1),
        ];
        self.plain_above = special.into_iter().flatten().max().unwrap_or(0);
    }

    /// The functions whose ids are `is_throttled` will report no more exits.
    pub fn give_up_on(&mut self, is_throttled: impl Fn(u32) -> bool, edges: &mut Edges) {
        self.given_up = (0..self.frames.len()).filter(|&depth| is_throttled(self.frames[depth].id)).collect();
        self.end_given_up(edges);
    }

    /// The timed functions among its frames.
    pub fn open_functions(&self) -> Vec<OpenFrame> {
        let functions = self.frames.iter().filter(|frame| frame.id < Tag::ID_LIMIT);
        functions.map(|&Frame { stack, id, .. }| OpenFrame { stack, id }).collect()
    }

    /// Begins a frame again, without that counting as a call.
    pub fn reopen(&mut self, OpenFrame { stack, id }: OpenFrame, functions: &Functions, edges: &mut Edges) {
        if let Some(name) = functions.name(id) {
            self.resumed_edges.push(edges.len());
            self.push(Frame { stack, name, id }, edges);
        }
    }

    pub fn end_all(&mut self, time: Nanos, edges: &mut Edges) {
        self.time = self.time.max(time);
        while !self.frames.is_empty() {
            self.pop(Turn::Unfinished, edges);
        }
        self.plain_above = 0;
    }
}
