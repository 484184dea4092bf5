//! The quick way through a chunk, for messages whose pieces and head follow each other, as nearly all do.

use crate::arena::{Conversion, prefetch_for_writing};
use omnitrace_events::Nanos;
use omnitrace_events::message::{Head, MOST_SLOTS_AT_ONCE, Message, PIECE_BYTES, Part, Piece};
use omnitrace_events::record::{Slot, Tag};

/// The thread's core has the records, and clearing their tags takes them over. That is started this far ahead.
const SLOTS_AHEAD: usize = 96;

pub type PayloadBuffer = [[u8; PIECE_BYTES]; MOST_SLOTS_AT_ONCE];

/// Clears a slot that has been read, so that its chunk can be used again.
#[inline(always)]
pub fn release(slot: &Slot) {
    prefetch_for_writing(std::ptr::from_ref(slot).wrapping_add(SLOTS_AHEAD));
    slot.clear();
}

#[derive(Clone, Copy)]
pub struct WholeMessages<'a> {
    /// Those that have not been read.
    pub slots: &'a [Slot],
    pub conversion: Conversion,
    /// Of the latest record. No message is given an earlier one.
    pub time: Nanos,
    /// Later messages are left where they are.
    pub until: Nanos,
}

impl WholeMessages<'_> {
    /// The next message, and what is left after it. `None` if anything else comes next.
    #[inline(always)]
    pub fn peek<'b>(self, buffer: &'b mut PayloadBuffer) -> Option<(Message<'b>, Self)> {
        let (mut count, mut len) = (0, 0);
        loop {
            let words = self.slots.get(count)?.words()?;
            match Part::of_words(words)? {
                Part::Piece(piece) => (*buffer.get_mut(count)?, len) = (piece.bytes, piece.end as usize),
                Part::Head(head) => {
                    let record = words.record();
                    let time = self.conversion.nanos(record.ticks).max(self.time);
                    let has_own_pieces = head.has_payload == (count > 0) && len.div_ceil(PIECE_BYTES) == count;
                    let payload = buffer.as_flattened().get(..len).filter(|_| has_own_pieces && time <= self.until)?;
                    let rest = Self { slots: &self.slots[count + 1..], time, ..self };
                    return Some((Message::new(head, time, record.stack, payload), rest));
                }
            }
            count += 1;
        }
    }

    /// The next message without its payload, that payload, and what is left after it. `None` unless the message is this
    /// API's, and its payload is nothing or one word.
    #[inline(always)]
    pub fn peek_short(self, api: u8) -> Option<(Message<'static>, Option<[u8; 8]>, Self)> {
        let (first, mut slots) = self.slots.split_first()?;
        let (mut words, mut payload) = (first.words()?, None);
        if let Part::Piece(piece) = Part::of_words(words)? {
            payload = Some((piece.end as usize == size_of::<u64>()).then_some(words.0.to_le_bytes())?);
            words = slots.split_off_first()?.words()?;
        }
        let (Part::Head(head), record) = (Part::of_words(words)?, words.record()) else { return None };
        let time = self.conversion.nanos(record.ticks).max(self.time);
        (head.api == api && head.has_payload == payload.is_some() && time <= self.until).then_some(())?;
        Some((Message::new(Head { api, ..head }, time, record.stack, &[]), payload, Self { slots, time, ..self }))
    }

    /// The next message's value, and what is left after it, if it has this tag and this payload of whole pieces.
    #[inline(always)]
    pub fn peek_for(self, tag: Tag, payload: &[u8]) -> Option<(u64, Self)> {
        let (pieces, []) = payload.as_chunks() else { return None };
        let (piece_slots, [head, slots @ ..]) = self.slots.split_at_checked(pieces.len())? else { return None };
        let record = head.read().filter(|record| record.tag == tag)?;
        for (index, (slot, &bytes)) in piece_slots.iter().zip(pieces).enumerate() {
            (slot.words()? == Piece { bytes, end: ((index + 1) * PIECE_BYTES) as u32 }.words()).then_some(())?;
        }
        let time = self.conversion.nanos(record.ticks).max(self.time);
        (time <= self.until).then_some((record.stack, Self { slots, time, ..self }))
    }

    /// Goes on with what has been left after a message.
    #[inline(always)]
    pub fn advance_to(&mut self, rest: Self) {
        self.slots[..self.slots.len() - rest.slots.len()].iter().for_each(release);
        (self.slots, self.time) = (rest.slots, rest.time);
    }
}
