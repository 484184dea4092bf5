//! Everything in the sampler that is specific to the processor.

use perf_event_open_sys::bindings::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};

pub use framehop::x86_64::{CacheX86_64 as RuleCache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder};

/// The registers that unwinding needs.
pub const PERF_REGISTERS: u64 = 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP;

/// From the values of [`PERF_REGISTERS`], in the kernel's order.
pub fn registers_from_perf([bp, sp, ip]: [u64; 3]) -> Registers {
    Registers::new(ip, sp, bp)
}

/// What a signal interrupted, from the `ucontext_t` at `context`.
pub fn interrupted_registers(context: u64, mut read: impl FnMut(u64) -> Result<u64, ()>) -> Result<Registers, ()> {
    let general = context.wrapping_add(std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64);
    let mut register = |index: i32| read(general.wrapping_add(8 * index as u64));
    Ok(Registers::new(register(libc::REG_RIP)?, register(libc::REG_RSP)?, register(libc::REG_RBP)?))
}

/// What `ret` would make of the registers.
pub fn after_return(registers: Registers, mut read: impl FnMut(u64) -> Result<u64, ()>) -> Result<Registers, ()> {
    Ok(Registers::new(read(registers.sp())?, registers.sp().wrapping_add(8), registers.bp()))
}
