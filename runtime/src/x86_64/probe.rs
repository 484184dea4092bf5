//! The probes' way into the runtime, and the thread-local state that they advance.

use crate::buffer::{self, ThreadState};
use crate::process::{OFF, PROCESS, Process};
use core::arch::{asm, global_asm};
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::record::{Cursor, Slot};

/// Where each thread's state is, counted from its thread pointer.
pub fn thread_state_offset() -> usize {
    let offset;
    // SAFETY: it only reads an entry of our global offset table.
    unsafe { asm!("mov {}, [rip + omnitrace_thread@GOTTPOFF]", out(reg) offset, options(nostack, pure, nomem)) };
    offset
}

/// The address of the calling thread's control block, which is its `pthread_t` too.
#[inline(always)]
pub fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: the block starts with its own address.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, pure, nomem)) };
    pointer
}

/// The calling thread's state, which starts as zeroes.
pub fn thread_state() -> &'static ThreadState {
    // SAFETY: the loader gives each thread this block; the type is not `Sync`, so the reference stays on the thread.
    unsafe { &*thread_pointer().wrapping_add(thread_state_offset()).cast() }
}

/// Reserves `count` slots in a row, unless the chunk has fewer or a signal handler comes between.
#[inline(always)]
pub fn reserve(count: usize) -> Option<&'static [Slot]> {
    let own = &thread_state().cursor;
    let cursor = own.load(Relaxed);
    let first = Cursor(cursor).slots(count)?;
    let found: u64;
    // SAFETY: the word is this thread's own, so the exchange needs no lock. It held a cursor over a chunk of the arena.
    unsafe {
        let next = cursor.wrapping_add(count as u64 * Cursor::STEP);
        asm!("cmpxchg [{}], {}", in(reg) own.as_ptr(), in(reg) next, inout("rax") cursor => found, options(nostack));
        // The recorder's core had those last.
        asm!("prefetchw [{} + 512]", in(reg) first, options(nostack, readonly, preserves_flags));
        (found == cursor).then(|| core::slice::from_raw_parts(first, count))
    }
}

pub fn slow_path_address() -> usize {
    let address;
    // SAFETY: it only computes an address.
    unsafe { asm!("lea {}, [rip + omnitrace_slow_path]", out(reg) address, options(nostack, pure, nomem)) };
    address
}

// A probe that found no slot calls this, with its tag in edx and the stack pointer to record in rax. It has saved
// rax, rcx, rdx and the arithmetic flags; everything else must come back as it was.
//
// From here on only our own code runs, which is built for SSE2. So the upper halves of the vector registers, the masks
// and the x87 stack stay as they are, and 400 bytes do where `xsave` would take kilobytes of a small stack.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl omnitrace_thread",
    ".hidden omnitrace_thread",
    "omnitrace_thread: .zero {thread_bytes}",
    ".popsection",
    ".pushsection .text.omnitrace_slow_path, \"ax\"",
    ".globl omnitrace_slow_path",
    ".hidden omnitrace_slow_path",
    ".type omnitrace_slow_path, @function",
    "omnitrace_slow_path:",
    ".cfi_startproc",
    "    cmp dword ptr [rip + {process} + {phase_offset}], {off}",
    "    jne 2f",
    // Left to count on, a cursor without a chunk would come to look valid.
    "    mov rax, [rip + omnitrace_thread@GOTTPOFF]",
    "    mov qword ptr fs:[rax], 0",
    "    ret",
    "2:  push rbp",
    "    .cfi_def_cfa_offset 16",
    "    .cfi_offset rbp, -16",
    "    mov rbp, rsp",
    "    .cfi_def_cfa_register rbp",
    "    .irp register, rsi, rdi, r8, r9, r10, r11",
    "    push \\register",
    "    .endr",
    "    pushfq",
    "    cld",
    "    sub rsp, 256",
    "    and rsp, -16",
    "    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
    "    movaps [rsp + 16 * \\n], xmm\\n",
    "    .endr",
    "    mov edi, edx",
    "    mov rsi, rax",
    "    call {record}",
    "    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
    "    movaps xmm\\n, [rsp + 16 * \\n]",
    "    .endr",
    "    lea rsp, [rbp - 56]",
    "    popfq",
    "    .irp register, r11, r10, r9, r8, rdi, rsi, rbp",
    "    pop \\register",
    "    .endr",
    "    .cfi_def_cfa rsp, 8",
    "    .cfi_restore rbp",
    "    ret",
    ".cfi_endproc",
    ".size omnitrace_slow_path, . - omnitrace_slow_path",
    ".popsection",
    thread_bytes = const size_of::<ThreadState>(),
    process = sym PROCESS,
    phase_offset = const core::mem::offset_of!(Process, phase),
    off = const OFF,
    record = sym buffer::record,
);
