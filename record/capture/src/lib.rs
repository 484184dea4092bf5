//! Takes what a running program and the kernel record, and makes a log of it. It understands as little as it can.
//!
//! One thread makes the `rounds`. In each it has the threads' `streams` in the `arena` packed, every one on its own core,
//! counts the `probes` that fired, reads the `samples` from perf's rings and does the `polling` of /proc. `tasks` is the
//! one table of the live processes and threads, and `code_files` opens the files that they map.

mod arena;
mod code_files;
mod polling;
mod probes;
mod process;
mod python;
mod rounds;
mod samples;
mod stream;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod unjoined;
mod whole_messages;

pub use arena::{Clock, SharedMemory};
pub use code_files::{LoadedFile, Trampolines};
pub use polling::PollingOptions;
pub use probes::{FunctionCount, FunctionInfo, FunctionLookup};
pub use process::{is_running, program_head, running_thread, status_field};
pub use python::find_interpreter;
pub use rounds::{Capture, CaptureHandle, Captured, Options, Outlet, Urgency};
pub use samples::SamplingOptions;
pub use streams::Streams;
