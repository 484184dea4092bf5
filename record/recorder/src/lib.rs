//! Launches a program, or attaches to one, and turns what it does into the event stream.
//!
//! Both `launch` and `attach` take the `setup` that the settings ask for and start a `session`, with these threads
//! beside their own. The service hands `plans` to each process that joins. The sampler's observer unwinds stacks. The
//! `pump` takes what those two report and what it `drain`s from the probes' buffers, and feeds the `sinks`, whenever
//! `control` lets it. The last thread writes the trace. The rest of the `output` comes at the end, and in a `job` only
//! once for all ranks.

mod attach;
mod cache;
mod control;
mod drain;
mod job;
mod launch;
mod output;
mod plans;
mod process;
mod pump;
mod session;
mod setup;
mod sinks;
mod summary;

pub use attach::attach;
pub use control::{Order, send_order};
pub use drain::Clock;
pub use job::take_over;
pub use launch::{Program, end_like, end_now, record};
pub use output::OutputFolder;
pub use plans::{PlanSource, list_files, plan_file};
pub use setup::Runtime;
