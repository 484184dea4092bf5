//! What the traced process, the recorder and the sinks agree on.
//!
//! Without the `std` feature this crate holds only the layouts that cross the process boundary, for the runtime.

#![cfg_attr(not(feature = "std"), no_std)]

pub mod arena;
pub mod attach;
#[cfg(feature = "std")]
pub mod cpu_events;
pub mod gpu;
pub mod handshake;
pub mod job;
pub mod message;
mod notes;
pub mod plan;
pub mod program_file;
pub mod python_functions;
pub mod record;
mod region_metric;
mod roles;
pub mod seccomp;
pub mod taking;
pub mod timer;
mod units;

#[cfg(feature = "std")]
mod detail_windows;
#[cfg(feature = "std")]
mod details;
#[cfg(feature = "std")]
mod names;
#[cfg(feature = "std")]
mod omitted;
#[cfg(feature = "std")]
mod recent;
#[cfg(feature = "std")]
mod stream;
#[cfg(feature = "std")]
mod totals;
#[cfg(feature = "std")]
mod traffic;

pub use notes::*;
pub use region_metric::RegionMetric;
pub use roles::Role;
pub use units::*;
#[cfg(feature = "std")]
pub use {
    detail_windows::DetailWindows, details::*, names::*, omitted::*, recent::Recent, stream::*, totals::*, traffic::*,
};
