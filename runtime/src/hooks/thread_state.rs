//! What the hooks keep for each thread. The runtime's core only makes room for it.

use super::{cuda, mpi, openmp, user};
use core::cell::Cell;

/// A thread starts with all of this zeroed, so zeroes must be a valid value of every field.
pub struct ThreadState {
    pub(super) openmp: openmp::OpenMpThread,
    pub(super) mpi_call: mpi::OuterCall,
    /// The packets that HIP is writing to a GPU's queue.
    pub(super) reserved_packets: Cell<usize>,
    pub(super) muting: Cell<user::Muting>,
    /// The thread is passing a region on to another tool, from which that region must not come back.
    pub(super) is_forwarding: Cell<bool>,
    /// The correlation of the thread's latest call of the CUDA runtime.
    pub(super) cuda_call: Cell<u32>,
    pub(super) cuda_launch: Cell<cuda::Launch>,
}
