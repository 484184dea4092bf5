//! Gets a thread its core as soon as it wakes.
//!
//! The kernel lets a busy thread finish its time slice first, which can take until the next scheduler tick. Our turns on
//! the cores would then come one after the other, and a program that runs in lock step would wait for each. From Linux
//! 6.12 on, a thread with a shorter slice goes first. Earlier kernels ignore the request.

const SLICE_NS: u64 = 100_000;

/// Threads that the calling thread starts from now on have the short slice too. Its share of the CPU stays the same.
pub fn ask_for_short_slice() {
    const SIZE: usize = size_of::<libc::sched_attr>();
    // SAFETY: the structure is made of integers, and both calls are given its size and concern only this thread.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0;
        if is_read && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
