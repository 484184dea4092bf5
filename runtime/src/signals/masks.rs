//! Keeps the timers' signal open in a thread whose program blocks it, as many do with all signals in their workers.
//!
//! A blocked one would stay pending, where `sigwait` would find it, and the thread would have no samples.

use crate::binding::Call;
use crate::timers;
use crate::x86_64::probe::thread_state;
use crate::x86_64::sampling::Context;
use crate::x86_64::system_calls::set_blocked;

const BIT: u64 = 1 << (timers::SIGNAL - 1);
const SIG_BLOCK: i32 = 0;
const SIG_UNBLOCK: i32 = 1;

/// glibc's `sigset_t`.
type SignalSet = [u64; 16];

/// For a thread whose timer is about to start.
pub fn let_timer_signal_in() {
    let seems_blocked = &thread_state().signals.seems_blocked;
    seems_blocked.set(set_blocked(timers::SIGNAL, false) || seems_blocked.get());
}

/// For the handler of a thread's last tick.
pub fn restore_on_return(context: &mut Context) {
    if thread_state().signals.seems_blocked.take() {
        context.blocked_signals |= BIT;
    }
}

/// Runs `create` with the mask that the program has set, for a new thread to inherit.
pub fn with_programs_mask<T>(create: impl FnOnce() -> T) -> T {
    let is_feigned = timers::runs_in_this_thread() && thread_state().signals.seems_blocked.get();
    if is_feigned {
        set_blocked(timers::SIGNAL, true);
    }
    let result = create();
    if is_feigned {
        set_blocked(timers::SIGNAL, false);
    }
    result
}

/// `sigprocmask` and `pthread_sigmask`.
pub fn change_mask(call: &Call) -> usize {
    if !timers::runs_in_this_thread() {
        return call.continue_in_function();
    }
    let ([how, new, old, ..], seems_blocked) = (call.arguments(), &thread_state().signals.seems_blocked);
    let was_blocked = seems_blocked.get();
    // SAFETY: the kernel reads only the first word of a set, and the C library reads that one too.
    let wanted = unsafe { (new as *const u64).as_ref() }.copied();
    let mut set: SignalSet = [0; _];
    if let Some(wanted) = wanted {
        let is_named = wanted & BIT != 0;
        set[0] = if how as i32 == SIG_UNBLOCK { wanted } else { wanted & !BIT };
        seems_blocked.set(match how as i32 {
            SIG_BLOCK => was_blocked || is_named,
            SIG_UNBLOCK => was_blocked && !is_named,
            _ => is_named,
        });
    }
    // SAFETY: the arguments are the program's, but for a copy of its set.
    let result = unsafe { call.forward_with([how, wanted.map_or(0, |_| set.as_ptr().expose_provenance()), old]) };
    if result as i32 != 0 {
        seems_blocked.set(was_blocked);
    } else if was_blocked && old != 0 {
        // SAFETY: the kernel has just written that word.
        unsafe { *(old as *mut u64) |= BIT };
    }
    result
}
