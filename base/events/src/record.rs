//! The 16 bytes that a probe writes.

use crate::Ticks;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// Which probe fired: a function's id and what happened to it. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u32);

impl Tag {
    pub const KIND_BITS: u32 = 3;
    /// Ids stay below this, so that a tag fits the signed operand of `push`.
    pub const ID_LIMIT: u32 = 1 << (31 - Self::KIND_BITS);

    /// An exit by a jump to code without probes. A [`Self::HIT`] in the caller may yet tell when that code returned.
    pub const TAIL_CALL: u32 = 0;
    /// This is added to a tail call's stack pointer if some of the function's callers have no such probe.
    pub const RETURN_MAY_BE_UNSEEN: u64 = 1;
    pub const ENTRY: u32 = 1;
    pub const EXIT: u32 = 2;
    /// Control came back by an exception or `longjmp`: the frames below this one are gone.
    pub const RESUME: u32 = 3;
    /// A block of code ran. It is counted for coverage, and has no slice.
    pub const HIT: u32 = 4;
    /// From `-finstrument-functions`, whose calls also come from inlined functions, which have no frame of their own.
    pub const HOOK_ENTRY: u32 = 5;
    pub const HOOK_EXIT: u32 = 6;
    /// The value of a [`crate::RegionMetric`] at the next record, in place of the stack pointer.
    pub const MEASURE: u32 = 7;

    /// Stands for the stack pointer in the entry or exit of a call that has no native frame, as in Python.
    pub const NO_FRAME: u64 = 0;

    /// The pseudo-function that a thread is in while it waits for a free buffer.
    pub const WAIT_ID: u32 = 0;
    /// The thread's probes are off from here on, so the calls that it is in will report no exits.
    pub const PROBES_OFF: Self = Self::new(Self::WAIT_ID, Self::RESUME);
    /// The thread is about to go on further up its stack, by a `catch` or a `longjmp`.
    pub const FRAMES_LEFT: Self = Self::new(Self::WAIT_ID, Self::HOOK_EXIT);

    pub const fn new(id: u32, kind: u32) -> Self {
        Self(id << Self::KIND_BITS | kind)
    }

    #[inline]
    pub const fn id(self) -> u32 {
        self.0 >> Self::KIND_BITS
    }

    #[inline]
    pub const fn kind(self) -> u32 {
        self.0 & ((1 << Self::KIND_BITS) - 1)
    }
}

/// A committed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Only the low [`Record::TICK_BITS`] bits mean anything.
    pub ticks: Ticks,
    /// The stack pointer at the probe, less a constant.
    pub stack: u64,
    pub tag: Tag,
}

impl Record {
    pub const TICK_BITS: u32 = 48;

    #[inline(always)]
    pub fn words(self) -> Words {
        let ticks = self.ticks.0 & ((1 << Self::TICK_BITS) - 1);
        Words(ticks | self.stack << Self::TICK_BITS, (self.stack >> 16) as u32, self.tag)
    }
}

/// What a [`Slot`] holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Words(pub u64, pub u32, pub Tag);

impl Words {
    #[inline(always)]
    pub fn record(self) -> Record {
        let Self(first, second, tag) = self;
        Record { ticks: Ticks(first), stack: first >> Record::TICK_BITS | u64::from(second) << 16, tag }
    }
}

/// A thread's place in its chunk: the next slot's address in the upper 48 bits, and below them a count up to zero.
/// So one `xadd`, which a signal cannot split, both reserves a slot and tells by the count's sign whether there was
/// one. Zero means no chunk.
#[derive(Clone, Copy)]
pub struct Cursor(pub u64);

impl Cursor {
    pub const COUNT_BITS: u32 = 16;
    /// What one reservation adds.
    pub const STEP: u64 = (size_of::<Slot>() as u64) << Self::COUNT_BITS | 1;

    pub fn over(slots: &[Slot]) -> Self {
        Self(
            (slots.as_ptr().expose_provenance() as u64) << Self::COUNT_BITS
                | u64::from((slots.len() as u16).wrapping_neg()),
        )
    }

    /// The first of the next `count` slots, if there are that many.
    #[inline(always)]
    pub fn slots(self, count: usize) -> Option<*const Slot> {
        let first = core::ptr::with_exposed_provenance((self.0 >> Self::COUNT_BITS) as usize);
        (isize::from(self.0 as i16) + count as isize <= 0).then_some(first)
    }
}

/// A record's place in shared memory: 48 bits of time, 48 of stack pointer, then the tag, which commits it.
#[repr(C, align(16))]
#[derive(Default)]
pub struct Slot {
    ticks_and_stack_low: AtomicU64,
    stack_high: AtomicU32,
    tag: AtomicU32,
}

impl Slot {
    pub const STACK_OFFSET: usize = Record::TICK_BITS as usize / 8;
    pub const TAG_OFFSET: usize = core::mem::offset_of!(Slot, tag);

    #[inline]
    pub fn read(&self) -> Option<Record> {
        self.words().map(Words::record)
    }

    #[inline(always)]
    pub fn words(&self) -> Option<Words> {
        let tag = self.tag.load(Ordering::Acquire);
        let (first, second) =
            (self.ticks_and_stack_low.load(Ordering::Relaxed), self.stack_high.load(Ordering::Relaxed));
        (tag != 0).then_some(Words(first, second, Tag(tag)))
    }

    #[inline(always)]
    pub fn write(&self, Words(first, second, tag): Words) {
        self.ticks_and_stack_low.store(first, Ordering::Relaxed);
        self.stack_high.store(second, Ordering::Relaxed);
        self.tag.store(tag.0, Ordering::Release);
    }

    #[inline]
    pub fn clear(&self) {
        self.tag.store(0, Ordering::Relaxed);
    }
}
