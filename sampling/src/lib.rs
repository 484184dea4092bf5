//! Stack samples and process metrics, taken from outside the program: no signal reaches it.
//!
//! The kernel copies registers and stack into the rings in [`perf`]. An [`Observer`] thread follows each process's
//! `address_space`, walks the stacks (`unwind`) through each `module`'s tables, reads `metrics`, and reports
//! [`Observation`]s.

mod address_space;
mod mappings;
mod metrics;
mod module;
mod observer;
pub mod perf;
mod unwind;
mod x86_64;

pub use address_space::Trampolines;
pub use mappings::{Mapping, memory_maps, threads_of};
pub use observer::{Observation, Observer, ObserverHandle, Options};

use omnitrace_events::Nanos;

pub fn now() -> Nanos {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Nanos(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
