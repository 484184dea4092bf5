//! Starts and stops the timing of Python's calls: for the whole run, or as the `omnitrace` package asks.

use super::calls::{ARE_NEW_THREADS_WANTED, CallState};
use super::functions::{LABELLER, reserve_field};
use super::library::*;
use super::{evaluation, interpreter, monitoring};
use crate::hooks::{self, is_on, note};
use crate::loader::{loaded_files, with_steady_files};
use crate::process;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use omnitrace_apis::Switch;
use omnitrace_events::NoteKind;

/// The GIL guards these.
static IS_PREPARED: AtomicBool = AtomicBool::new(false);
static HAS_STARTED_RUN: AtomicBool = AtomicBool::new(false);
/// How many parts of the program want calls timed now. A run that times all of them counts as one.
static USERS: AtomicU32 = AtomicU32::new(0);

fn switch(is_on: bool) -> Option<()> {
    let has_monitoring = interpreter()?.minor_version >= 12;
    if !IS_PREPARED.load(Relaxed) {
        reserve_field()?;
        has_monitoring.then(monitoring::prepare).unwrap_or(Some(()))?;
        IS_PREPARED.store(true, Relaxed);
    }
    if has_monitoring { monitoring::switch(is_on) } else { evaluation::switch(is_on) }
}

fn add_user() {
    if USERS.fetch_add(1, Relaxed) == 0 && switch(true).is_none() {
        note(NoteKind::Skipped, format_args!("Python's calls, as another tool has the interpreter's hook for them."));
    }
}

fn remove_user() {
    if USERS.try_update(Relaxed, Relaxed, |users| users.checked_sub(1)) == Ok(1) {
        switch(false);
    }
}

/// It may be called before the interpreter has been initialised, but not before it has been relocated.
pub fn start_with_interpreter() {
    /// The first import is the first event at which the interpreter can be used.
    extern "C" fn on_event(name: *const c_char, _: Object, _: usize) -> c_int {
        // SAFETY: an event's name is a C string.
        let name = unsafe { CStr::from_ptr(name) };
        let is_main = || CURRENT_INTERPRETER.get().map(|get| get()) == MAIN_INTERPRETER.get().map(|get| get());
        if name == c"import" && !HAS_STARTED_RUN.load(Relaxed) && is_main() {
            HAS_STARTED_RUN.store(true, Relaxed);
            add_user();
        }
        0
    }
    static IS_ADDED: AtomicBool = AtomicBool::new(false);
    if is_on(Switch::PythonCalls) && interpreter().is_some() && !IS_ADDED.swap(true, Relaxed) {
        ADD_AUDIT_HOOK.get().map(|add| add(on_event, 0));
    }
}

/// What python/omnitrace/_runtime.py calls, with the GIL. The numbers of the orders are the same there.
///
/// # Safety
/// The argument is what the order takes.
#[unsafe(no_mangle)]
unsafe extern "C" fn omnitrace_python(order: c_int, argument: usize) -> c_int {
    // A runtime that was loaded by attaching has looked at no library.
    if interpreter().is_none() {
        let file = with_steady_files(|| loaded_files().find(|file| super::is_interpreter(file)));
        file.flatten().map(super::recognise);
    }
    match order {
        0 => return process::is_recording().into(),
        1 => add_user(),
        2 => remove_user(),
        3 => return CallState::own().set_wanted(argument != 0).into(),
        4 => LABELLER.store(argument, Relaxed),
        5 => ARE_NEW_THREADS_WANTED.store(argument != 0, Relaxed),
        // SAFETY: by the caller's word, the orders for regions have a C string.
        _ => return unsafe { hooks::call_user_api(order as usize - 6, argument as *const c_char) },
    }
    0
}
