//! A probe's record in six bytes that need no table: the time since the record before, the tag, and the move of the stack
//! pointer in words.

use super::{Probe, TIME_BITS};
use omnitrace_events::Nanos;
use omnitrace_events::record::Tag;

pub const BYTES: usize = 6;
pub const TAG_BITS: u32 = 22;
const MOVE_BITS: u32 = 8 * BYTES as u32 - TIME_BITS - TAG_BITS;

/// `None` if the time or the move does not fit. The tag must. Only the low [`BYTES`] of the result mean anything.
#[inline(always)]
pub fn encode(probe: Probe, time_before: u64, stack_before: u64) -> Option<u64> {
    let (elapsed, moved) = (probe.time.0.wrapping_sub(time_before), probe.stack.wrapping_sub(stack_before));
    // The rotation takes the bits of a move that is not one of whole words to the top, where they do not fit.
    let words = moved.wrapping_add(8 << (MOVE_BITS - 1)).rotate_right(3);
    (elapsed >> TIME_BITS | words >> MOVE_BITS == 0)
        .then_some(elapsed | u64::from(probe.tag.0) << TIME_BITS | words << (TIME_BITS + TAG_BITS))
}

#[inline(always)]
pub fn decode(block: &[u8], position: usize, time_before: u64, stack_before: u64) -> Option<Probe> {
    let [low @ .., a, b] = *block.get(position..)?.first_chunk::<BYTES>()?;
    let bits = u64::from(u32::from_le_bytes(low)) | u64::from(u16::from_le_bytes([a, b])) << 32;
    let moved = (8 * (bits >> (TIME_BITS + TAG_BITS))).wrapping_sub(8 << (MOVE_BITS - 1));
    let (time, tag) = (time_before + bits % (1 << TIME_BITS), (bits >> TIME_BITS) as u32 % (1 << TAG_BITS));
    Some(Probe { time: Nanos(time), stack: stack_before.wrapping_add(moved), tag: Tag(tag) })
}
