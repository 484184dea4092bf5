//! From the copies of stacks in a log to frames with names.
//!
//! The `code_map` has each process's `address_space`, and each file's `module` once for all of them. A `walk` goes up a
//! stack through those modules' tables, and `python` weaves that language's frames in. `unsampled` accounts for the time that gives no samples.

mod address_space;
mod code_map;
mod jit;
mod module;
mod python;
mod truncation;
mod unsampled;
mod walk;

pub use crate::x86_64::reason_for_waiting;
pub use address_space::AddressSpace;
pub use code_map::CodeMap;
pub use module::Naming;
pub use python::is_interpreters_file;
pub use unsampled::{Markers, Unsampled, WeightedSample};
pub use walk::{History, Stack, StackWalker, marker};
