//! Reads the stacks of CPython's threads from its memory, without its help.
//!
//! A thread does that for itself in a signal handler, and the recorder does it from outside. So nothing here allocates, and
//! no address is trusted: all `memory` is read through the kernel. An [`Interpreter`] has the `layout` of one version's
//! structures. Its `walk` writes a stack as `entries`, with the `lines` of frames that are new.

#![cfg_attr(not(test), no_std)]

mod entries;
mod interpreter;
mod layout;
mod lines;
mod memory;
#[cfg(test)]
mod tests;
mod threads;
mod walk;

pub use entries::{Definition, Entry, entries, is_library, write_label};
pub use interpreter::{Interpreter, MARKER, UnknownVersion};
pub use memory::{Memory, Reader, Scratch};
pub use threads::ThreadFinder;
pub use walk::KnownFrames;
