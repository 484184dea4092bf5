//! Keeps the program from noticing what we do with signals.
//!
//! The timers need a handler, an open mask and a stack of their own, and a fault in a trampoline needs translating.
//! The C library's functions for `actions`, `masks` and `stacks` are hooked, so that they show what the program has set.

pub mod actions;
pub mod masks;
pub mod stacks;

use crate::binding::{Around, interpose};
use crate::loader::LinkMap;
use core::cell::Cell;

pub struct ThreadSignals {
    /// Whether the program believes that the timers' signal is blocked in this thread, although it is not.
    seems_blocked: Cell<bool>,
    /// The address of the signal stack that we gave this thread, or zero.
    own_stack: Cell<usize>,
}

/// For the C library, and for libpthread where that is apart from it.
pub fn bind(library: &'static LinkMap) -> Option<()> {
    let hooks: [(&[_], Around); 4] = [
        (&[c"sigaction", c"__sigaction"], actions::change_action),
        (&[c"signal", c"bsd_signal", c"ssignal", c"sysv_signal", c"__sysv_signal", c"sigset"], actions::change_handler),
        (&[c"pthread_sigmask", c"sigprocmask"], masks::change_mask),
        (&[c"sigaltstack"], stacks::change_stack),
    ];
    interpose(library, hooks.into_iter().flat_map(|(names, hook)| names.iter().map(move |&name| (name, hook, 0))))
}
