//! This process's view of the arena.
//!
//! Chunks are mapped only as they come into use, so that `ulimit -v` and `mlockall` see little of us. That needs no
//! descriptor: `mremap` makes another, longer view of a shared mapping.

use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use omnitrace_events::arena::{Arena, Chunk};
use omnitrace_events::handshake::ArenaOffer;
use omnitrace_events::python_functions::PythonFunctions;
use omnitrace_events::record::Slot;
use rustix::fd::OwnedFd;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

/// Each later segment is as large as all before it.
const FIRST_SEGMENT_CHUNKS: usize = 8;

static BASE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static CHUNKS: AtomicU32 = AtomicU32::new(0);
static SEGMENTS: [AtomicPtr<Chunk>; 32] = [const { AtomicPtr::new(null_mut()) }; _];
static PYTHON_FUNCTIONS: AtomicPtr<PythonFunctions> = AtomicPtr::new(null_mut());

/// The header and the labels. For the chunks, there is [`chunk`].
pub fn arena() -> Option<Arena<'static>> {
    let base = BASE.load(Acquire);
    // SAFETY: `map` stored a mapping of that much, which is never unmapped.
    (!base.is_null()).then(|| unsafe { Arena::at(base, CHUNKS.load(Relaxed) as usize, 0) })
}

/// An earlier recorder's arena stays mapped, as threads may point into it.
pub fn map(file: OwnedFd, offer: ArenaOffer) -> rustix::io::Result<()> {
    let bytes = Arena::first_chunk_at(offer.chunks as usize);
    // SAFETY: it is a new mapping.
    let base = unsafe {
        let base = mm::mmap(null_mut(), bytes, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, file, 0)?;
        mm::madvise(base, bytes, Advice::LinuxDontDump)?;
        base
    };
    SEGMENTS.iter().for_each(|segment| segment.store(null_mut(), Relaxed));
    PYTHON_FUNCTIONS.store(null_mut(), Relaxed);
    CHUNKS.store(offer.chunks, Relaxed);
    BASE.store(base.cast(), Release);
    Ok(())
}

/// The chunk with an index from the free stack. `None` if there is no room to map it.
pub fn chunk(arena: Arena<'static>, index: u32) -> Option<&'static Chunk> {
    let level = (usize::BITS - (index as usize / FIRST_SEGMENT_CHUNKS).leading_zeros()) as usize;
    let end = FIRST_SEGMENT_CHUNKS << level;
    let first = if level == 0 { 0 } else { end / 2 };
    if SEGMENTS[level].load(Acquire).is_null() {
        let offset = |chunk: usize| Arena::first_chunk_at(arena.labels.len()) + chunk * size_of::<Chunk>();
        map_part(arena, offset(first)..offset(end), &SEGMENTS[level])?;
    }
    // SAFETY: the segment holds the chunks from `first` to `end`, and is never unmapped.
    Some(unsafe { &*SEGMENTS[level].load(Acquire).add(index as usize - first) })
}

/// Maps those bytes of the arena and puts their address in `place`, unless another thread has been quicker.
fn map_part<T>(arena: Arena<'static>, bytes: Range<usize>, place: &AtomicPtr<T>) -> Option<()> {
    let start = core::ptr::from_ref(arena.header).cast_mut().cast();
    // SAFETY: with an old size of zero the mapping stays as it is, and we unmap only parts of the new one.
    unsafe {
        let view = mm::mremap(start, 0, bytes.end, MremapFlags::MAYMOVE).ok()?;
        let is_first = place.compare_exchange(null_mut(), view.byte_add(bytes.start).cast(), AcqRel, Acquire).is_ok();
        let _ = mm::munmap(view, if is_first { bytes.start } else { bytes.end });
    }
    Some(())
}

/// `None` until [`map_python_functions`] has succeeded.
#[inline(always)]
pub fn python_functions() -> Option<&'static PythonFunctions> {
    // SAFETY: it is null, or a mapping of them that is never unmapped.
    unsafe { PYTHON_FUNCTIONS.load(Acquire).as_ref() }
}

/// It works for one arena only, as code objects keep the ids that they have been given.
pub fn map_python_functions() -> Option<&'static PythonFunctions> {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    let arena = arena().filter(|arena| arena.header.has_python_functions.load(Relaxed) != 0)?;
    if !HAS_TRIED.swap(true, Relaxed) {
        let start = Arena::bytes_for(arena.labels.len());
        map_part(arena, start..start + size_of::<PythonFunctions>(), &PYTHON_FUNCTIONS)?;
    }
    python_functions()
}

/// For a chunk that is likely to be filled.
pub fn warm(index: u32, chunk: &Chunk) {
    const SLOTS_PER_LINE: usize = 64 / size_of::<Slot>();
    static POPULATED: AtomicU32 = AtomicU32::new(0);
    // One call is cheaper than a fault for each page. Before Linux 5.14 it fails, which does no harm.
    if index >= POPULATED.load(Relaxed) {
        POPULATED.store(index + 1, Relaxed);
        // SAFETY: it changes no contents.
        let _ =
            unsafe { mm::madvise(chunk.as_ptr().cast_mut().cast(), size_of::<Chunk>(), Advice::LinuxPopulateWrite) };
    }
    // The recorder's core had the lines last. Taken all at once their transfers overlap, which `rdtsc` would prevent.
    chunk.iter().step_by(SLOTS_PER_LINE).for_each(Slot::clear);
}
