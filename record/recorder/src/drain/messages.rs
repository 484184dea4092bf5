//! Puts one thread's messages together from their pieces, has them decoded, and carries out what they do to its calls.

use super::call_stack::{CallStack, Context};
use omnitrace_apis::{Sender, Step};
use omnitrace_events::Facts;
use omnitrace_events::message::{Head, LONGEST_PAYLOAD, PIECE_BYTES, Part};
use omnitrace_events::record::{Record, Slot};

pub struct Messages {
    pub sender: Sender,
    /// A signal handler's message may come in the middle of another, so this is a stack.
    pieces: Vec<[u8; PIECE_BYTES]>,
    /// For each piece, how long its payload is up to there.
    ends: Vec<u32>,
}

impl Messages {
    pub fn new(sender: Sender) -> Self {
        Self { sender, pieces: Vec::new(), ends: Vec::new() }
    }

    /// Takes the records out of `slots` up to the first that is not a message's, and returns how many there were.
    pub fn consume(&mut self, stack: &mut CallStack, slots: &[Slot], context: &mut Context) -> usize {
        let take = |slot: &&Slot| {
            let Some((record, part)) = slot.read().and_then(|record| Some((record, Part::of(record)?))) else {
                return false;
            };
            slot.clear();
            match part {
                // Only a damaged buffer has that many.
                Part::Piece(_) if self.pieces.len() > LONGEST_PAYLOAD => {
                    self.truncate(0);
                    context.subjects.damaged_records += 1;
                }
                Part::Piece(piece) => {
                    self.pieces.push(piece.bytes);
                    self.ends.push(piece.end);
                }
                Part::Head(head) => {
                    let is_damaged = self.deliver(head, record, stack, context).is_none();
                    context.subjects.damaged_records += u64::from(is_damaged);
                }
            }
            true
        };
        slots.iter().take_while(take).count()
    }

    fn truncate(&mut self, len: usize) {
        self.pieces.truncate(len);
        self.ends.truncate(len);
    }

    fn deliver(&mut self, head: Head, record: Record, stack: &mut CallStack, context: &mut Context) -> Option<()> {
        let len = if head.has_payload { *self.ends.last()? as usize } else { 0 };
        let first = self.pieces.len().checked_sub(len.div_ceil(PIECE_BYTES))?;
        let payload = &self.pieces[first..].as_flattened()[..len];
        stack.time = stack.time.max(context.clock.conversion().nanos(record.ticks));
        let timeline = context.decoders.decode(self.sender, stack.time, head, record.stack, payload);
        self.truncate(first);
        let (steps, mut details) = (&timeline?.steps, &timeline?.step_details[..]);
        for (index, step) in (0..).zip(steps) {
            let edge = match *step {
                Step::Begin(name) => Some(stack.begin_call(head.api, name, &mut context.edges)),
                Step::End(name) => stack.end_call(head.api, name, &mut context.edges),
                Step::Mute(is_muted) => {
                    stack.is_muted = is_muted;
                    None
                }
            };
            let own = details.split_off(..details.partition_point(|detail| detail.edge == index))?;
            if let Some(edge) = edge {
                Facts::about(edge, &mut context.details).copy(own);
            }
        }
        Some(())
    }
}
