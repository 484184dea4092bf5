//! MPI: the `table` of calls, and what the hooks send about them, which is the same for every implementation.
//!
//! A call is a begin, whose value is the handle that it works on, and an end, whose value is the handle that it made.
//! The payloads depend on its [`Kind`], and the frequent ones fill one slot. The `decoder` begins and ends the slices,
//! and the `interpreter` adds their arguments and arrows. Calls beyond the budget go to the `tally` instead.

mod signature;
mod table;

#[cfg(feature = "std")]
mod communicators;
#[cfg(feature = "std")]
mod counters;
#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
mod inbox;
#[cfg(feature = "std")]
mod interpreter;
#[cfg(feature = "std")]
mod message;
#[cfg(feature = "std")]
mod point_to_point;
#[cfg(feature = "std")]
mod tally;
#[cfg(feature = "std")]
pub(crate) use {
    decoder::{MpiDecoder, name},
    message::{MpiMessage, Prefaces},
    tally::Tally,
};

pub use signature::{Buffer, Class, Signature};
pub use table::{FUNCTIONS, Function, Kind, Lineage, Pattern};

use bytemuck::{Pod, Zeroable};

/// An operation is an index into [`FUNCTIONS`], with this bit for the function's `_c` form, whose counts have 64 bits.
pub const LARGE: u16 = 1 << 12;
/// Not a call: the start of a list that the thread's next begin or end needs.
pub const PREFACE: u16 = u16::MAX;
/// Nor this: capture tells what the calls that it has left out did.
pub const EFFECTS: u16 = PREFACE - 1;
/// Its begin and its end surround a call that one of the program's callbacks makes within another call.
pub const CALLBACK: u16 = PREFACE - 2;

/// While polls find nothing, the timeline shows one of them this often.
pub const POLL_SPACING_NS: u64 = 10_000_000;

/// A wildcard, as a rank or a tag.
pub const ANY: i32 = -1;
/// `MPI_PROC_NULL`.
pub const NOBODY: i32 = -2;
/// `MPI_ROOT`: the caller itself, on an inter-communicator.
pub const CALLER: i32 = -4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// A poll found nothing.
    NotYet,
    /// It returned an error and did nothing. There is no payload.
    Refused,
    /// It returned an error, but its payload holds: a message was too long, or only some requests failed.
    Flawed,
}

impl Outcome {
    const SHIFT: u32 = 13;

    /// The operation of a call's end.
    #[inline(always)]
    pub fn added_to(self, operation: u16) -> u16 {
        operation | (self as u16) << Self::SHIFT
    }

    #[inline(always)]
    pub fn of(operation: u16) -> Self {
        match (operation >> Self::SHIFT) % 4 {
            0 => Self::Done,
            1 => Self::NotYet,
            2 => Self::Refused,
            _ => Self::Flawed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[cfg_attr(feature = "std", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct Envelope {
    pub rank: i32,
    pub tag: i32,
}

/// The begin's payload has one for the destination, target or root, and then one for the source, if there are such.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub envelope: Envelope,
    pub padding: u32,
}

/// The end's payload for a call that moves data: the bytes sent and received, or for a receive the room in its buffer,
/// in 48 bits each. An [`Arrival`] follows if the call has a status.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Volumes([u32; 3]);

impl Volumes {
    #[inline(always)]
    pub fn new(sent: u64, received: u64) -> Self {
        Self([sent as u32, u32::from((sent >> 32) as u16) | (received as u32) << 16, (received >> 16) as u32])
    }

    #[inline(always)]
    pub fn sent_and_received(self) -> (u64, u64) {
        let [low, middle, high] = self.0.map(u64::from);
        (low | (middle & 0xffff) << 32, middle >> 16 | high << 16)
    }
}

/// A request's or a message's status. The end of a wait or a test has a list of them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[cfg_attr(feature = "std", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct Arrival {
    pub request: u64,
    pub bytes_and_cancelled: u64,
    pub from: Envelope,
}

impl Arrival {
    pub const CANCELLED: u64 = 1 << 63;
}

/// The end's payload for a new communicator. Its preface has the members' ranks in the world, the local group's first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Birth {
    /// Zero if this process is not a member.
    pub handle: u64,
    pub local_size: u64,
}

/// The end's payload for `MPI_Init`. Its preface is a text that all ranks of this job have, and no other job.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct World {
    pub handle: u64,
    pub self_handle: u64,
    pub rank: i32,
    pub size: i32,
}
