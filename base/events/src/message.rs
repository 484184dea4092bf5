//! What a hook in the traced process tells the recorder about a call of MPI, HIP or another API.
//!
//! A message takes its place among the probes' records: a slot for each [`PIECE_BYTES`] of its payload, then a head
//! with the time and one value. Every slot is committed by itself, so a signal handler may come between any two.

use crate::Nanos;
use crate::record::{Record, Tag, Words};
use bytemuck::Pod;

pub const PIECE_BYTES: usize = 12;
/// The slots of a message are reserved together if there are at most this many.
pub const MOST_SLOTS_AT_ONCE: usize = 16;
/// A longer payload is cut to this.
pub const LONGEST_PAYLOAD: usize = 1 << 16;

/// No probe's tag has this bit. The bits of a probe's kind stay clear.
const IS_MESSAGE: u32 = 1 << 31;
const IS_PIECE: u32 = 1 << 30;
const HAS_PAYLOAD: u32 = 1 << 29;
const PHASE_AT: u32 = 27;
const API_AT: u32 = 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// A call or region starts. Per-region metrics are measured here and at its end.
    Begin,
    End,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub api: u8,
    pub phase: Phase,
    /// What happened, in the API's own numbers.
    pub operation: u16,
    pub has_payload: bool,
}

/// A message that has been put together. The program can write over its buffers, so none of it can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub api: u8,
    pub phase: Phase,
    pub operation: u16,
    pub time: Nanos,
    /// A hook can send 48 bits, which is enough for an address.
    pub value: u64,
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub fn new(Head { api, phase, operation, .. }: Head, time: Nanos, value: u64, payload: &'a [u8]) -> Self {
        Self { api, phase, operation, time, value, payload }
    }

    #[inline(always)]
    pub fn head(&self) -> Head {
        Head { api: self.api, phase: self.phase, operation: self.operation, has_payload: !self.payload.is_empty() }
    }

    /// The start of the payload as a `T`, and what follows it.
    #[inline]
    pub fn split<T: Pod>(&self) -> Option<(T, &'a [u8])> {
        let (start, rest) = self.payload.split_at_checked(size_of::<T>())?;
        Some((bytemuck::pod_read_unaligned(start), rest))
    }

    #[inline]
    pub fn read<T: Pod>(&self) -> Option<T> {
        Some(self.split()?.0)
    }
}

impl Tag {
    /// Whether it is that of a message's head or piece, and not of a probe.
    #[inline(always)]
    pub fn is_message(self) -> bool {
        self.0 & IS_MESSAGE != 0
    }
}

impl Head {
    #[inline(always)]
    pub fn of(Tag(tag): Tag) -> Self {
        Self {
            api: (tag >> API_AT) as u8,
            phase: match (tag >> PHASE_AT) % 4 {
                0 => Phase::Begin,
                1 => Phase::End,
                _ => Phase::Other,
            },
            operation: (tag >> Tag::KIND_BITS) as u16,
            has_payload: tag & HAS_PAYLOAD != 0,
        }
    }

    #[inline(always)]
    pub const fn tag(self) -> Tag {
        let payload = if self.has_payload { HAS_PAYLOAD } else { 0 };
        let what = (self.api as u32) << API_AT | (self.operation as u32) << Tag::KIND_BITS;
        Tag(IS_MESSAGE | payload | (self.phase as u32) << PHASE_AT | what)
    }
}

#[derive(Clone, Copy)]
pub struct Piece {
    pub bytes: [u8; PIECE_BYTES],
    /// How long the payload is up to the end of this piece.
    pub end: u32,
}

impl Piece {
    #[inline(always)]
    pub fn words(self) -> Words {
        let [low @ .., a, b, c, d] = self.bytes;
        let tag = Tag(IS_MESSAGE | IS_PIECE | self.end << Tag::KIND_BITS);
        Words(u64::from_le_bytes(low), u32::from_le_bytes([a, b, c, d]), tag)
    }
}

pub enum Part {
    Piece(Piece),
    /// Its record has the time, and the low 48 bits of the value in place of a stack pointer.
    Head(Head),
}

impl Part {
    /// `None` for a probe's record.
    #[inline]
    pub fn of(record: Record) -> Option<Self> {
        Self::of_words(record.words())
    }

    #[inline(always)]
    pub fn of_words(Words(first, second, Tag(tag)): Words) -> Option<Self> {
        if tag & IS_MESSAGE == 0 {
            return None;
        }
        Some(if tag & IS_PIECE == 0 {
            Self::Head(Head::of(Tag(tag)))
        } else {
            let mut bytes = [0; PIECE_BYTES];
            bytes[..8].copy_from_slice(&first.to_le_bytes());
            bytes[8..].copy_from_slice(&second.to_le_bytes());
            Self::Piece(Piece { bytes, end: (tag & !(IS_MESSAGE | IS_PIECE)) >> Tag::KIND_BITS })
        })
    }
}
