//! Waits for the records of work that has ended, when the process exits or another profiler takes HIP's hook.
//!
//! HIP lets a waiting thread go on as soon as the GPU is done, and reports the work a little later from HSA's thread. A
//! worker that ends with `_exit` would lose its last kernels. So we send that thread a signal, and wait for its answer.

use super::functions::hsa;
use super::hip::is_work_wanted;
use crate::process;
use crate::x86_64::imports;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};
use rustix::thread::futex;
use rustix::time::Timespec;

/// HSA's thread may be stuck in a callback of the program's, or be the one that is exiting.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

static SIGNAL: AtomicU64 = AtomicU64::new(0);
/// The process whose HSA has the signal.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// A futex.
static ANSWERS: AtomicU32 = AtomicU32::new(0);

/// HIP has initialised HSA. This is done now because `_exit` may come from a signal handler, which cannot allocate.
pub fn prepare() {
    const NOT_EQUAL: u32 = 1;
    extern "C" fn answer(_value: i64, signal: usize) -> bool {
        // SAFETY: HSA keeps the signal while it watches it.
        unsafe { hsa().reset_signal(signal as u64, 0) };
        ANSWERS.fetch_add(1, Release);
        let _ = futex::wake(&ANSWERS, futex::Flags::PRIVATE, i32::MAX as u32);
        true
    }
    type AtExit = Option<extern "C" fn(extern "C" fn(), usize, usize) -> i32>;
    let mut signal = 0;
    // SAFETY: the handler takes the signal as its word, and that is the signature of `__cxa_atexit`.
    unsafe {
        if is_work_wanted()
            && SIGNAL.load(Relaxed) == 0
            && hsa().create_signal(0, 0, 0, &mut signal) == 0
            && hsa().watch_signal(signal, NOT_EQUAL, 0, answer, signal as usize) == 0
        {
            OWNER.store(process::current_pid(), Relaxed);
            SIGNAL.store(signal, Release);
            if let Some(at_exit) = core::mem::transmute::<usize, AtExit>(imports::call_at_exit()) {
                at_exit(wait_for_them, 0, 0);
            }
        }
    }
}

/// HSA is about to shut down.
pub fn finish() {
    wait_for_them();
    if let signal @ 1.. = SIGNAL.swap(0, Acquire) {
        // SAFETY: it is ours.
        unsafe { hsa().destroy_signal(signal) };
    }
}

pub extern "C" fn wait_for_them() {
    let signal = SIGNAL.load(Acquire);
    if signal == 0 || OWNER.load(Relaxed) != process::current_pid() {
        return;
    }
    // The thread's first round may come to our signal before HIP's.
    for _ in 0..2 {
        let answers = ANSWERS.load(Acquire);
        // SAFETY: it is ours.
        unsafe { hsa().store_signal(signal, 1) };
        if futex::wait(&ANSWERS, futex::Flags::PRIVATE, answers, Some(&PATIENCE)) == Err(rustix::io::Errno::TIMEDOUT) {
            return;
        }
    }
}
