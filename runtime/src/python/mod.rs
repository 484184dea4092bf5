//! CPython in this process.
//!
//! Each thread reads its own `stacks` for its samples. For the `timing` of calls, the interpreter reports them through
//! `monitoring` or `evaluation`, and the `calls` of the `functions` that are wanted become records.

mod calls;
mod evaluation;
mod functions;
mod library;
mod monitoring;
mod stacks;
mod timing;

pub use stacks::{look_for_thread, write_stack};
pub use timing::start_with_interpreter;

use crate::binding::{find, when_relocated};
use crate::hooks::{is_on, note};
use crate::loader::LinkMap;
use crate::timers;
use crate::x86_64::system_calls::copy_pieces;
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use omnitrace_apis::Switch;
use omnitrace_cpython::{Interpreter, MARKER, Memory};
use omnitrace_events::NoteKind;

/// All zeroes is a thread that has not run Python.
pub struct PythonThread {
    stack: stacks::StackState,
    calls: calls::CallState,
}

/// It is written once, under the loader's lock or the GIL, before `is_known` is set.
struct Found {
    is_known: AtomicBool,
    interpreter: UnsafeCell<Option<Interpreter>>,
}

// SAFETY: `interpreter` is only read once `is_known` has been seen set, and is never written after that.
unsafe impl Sync for Found {}

static FOUND: Found = Found { is_known: AtomicBool::new(false), interpreter: UnsafeCell::new(None) };

/// The memory of the process that has this thread.
struct OwnMemory(u32);

impl Memory for OwnMemory {
    fn read(&self, pieces: &[[u64; 2]], bytes: &mut [u8]) -> usize {
        copy_pieces(self.0, pieces, bytes)
    }
}

fn is_interpreter(file: &LinkMap) -> bool {
    find(file, MARKER).is_some()
}

/// Of several interpreters in one process, the first is read.
pub fn bind(file: &'static LinkMap) -> Option<()> {
    if interpreter().is_none() && (timers::are_on() || is_on(Switch::PythonCalls)) {
        recognise(file);
        // A timer that was only for the thread's first period may have stopped by now.
        if interpreter().is_some() && !timers::runs_in_this_thread() {
            timers::start_in_thread();
        }
        // An interpreter that is there from the start is seen to by our own constructor.
        if is_on(Switch::PythonCalls) && crate::loader::is_constructed() {
            return when_relocated(file, |_| start_with_interpreter());
        }
    }
    Some(())
}

fn recognise(file: &LinkMap) {
    let memory = OwnMemory(crate::process::current_tid());
    match Interpreter::identify(|name| find(file, name).map(|address| address as u64), &memory) {
        Ok(interpreter) => {
            library::bind(file);
            // SAFETY: `is_known` is not set, so nobody reads it, and the caller's lock keeps other writers out.
            unsafe { *FOUND.interpreter.get() = Some(interpreter) };
            FOUND.is_known.store(true, Release);
        }
        Err(unknown) => note(NoteKind::Skipped, format_args!("{unknown}")),
    }
}

pub fn interpreter() -> Option<Interpreter> {
    // SAFETY: it no longer changes once `is_known` is set.
    FOUND.is_known.load(Acquire).then(|| unsafe { *FOUND.interpreter.get() }).flatten()
}
