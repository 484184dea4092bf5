//! The processor's part in [`crate::exec`].

use core::arch::naked_asm;
use core::ffi::c_char;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// `mov eax, 59`, which is as long as a jump, and `syscall`.
const CALL_OF_EXECVE: [u8; 7] = [0xb8, 59, 0, 0, 0, 0x0f, 0x05];

/// The address of that `syscall` in the C library.
static RESUMPTION: AtomicUsize = AtomicUsize::new(0);

/// Where a jump can go in the C library's `execve`, if that starts with its system call.
pub fn prepare_detour(execve: usize) -> Option<usize> {
    // SAFETY: the function is longer than that, as it also sets `errno`.
    let code = unsafe { &*(execve as *const [u8; 11]) };
    let rest = code.strip_prefix(&super::ENDBR64).unwrap_or(code);
    let at = rest.starts_with(&CALL_OF_EXECVE).then(|| rest.as_ptr().addr())?;
    RESUMPTION.store(at + 5, Relaxed);
    Some(at)
}

/// Runs the rest of `execve`.
///
/// # Safety
/// The arguments are that function's, and [`prepare_detour`] has succeeded.
#[unsafe(naked)]
pub unsafe extern "C" fn resume(_: *const c_char, _: *const *const c_char, _: *const *const c_char) -> i32 {
    naked_asm!(".cfi_startproc", "mov eax, 59", "notrack jmp [rip + {}]", ".cfi_endproc", sym RESUMPTION)
}
