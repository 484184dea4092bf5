//! The memory that the recorder shares with every traced process.
//!
//! A chunk goes round: the recorder puts it on the `free` stack; a thread pops it, labels it, pushes it on the
//! `announced` stack and fills it; the recorder reads it as it fills, and frees it once the thread has moved on.
//! [`crate::taking`] covers a thread that is killed between the two stacks.
//! Everything is atomic, so a process that scribbles here can spoil events but not the recorder's memory.

use crate::record::{Slot, Tag};
use crate::taking::Takers;
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

pub const SLOTS_PER_CHUNK: usize = 2048;
pub type Chunk = [Slot; SLOTS_PER_CHUNK];

/// The most functions that one run can throttle.
pub const THROTTLE_CAPACITY: usize = 1 << 16;

/// Ids share the flags of [`Header::ignored`] by their low 16 bits.
pub const IGNORED_CAPACITY: usize = 1 << 16;

/// The kernel sets this bit in a robust futex when its owner dies.
pub const OWNER_DIED: u32 = 0x4000_0000;

#[repr(C, align(4096))]
pub struct Header {
    /// A robust futex held by the recorder.
    pub recorder: AtomicU32,
    /// Non-zero if probes must read the kernel's clock and not the TSC.
    pub use_kernel_clock: AtomicU32,
    /// The bits of the metrics that every entry and exit is to measure.
    pub region_metrics: AtomicU32,
    /// Which of its CPU time each thread samples itself, in the bits of [`crate::timer`], and how often.
    pub timer_coverage: AtomicU32,
    pub timer_period_ns: AtomicU64,
    pub lost_samples: AtomicU64,
    /// The bits of the hooks that are wanted.
    pub switches: AtomicU64,
    /// A futex: 1 while the recorder sleeps.
    pub recorder_asleep: AtomicU32,
    /// A futex: 1 while some thread waits for a free chunk.
    pub chunk_wanted: AtomicU32,
    /// Non-zero while live threads hold every chunk, so that waiting for one is useless.
    pub exhausted: AtomicU32,
    /// How many chunks have been taken since the recorder last looked, and at how many it wants to be woken.
    pub chunks_taken: AtomicU32,
    pub chunks_per_wake: AtomicU32,
    /// Non-zero once the part of the program whose speed matters is over, so that decoding need not wait any longer.
    pub is_winding_down: AtomicU32,
    pub last_stream: AtomicU32,
    /// How many entries of `throttled` are filled.
    pub throttled_count: AtomicU32,
    /// Children forked into another pid namespace, which cannot record.
    pub lost_processes: AtomicU32,
    pub lost_records: AtomicU64,
    /// How many ids of functions have been given out.
    pub id_count: AtomicU32,
    /// Non-zero if [`crate::python_functions`] follow the last chunk. A limit on file size may leave no room for them.
    pub has_python_functions: AtomicU32,
    pub free: ChunkStack,
    pub announced: ChunkStack,
    pub takers: Takers,
    /// Ids of functions whose probes every process is to take out.
    pub throttled: [AtomicU32; THROTTLE_CAPACITY],
    /// Non-zero for the functions whose probes are to record nothing for now.
    pub ignored: [AtomicU8; IGNORED_CAPACITY],
}

impl Header {
    /// Takes that many ids in a row, and gives the first.
    pub fn reserve_ids(&self, count: u32) -> Option<u32> {
        let more = |taken: u32| taken.checked_add(count).filter(|&end| end < Tag::ID_LIMIT);
        self.id_count.try_update(Ordering::Relaxed, Ordering::Relaxed, more).ok().map(|taken| Tag::WAIT_ID + 1 + taken)
    }

    /// Whether probes have to leave all their work to the runtime.
    pub fn needs_slow_path(&self) -> bool {
        self.use_kernel_clock.load(Ordering::Relaxed) | self.region_metrics.load(Ordering::Relaxed) != 0
    }

    pub fn recorder_is_gone(&self) -> bool {
        self.recorder.load(Ordering::Relaxed) & OWNER_DIED != 0
    }
}

