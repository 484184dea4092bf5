//! The runtime's only thread. Left alone, CUPTI keeps its records until a buffer is full, however long that takes.

use super::imports::{CREATE_THREAD, FLUSH};
use super::{buffers, report};
use crate::buffer::nanoseconds;
use crate::process;
use crate::x86_64::system_calls::{set_blocked, with_signals_blocked};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use omnitrace_apis::cuda::{FLUSH_PERIOD_MS, Report};
use rustix::thread::futex;
use rustix::time::{ClockId, Timespec};

const PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: FLUSH_PERIOD_MS as i64 * 1_000_000 };
/// For the last flush. `_exit` may be called by a signal handler, on a thread that holds one of CUPTI's locks.
const PATIENCE_NS: u64 = 3_000_000_000;

const RUNNING: u32 = 0;
const STOPPING: u32 = 1;
const STOPPED: u32 = 2;

/// A futex.
static PHASE: AtomicU32 = AtomicU32::new(RUNNING);
/// The process that has the thread, as its children do not.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn advance_to(phase: u32) {
    PHASE.fetch_max(phase, Release);
    let _ = futex::wake(&PHASE, futex::Flags::PRIVATE, i32::MAX as u32);
}

extern "C" fn run(_: usize) -> usize {
    const FORCED: u32 = 1;
    /// The C library's `setuid` waits for every thread to take it.
    const SIGSETXID: u32 = 33;
    set_blocked(SIGSETXID, false);
    let _ = rustix::thread::set_name(c"omnitrace-cupti");
    let Some(flush) = FLUSH.get() else { return 0 };
    loop {
        let _ = futex::wait(&PHASE, futex::Flags::PRIVATE, RUNNING, Some(&PERIOD));
        if PHASE.load(Acquire) != RUNNING {
            break;
        }
        flush(0);
        buffers::send_held_up();
        buffers::report_dropped();
    }
    if flush(FORCED) == 0 {
        report(Report::Flushed, 0, &[]);
    }
    buffers::report_dropped();
    advance_to(STOPPED);
    0
}

pub fn start() -> Option<()> {
    let create = CREATE_THREAD.get()?;
    // It inherits the mask, and so takes none of the program's signals.
    (with_signals_blocked(|| create(&mut 0, 0, run, 0)) == 0).then(|| OWNER.store(process::current_pid(), Relaxed))
}

/// Has the last records sent. It may be called from a signal handler.
pub extern "C" fn stop() {
    let owner = OWNER.load(Relaxed);
    if owner == 0 || owner != process::current_pid() {
        return;
    }
    advance_to(STOPPING);
    let deadline = nanoseconds(ClockId::Monotonic) + PATIENCE_NS;
    while PHASE.load(Acquire) != STOPPED && nanoseconds(ClockId::Monotonic) < deadline {
        let _ = futex::wait(&PHASE, futex::Flags::PRIVATE, STOPPING, Some(&PERIOD));
    }
}
