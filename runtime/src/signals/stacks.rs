//! The stack on which a thread's timer is served. A signal takes up to 11 KB, which a coroutine's stack may not have.

use crate::binding::Call;
use crate::timers;
use crate::x86_64::probe::thread_state;
use crate::x86_64::system_calls::{SignalStack, exchange_signal_stack};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use rustix::mm::{self, MapFlags, ProtFlags};

/// The program's own handlers run on it too, if they ask for a signal stack and the program has set none.
const BYTES: usize = 256 << 10;

/// `kept` has the address of a stack that no live thread uses, or zero. A stack that the program has set stays.
pub fn give_to_thread(kept: &AtomicUsize) {
    let own_stack = &thread_state().signals.own_stack;
    if kept.load(Relaxed) == 0 {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK);
        // SAFETY: it is a new mapping.
        let stack = unsafe { mm::mmap_anonymous(core::ptr::null_mut(), BYTES, access, flags) };
        kept.store(stack.map_or(0, |stack| stack.expose_provenance()), Relaxed);
    }
    // A forked child has inherited the one that its parent had from us.
    let inherited = own_stack.replace(kept.load(Relaxed));
    let before = install();
    if !before.is_disabled() && before.start != inherited {
        // SAFETY: the program had set it.
        unsafe { exchange_signal_stack(Some(before)) };
    }
}

/// Lends the timer's handler the far end of the thread's stack of ours. The handler itself may be on a small one of the
/// program's.
pub fn with_scratch<S: bytemuck::Pod, T>(work: impl FnOnce(&mut S) -> T) -> Option<T> {
    const { assert!(size_of::<S>() <= BYTES / 8) };
    // SAFETY: the memory is this thread's, any bytes are valid for `S`, and the handler does not interrupt itself.
    unsafe { (thread_state().signals.own_stack.get() as *mut S).as_mut() }.map(work)
}

fn install() -> SignalStack {
    let start = thread_state().signals.own_stack.get();
    // SAFETY: the memory is never unmapped, and goes to another thread only when this one has died.
    unsafe { exchange_signal_stack((start != 0).then(|| SignalStack::new(start, BYTES))) }
}

/// `sigaltstack`.
pub fn change_stack(call: &Call) -> usize {
    let ([new, old, ..], own_stack) = (call.arguments(), thread_state().signals.own_stack.get());
    // SAFETY: it has two arguments.
    let result = unsafe { call.forward(2) };
    if result as i32 == 0 && own_stack != 0 {
        // SAFETY: the kernel has just read the one and written the other.
        unsafe {
            if timers::runs_in_this_thread()
                && (new as *const SignalStack).as_ref().is_some_and(|new| new.is_disabled())
            {
                install();
            }
            if let Some(old) = (old as *mut SignalStack).as_mut().filter(|old| old.start == own_stack) {
                *old = SignalStack::DISABLED;
            }
        }
    }
    result
}
