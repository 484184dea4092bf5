//! Records the entries and exits of Python functions, as probes do those of native ones.

use super::functions::Function;
use super::library::Object;
use crate::hooks::is_on;
use crate::x86_64::probe::thread_state;
use crate::{buffer, process, shared_memory};
use core::cell::Cell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::Switch;
use omnitrace_events::arena::IGNORED_CAPACITY;
use omnitrace_events::record::{Record, Tag};

pub static ARE_NEW_THREADS_WANTED: AtomicBool = AtomicBool::new(false);

/// Whether a thread's calls are wanted. It starts as zero.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Wish {
    /// The settings decide, or the package has for all new threads.
    Undecided = 0,
    Off,
    On,
}

pub struct CallState {
    wish: Cell<Wish>,
    /// How many calls have begun since the wish became `Off`, and have not ended.
    unrecorded: Cell<u32>,
    /// How many imports it is in.
    imports: Cell<u32>,
    /// How many calls of our evaluator it is in.
    pub evaluations: Cell<u32>,
}

/// Whether the interpreter need report the function again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    Lasting,
    Over,
}

impl CallState {
    #[inline(always)]
    pub fn own() -> &'static Self {
        &thread_state().python.calls
    }

    #[inline(always)]
    fn is_wanted(&self) -> bool {
        if self.wish.get() == Wish::Undecided {
            let is_wanted = is_on(Switch::PythonCalls) || ARE_NEW_THREADS_WANTED.load(Relaxed);
            self.wish.set(if is_wanted { Wish::On } else { Wish::Off });
        }
        self.wish.get() == Wish::On
    }

    /// Returns whether they were wanted before.
    pub fn set_wanted(&self, is_wanted: bool) -> bool {
        let was_wanted = self.is_wanted();
        self.wish.set(if is_wanted { Wish::On } else { Wish::Off });
        self.unrecorded.set(0);
        was_wanted
    }
}

pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let state = CallState::own();
    let was_wanted = state.set_wanted(false);
    let result = work();
    state.set_wanted(was_wanted);
    result
}

/// `may_learn` says that no exception is pending.
#[inline(always)]
pub fn enter(code: Object, may_learn: bool) -> Interest {
    let (state, mut function) = (CallState::own(), Function::of(code));
    if !state.is_wanted() {
        state.unrecorded.set(state.unrecorded.get() + 1);
        return Interest::Lasting;
    }
    let is_importing = state.imports.get() > 0;
    let is_settled =
        Function::NUMBERED | Function::NEVER_TIMED | if is_importing { Function::WAITS_FOR_IMPORTS } else { 0 };
    if !function.has(is_settled) && may_learn {
        function = Function::learn(code, is_importing);
    }
    state.imports.set(state.imports.get() + u32::from(function.has(Function::IMPORTS)));
    record(function, Tag::ENTRY, is_importing)
}

#[inline(always)]
pub fn leave(code: Object) -> Interest {
    let (state, function) = (CallState::own(), Function::of(code));
    if !state.is_wanted() && state.unrecorded.get() > 0 {
        state.unrecorded.set(state.unrecorded.get() - 1);
        return Interest::Lasting;
    }
    state.imports.set(state.imports.get().saturating_sub(function.has(Function::IMPORTS).into()));
    record(function, Tag::EXIT, state.imports.get() > 0)
}

#[inline(always)]
fn record(function: Function, kind: u32, is_importing: bool) -> Interest {
    if !function.has(Function::NUMBERED) {
        let is_over = function.has(Function::NEVER_TIMED) && !function.has(Function::IMPORTS);
        return if is_over { Interest::Over } else { Interest::Lasting };
    }
    let Some(arena) = shared_memory::arena().filter(|_| process::is_recording()) else { return Interest::Over };
    if shared_memory::python_functions().is_none_or(|all| all.is_off(function.index())) {
        return Interest::Over;
    }
    let is_ignored = arena.header.ignored[function.id() as usize % IGNORED_CAPACITY].load(Relaxed) != 0;
    if !(is_ignored || is_importing && function.has(Function::WAITS_FOR_IMPORTS)) {
        buffer::measure();
        buffer::write(|| {
            Record { ticks: buffer::now(), stack: Tag::NO_FRAME, tag: Tag::new(function.id(), kind) }.words()
        });
    }
    Interest::Lasting
}
