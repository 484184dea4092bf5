//! Stack samples, counters and metrics, taken from outside the program.
//!
//! The kernel copies registers and stack into the rings in [`perf`]; where it may not, timers in the process do. An
//! [`Observer`] thread hands those copies to the `interpreter`, which follows each process's `address_space` and walks
//! the stacks (`unwind`) through each `module`'s tables. `unsampled` accounts for the time that gives no samples, and
//! `metrics` reads /proc. All of it comes out as [`Observation`]s.

mod address_space;
mod clocks;
mod interpreter;
mod jit;
mod limits;
mod locate;
mod mappings;
mod memory;
mod metrics;
mod module;
mod observation;
mod observer;
pub mod perf;
mod procfs;
mod truncation;
mod unsampled;
mod unwind;
mod x86_64;

pub use address_space::Trampolines;
pub use clocks::{cpu_time_ns, now, until_shared_tick};
pub use limits::raise_descriptor_limit;
pub use locate::locate;
pub use mappings::{Mapping, memory_maps, memory_maps_up_to};
pub use metrics::DeviceOptions;
pub use observation::{Observation, Options, StackOptions};
pub use observer::{Observer, ObserverHandle};
pub use procfs::threads_of;
