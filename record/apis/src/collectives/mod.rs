//! The collective operations of RCCL and NCCL, which share one interface.
//!
//! A call's operation is its index in [`CALLS`], plus [`IS_NCCL`]. A transfer begins with a [`Request`], and every call
//! ends with its result as the value.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
pub(crate) use decoder::CollectiveDecoder;

use Parameter::*;
use Share::*;
use bytemuck::{Pod, Zeroable};
use core::ffi::CStr;

pub const IS_NCCL: u16 = 1 << 8;
/// It comes before a transfer's end. The value is the communicator, and the payload a [`Membership`].
pub const MEMBERSHIP: u16 = 1 << 9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parameter {
    Other,
    Count,
    /// Arrays with a count for each rank.
    SendCounts,
    ReceiveCounts,
    Type,
    Root,
    Peer,
    Communicator,
    Stream,
}

/// How many times a rank hands in, or gets back, the count of elements that the call names.
#[derive(Clone, Copy)]
pub enum Share {
    Never,
    Once,
    PerRank,
    OnceAtRoot,
    OnceElsewhere,
    PerRankAtRoot,
}

#[derive(Clone, Copy)]
pub enum Kind {
    /// Its parameters, what it sends and what it receives.
    Transfer(&'static [Parameter], Share, Share),
    /// Its only argument of note is the communicator that it ends.
    Ending,
    /// It takes a unique id by value.
    Joining,
    /// It has at most six arguments.
    Plain,
}

const UNROOTED: &[Parameter] = &[Other, Other, Count, Type, Communicator, Stream];
const ROOTED: &[Parameter] = &[Other, Other, Count, Type, Root, Communicator, Stream];
const REDUCING: &[Parameter] = &[Other, Other, Count, Type, Other, Communicator, Stream];
const PAIRED: &[Parameter] = &[Other, Count, Type, Peer, Communicator, Stream];
const UNEVEN: &[Parameter] = &[Other, SendCounts, Other, Other, ReceiveCounts, Other, Type, Communicator, Stream];

pub const CALLS: &[(&CStr, Kind)] = &[
    (c"ncclAllReduce", Kind::Transfer(REDUCING, Once, Once)),
    (
        c"ncclAllReduceWithBias",
        Kind::Transfer(&[Other, Other, Count, Type, Other, Communicator, Stream, Other], Once, Once),
    ),
    (c"ncclReduce", Kind::Transfer(&[Other, Other, Count, Type, Other, Root, Communicator, Stream], Once, OnceAtRoot)),
    (c"ncclReduceScatter", Kind::Transfer(REDUCING, PerRank, Once)),
    (c"ncclBroadcast", Kind::Transfer(ROOTED, OnceAtRoot, OnceElsewhere)),
    (c"ncclBcast", Kind::Transfer(&[Other, Count, Type, Root, Communicator, Stream], OnceAtRoot, OnceElsewhere)),
    (c"ncclAllGather", Kind::Transfer(UNROOTED, Once, PerRank)),
    (c"ncclGather", Kind::Transfer(ROOTED, Once, PerRankAtRoot)),
    (c"ncclScatter", Kind::Transfer(ROOTED, PerRankAtRoot, Once)),
    (c"ncclAllToAll", Kind::Transfer(UNROOTED, PerRank, PerRank)),
    (c"ncclAlltoAll", Kind::Transfer(UNROOTED, PerRank, PerRank)),
    (c"ncclAllToAllv", Kind::Transfer(UNEVEN, Once, Once)),
    (c"ncclAlltoAllv", Kind::Transfer(UNEVEN, Once, Once)),
    (c"ncclSend", Kind::Transfer(PAIRED, Once, Never)),
    (c"ncclRecv", Kind::Transfer(PAIRED, Never, Once)),
    (c"ncclGroupStart", Kind::Plain),
    (c"ncclGroupEnd", Kind::Plain),
    (c"ncclGetUniqueId", Kind::Plain),
    (c"ncclCommInitRank", Kind::Joining),
    (c"ncclCommInitRankConfig", Kind::Joining),
    (c"ncclCommInitRankScalable", Kind::Plain),
    (c"ncclCommInitAll", Kind::Plain),
    (c"ncclCommSplit", Kind::Plain),
    (c"ncclCommShrink", Kind::Plain),
    (c"ncclCommFinalize", Kind::Plain),
    (c"ncclCommDestroy", Kind::Ending),
    (c"ncclCommAbort", Kind::Ending),
];

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Request {
    pub count: u64,
    pub communicator: u64,
    pub stream: u64,
    pub element_type: u32,
    pub root_or_peer: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Membership {
    pub rank: i32,
    pub ranks: i32,
}

/// The payload at the end of a call with a count for each rank: the sums of those to send and to receive.
pub type UnevenCounts = [u64; 2];
