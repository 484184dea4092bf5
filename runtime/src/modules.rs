//! The files that are loaded now, and their probes.

use crate::loader::LinkMap;
use crate::patching::Probes;
use crate::process::PROCESS;
use crate::x86_64::with_signals_blocked;
use crate::{hooks, shared_memory};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use omnitrace_events::NoteKind;
use omnitrace_events::arena::Header;
use omnitrace_events::handshake::Module;
use omnitrace_events::plan::PAGE;

/// All of them count against `mlockall`'s limit. Entries never move, so unwinders can read them unlocked.
const CAPACITY: usize = 1 << 13;

struct Entry {
    /// Zero in a vacant entry.
    dynamic: AtomicU64,
    is_new: AtomicBool,
    is_listed: AtomicBool,
    has_probes: AtomicBool,
    probes: UnsafeCell<MaybeUninit<Probes>>,
    /// Where its trampolines are, and its functions that call the compiler's hooks.
    trampolines: Pages,
    hooked_code: Pages,
}

/// A range of pages in one word, so that a thread can look at it without a lock while a file is loaded or unloaded.
struct Pages(AtomicU64);

impl Pages {
    const COUNT_BITS: u32 = 20;

    fn set(&self, addresses: Range<usize>) {
        let (first, end) = (addresses.start / PAGE, addresses.end.div_ceil(PAGE));
        let count = if addresses.is_empty() { 0 } else { end - first };
        self.0.store((first << Self::COUNT_BITS | count) as u64, Release);
    }

    #[inline(always)]
    fn contains(&self, address: u64) -> bool {
        let word = self.0.load(Acquire);
        (address / PAGE as u64).wrapping_sub(word >> Self::COUNT_BITS) < word % (1 << Self::COUNT_BITS)
    }
}

// SAFETY: `probes` is written only by the loader's callback, and only while `has_probes` keeps readers away.
unsafe impl Sync for Entry {}

impl Entry {
    fn forget_probes(&self) {
        [&self.trampolines, &self.hooked_code].into_iter().for_each(|pages| pages.set(0..0));
        self.has_probes.store(false, Release);
    }

    fn probes(&self) -> Option<&Probes> {
        // SAFETY: the flag is set after the value is written. It is cleared when the file is unloaded, by which time
        // no thread is in the file's code.
        self.has_probes.load(Acquire).then(|| unsafe { (*self.probes.get()).assume_init_ref() })
    }
}

// SAFETY: all zeroes is a vacant entry.
static ENTRIES: [Entry; CAPACITY] = unsafe { core::mem::zeroed() };
static USED: AtomicUsize = AtomicUsize::new(0);
static HELD_BY_LOADER: AtomicBool = AtomicBool::new(false);
/// How much of the recorder's list of throttled functions has been carried out.
static THROTTLED: AtomicU32 = AtomicU32::new(0);

fn entries() -> &'static [Entry] {
    &ENTRIES[..USED.load(Acquire)]
}

/// A file may be unloaded at any time, so what these refer to may be read only with the lock on patching.
pub fn all_probes() -> impl Iterator<Item = &'static Probes> {
    entries().iter().filter_map(Entry::probes)
}

/// This and the next function need no lock. They find only a file whose code the caller is in, which therefore stays.
pub fn with_trampoline_at(address: u64) -> Option<&'static Probes> {
    entries().iter().find(|entry| entry.trampolines.contains(address))?.probes()
}

#[inline(always)]
pub fn with_hooked_function_at(address: u64) -> Option<&'static Probes> {
    entries().iter().find(|entry| entry.hooked_code.contains(address))?.probes()
}

pub fn has_new_probes() -> bool {
    entries().iter().any(|entry| entry.is_new.load(Relaxed) && entry.probes().is_some())
}

/// Keeps throttling out until [`release`]. Only for the loader's callback, which may call it again meanwhile.
pub fn hold() {
    if !HELD_BY_LOADER.swap(true, Relaxed) {
        while PROCESS.patching.swap(true, Acquire) {
            rustix::thread::sched_yield();
        }
    }
}

pub fn release() {
    HELD_BY_LOADER.store(false, Relaxed);
    PROCESS.patching.store(false, Release);
}

