//! This process's place in the recording, and what `fork` does to it.

use crate::patching::Probes;
use crate::shared_memory::{self, arena};
use crate::x86_64::probe::thread_state;
use crate::x86_64::{imports, with_signals_blocked};
use crate::{modules, timers};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use omnitrace_events::arena::Arena;
use omnitrace_events::handshake::{ArenaOffer, Outcome};
use omnitrace_events::plan::PAGE;
use rustix::fd::OwnedFd;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// A child of `fork` that has not recorded anything yet.
const FORKED: u32 = 0;
const JOINED: u32 = 1;
pub const OFF: u32 = 2;

/// The kernel zeroes this page in a child, however it was forked, so no child writes to its parent's chunks.
#[repr(C, align(4096))]
pub struct Process {
    pub phase: AtomicU32,
    pub pid: AtomicU32,
    /// It is recording, by the TSC and with nothing to measure, so that hooks need look no further.
    pub is_plain: AtomicBool,
    /// Held by whoever changes code or the list of modules.
    pub patching: AtomicBool,
}

pub static PROCESS: Process = Process {
    phase: AtomicU32::new(FORKED),
    pid: AtomicU32::new(0),
    is_plain: AtomicBool::new(false),
    patching: AtomicBool::new(false),
};

static IS_WIPED_BY_FORK: AtomicBool = AtomicBool::new(false);
static HAS_FORK_HANDLER: AtomicBool = AtomicBool::new(false);
/// A seccomp filter forbids our system calls, in this process and in all that it starts.
static IS_CONFINED: AtomicBool = AtomicBool::new(false);
/// See [`omnitrace_events::arena::Label::origin`].
pub static ORIGIN: AtomicU32 = AtomicU32::new(0);
static PID_NAMESPACE: AtomicU64 = AtomicU64::new(0);

pub fn current_pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

pub fn current_tid() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

fn pid_namespace() -> Option<u64> {
    rustix::fs::stat(c"/proc/self/ns/pid").ok().map(|namespace| namespace.st_ino)
}

/// Replaces a page by one of zeroes, which a forked child finds zeroed again.
///
/// # Safety
/// The page is ours, and what it held is not needed.
pub unsafe fn make_wiped_by_fork(page: usize) -> rustix::io::Result<()> {
    // SAFETY: by the caller's word. Only anonymous memory can be wiped.
    unsafe {
        mm::mmap_anonymous(
            page as *mut _,
            PAGE,
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE | MapFlags::FIXED,
        )?;
        mm::madvise(page as *mut _, PAGE, Advice::LinuxWipeOnFork)
    }
}

/// Comes before any use of [`PROCESS`].
pub fn initialise() {
    // SAFETY: `PROCESS` fills its page, and all zeroes is a valid state for it.
    IS_WIPED_BY_FORK.store(unsafe { make_wiped_by_fork((&raw const PROCESS).addr()) }.is_ok(), Relaxed);
}

/// Maps the arena, before the first probe can fire.
pub fn join(file: OwnedFd, offer: ArenaOffer) -> Result<(), Outcome> {
    IS_WIPED_BY_FORK.load(Relaxed).then_some(()).ok_or(Outcome::DENIED)?;
    shared_memory::map(file, offer).map_err(|_| Outcome::NO_ROOM)?;
    ORIGIN.store(current_pid(), Relaxed);
    PID_NAMESPACE.store(pid_namespace().unwrap_or(0), Relaxed);
    start();
    Ok(())
}

fn start() {
    PROCESS.pid.store(current_pid(), Relaxed);
    PROCESS.phase.store(JOINED, Release);
    PROCESS.is_plain.store(arena().is_some_and(|arena| !arena.header.needs_slow_path()), Release);
    modules::all_probes().for_each(Probes::open_gate);
    timers::start_in_process();
}

#[inline(always)]
pub fn is_plain() -> bool {
    PROCESS.is_plain.load(Acquire)
}

#[inline(always)]
pub fn is_recording() -> bool {
    #[cold]
    fn look() -> bool {
        recording().is_some()
    }
    is_plain() || look()
}

/// The arena, if probes are to record. A forked child joins here, on its first record.
#[inline]
pub fn recording() -> Option<Arena<'static>> {
    let arena = arena().filter(|_| !is_confined())?;
    if PROCESS.phase.load(Acquire) == FORKED {
        with_signals_blocked(after_fork);
    }
    (PROCESS.phase.load(Acquire) == JOINED).then_some(arena)
}

/// Runs on the thread that forked, which alone has a cursor into the parent's chunks.
#[cold]
fn after_fork() {
    let Some(arena) = arena().filter(|_| PROCESS.phase.load(Acquire) == FORKED) else { return };
    thread_state().forget_stream();
    if pid_namespace().is_some_and(|namespace| namespace != PID_NAMESPACE.load(Relaxed)) {
        // Our ids would name other processes to the recorder.
        arena.header.lost_processes.fetch_add(1, Relaxed);
        return turn_off();
    }
    start();
}

/// Has children of the C library's `fork` join at once, before they can start threads or `vfork`.
pub fn join_after_fork() {
    type Handler = Option<extern "C" fn()>;
    type Register = Option<unsafe extern "C" fn(Handler, Handler, Handler, usize) -> i32>;
    extern "C" fn in_child() {
        recording();
    }
    if HAS_FORK_HANDLER.swap(true, Relaxed) {
        return;
    }
    // SAFETY: that is the signature of `__register_atfork`, and the address is that function's or null.
    unsafe {
        if let Some(register) = core::mem::transmute::<usize, Register>(imports::register_at_fork()) {
            register(None, None, Some(in_child), 0);
        }
    }
}

pub fn confine() {
    IS_CONFINED.store(true, Relaxed);
    turn_off();
}

pub fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

pub fn turn_off() {
    PROCESS.is_plain.store(false, Release);
    PROCESS.phase.store(OFF, Release);
}
