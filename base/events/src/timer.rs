//! Samples that a thread takes of itself, for the time that perf does not see. Each fills the start of one chunk.

use crate::arena::Chunk;
use bytemuck::{Pod, Zeroable};

/// The stream in the label of such a chunk, which no thread has.
pub const STREAM: u32 = 0;
/// The most stack that follows a [`TimerSample`].
pub const STACK_BYTES: usize = 24 << 10;
/// The most that the entries of a Python stack take, which come before that.
pub const PYTHON_BYTES: usize = 24 << 10;

// These bits say which of a thread's CPU time it is to sample.
/// The first period of its life. Perf takes its first sample only when that has passed.
pub const FIRST_PERIOD: u32 = 1;
/// Its time in the kernel, which perf does not show to an ordinary user.
pub const KERNEL_TIME: u32 = 2;
pub const USER_TIME: u32 = 4;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TimerSample {
    /// In `CLOCK_BOOTTIME`.
    pub time: u64,
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    pub period_ns: u64,
    pub parent: u32,
    /// Timers go by the scheduler's tick, which may be longer than their period.
    pub periods: u32,
    /// Non-zero if the tick found the thread in the kernel.
    pub is_in_kernel: u16,
    pub cpu: u16,
    pub stack_bytes: u16,
    /// Not zero in a thread that has run Python. Such a thread samples all of its time itself.
    pub python_bytes: u16,
}

/// How much of the stack fits after that many bytes of Python's.
pub fn stack_room(python_bytes: usize) -> usize {
    STACK_BYTES.min((size_of::<Chunk>() - size_of::<TimerSample>()).saturating_sub(python_bytes))
}
