//! Launches a program, or attaches to one, and turns what it does into the event stream.
//!
//! Both `launch` and `attach` take the `setup` that the settings ask for and start a `session`. In that, the service hands
//! `plans` to each process that joins, and capture makes a log of whatever `control` lets it. The `pipeline` has the log
//! decoded into the `sinks`. The rest of the `output` comes at the end, and in a `job` only once for all ranks.

mod attach;
mod cache;
mod control;
mod job;
mod launch;
mod output;
mod pipeline;
mod plans;
mod ptrace;
mod ptrace_sampler;
mod session;
mod setup;
mod sinks;
mod summary;
mod transfers;

pub use attach::attach;
pub use cache::cache_files;
pub use control::{Order, send_order};
pub use job::take_over;
pub use launch::{Program, end_like, end_now, record};
pub use omnitrace_capture::Clock;
pub use output::OutputFolder;
pub use pipeline::complete_traces;
pub use plans::{PlanSource, list_files, plan_file};
pub use setup::Runtime;
