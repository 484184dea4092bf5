//! Completes a write to a pipe or a socket that has returned early only because we stopped its thread.

use crate::ptrace::Stopped;
use libc::{SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev, msghdr};
use omnitrace_sampling::stacks::fetch;
use std::io;
use std::mem::offset_of;

/// So many pairs of words, such as the addresses and lengths in an array of `iovec`.
fn pairs(tid: u32, address: u64, count: u64) -> Vec<[u64; 2]> {
    let mut pairs = vec![[0u64; 2]; count.min(libc::UIO_MAXIOV as u64) as usize];
    fetch(tid, address, bytemuck::cast_slice_mut(&mut pairs));
    pairs
}

/// For a call that blocks until it has moved everything: the call that moves one buffer, its flags, and all the buffers.
fn transfer_of(thread: &Stopped) -> Option<(i64, u64, Vec<[u64; 2]>)> {
    let libc::user_regs_struct { rsi, rdx, r10, .. } = thread.registers;
    let of_message = || {
        let [address, count] = pairs(thread.tid, rsi + offset_of!(msghdr, msg_iov) as u64, 1)[0];
        pairs(thread.tid, address, count)
    };
    #[allow(non_upper_case_globals, reason = "the C library's own spelling")]
    Some(match thread.system_call()? {
        SYS_write => (SYS_write, 0, vec![[rsi, rdx]]),
        SYS_writev => (SYS_write, 0, pairs(thread.tid, rsi, rdx)),
        SYS_sendto => (SYS_sendto, r10, vec![[rsi, rdx]]),
        SYS_sendmsg => (SYS_sendto, rdx, of_message()),
        _ => return None,
    })
}

/// Has the thread write the rest, however long that takes, and adds that to the count that its call returns.
pub fn finish(thread: &mut Stopped) -> io::Result<()> {
    let Some((number, flags, buffers)) = transfer_of(thread).filter(|_| thread.registers.rax as i64 > 0) else {
        return Ok(());
    };
    let mut done = thread.registers.rax;
    for [address, len] in buffers {
        let skipped = done.min(len);
        done -= skipped;
        if skipped < len {
            let rest = [thread.registers.rdi, address + skipped, len - skipped, flags];
            let written = thread.make_system_call(number, rest)?.max(0) as u64;
            thread.registers.rax += written;
            if written < len - skipped {
                break;
            }
        }
    }
    Ok(())
}
