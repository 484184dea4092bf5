//! The steps that [`omnitrace_events::attach`] describes.

use crate::buffer::ThreadState;
use crate::connection::{self, Connection};
use crate::patching::Probes;
use crate::shared_memory;
use crate::x86_64::probe::thread_state_offset;
use crate::{loader, modules, process};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::LoadedAddress;
use omnitrace_events::attach::*;

/// Set between [`PREPARE`] and [`PATCH`], while code that threads may be running must not be changed.
pub static IS_DEFERRING: AtomicBool = AtomicBool::new(false);

/// # Safety
/// The array and the other threads are as the step says.
#[unsafe(no_mangle)]
unsafe extern "C" fn omnitrace_attach(step: u64, array: *mut u8, len: usize) -> u64 {
    // SAFETY: by the caller's word.
    let outcome = modules::try_locked(|| unsafe {
        if step == PREPARE {
            return prepare(core::slice::from_raw_parts(array, len));
        }
        let threads = core::slice::from_raw_parts_mut(array.cast(), len);
        match step {
            PATCH => patch(threads),
            RECLAIM if shared_memory::arena().is_some_and(|arena| !arena.header.recorder_is_gone()) => IN_USE,
            _ => restore(threads),
        }
    });
    outcome.unwrap_or(BUSY)
}

/// With the lock held, the loader is stopped at our hook before it changes its lists.
fn prepare(address: &[u8]) -> u64 {
    IS_DEFERRING.store(true, Relaxed);
    connection::set_recorder(address);
    let Some(connection) = Connection::open(true) else { return UNREACHABLE };
    process::join_after_fork();
    modules::forget_all();
    modules::update(loader::loaded_files());
    connection.probe_new_files(loader::loaded_files());
    DONE
}

fn move_threads(threads: &mut [Thread], new_place: impl Fn(&Probes, LoadedAddress) -> Option<LoadedAddress>) {
    for Thread { instruction_pointer, .. } in threads {
        let moved = modules::all_probes().find_map(|probes| new_place(probes, LoadedAddress(*instruction_pointer)));
        *instruction_pointer = moved.map_or(*instruction_pointer, |address| address.0);
    }
}

/// # Safety
/// No other thread runs, and `threads` has them all.
unsafe fn patch(threads: &mut [Thread]) -> u64 {
    IS_DEFERRING.store(false, Relaxed);
    for thread in threads.iter().filter(|thread| thread.thread_pointer != 0) {
        // SAFETY: every thread has a state there. It may still point into an earlier recorder's arena.
        unsafe { &*((thread.thread_pointer as usize).wrapping_add(thread_state_offset()) as *const ThreadState) }
            .forget_stream();
    }
    move_threads(threads, Probes::copy_of);
    // SAFETY: no thread is left among the bytes that change.
    if modules::all_probes().all(|probes| unsafe { probes.set_patches(true) }.is_some()) { DONE } else { DENIED }
}

/// The trampolines stay mapped, because threads may be in them.
///
/// # Safety
/// As for [`patch`].
unsafe fn restore(threads: &mut [Thread]) -> u64 {
    process::turn_off();
    if !IS_DEFERRING.swap(false, Relaxed) {
        move_threads(threads, Probes::through_door);
        // SAFETY: no thread is left among the bytes that change.
        if !modules::all_probes().all(|probes| unsafe { probes.set_patches(false) }.is_some()) {
            return DENIED;
        }
    }
    modules::forget_all();
    DONE
}
