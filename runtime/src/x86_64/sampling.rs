//! The processor's part in [`crate::timers`] and [`crate::signals`].

use core::arch::naked_asm;

/// The start of the kernel's `struct ucontext`.
#[repr(C)]
pub struct Context {
    before_registers: [u64; 5],
    r8_to_r15_rdi_rsi: [u64; 10],
    pub frame_pointer: u64,
    rbx_rdx_rax: [u64; 3],
    rcx: u64,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
    rest_of_registers: [u64; 15],
    /// The mask that the thread gets back when the handler returns.
    pub blocked_signals: u64,
}

impl Context {
    /// `syscall` leaves its return address in rcx.
    pub fn is_after_system_call(&self) -> bool {
        self.rcx == self.instruction_pointer
    }
}

/// Unwinders know a signal's frame by these very instructions.
#[unsafe(naked)]
pub extern "C" fn return_from_signal() {
    naked_asm!("mov rax, 15", "syscall")
}

/// The handler of faults. It jumps to the one that [`crate::signals::actions::handler_for_fault`] gives.
#[unsafe(naked)]
pub extern "C" fn relay_fault() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi, rsi, rdx",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "call {}",
        ".irp register, rdx, rsi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp rax",
        ".cfi_endproc",
        sym crate::signals::actions::handler_for_fault,
    )
}

/// Calls [`crate::hooks::begin_thread`], then jumps to the thread's own function, so as to leave no frame.
#[unsafe(naked)]
pub extern "C" fn start_thread() {
    naked_asm!(".cfi_startproc", "push rax", ".cfi_adjust_cfa_offset 8", "call {}", "pop rcx", ".cfi_adjust_cfa_offset -8", "mov rdi, rdx", "jmp rax", ".cfi_endproc", sym crate::hooks::begin_thread)
}
