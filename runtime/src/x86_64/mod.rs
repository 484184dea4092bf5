//! Everything in the runtime that is specific to the processor.

pub mod imports;
mod memory_functions;
pub mod probe;

use core::arch::asm;

#[cfg(panic = "abort")]
pub fn trap() -> ! {
    // SAFETY: the instruction only raises SIGILL.
    unsafe { asm!("ud2", options(noreturn, nostack)) }
}

pub fn read_tsc() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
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
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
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

/// Runs `work` where no signal handler can interrupt it.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    fn swap_mask(new: u64) -> u64 {
        const RT_SIGPROCMASK: usize = 14;
        const SIG_SETMASK: usize = 2;
        let mut old = 0u64;
        // SAFETY: the kernel reads one mask and writes the other.
        unsafe {
            asm!(
                "syscall",
                inout("rax") RT_SIGPROCMASK => _, in("rdi") SIG_SETMASK, in("rsi") &new, in("rdx") &mut old,
                in("r10") 8usize, out("rcx") _, out("r11") _, options(nostack),
            );
        }
        old
    }
    let before = swap_mask(!0);
    let result = work();
    swap_mask(before);
    result
}

/// The pid at the other end of a socket. It is zero if that process is in an outer pid namespace, which the type
/// that `rustix` reads it into cannot hold.
pub fn peer_pid(socket: &impl rustix::fd::AsRawFd) -> Option<i32> {
    const GETSOCKOPT: isize = 55;
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    let (mut credentials, mut len, result): ([i32; 3], u32, isize);
    (credentials, len) = ([0; 3], 12);
    // SAFETY: the kernel writes at most `len` bytes, and the length.
    unsafe {
        asm!(
            "syscall",
            inout("rax") GETSOCKOPT => result, in("rdi") socket.as_raw_fd(), in("rsi") SOL_SOCKET, in("rdx") SO_PEERCRED,
            in("r10") &mut credentials, in("r8") &mut len, out("rcx") _, out("r11") _, options(nostack),
        );
    }
    (result == 0).then_some(credentials[0])
}
