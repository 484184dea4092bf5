//! What the threads of a libgomp team are to run, kept where they find it in their caches.
//!
//! If the primary thread wrote that out for each region, every worker would start with a cache miss, which takes longer
//! than all of its hooks. A program forks the same few bodies again and again, so each is written once and never changed.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use omnitrace_apis::openmp::Construct;

pub const INDEX_BITS: u32 = 12;
/// A body may take one of this many entries in a row.
const CANDIDATES: usize = 4;

const VACANT: u8 = 0;
const BEING_WRITTEN: u8 = 1;
const WRITTEN: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Body {
    pub function: usize,
    pub data: usize,
    /// The address of the primary thread's state.
    pub primary: usize,
    /// The worksharing of a combined construct, or else `Parallel`.
    pub work: Construct,
}

struct Entry {
    state: AtomicU8,
    body: UnsafeCell<Body>,
}

// SAFETY: the body is written only by the thread that took the entry while it was vacant, and read only afterwards.
unsafe impl Sync for Entry {}

// SAFETY: all zeroes is valid for each field.
static ENTRIES: [Entry; 1 << INDEX_BITS] = unsafe { core::mem::zeroed() };

impl Body {
    /// The index of its entry. `None` if other bodies have all that it could take.
    #[inline(always)]
    pub fn intern(self) -> Option<usize> {
        let hash = (self.function ^ self.data.rotate_left(24)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            >> (usize::BITS - INDEX_BITS);
        (hash..hash + CANDIDATES).map(|index| index % ENTRIES.len()).find(|&index| {
            let Entry { state, body } = &ENTRIES[index];
            match state.load(Acquire) {
                // SAFETY: a written entry never changes.
                WRITTEN => unsafe { *body.get() == self },
                VACANT if state.compare_exchange(VACANT, BEING_WRITTEN, Relaxed, Relaxed).is_ok() => {
                    // SAFETY: this thread has just taken the entry, and nobody reads it before it is marked as written.
                    unsafe { body.get().write(self) };
                    state.store(WRITTEN, Release);
                    true
                }
                _ => false,
            }
        })
    }

    /// # Safety
    /// The low [`INDEX_BITS`] of `index` are what [`Self::intern`] has given, to this thread or to one that started its team.
    #[inline(always)]
    pub unsafe fn at(index: usize) -> Self {
        // SAFETY: by the caller's word the entry has been written, and it never changes.
        unsafe { *ENTRIES[index % ENTRIES.len()].body.get() }
    }
}