/// Says whose a chunk is.
#[repr(C, align(64))]
pub struct Label {
    next: AtomicU32,
    /// Tells apart threads with the same ids, as before and after `exec`.
    pub stream: AtomicU32,
    pub pid: AtomicU32,
    pub tid: AtomicU32,
    /// The process that loaded the program: this one, or one that it was forked from.
    pub origin: AtomicU32,
    /// Non-zero if the thread's functions are to be ignored, until a message says otherwise.
    pub is_muted: AtomicU32,
    /// Where the thread was running when it took the chunk.
    pub cpu: AtomicU32,
}

/// A lock-free stack of chunks. The low half is the top's index plus one; the high half counts changes, against ABA.
#[repr(transparent)]
pub struct ChunkStack(AtomicU64);

impl ChunkStack {
    fn successor(old: u64, top: u32) -> u64 {
        (old >> 32).wrapping_add(1) << 32 | u64::from(top)
    }

    pub fn has_any(&self) -> bool {
        self.0.load(Ordering::Acquire) as u32 != 0
    }

    pub fn push(&self, labels: &[Label], chunk: u32) {
        self.push_all(labels, &[chunk]);
    }

    /// The last ends up on top. It takes one locked instruction, however many there are.
    pub fn push_all(&self, labels: &[Label], chunks: &[u32]) {
        let (Some(&bottom), Some(&top)) = (chunks.first(), chunks.last()) else { return };
        for (below, &chunk) in chunks.iter().zip(&chunks[1..]) {
            labels.get(chunk as usize).into_iter().for_each(|label| label.next.store(below + 1, Ordering::Relaxed));
        }
        self.0.update(Ordering::AcqRel, Ordering::Acquire, |old| {
            labels[bottom as usize].next.store(old as u32, Ordering::Relaxed);
            Self::successor(old, top + 1)
        });
    }

    pub fn pop(&self, labels: &[Label]) -> Option<u32> {
        let old = self.0.try_update(Ordering::AcqRel, Ordering::Acquire, |old| {
            let label = labels.get((old as u32).checked_sub(1)? as usize)?;
            Some(Self::successor(old, label.next.load(Ordering::Relaxed)))
        });
        Some(old.ok()? as u32 - 1)
    }

    /// Empties the stack and yields what it held, newest first.
    pub fn take_all<'a>(&self, labels: &'a [Label]) -> impl Iterator<Item = u32> + 'a {
        let valid = |link: u32| link.checked_sub(1).filter(|&chunk| (chunk as usize) < labels.len());
        let top = self.0.update(Ordering::AcqRel, Ordering::Acquire, |old| Self::successor(old, 0)) as u32;
        let next = move |&chunk: &u32| valid(labels[chunk as usize].next.load(Ordering::Relaxed));
        core::iter::successors(valid(top), next).take(labels.len())
    }
}

#[derive(Clone, Copy)]
pub struct Arena<'a> {
    pub header: &'a Header,
    pub labels: &'a [Label],
    pub chunks: &'a [Chunk],
}

impl Arena<'_> {
    /// Where the chunks start, in an arena with this many. It is a multiple of a page.
    pub const fn first_chunk_at(chunks: usize) -> usize {
        size_of::<Header>() + (chunks * size_of::<Label>()).next_multiple_of(align_of::<Header>())
    }

    pub const fn bytes_for(chunks: usize) -> usize {
        Self::first_chunk_at(chunks) + chunks * size_of::<Chunk>()
    }

    /// # Safety
    /// `base` is a page-aligned, writable mapping that outlives the result. It has the start of an arena of `chunks`,
    /// up to the end of the first `mapped` ones.
    pub unsafe fn at(base: *mut u8, chunks: usize, mapped: usize) -> Self {
        // SAFETY: the three parts tile the mapping, each aligned, and any bytes are valid atomics.
        unsafe {
            Self {
                header: &*base.cast(),
                labels: core::slice::from_raw_parts(base.add(size_of::<Header>()).cast(), chunks),
                chunks: core::slice::from_raw_parts(base.add(Self::first_chunk_at(chunks)).cast(), mapped),
            }
        }
    }
}
