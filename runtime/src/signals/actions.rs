//! Our signal handlers, and the program's actions that they stand in for.
//!
//! One is the timers'. The others are in front of the program's own handlers of faults. Those look at the address of the
//! instruction, or unwind from it, and must get the original one if that has been moved to a trampoline.

use crate::binding::Call;
use crate::process::{self, PROCESS};
use crate::x86_64::probe::thread_state;
use crate::x86_64::sampling::{Context, relay_fault, return_from_signal};
use crate::x86_64::system_calls::{Action, exchange_action};
use crate::{modules, timers};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::LoadedAddress;

/// SIGILL, SIGTRAP, SIGBUS, SIGFPE and SIGSEGV.
const FAULTS: [u32; 5] = [4, 5, 7, 8, 11];
/// SIG_IGN. Any higher value of a handler is a function.
const IGNORE: usize = 1;

/// By signal, the program's handler while ours is in its place.
static HANDLERS: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; _];

fn our_handler(signal: u32) -> Option<usize> {
    match signal {
        timers::SIGNAL => Some(timers::on_tick as *const () as usize),
        _ => FAULTS.contains(&signal).then_some(relay_fault as *const () as usize),
    }
}

/// Puts our handler in the place of the program's action, if one is needed there.
pub fn install(signal: u32) {
    let Some(ours) = our_handler(signal) else { return };
    // SAFETY: nothing is changed.
    let present = unsafe { exchange_action(signal, None) };
    let action = match (signal, present.handler > IGNORE) {
        _ if present.handler == ours => return,
        (timers::SIGNAL, true) => return timers::give_up(),
        (timers::SIGNAL, false) if timers::are_on() => Action::on_signal_stack(ours, return_from_signal),
        (_, true) if modules::all_probes().next().is_some() => Action { handler: ours, ..present },
        _ => return,
    };
    HANDLERS[signal as usize].store(present.handler, Relaxed);
    // SAFETY: both of our handlers take a signal's three arguments, which the kernel passes whatever the flags are.
    unsafe { exchange_action(signal, Some(action)) };
}

/// Gives the program its own action back.
fn uninstall(signal: u32) {
    // SAFETY: nothing is changed.
    let present = unsafe { exchange_action(signal, None) };
    if Some(present.handler) == our_handler(signal) {
        let rest = if signal == timers::SIGNAL { Action::default() } else { present };
        // SAFETY: the program had set this handler.
        unsafe { exchange_action(signal, Some(Action { handler: HANDLERS[signal as usize].load(Relaxed), ..rest })) };
    }
}

/// For when a file has got probes.
pub fn install_for_faults() {
    FAULTS.into_iter().for_each(install);
}

pub fn uninstall_all() {
    FAULTS.into_iter().chain([timers::SIGNAL]).for_each(uninstall);
}

/// `sigaction`, whose new action starts with its handler.
pub fn change_action(call: &Call) -> usize {
    // SAFETY: the C library reads the same word.
    change(call, || unsafe { (call.arguments()[1] as *const usize).as_ref() }.map_or(0, |&handler| handler))
}

/// `signal` and its kin.
pub fn change_handler(call: &Call) -> usize {
    change(call, || call.arguments()[1])
}

/// The function runs with the program's own action in place, so it does just what it would without us.
fn change(call: &Call, new_handler: impl FnOnce() -> usize) -> usize {
    let signal = call.arguments()[0] as u32;
    // A `vfork` child has actions of its own, but shares our table with its parent.
    if our_handler(signal).is_none() || !process::is_recording() || process::current_pid() != PROCESS.pid.load(Relaxed)
    {
        return call.continue_in_function();
    }
    if signal == timers::SIGNAL && new_handler() > IGNORE {
        timers::give_up();
    }
    uninstall(signal);
    // SAFETY: none of them has more than three arguments.
    let result = unsafe { call.forward(3) };
    install(signal);
    if signal == timers::SIGNAL && !timers::are_on() && thread_state().signals.seems_blocked.take() {
        crate::x86_64::system_calls::set_blocked(signal, true);
    }
    result
}

/// The original instruction, if `address` is that of its copy in a trampoline.
fn original_of(address: u64) -> Option<LoadedAddress> {
    let origin = modules::with_trampoline_at(address)?.origin(LoadedAddress(address))?;
    origin.0.filter(|_| origin.1 == 0)
}

/// The handler that a fault is to go on to. Unless it was in a trampoline, that is the program's, with no frame of ours.
pub extern "C" fn handler_for_fault(signal: u32, _: usize, context: &Context) -> usize {
    match original_of(context.instruction_pointer) {
        Some(_) => handle_as_original as *const () as usize,
        None => HANDLERS[signal as usize % HANDLERS.len()].load(Relaxed),
    }
}

/// The program's handler may leave by an exception or `longjmp`, so this holds nothing that has to be dropped.
///
/// # Safety
/// The arguments are those of a signal handler.
unsafe extern "C" fn handle_as_original(signal: u32, info: *mut [u64; 3], context: *mut Context) {
    type Handler = unsafe extern "C" fn(u32, *mut [u64; 3], *mut Context);
    // SAFETY: by the caller's word. The table has the program's handler for as long as ours is installed.
    unsafe {
        let copy = (*context).instruction_pointer;
        let original = original_of(copy).map_or(copy, |original| original.0);
        (*context).instruction_pointer = original;
        // For some faults, `si_addr` is the instruction's address too.
        if (*info)[2] == copy {
            (*info)[2] = original;
        }
        let handler = HANDLERS[signal as usize % HANDLERS.len()].load(Relaxed);
        core::mem::transmute::<usize, Handler>(handler)(signal, info, context);
        // The handler may have stepped over the instruction, to another that has been moved.
        let next = (*context).instruction_pointer;
        let moved = || Some(modules::with_trampoline_at(copy)?.copy_of(LoadedAddress(next))?.0);
        (*context).instruction_pointer = if next == original { copy } else { moved().unwrap_or(next) };
    }
}
