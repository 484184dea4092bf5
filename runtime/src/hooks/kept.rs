//! Names that a program registers once and then refers to by a handle. Each is kept once, and for good.

use core::ffi::c_char;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};
use rustix::mm::{self, MapFlags, ProtFlags};

const BUCKETS: usize = 1 << 12;
/// Memory comes in blocks of this size, and no name is longer than a quarter of one.
const BLOCK_BYTES: usize = 1 << 18;

/// It starts as ITT's domains do, and from `text` on as its string handles do.
#[repr(C)]
pub struct Kept {
    is_enabled: AtomicU32,
    pub text: *const c_char,
    reserved: [usize; 4],
    len: usize,
    next: *const Kept,
    /// It leads back here through [`by_id`], and is never zero.
    pub id: u32,
    /// Counts from 1 in the order of first use.
    pub ordinal: u32,
}

static TABLE: [AtomicPtr<Kept>; BUCKETS] = [const { AtomicPtr::new(null_mut()) }; _];

impl Kept {
    pub fn name(&self) -> &[u8] {
        // SAFETY: `keep` put that many bytes there.
        unsafe { core::slice::from_raw_parts(self.text.cast(), self.len) }
    }
}

fn chain(first: *const Kept) -> impl Iterator<Item = &'static Kept> {
    // SAFETY: entries are complete before they are linked, and are never freed.
    core::iter::successors(unsafe { first.as_ref() }, |kept| unsafe { kept.next.as_ref() })
}

/// Zeroed memory, aligned for a [`Kept`].
fn allocate(bytes: usize) -> Option<*mut Kept> {
    /// The next free address in the upper 47 bits, and below them how many words are left.
    static FREE: AtomicUsize = AtomicUsize::new(0);
    const WORD_BITS: u32 = 17;
    let words = bytes.div_ceil(8);
    let take = |free: usize| (free % (1 << WORD_BITS) >= words).then(|| free + ((words * 8) << WORD_BITS) - words);
    if let Ok(free) = FREE.try_update(Relaxed, Relaxed, take) {
        return Some((free >> WORD_BITS) as *mut Kept);
    }
    // SAFETY: it is a new mapping.
    let block =
        unsafe { mm::mmap_anonymous(null_mut(), BLOCK_BYTES, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) }
            .ok()?;
    FREE.store(take(block.expose_provenance() << WORD_BITS | (BLOCK_BYTES / 8))?, Relaxed);
    Some(block.cast())
}

/// `None` if there is no memory.
pub fn keep(name: &[u8]) -> Option<&'static Kept> {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = &name[..name.len().min(BLOCK_BYTES / 4)];
    let bucket = name.iter().fold(0usize, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into())) % BUCKETS;
    loop {
        let next = TABLE[bucket].load(Acquire);
        if let Some(known) = chain(next).find(|kept| kept.name() == name) {
            return Some(known);
        }
        let id = chain(next).next().map_or(bucket as u32, |next| next.id) + BUCKETS as u32;
        let (kept, ordinal) = (allocate(size_of::<Kept>() + name.len() + 1)?, COUNT.fetch_add(1, Relaxed) + 1);
        // SAFETY: the memory is ours, and has room for the entry, the name and a zero.
        unsafe {
            let text = kept.add(1).cast::<c_char>();
            text.copy_from_nonoverlapping(name.as_ptr().cast(), name.len());
            kept.write(Kept {
                is_enabled: AtomicU32::new(1),
                text,
                reserved: [0; _],
                len: name.len(),
                next,
                id,
                ordinal,
            });
        }
        let _ = TABLE[bucket].compare_exchange(next, kept, AcqRel, Acquire);
    }
}

pub fn by_id(id: u32) -> Option<&'static Kept> {
    chain(TABLE[id as usize % BUCKETS].load(Acquire)).find(|kept| kept.id == id)
}
