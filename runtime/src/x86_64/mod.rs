//! Everything in the runtime that is specific to the processor.

pub mod exec;
pub mod imports;
mod memory_functions;
pub mod probe;
pub mod sampling;
pub mod system_calls;
pub mod thunks;
mod transfers;

pub use system_calls::{peer_pid, with_signals_blocked};

use core::arch::asm;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { asm!("ud2", options(noreturn, nostack)) }
}

pub fn read_tsc() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: it only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}

/// A `jmp` over the rest of a probe of `len` bytes.
pub fn skip(len: u16) -> [u8; 2] {
    [0xeb, len as u8 - 2]
}

/// A `jmp` to put at `from`.
pub fn jump(from: usize, to: usize) -> Option<[u8; 5]> {
    let [a, b, c, d] = i32::try_from(to.wrapping_sub(from + 5) as isize).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// The displacement in `code`, if that is a [`jump`].
pub fn jump_displacement(code: &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(code.strip_prefix(&[0xe9])?.try_into().ok()?))
}

/// Whether `code` is a function that only returns, with padding enough for a [`jump`].
pub fn is_empty_function(code: &[u8; 8]) -> bool {
    const RET: u8 = 0xc3;
    const PADDING_STARTS: [u8; 4] = [0x66, 0x0f, 0x90, 0xcc];
    match code {
        [RET, next, ..] | [0xf3, RET, next, ..] => PADDING_STARTS.contains(next),
        [marker @ .., RET, _, _, _] => *marker == ENDBR64,
        _ => false,
    }
}

/// Replaces up to 8 bytes of code that other threads may be running, unless they straddle a cache line. Within a
/// line, one store is seen by instruction fetch either whole or not at all.
///
/// # Safety
/// The line is writable, and no other thread writes to it.
pub unsafe fn replace_live_code(at: *mut u8, bytes: &[u8]) -> bool {
    const LINE: usize = 64;
    let in_line = at.addr() % LINE;
    if in_line + bytes.len() > LINE {
        return false;
    }
    let lead = in_line.saturating_sub(LINE - 8);
    // SAFETY: the word lies within the line.
    unsafe {
        let word_at = at.sub(lead);
        let mut word = word_at.cast::<[u8; 8]>().read();
        word[lead..lead + bytes.len()].copy_from_slice(bytes);
        asm!("mov [{}], {}", in(reg) word_at, in(reg) u64::from_le_bytes(word), options(nostack, preserves_flags));
    }
    true
}

/// Whether the instruction before `return_address` is a `call` of a fixed address, or through the global offset table.
///
/// # Safety
/// The six bytes before the address can be read.
pub unsafe fn follows_call_by_name(return_address: usize) -> bool {
    // SAFETY: by the caller's word.
    matches!(unsafe { *((return_address - 6) as *const [u8; 2]) }, [_, 0xe8] | [0xff, 0x15])
}
