//! The code that stands in for interposed functions. Each thunk lays out a frame for [`crate::binding::enter`] and tells its
//! own number.

use core::arch::{asm, global_asm};

const THUNK_BYTES: usize = 16;

pub fn address(index: usize) -> usize {
    let first: usize;
    // SAFETY: it only computes an address.
    unsafe { asm!("lea {}, [rip + omnitrace_hook]", out(reg) first, options(nostack, pure, nomem)) };
    first + index * THUNK_BYTES
}

global_asm!(
    ".pushsection .text.omnitrace_hook, \"ax\"",
    ".balign {thunk_bytes}",
    ".globl omnitrace_hook",
    ".hidden omnitrace_hook",
    ".type omnitrace_hook, @function",
    "omnitrace_hook:",
    ".cfi_startproc",
    ".rept {capacity}",
    "    endbr64",
    "    mov r11d, \\+",
    "    jmp 2f",
    "    .balign {thunk_bytes}",
    ".endr",
    "2:  push rbp",
    "    .cfi_def_cfa_offset 16",
    "    .cfi_offset rbp, -16",
    "    mov rbp, rsp",
    "    .cfi_def_cfa_register rbp",
    "    .irp register, r9, r8, rcx, rdx, rsi, rdi",
    "    push \\register",
    "    .endr",
    "    mov rdi, rsp",
    "    mov esi, r11d",
    "    call {enter}",
    "    test rdx, rdx",
    "    jnz 3f",
    "    .cfi_remember_state",
    "    leave",
    "    .cfi_def_cfa rsp, 8",
    "    .cfi_restore rbp",
    "    ret",
    "    .cfi_restore_state",
    "3:  mov r11, rdx",
    "    .irp register, rdi, rsi, rdx, rcx, r8, r9, rbp",
    "    pop \\register",
    "    .endr",
    "    .cfi_def_cfa rsp, 8",
    "    .cfi_restore rbp",
    "    jmp r11",
    ".cfi_endproc",
    ".size omnitrace_hook, . - omnitrace_hook",
    ".popsection",
    thunk_bytes = const THUNK_BYTES,
    capacity = const crate::binding::CAPACITY,
    enter = sym crate::binding::enter,
);
