//! Leaves a process that is about to make probes unsafe.
//!
//! A sandbox does that with a seccomp filter that forbids our system calls. The filter is read before it is installed, and
//! if it allows all that we need, nothing changes. A `clone` does it by running two tasks on one thread's state.

use crate::binding::{Around, Call, interpose};
use crate::loader::LinkMap;
use crate::process::{self, PROCESS};
use crate::x86_64::system_calls::{AUDIT_ARCHITECTURE, NEEDED_CALLS, OPTIONAL_CALLS, SECCOMP, copy_readable};
use crate::{buffer, hooks, modules, signals, timers};
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::NoteKind;
use omnitrace_events::record::{Record, Tag};
use omnitrace_events::seccomp::{Instruction, Verdict, worst_verdict};

const PR_SET_SECCOMP: i32 = 22;

pub fn bind(libc: &'static LinkMap) -> Option<()> {
    let hooks = [(c"prctl", before_prctl as Around), (c"syscall", before_system_call), (c"clone", before_clone)];
    interpose(libc, hooks.map(|(name, hook)| (name, hook, 0)))
}

fn before_clone(call: &Call) -> usize {
    const SHARES_MEMORY: usize = 0x100;
    const SUSPENDS_PARENT: usize = 0x4000;
    const HAS_OWN_THREAD_STATE: usize = 0x80000;
    let [_, _, flags, ..] = call.arguments();
    if flags & (SHARES_MEMORY | SUSPENDS_PARENT | HAS_OWN_THREAD_STATE) == SHARES_MEMORY && is_own_recording() {
        take_out_probes("cloned a task that shares its thread-local storage");
        process::turn_off();
    }
    call.continue_in_function()
}

fn before_prctl(call: &Call) -> usize {
    match call.arguments() {
        [option, 1, ..] if option as i32 == PR_SET_SECCOMP => leave(),
        [option, 2, program, ..] if option as i32 == PR_SET_SECCOMP => consider(program),
        _ => {}
    }
    call.continue_in_function()
}

fn before_system_call(call: &Call) -> usize {
    if let [SECCOMP, operation, flags, program, ..] = call.arguments() {
        // libseccomp finds out what the kernel has by making calls that are sure to fail.
        match (operation as u32, flags as u32) {
            (0, 0) => leave(),
            (1, _) => consider(program),
            _ => {}
        }
    }
    call.continue_in_function()
}

/// `program` is the address of a `struct sock_fprog`, if the call is to succeed.
fn consider(program: usize) {
    let mut fields = [0usize; 2];
    if program == 0 || !process::is_recording() {
        return;
    }
    // SAFETY: the kernel checks the address, and the array has room.
    let copied = unsafe { copy_readable(process::current_tid(), program, fields.as_mut_ptr().cast(), 16) };
    let (len, first) = (usize::from(fields[0] as u16), fields[1] as *const Instruction);
    if copied < 16 || len == 0 || first.is_null() {
        return;
    }
    // SAFETY: the program is handing these instructions to the kernel.
    let filter = unsafe { core::slice::from_raw_parts(first, len) };
    let are_within =
        |calls: &[u32], worst| calls.iter().all(|&it| worst_verdict(filter, AUDIT_ARCHITECTURE, it) <= worst);
    if !are_within(NEEDED_CALLS, Verdict::Allowed) || !are_within(OPTIONAL_CALLS, Verdict::Fails) {
        leave();
    }
}

/// A `vfork` child shares our state with its parent, which stays free. The child can only go on to `exec`.
fn is_own_recording() -> bool {
    process::is_recording() && process::current_pid() == PROCESS.pid.load(Relaxed)
}

fn take_out_probes(cause: &str) {
    hooks::note(
        NoteKind::Skipped,
        format_args!("the calls that a process made once it had {cause}, which forbids probes."),
    );
    buffer::write(|| Record { ticks: buffer::now(), stack: 0, tag: Tag::PROBES_OFF }.words());
    timers::give_up();
    modules::take_out_all();
}

fn leave() {
    if is_own_recording() {
        take_out_probes("confined itself with seccomp");
        signals::actions::uninstall_all();
        process::confine();
    }
}
