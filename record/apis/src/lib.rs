//! The traced APIs, a folder each: `mod.rs` says what its hooks in `runtime/src/hooks` send, and `decoder.rs` turns
//! that into slices on a [`Timeline`].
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
mod timeline;

pub use switches::{Switch, Switches};
#[cfg(feature = "std")]
pub use {decoding::*, timeline::*};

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
}

/// Whether a list of libraries, as in `OMP_TOOL_LIBRARIES`, has any but our runtime and Omnitrace's own.
pub fn names_another_tool(list: &[u8], separator: u8) -> bool {
    let mut names = list.split(|&byte| byte == separator).filter_map(|path| path.rsplit(|&byte| byte == b'/').next());
    names.any(|name| !(name.is_empty() || name.starts_with(b"libomnitrace") || name.starts_with(b"librocprof-sys")))
}
