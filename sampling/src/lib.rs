//! Stack samples, counters and metrics, taken from outside the program.
//!
//! Capture uses the half that talks to the kernel: the rings in [`perf`], the files of [`procfs`], the [`metrics`] and a
//! process's [`stacks`]. Decode uses [`unwinding`], which needs only the log and the files that the log names.

mod clocks;
mod limits;
mod mappings;
pub mod metrics;
pub mod perf;
pub mod procfs;
pub mod stacks;
pub mod unwinding;
mod x86_64;

pub use clocks::{children_cpu_time_ns, cpu_time_ns, now, read_together, until_shared_tick};
pub use limits::{raise_descriptor_limit, restore_descriptor_limit};
pub use mappings::{Mapping, memory_maps, memory_maps_up_to};
pub use procfs::threads_of;
