//! Where the two families of implementations differ. Cray's, Intel's and MVAPICH have MPICH's ABI.

use super::library::Library;
use core::ffi::CStr;
use omnitrace_apis::mpi::{ANY, Arrival, CALLER, Class, Envelope, NOBODY};

/// Room for either's `MPI_Status`.
pub type Status = [u64; 3];

/// `MPI_UNDEFINED`.
pub const UNDEFINED: i32 = -32766;

pub trait Abi: Copy + 'static {
    /// A symbol that the ABI makes every such library define.
    const MARKER: &'static CStr;
    /// If not, all handles but files' are `int`s.
    const HAS_POINTER_HANDLES: bool;
    const IN_PLACE: usize;
    /// Also `MPI_STATUSES_IGNORE`.
    const STATUS_IGNORE: usize;
    const STATUS_BYTES: usize;
    /// Where `MPI_ERROR` is, in `int`s.
    const ERROR_FIELD: usize;
    /// The bits of an error code that are its class, and three classes.
    const ERROR_CLASS: i32;
    const TRUNCATED: i32;
    const ERROR_IN_STATUS: i32;
    const PENDING: i32;
    /// The Fortran handles of `MPI_COMM_WORLD`, `MPI_COMM_SELF` and `MPI_COMM_NULL`, of `MPI_NO_OP` and of
    /// `MPI_REQUEST_NULL`.
    const COMMUNICATORS: [i32; 3];
    const NO_OPERATION: i32;
    const NO_REQUEST: i32;
    /// `MPI_CART` and `MPI_GRAPH`.
    const TOPOLOGIES: [i32; 2];

    fn library() -> &'static Library;

    /// A rank as our messages have it.
    fn rank(rank: i32) -> i32;

    /// # Safety
    /// `status` can be read.
    unsafe fn arrival(status: *const Status, request: u64) -> Arrival;

    #[inline(always)]
    fn handle_bytes(class: Class) -> usize {
        if Self::HAS_POINTER_HANDLES || class == Class::File { 8 } else { 4 }
    }
}

#[derive(Clone, Copy)]
pub struct OpenMpi;

impl Abi for OpenMpi {
    const MARKER: &'static CStr = c"ompi_mpi_comm_world";
    const HAS_POINTER_HANDLES: bool = true;
    const IN_PLACE: usize = 1;
    const STATUS_IGNORE: usize = 0;
    const STATUS_BYTES: usize = 24;
    const ERROR_FIELD: usize = 2;
    const ERROR_CLASS: i32 = -1;
    const TRUNCATED: i32 = 15;
    const ERROR_IN_STATUS: i32 = 18;
    const PENDING: i32 = 19;
    const COMMUNICATORS: [i32; 3] = [0, 1, 2];
    const NO_OPERATION: i32 = 14;
    const NO_REQUEST: i32 = 0;
    const TOPOLOGIES: [i32; 2] = [1, 2];

    #[inline(always)]
    fn library() -> &'static Library {
        static LIBRARY: Library = Library::new();
        &LIBRARY
    }

    #[inline(always)]
    fn rank(rank: i32) -> i32 {
        rank
    }

    #[inline(always)]
    unsafe fn arrival(status: *const Status, request: u64) -> Arrival {
        // SAFETY: by the caller's word.
        let ([rank, tag, _, cancelled], bytes) =
            unsafe { (status.cast::<[i32; 4]>().read(), status.cast::<u64>().add(2).read_unaligned()) };
        let bytes_and_cancelled = bytes & !Arrival::CANCELLED | if cancelled != 0 { Arrival::CANCELLED } else { 0 };
        Arrival { request, bytes_and_cancelled, from: Envelope { rank, tag } }
    }
}

#[derive(Clone, Copy)]
pub struct Mpich;

impl Abi for Mpich {
    /// `MPI_DUP_FN` stands for it.
    const MARKER: &'static CStr = c"MPIR_Dup_fn";
    const HAS_POINTER_HANDLES: bool = false;
    const IN_PLACE: usize = usize::MAX;
    const STATUS_IGNORE: usize = 1;
    const STATUS_BYTES: usize = 20;
    const ERROR_FIELD: usize = 4;
    const ERROR_CLASS: i32 = 0x7f;
    const TRUNCATED: i32 = 14;
    const ERROR_IN_STATUS: i32 = 17;
    const PENDING: i32 = 18;
    const COMMUNICATORS: [i32; 3] = [0x4400_0000, 0x4400_0001, 0x0400_0000];
    const NO_OPERATION: i32 = 0x5800_000e;
    const NO_REQUEST: i32 = 0x2c00_0000;
    const TOPOLOGIES: [i32; 2] = [2, 1];

    #[inline(always)]
    fn library() -> &'static Library {
        static LIBRARY: Library = Library::new();
        &LIBRARY
    }

    #[inline(always)]
    fn rank(rank: i32) -> i32 {
        match rank {
            -1 => NOBODY,
            -2 => ANY,
            -3 => CALLER,
            _ => rank,
        }
    }

    #[inline(always)]
    unsafe fn arrival(status: *const Status, request: u64) -> Arrival {
        // SAFETY: by the caller's word.
        let [low, high_and_cancelled, rank, tag] = unsafe { status.cast::<[u32; 4]>().read() };
        Arrival {
            request,
            bytes_and_cancelled: u64::from(high_and_cancelled.rotate_right(1)) << 32 | u64::from(low),
            from: Envelope { rank: Self::rank(rank as i32), tag: tag as i32 },
        }
    }
}
