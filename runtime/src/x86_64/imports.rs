//! How the loader starts us, and the little that we take from it and from the C library.
//!
//! The imports are weak and unversioned, so that the library loads into any program and at worst does nothing.

use core::arch::{asm, global_asm};

/// The address of a symbol that some other loaded file defines, or zero.
macro_rules! weak_import {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: it only reads the symbol's entry in our global offset table.
        unsafe {
            asm!(
                concat!(".weak ", $name),
                concat!("mov {}, [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags),
            );
        }
        address
    }};
}

pub fn own_dynamic_section() -> usize {
    let address;
    // SAFETY: it only computes an address.
    unsafe { asm!(".hidden _DYNAMIC", "lea {}, [rip + _DYNAMIC]", out(reg) address, options(nostack, pure, nomem)) };
    address
}

/// The loader's `struct r_debug`, or the copy of its start that a program gets by referring to it.
pub fn loader_state() -> usize {
    weak_import!("_r_debug")
}

/// The empty function that the loader calls for debuggers.
pub fn loader_breakpoint() -> usize {
    weak_import!("_dl_debug_state")
}

/// The variable that points at `argc` on the first stack.
pub fn stack_end_variable() -> usize {
    weak_import!("__libc_stack_end")
}

/// `dl_iterate_phdr`.
pub fn iterate_files() -> usize {
    weak_import!("dl_iterate_phdr")
}

/// The function behind `pthread_atfork`.
pub fn register_at_fork() -> usize {
    weak_import!("__register_atfork")
}

/// `__cxa_atexit`.
pub fn call_at_exit() -> usize {
    weak_import!("__cxa_atexit")
}

pub fn get_variable() -> usize {
    weak_import!("getenv")
}

pub fn open_library() -> usize {
    weak_import!("dlopen")
}

pub fn find_symbol() -> usize {
    weak_import!("dlsym")
}

// Our constructor is an indirect function. Its resolver runs while the loader relocates us, ahead of every
// constructor in the process, whereas the constructor itself runs after those of the program's libraries.
global_asm!(
    ".pushsection .text.omnitrace_start, \"ax\"",
    ".type omnitrace_constructor, @gnu_indirect_function",
    "omnitrace_constructor:",
    "    push rax",
    "    call {hook}",
    "    pop rax",
    "    lea rax, [rip + {construct}]",
    "    ret",
    ".popsection",
    ".pushsection .init_array, \"aw\"",
    ".balign 8",
    ".quad omnitrace_constructor",
    ".popsection",
    hook = sym crate::loader::hook,
    construct = sym crate::loader::construct,
);
