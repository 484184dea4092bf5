//! Everything in capture that is specific to the processor.

use std::arch::x86_64::{_mm_lfence, _rdtsc};

/// After all that came before.
pub fn read_tsc() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

/// As a probe reads it, without waiting for what came before.
pub fn read_tsc_at_once() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _rdtsc() }
}

#[inline(always)]
pub fn prefetch_for_writing<T>(address: *const T) {
    // SAFETY: it is only a hint, whatever the address.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}
