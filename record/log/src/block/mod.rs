//! One thread's probe records and API messages, at three or four bytes each where they repeat.
//!
//! Both sides keep a table of recent records, which starts empty in each block. A record is a word of three bytes: its
//! entry in that table, and the nanoseconds since the record before. A message's word is followed by how much its value
//! differs from that of the entry's previous use. A probe's entry holds how far the stack pointer moves, and not where
//! it is, so that it fits the same call at any depth.
//!
//! The highest times are escapes, with which a word instead fills an entry, or moves the time or the stack pointer on.
//!
//! A program that goes through more functions than the table holds would need an escape for most records. Its probes are
//! written as runs of `literal`s instead.

mod literal;
mod packer;
mod tag_counts;
#[cfg(test)]
mod tests;
mod unpacker;

pub use packer::Packer;
pub use unpacker::Unpacker;

use omnitrace_events::Nanos;
use omnitrace_events::message::Message;
use omnitrace_events::record::Tag;

const ENTRY_BITS: u32 = 10;
const ENTRIES: usize = 1 << ENTRY_BITS;
const WORD_BYTES: usize = 3;
const TIME_BITS: u32 = 8 * WORD_BYTES as u32 - ENTRY_BITS;

/// A varint follows, which is added to the time.
const SKIP_TIME: u32 = (1 << TIME_BITS) - 1;
/// A varint follows, which is the stack pointer.
const SET_STACK: u32 = SKIP_TIME - 1;
/// Two varints follow: the tag, and the move of the stack pointer.
const DEFINE_PROBE: u32 = SKIP_TIME - 2;
/// Two varints follow, the tag and the length of the payload, and then the payload.
const DEFINE_MESSAGE: u32 = SKIP_TIME - 3;
/// Literals follow. The word has their number in place of an entry.
const LITERALS: u32 = SKIP_TIME - 4;
const FIRST_ESCAPE: u32 = LITERALS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub time: Nanos,
    /// The stack pointer, less a constant.
    pub stack: u64,
    pub tag: Tag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Probe(Probe),
    Message(Message<'a>),
}

#[inline(always)]
fn zigzag(number: u64) -> u64 {
    number << 1 ^ (number as i64 >> 63) as u64
}

#[inline(always)]
fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}
