//! A thread reads its own Python stack, in the handler of its timer. That stack and the native one are then of one moment.

use super::{OwnMemory, interpreter};
use crate::process::PROCESS;
use crate::signals::stacks::with_scratch;
use crate::x86_64::probe::{thread_pointer, thread_state};
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_cpython::{KnownFrames, Reader, ThreadFinder};

/// The frames that threads have defined lately. One that another has pushed out is only defined again.
static DEFINED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];

/// Each thread defines its own frames, as the recorder may get another's sample only later.
struct DefinedBy(u64);

impl DefinedBy {
    fn place(&self, id: u64) -> (&'static AtomicU64, u64) {
        let key = id ^ self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (&DEFINED[key as usize % DEFINED.len()], key)
    }
}

impl KnownFrames for DefinedBy {
    fn has(&self, id: u64) -> bool {
        let (slot, key) = self.place(id);
        slot.load(Relaxed) == key
    }

    fn add(&mut self, id: u64) {
        let (slot, key) = self.place(id);
        slot.store(key, Relaxed);
    }
}

pub struct StackState {
    finder: Cell<ThreadFinder>,
    has_run_python: Cell<bool>,
}

/// Looks for the calling thread's state in the interpreter. Says whether it has ever had one.
pub fn look_for_thread(tid: u32) -> bool {
    let StackState { finder, has_run_python } = &thread_state().python.stack;
    if let Some(interpreter) = interpreter() {
        let mut changed = finder.get();
        let state = with_scratch(|scratch| {
            changed.find(&interpreter, &mut Reader::new(&OwnMemory(tid), scratch), Some(thread_pointer() as u64))
        });
        finder.set(changed);
        has_run_python.set(has_run_python.get() || state.flatten().is_some());
    }
    has_run_python.get()
}

/// It comes just after [`look_for_thread`], and returns how many bytes it has written.
pub fn write_stack(tid: u32, bytes: &mut [u8]) -> usize {
    let StackState { finder, has_run_python } = &thread_state().python.stack;
    let Some(interpreter) = interpreter().filter(|_| has_run_python.get()) else { return 0 };
    let mut known = DefinedBy(u64::from(PROCESS.pid.load(Relaxed)) << 32 | u64::from(tid));
    let (memory, state) = (OwnMemory(tid), finder.get().state());
    with_scratch(|scratch| interpreter.write_stack(&mut Reader::new(&memory, scratch), state, &mut known, bytes))
        .unwrap_or(0)
}
