//! The recorder's mapping of the arena. It is a `memfd`, so nothing stays behind whoever is killed.

use omnitrace_events::arena::{Arena, Chunk, OWNER_DIED};
use omnitrace_events::python_functions::PythonFunctions;
use omnitrace_events::timer::{self, TimerSample};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;
use rustix::time::Timespec;
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

/// Each live thread that has fired a probe holds one chunk. Only the pages that are written take memory.
const MOST_CHUNKS: usize = 1 << 14;
const FEWEST_CHUNKS: usize = 1 << 6;
/// With room for fewer, none goes to Python's functions.
const ENOUGH_CHUNKS: usize = 1 << 9;

pub struct SharedMemory {
    pub file: File,
    pub arena: Arena<'static>,
    pub python: Option<&'static PythonFunctions>,
}

impl SharedMemory {
    /// The arena lives as long as the process, and the processes that map it are told when the calling thread dies.
    pub fn create(use_kernel_clock: bool) -> io::Result<&'static Self> {
        // Under a limit on address space, leave nearly all of it to the program. The limit on file size counts too.
        let limits = [getrlimit(Resource::As).current.map(|bytes| bytes / 32), getrlimit(Resource::Fsize).current];
        let with_python = |chunks: usize| Arena::bytes_for(chunks) + size_of::<PythonFunctions>();
        let has_room = |bytes: usize| limits.iter().flatten().all(|&limit| bytes as u64 <= limit);
        let has_python = has_room(with_python(ENOUGH_CHUNKS));
        let bytes_for = |chunks: usize| if has_python { with_python(chunks) } else { Arena::bytes_for(chunks) };
        let fits = |&chunks: &usize| has_room(bytes_for(chunks));
        let chunks = (FEWEST_CHUNKS..=MOST_CHUNKS).rev().step_by(FEWEST_CHUNKS).find(fits).unwrap_or(FEWEST_CHUNKS);
        let file = File::from(memfd_create("omnitrace-buffers", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(bytes_for(chunks) as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let map = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file)?));
        // SAFETY: the mapping has that size, cannot shrink, and is never unmapped.
        let arena = unsafe { Arena::at(map.as_mut_ptr(), chunks, chunks) };
        // SAFETY: the mapping has room for them there, at the start of a page, and any bytes are valid atomics.
        let python = has_python.then(|| unsafe { &*map.as_ptr().add(Arena::bytes_for(chunks)).cast() });
        arena.header.has_python_functions.store(has_python.into(), Relaxed);
        arena.header.use_kernel_clock.store(use_kernel_clock.into(), Relaxed);
        hold_robustly(&arena.header.recorder)?;
        Ok(Box::leak(Box::new(Self { file, arena, python })))
    }

    pub fn close(&self) {
        self.arena.header.recorder.store(OWNER_DIED, SeqCst);
        wake_all(&self.arena.header.chunk_wanted);
    }
}

/// Has the kernel set [`OWNER_DIED`] in `futex` when this thread ends. This replaces the C library's list of robust
/// mutexes, of which we use none. Unlike theirs, the list's links are in memory that the program cannot write to.
fn hold_robustly(futex: &'static AtomicU32) -> io::Result<()> {
    futex.store(rustix::thread::gettid().as_raw_pid() as u32, Relaxed);
    // The kernel's `robust_list_head` (first entry, offset from an entry to its futex, pending entry), and one entry.
    let list: &mut [usize; 4] = Box::leak(Box::default());
    let (head, entry) = (list.as_ptr() as usize, &raw const list[3] as usize);
    *list = [entry, (futex.as_ptr() as usize).wrapping_sub(entry), 0, head];
    // SAFETY: the list is well formed and is never freed.
    let result = unsafe { libc::syscall(libc::SYS_set_robust_list, list.as_ptr(), 3 * size_of::<usize>()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Empties a chunk that holds a timer's sample and its stack.
pub fn take_timer_sample(chunk: &Chunk) -> (TimerSample, Vec<u8>) {
    // SAFETY: the chunk is all atomics and has room for both, and any bytes are valid for either.
    unsafe {
        let start = chunk.as_ptr().cast_mut().cast::<TimerSample>();
        let sample = start.read_volatile();
        let len = timer::PYTHON_BYTES.min(sample.python_bytes.into());
        let len = len + timer::stack_room(len).min(sample.stack_bytes.into());
        let stack = std::slice::from_raw_parts(start.add(1).cast::<u8>(), len).to_vec();
        start.cast::<u8>().write_bytes(0, size_of::<TimerSample>() + len);
        (sample, stack)
    }
}

pub fn wake_all(flag: &AtomicU32) {
    if flag.swap(0, SeqCst) != 0 {
        let _ = futex::wake(flag, futex::Flags::empty(), i32::MAX as u32);
    }
}

/// What capture sleeps on. Traced threads ring it too, when they have filled enough.
#[derive(Clone, Copy)]
pub struct Doorbell(pub &'static SharedMemory);

impl Doorbell {
    pub fn ring(self) {
        wake_all(&self.0.arena.header.recorder_asleep);
    }

    /// Sleeps unless `has_work`, which is asked once a ring can no longer be missed.
    pub fn sleep(self, longest_ns: u64, has_work: impl FnOnce() -> bool) {
        let asleep = &self.0.arena.header.recorder_asleep;
        asleep.store(1, SeqCst);
        if !has_work() {
            let longest = Timespec::try_from(Duration::from_nanos(longest_ns)).ok();
            let _ = futex::wait(asleep, futex::Flags::empty(), 1, longest.as_ref());
        }
        asleep.store(0, SeqCst);
    }
}
