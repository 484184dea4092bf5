//! The traced APIs, a folder each: `mod.rs` says what its hooks in `runtime/src/hooks` send, and `decoder.rs` turns
//! that into slices on a [`Timeline`]. In between, capture has the `summary` add up what is beyond the budget.
//!
//! Without the `std` feature this crate holds only the former, for the runtime.

#![cfg_attr(not(feature = "std"), no_std)]

pub mod collectives;
pub mod cuda;
pub mod kokkos;
pub mod mpi;
pub mod openmp;
pub mod regions;
pub mod rocm;
mod switches;
pub mod threads;

#[cfg(feature = "std")]
mod decoding;
#[cfg(feature = "std")]
pub mod gpu;
#[cfg(feature = "std")]
pub mod summary;
#[cfg(feature = "std")]
mod timeline;

pub use switches::{Switch, Switches};
#[cfg(feature = "std")]
pub use {decoding::*, omnitrace_events::message::Message, timeline::*};

/// Which decoder a message is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// The operation is the code of a note's kind, and the payload is the note's text.
    Note,
    Mpi,
    Regions,
    OpenMp,
    Kokkos,
    Threads,
    Collectives,
    Cuda,
    /// HIP and HSA.
    Rocm,
    /// No hook sends it: capture does, in place of calls that it has only added up.
    Omitted,
}

impl Api {
    pub const COUNT: usize = Self::Omitted as usize + 1;
}

/// Whether a list of libraries, as in `OMP_TOOL_LIBRARIES`, has any but our runtime and Omnitrace's own.
pub fn names_another_tool(list: &[u8], separator: u8) -> bool {
    let mut names = list.split(|&byte| byte == separator).filter_map(|path| path.rsplit(|&byte| byte == b'/').next());
    names.any(|name| !(name.is_empty() || name.starts_with(b"libomnitrace") || name.starts_with(b"librocprof-sys")))
}

/// The categories of the calls that give GPUs their work.
pub const GPU_CALL_CATEGORIES: [&str; 6] = ["rocm_hip", "rocm_hsa", "cuda_runtime", "cuda_driver", "rccl", "nccl"];
