//! The routine that [`omnitrace_events::attach::FINISH_TRANSFER`] names.

/// Makes the system calls that move the rest of a transfer, until one falls short, and returns the total from the original.
///
/// # Safety
/// The recorder has set the thread up as follows, just after its `syscall`. `rdi` and `r10` are the calls' descriptor and
/// flags, `r8` is zero, and `r9` is the count so far.
///
/// ```text
///        the thread's red zone, of 128 bytes
///        the address after its `syscall`
/// rbx -> its rsi, rdx, r10, r8, r9 and rbx
/// rsp -> for each call: its number, a buffer and its length
/// ```
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn omnitrace_finish_transfer() {
    core::arch::naked_asm!(
        // A cancellation unwinds from here.
        ".cfi_startproc",
        ".cfi_def_cfa rbx, 184",
        ".cfi_offset rip, -136",
        ".cfi_offset rbx, -144",
        "2:  pop rax",
        "    pop rsi",
        "    pop rdx",
        "    syscall",
        "    test rax, rax",
        "    jle 3f",
        "    add r9, rax",
        "    cmp rax, rdx",
        "    jne 3f",
        "    cmp rsp, rbx",
        "    jne 2b",
        "3:  mov rax, r9",
        "    mov rsp, rbx",
        "    .irp register, rsi, rdx, r10, r8, r9, rbx",
        "    pop \\register",
        "    .endr",
        ".cfi_def_cfa rsp, 136",
        ".cfi_restore rbx",
        "    ret 128",
        ".cfi_endproc",
    )
}
