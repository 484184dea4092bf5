//! Launches a program and turns what it does into the event stream.
//!
//! [`record`] runs five threads. The caller's supervises the program (`launch`). The service hands `plans` to each
//! process that joins. The sampler's observer unwinds stacks. The `pump` takes what those two report and what it
//! `drain`s from the probes' buffers, and feeds the `sinks`. The last thread writes the file.

mod attach;
mod cache;
mod control;
mod coverage;
mod drain;
mod hooks;
mod job;
mod launch;
mod linked_mpi;
mod output;
mod plans;
mod profile_files;
mod pump;
mod sample_filter;
mod sampling;
mod session;
mod sinks;
mod summary;
mod tasks;

pub use attach::attach;
pub use cache::Runtime;
pub use control::{Order, send_order};
pub use drain::Clock;
pub use job::take_over;
pub use launch::{Program, end_like, end_now};
pub use output::OutputFolder;
pub use plans::{Lists, PlanSource, plan_file};
pub use profile_files::write_missing_profile_files;
pub use session::record;
