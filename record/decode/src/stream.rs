//! Decodes one thread's blocks: its probes by its call stack, and its messages by their APIs' decoders.

use crate::call_stack::{BATCH_EDGES, CallStack, Edges};
use crate::functions::Functions;
use crate::measurer::Measurer;
use omnitrace_apis::{Api, Message, ProcessAccess, ProcessDecoders, Sender, Step, ThreadDecoder};
use omnitrace_events::record::Tag;
use omnitrace_events::{Detail, Fact, Facts, Nanos, Sink};
use omnitrace_log::{Item, Probe, ThreadCheckpoint, Unpacker};
use std::sync::{Arc, Mutex};

/// What the streams of one shard take turns with.
#[derive(Default)]
pub struct Workspace {
    unpacker: Unpacker,
    edges: Edges,
    pub damaged_records: u64,
}

/// A [`Stream`] but for its process, which it has to lock while it is itself at work.
struct Thread {
    sender: Sender,
    stack: CallStack,
    measurer: Measurer,
    decoder: ThreadDecoder,
}

pub struct Stream {
    pub id: u32,
    process: Arc<Mutex<ProcessDecoders>>,
    thread: Thread,
}

impl Stream {
    pub fn new(
        id: u32,
        sender: Sender,
        is_muted: bool,
        process: Arc<Mutex<ProcessDecoders>>,
        metric_bits: u32,
    ) -> Self {
        let (decoder, mut stack) = (ThreadDecoder::new(sender, &process.lock().unwrap()), CallStack::default());
        stack.is_muted = is_muted;
        Self { id, process, thread: Thread { sender, stack, measurer: Measurer::new(metric_bits), decoder } }
    }

    pub fn decode(&mut self, block: &[u8], functions: &Functions, space: &mut Workspace, sink: &mut dyn Sink) {
        let (thread, process) = (&mut self.thread, &mut ProcessAccess::new(&self.process));
        let Workspace { unpacker, edges, damaged_records } = space;
        unpacker.start();
        while let Some(item) = unpacker.next(block) {
            // An output gets each stand-in whole.
            let may_send = !matches!(item, Item::Message(message) if message.api == Api::Omitted as u8);
            match item {
                Item::Message(message) => {
                    *damaged_records += u64::from(thread.take(&message, edges, process).is_none())
                }
                Item::Probe(probe) if probe.tag.kind() == Tag::MEASURE => {
                    thread.measurer.measure(
                        probe.tag.id(),
                        probe.stack,
                        [edges, thread.decoder.timeline.region_edges()],
                    );
                }
                Item::Probe(mut probe) => {
                    process.release();
                    if thread.measurer.is_on() {
                        probe = without_doubtful_end(probe);
                    }
                    thread.stack.apply(probe, functions, edges);
                    thread.mark_resumed_edges(&[Fact::Resumed, Fact::CoroutineTurn]);
                    thread.stack.take_plain(unpacker, block, functions, edges);
                }
            }
            if may_send
                && edges.len() + thread.decoder.timeline.details.len() + thread.decoder.timeline.region_count()
                    >= BATCH_EDGES
            {
                thread.send(edges, process, sink);
            }
        }
        *damaged_records += u64::from(!unpacker.is_at_end(block));
        if functions.is_paused_at(thread.stack.time) {
            thread.give_up_on_unseen(functions, edges);
        }
        thread.send(edges, process, sink);
    }

    /// Ends the frames whose exits will not be recorded.
    pub fn give_up_on_unseen(&mut self, functions: &Functions, space: &mut Workspace, sink: &mut dyn Sink) {
        self.thread.give_up_on_unseen(functions, &mut space.edges);
        self.thread.send(&mut space.edges, &mut ProcessAccess::new(&self.process), sink);
    }

    /// Of its latest record.
    pub fn time(&self) -> Nanos {
        self.thread.stack.time
    }

    /// Ends all that the thread is in, at `time` or at its latest record.
    pub fn end_frames(&mut self, time: Nanos, space: &mut Workspace, sink: &mut dyn Sink) {
        let thread = &mut self.thread;
        thread.stack.end_all(time, &mut space.edges);
        thread.send(&mut space.edges, &mut ProcessAccess::new(&self.process), sink);
        thread.decoder.finish(thread.stack.time, &mut self.process.lock().unwrap(), sink);
    }

