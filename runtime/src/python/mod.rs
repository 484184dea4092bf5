//! CPython in this process.

mod stacks;

pub use stacks::{PythonThread, look_for_thread, write_stack};

use crate::binding::find;
use crate::hooks::note;
use crate::loader::LinkMap;
use crate::x86_64::system_calls::copy_pieces;
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};
use omnitrace_cpython::{Interpreter, Memory};
use omnitrace_events::NoteKind;

/// It is written once, under the loader's lock, before `is_known` is set.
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

/// Of several interpreters in one process, the first is read.
pub fn bind(file: &'static LinkMap) -> Option<()> {
    if interpreter().is_some() || !crate::timers::are_on() {
        return Some(());
    }
    let memory = OwnMemory(crate::process::current_tid());
    match Interpreter::identify(|name| find(file, name).map(|address| address as u64), &memory) {
        Ok(interpreter) => {
            // SAFETY: `is_known` is not set, so nobody reads it, and the loader's lock keeps other writers out.
            unsafe { *FOUND.interpreter.get() = Some(interpreter) };
            FOUND.is_known.store(true, Release);
        }
        Err(unknown) => note(NoteKind::Skipped, format_args!("{unknown}")),
    }
    Some(())
}

pub fn interpreter() -> Option<Interpreter> {
    // SAFETY: it no longer changes once `is_known` is set.
    FOUND.is_known.load(Acquire).then(|| unsafe { *FOUND.interpreter.get() }).flatten()
}
