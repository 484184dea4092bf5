//! What a recorder that attaches to a running process asks of the runtime, which it has had that process load.
//!
//! It calls [`FUNCTION`] on one of the process's own threads, with a step, an array and the array's length.

use bytemuck::{Pod, Zeroable};
use core::ffi::CStr;

pub const FUNCTION: &CStr = c"omnitrace_attach";
/// A thread whose transfer a stop has cut short goes on here, to move the rest. It is no function: see its definition.
pub const FINISH_TRANSFER: &CStr = c"omnitrace_finish_transfer";
/// That routine is no longer than this.
pub const FINISH_TRANSFER_BYTES: u64 = 48;

/// Like [`RESTORE`], after an earlier recorder that may have been killed.
pub const RECLAIM: u64 = 0;
/// Joins the recorder whose address is in the array, and gets everything ready but for changing the code.
pub const PREPARE: u64 = 1;
/// Changes the code. Every other thread is stopped, and the array has a [`Thread`] for each thread, and for each
/// place that a running signal handler will return to.
pub const PATCH: u64 = 2;
/// Changes it back, in the same conditions.
pub const RESTORE: u64 = 3;

pub const DONE: u64 = 0;
/// Another thread was stopped while it was loading a library or changing code. Let it go on, and try again.
pub const BUSY: u64 = 1;
/// Another recorder has the process.
pub const IN_USE: u64 = 2;
pub const UNREACHABLE: u64 = 3;
/// The system does not let the process change its code.
pub const DENIED: u64 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Thread {
    /// The runtime moves it if the instruction there is changed.
    pub instruction_pointer: u64,
    /// It is zero for a place that a signal has interrupted.
    pub thread_pointer: u64,
}
