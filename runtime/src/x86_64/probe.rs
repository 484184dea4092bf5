//! The routine that every probe calls, and the thread-local cursor that it advances.
//!
//! It leaves every register and the flags as they were. That costs nothing measurable, as the work hides behind
//! `rdtsc`, and it lets a probe stand anywhere. The stack while it runs:
//!
//! ```text
//! rsp + 176   the stack pointer at the probe
//! rsp +  48   the red zone, untouched
//! rsp +  40   the tag
//! rsp +  32   the return address, in the trampoline
//! rsp +   0   rdx, rcx, the flags, rax
//! ```

use crate::buffer::{self, ThreadState};
use core::arch::{asm, global_asm};
use omnitrace_events::plan::probe::RED_ZONE;
use omnitrace_events::record::Slot;

/// A cursor holds the next slot's address in its upper 48 bits. The lower 16 count up to zero, so one `xadd`, which a
/// signal cannot split, both reserves a slot and tells by their sign whether there was one. Zero means no chunk.
#[derive(Clone, Copy)]
pub struct Cursor(pub u64);

impl Cursor {
    const COUNT_BITS: u32 = 16;
    /// What one reservation adds.
    pub const STEP: u64 = (size_of::<Slot>() as u64) << Self::COUNT_BITS | 1;

    pub fn over(slots: &'static [Slot]) -> Self {
        Self(
            (slots.as_ptr().expose_provenance() as u64) << Self::COUNT_BITS
                | u64::from((slots.len() as u16).wrapping_neg()),
        )
    }

    pub fn slot(self) -> Option<&'static Slot> {
        // SAFETY: while the count is negative, the address is inside the slice that `over` was given.
        ((self.0 as i16) < 0)
            .then(|| unsafe { &*core::ptr::with_exposed_provenance((self.0 >> Self::COUNT_BITS) as usize) })
    }
}

/// The calling thread's state, which starts as zeroes.
pub fn thread_state() -> &'static ThreadState {
    let state: *const ThreadState;
    // SAFETY: the loader gives each thread this block; the type is not `Sync`, so the reference stays on the thread.
    unsafe {
        asm!(
            "mov {0}, fs:[0]",
            "add {0}, [rip + omnitrace_thread@GOTTPOFF]",
            out(reg) state,
            options(nostack, pure, nomem),
        );
        &*state
    }
}

/// Reserves a slot just as the routine does.
pub fn reserve(state: &ThreadState) -> Option<&'static Slot> {
    let mut cursor = Cursor::STEP;
    // SAFETY: the word is this thread's own.
    unsafe { asm!("xadd [{}], {}", in(reg) state.cursor.as_ptr(), inout(reg) cursor, options(nostack)) };
    Cursor(cursor).slot()
}

pub fn routine_address() -> usize {
    let address;
    // SAFETY: it only computes an address.
    unsafe { asm!("lea {}, [rip + omnitrace_probe]", out(reg) address, options(nostack, pure, nomem)) };
    address
}

global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".balign 8",
    ".globl omnitrace_thread",
    ".hidden omnitrace_thread",
    "omnitrace_thread: .zero {thread_bytes}",
    ".popsection",
    //
    ".macro save register",
    "    push \\register",
    "    .cfi_adjust_cfa_offset 8",
    ".endm",
    ".macro restore register",
    "    pop \\register",
    "    .cfi_adjust_cfa_offset -8",
    ".endm",
    //
    ".pushsection .text.omnitrace_probe, \"ax\"",
    ".balign 64",
    ".globl omnitrace_probe",
    ".hidden omnitrace_probe",
    ".type omnitrace_probe, @function",
    "omnitrace_probe:",
    ".cfi_startproc",
    "    save rax",
    "    lahf",
    "    seto al",
    "    save rax",
    "    save rcx",
    "    save rdx",
    // The step is zero while probes must not write, which includes the time from `fork` until the child has joined.
    "    mov rcx, [rip + {process}]",
    "    jrcxz 3f",
    "    mov rax, [rip + omnitrace_thread@GOTTPOFF]",
    "    xadd fs:[rax], rcx",
    "    test cx, cx",
    "    jns 4f",
    "    shr rcx, {count_bits}",
    "    rdtsc",
    "    mov [rcx], eax",
    "    mov [rcx + 4], edx",
    // This store also covers half of the tag, with the zeroes that top a user address.
    "    mov [rcx + {stack_offset}], rsp",
    "    mov eax, [rsp + 40]",
    "    mov [rcx + {tag_offset}], eax",
    "2:  .cfi_remember_state",
    "    restore rdx",
    "    restore rcx",
    "    restore rax",
    "    add al, 127",
    "    sahf",
    "    restore rax",
    "    ret {red_zone} + 8",
    "    .cfi_restore_state",
    "3:  cmp dword ptr [rip + {process} + {phase_offset}], {off}",
    "    je 2b",
    // The slow path calls only our own code, which is built for SSE2: the upper halves of the vector registers, the
    // masks and the x87 stack stay as they are, and 400 bytes do where `xsave` would take kilobytes of a small stack.
    "4:  mov rdx, rsp",
    "    save rbp",
    "    .cfi_rel_offset rbp, 0",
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
    "    mov edi, [rdx + 40]",
    "    mov rsi, rdx",
    "    call {record}",
    "    .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
    "    movaps xmm\\n, [rsp + 16 * \\n]",
    "    .endr",
    "    lea rsp, [rbp - 56]",
    "    popfq",
    "    .irp register, r11, r10, r9, r8, rdi, rsi",
    "    pop \\register",
    "    .endr",
    "    pop rbp",
    "    .cfi_def_cfa rsp, 40",
    "    .cfi_restore rbp",
    "    jmp 2b",
    ".cfi_endproc",
    ".size omnitrace_probe, . - omnitrace_probe",
    ".popsection",
    thread_bytes = const size_of::<ThreadState>(),
    process = sym crate::process::PROCESS,
    phase_offset = const core::mem::offset_of!(crate::process::Process, phase),
    off = const crate::process::OFF,
    count_bits = const Cursor::COUNT_BITS,
    stack_offset = const Slot::STACK_OFFSET,
    tag_offset = const Slot::TAG_OFFSET,
    red_zone = const RED_ZONE,
    record = sym buffer::record,
);
