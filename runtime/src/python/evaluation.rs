//! Hears of calls by standing in for the interpreter's evaluator, before 3.12. That covers every thread, and leaves
//! `sys.setprofile` to the program.

use super::calls::{self, CallState};
use super::interpreter;
use super::library::*;
use crate::hooks::note;
use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::NoteKind;

/// Left to itself, 3.11 recurses without using the native stack, and a program may rely on that.
const DEEPEST: u32 = 1000;

extern "C" fn evaluate(thread: Object, frame: Object, is_throwing: c_int) -> Object {
    let (Some(interpreter), Some(default)) = (interpreter(), EVALUATE.get()) else { return 0 };
    // SAFETY: the interpreter is about to run the frame.
    let Some(code) = (unsafe { interpreter.code_to_run(frame) }) else { return default(thread, frame, is_throwing) };
    let evaluations = &CallState::own().evaluations;
    calls::enter(code, is_throwing == 0);
    let is_too_deep = evaluations.replace(evaluations.get() + 1) == DEEPEST && interpreter.minor_version == 11;
    let result = if is_too_deep {
        without_us(|| default(thread, frame, is_throwing))
    } else {
        default(thread, frame, is_throwing)
    };
    evaluations.set(evaluations.get().saturating_sub(1));
    // Whoever called the evaluator still holds the frame, and so its code.
    calls::leave(code);
    result
}

#[cold]
fn without_us(work: impl FnOnce() -> Object) -> Object {
    static HAS_NOTED: AtomicBool = AtomicBool::new(false);
    if !HAS_NOTED.swap(true, Relaxed) {
        note(NoteKind::Skipped, format_args!("Python's calls while a thread was more than {DEEPEST} calls deep."));
    }
    let was_ours = switch(false);
    let result = work();
    was_ours.and_then(|()| switch(true));
    result
}

/// `None` if somebody else stands in for the evaluator.
pub fn switch(is_on: bool) -> Option<()> {
    let (state, default) = (MAIN_INTERPRETER.get()?(), EVALUATE.get()?);
    let present = GET_EVALUATOR.get()?(state);
    [default, evaluate].iter().any(|&known| known as usize == present).then_some(())?;
    SET_EVALUATOR.get()?(state, if is_on { evaluate } else { default });
    Some(())
}