    pub fn checkpoint(&self) -> ThreadCheckpoint {
        let Thread { sender: Sender { task, origin }, ref stack, .. } = self.thread;
        let (is_muted, time, frames) = (stack.is_muted, stack.time, stack.open_functions());
        ThreadCheckpoint { task, stream: self.id, origin, is_muted, time, frames }
    }

    /// Begins the functions that the thread was in again. They are not counted as further calls.
    pub fn resume(
        &mut self,
        from: &ThreadCheckpoint,
        functions: &Functions,
        space: &mut Workspace,
        sink: &mut dyn Sink,
    ) {
        let (thread, edges) = (&mut self.thread, &mut space.edges);
        thread.stack.time = from.time;
        from.frames.iter().for_each(|frame| thread.stack.reopen(*frame, functions, edges));
        thread.mark_resumed_edges(&[Fact::Resumed]);
        thread.send(edges, &mut ProcessAccess::new(&self.process), sink);
    }
}

impl Thread {
    /// `None` if the message makes no sense.
    #[inline(always)]
    fn take(&mut self, message: &Message<'_>, edges: &mut Edges, process: &mut ProcessAccess<'_>) -> Option<()> {
        let Self { stack, decoder, .. } = self;
        stack.time = stack.time.max(message.time);
        let (first_edge, known) = (edges.len(), decoder.timeline.details.len());
        if decoder.decode(&Message { time: stack.time, ..*message }, first_edge, process).is_none() {
            decoder.timeline.details.truncate(known);
            return None;
        }
        let mut moves = Vec::new();
        for (expected, &step) in (first_edge..).zip(&decoder.timeline.steps) {
            let edge = match step {
                Step::Begin(name) => Some(stack.begin_call(message.api, name, edges)),
                Step::End(name) => stack.end_call(message.api, name, edges),
                Step::Mute(is_muted) => {
                    stack.is_muted = is_muted;
                    None
                }
            };
            if edge != Some(expected) {
                moves.push((expected, edge));
            }
        }
        if !moves.is_empty() {
            move_details(&mut decoder.timeline.details, known, &moves);
        }
        Some(())
    }

    #[inline(always)]
    fn mark_resumed_edges(&mut self, marks: &[Fact]) {
        for edge in self.stack.resumed_edges.drain(..) {
            let mut facts = Facts::about(edge, &mut self.decoder.timeline.details);
            marks.iter().for_each(|&mark| _ = facts.add(mark));
        }
    }

    fn give_up_on_unseen(&mut self, functions: &Functions, edges: &mut Edges) {
        let time = self.stack.time;
        self.stack.give_up_on(|id| functions.is_unseen(id, time), edges);
    }

    /// Passes on the edges that the thread has just made.
    fn send(&mut self, edges: &mut Edges, process: &mut ProcessAccess<'_>, sink: &mut dyn Sink) {
        process.release();
        self.measurer.send(self.sender.task, [edges, self.decoder.timeline.region_edges()], sink);
        self.decoder.send(edges.take(), process, sink);
    }
}

/// Makes a tail call an exit unless its return is sure to be seen. An end that is put back in time later on would get
/// the metrics of that later moment.
fn without_doubtful_end(probe: Probe) -> Probe {
    let is_doubtful = probe.tag.kind() == Tag::TAIL_CALL && probe.stack & Tag::RETURN_MAY_BE_UNSEEN != 0;
    let exit =
        Probe { tag: Tag::new(probe.tag.id(), Tag::EXIT), stack: probe.stack & !Tag::RETURN_MAY_BE_UNSEEN, ..probe };
    if is_doubtful { exit } else { probe }
}

/// For steps that did not make the edges expected of them, as an end that had to unwind other frames first, or found
/// nothing to end. Each move is an expected edge and the real one. The first `known` details are of earlier messages.
#[cold]
fn move_details(details: &mut Vec<Detail>, known: usize, moves: &[(usize, Option<usize>)]) {
    let moved = |detail: Detail| match moves.iter().find(|&&(expected, _)| expected == detail.edge as usize) {
        Some(&(_, edge)) => Some(Detail { edge: edge? as u32, ..detail }),
        None => Some(detail),
    };
    let moved: Vec<_> = details.drain(known..).filter_map(moved).collect();
    details.extend(moved);
}
