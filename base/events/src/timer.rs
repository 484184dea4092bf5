//! Samples that the process takes of itself, where perf cannot be used. Each fills the start of one chunk.

use bytemuck::{Pod, Zeroable};

/// The stream in the label of such a chunk, which no thread has.
pub const STREAM: u32 = 0;
/// The most stack that follows a [`TimerSample`].
pub const STACK_BYTES: usize = 24 << 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TimerSample {
    /// In `CLOCK_BOOTTIME`.
    pub time: u64,
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub parent: u32,
    /// Timers go by the scheduler's tick, which may be longer than their period.
    pub periods: u32,
    /// Non-zero if the thread was coming out of a system call.
    pub is_in_kernel: u32,
    pub stack_bytes: u32,
}
