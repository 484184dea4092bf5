//! Finds a thread's `PyThreadState`.
//!
//! The interpreter has a function for that, but its library may be unloaded, or not yet relocated, when a timer fires.

use crate::Interpreter;
use crate::layout::{NEXT_THREAD, PREVIOUS_THREAD, THREAD_INTERPRETER};
use crate::memory::{Memory, Reader};

/// Only a list that changes while it is read seems longer.
const MOST_THREADS: u32 = 1 << 14;
/// A thread that Python does not know passes over so many states for each time that it is asked, on average.
const STATES_PER_LOOK: u32 = 8;

/// It remembers what it found last time.
#[derive(Clone, Copy, Default)]
pub struct ThreadFinder {
    state: u64,
    looks_to_skip: u32,
}

impl ThreadFinder {
    /// What was found last, or zero.
    pub fn state(self) -> u64 {
        self.state
    }

    /// The state of the thread whose `pthread_t` is `id`. Without an id, that of the thread which started Python.
    pub fn find(&mut self, python: &Interpreter, reader: &mut Reader<'_, impl Memory>, id: Option<u64>) -> Option<u64> {
        if self.state == 0 || self.is_current(python, reader, id) != Some(true) {
            self.looks_to_skip = self.looks_to_skip.saturating_sub(1);
            self.state = if self.looks_to_skip == 0 { self.search(python, reader, id).unwrap_or(0) } else { 0 };
        }
        (self.state != 0).then_some(self.state)
    }

    /// A state that has been freed may still have the id, but is in no list.
    fn is_current(&self, python: &Interpreter, reader: &mut Reader<'_, impl Memory>, id: Option<u64>) -> Option<bool> {
        let (layout, state) = (python.layout, self.state);
        let has_id = id.is_none() || reader.field(state, layout.thread_id) == id;
        let (before, link) = match reader.pointer(state, PREVIOUS_THREAD) {
            Some(previous) => (previous, NEXT_THREAD),
            None => (reader.pointer(state, THREAD_INTERPRETER)?, layout.first_thread),
        };
        Some(has_id && reader.pointer(before, link)? == state)
    }

    fn search(&mut self, python: &Interpreter, reader: &mut Reader<'_, impl Memory>, id: Option<u64>) -> Option<u64> {
        let (layout, mut last) = (python.layout, None);
        let (mut interpreter, mut next) = (reader.pointer(python.runtime, layout.first_interpreter), None);
        for visited in 0..MOST_THREADS {
            next = match (next, interpreter) {
                (Some(state), _) if id.is_some() && reader.field(state, layout.thread_id) == id => return Some(state),
                (Some(state), _) => reader.pointer(*last.insert(state), NEXT_THREAD),
                (None, Some(current)) => {
                    interpreter = reader.pointer(current, layout.next_interpreter);
                    reader.pointer(current, layout.first_thread)
                }
                // Both lists have their newest first.
                (None, None) if id.is_none() => return last,
                (None, None) => {
                    self.looks_to_skip = visited / STATES_PER_LOOK;
                    break;
                }
            };
        }
        None
    }
}