/// Brings the entries in line with the loader's list, and says whether any file is new.
pub fn update(files: impl Iterator<Item = &'static LinkMap>) -> bool {
    let mut any_new = false;
    // The loader keeps its order, so each search ends at once if it starts after the last find.
    let mut next = 0;
    for file in files {
        let position = |dynamic: u64, from: usize| {
            (from..entries().len()).chain(0..from).find(|&index| entries()[index].dynamic.load(Relaxed) == dynamic)
        };
        let known = position(file.dynamic as u64, next);
        let Some(index) = known.or_else(|| position(0, 0)).or_else(grow) else {
            hooks::note(
                NoteKind::Skipped,
                format_args!(
                    "the libraries of a process beyond its first {CAPACITY}, which get neither probes nor hooks."
                ),
            );
            break;
        };
        let entry = &entries()[index];
        entry.dynamic.store(file.dynamic as u64, Relaxed);
        // The loader itself is listed in every namespace.
        if !entry.is_listed.swap(true, Relaxed) {
            entry.is_new.store(known.is_none(), Relaxed);
        }
        any_new |= known.is_none();
        next = index + 1;
    }
    for entry in entries().iter().filter(|entry| !entry.is_listed.swap(false, Relaxed)) {
        if let Some(&probes) = entry.probes() {
            entry.forget_probes();
            // SAFETY: the file is gone, and with it every way into its trampolines.
            unsafe { probes.unmap() };
        }
        entry.dynamic.store(0, Relaxed);
        entry.is_new.store(false, Relaxed);
    }
    any_new
}

fn grow() -> Option<usize> {
    USED.try_update(Release, Relaxed, |used| (used < CAPACITY).then_some(used + 1)).ok()
}

pub fn new_ones() -> impl Iterator<Item = Module> + Clone {
    entries()
        .iter()
        .filter(|entry| entry.is_new.load(Relaxed))
        .map(|entry| Module { dynamic: entry.dynamic.load(Relaxed) })
}

pub fn new_among(
    files: impl Iterator<Item = &'static LinkMap> + Clone,
) -> impl Iterator<Item = &'static LinkMap> + Clone {
    new_ones().filter_map(move |module| files.clone().find(|file| file.dynamic as u64 == module.dynamic))
}

pub fn adopt(module: Module, probes: Probes) {
    if let Some(arena) = shared_memory::arena() {
        probes.take_out(arena.header.throttled[..THROTTLED.load(Relaxed) as usize].iter().map(|id| id.load(Relaxed)));
    }
    if let Some(entry) = entries().iter().find(|entry| entry.dynamic.load(Relaxed) == module.dynamic) {
        // SAFETY: see `Entry`.
        unsafe { (*entry.probes.get()).write(probes) };
        entry.has_probes.store(true, Release);
        entry.trampolines.set(probes.trampoline_addresses());
        entry.hooked_code.set(probes.hooked_addresses());
    }
}

/// Runs `work` with the lock on patching, unless another thread has it.
pub fn try_locked<T>(work: impl FnOnce() -> T) -> Option<T> {
    with_signals_blocked(|| {
        let result = (!PROCESS.patching.swap(true, Acquire)).then(work)?;
        PROCESS.patching.store(false, Release);
        Some(result)
    })
}

/// Takes out the probes of the functions that the recorder has throttled since the last look.
pub fn throttle(header: &Header) {
    let count = header.throttled_count.load(Acquire);
    if count > THROTTLED.load(Relaxed) {
        try_locked(|| {
            if let Some(ids) = header.throttled.get(THROTTLED.load(Relaxed) as usize..count as usize) {
                all_probes().for_each(|probes| probes.take_out(ids.iter().map(|id| id.load(Relaxed))));
                THROTTLED.store(count, Relaxed);
            }
        });
    }
}

/// With the recorder gone, probes would only cost time.
pub fn take_out_all() {
    try_locked(|| all_probes().for_each(|probes| probes.take_out(probes.ids())));
}

/// Every file will be new to the next [`update`].
pub fn forget_all() {
    for entry in entries() {
        entry.forget_probes();
        entry.dynamic.store(0, Relaxed);
    }
    THROTTLED.store(0, Relaxed);
}
