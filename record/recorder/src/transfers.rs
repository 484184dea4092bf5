//! Completes a transfer through a pipe or a socket that has returned early only because we stopped its thread.

use crate::ptrace::Stopped;
use libc::{SYS_recvfrom, SYS_recvmsg, SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev, msghdr};
use omnitrace_sampling::stacks::fetch;
use std::io;
use std::mem::offset_of;

/// What is left of a transfer.
pub struct Remainder {
    /// The system call that moves one buffer.
    pub number: i64,
    pub flags: u64,
    /// Each with its address and length. There is at least one, and none is empty.
    pub buffers: Vec<[u64; 2]>,
}

/// So many pairs of words, such as the addresses and lengths in an array of `iovec`.
fn pairs(tid: u32, address: u64, count: u64) -> Vec<[u64; 2]> {
    let mut pairs = vec![[0u64; 2]; count.min(libc::UIO_MAXIOV as u64) as usize];
    fetch(tid, address, bytemuck::cast_slice_mut(&mut pairs));
    pairs
}

/// Whether a receive with these flags blocks until its buffers are full. Datagrams end it early in any case.
fn waits_for_all(thread: &Stopped, flags: u64) -> bool {
    let (path, mut protocol) = (format!("/proc/{}/fd/{}", thread.tid, thread.registers.rdi as i32), [0; 32]);
    flags as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
        && rustix::fs::getxattr(path, "system.sockprotoname", &mut protocol).is_ok()
        && (protocol.starts_with(b"TCP") || protocol.starts_with(b"UNIX-STREAM"))
}

impl Remainder {
    /// `None` unless the thread has just come out of a call that blocks until it has moved everything, with only a part.
    pub fn of(thread: &Stopped) -> Option<Self> {
        let libc::user_regs_struct { rax: mut done, rsi, rdx, r10, .. } = thread.registers;
        let field = |offset: usize| pairs(thread.tid, rsi + offset as u64, 1)[0];
        let of_message = || {
            let [address, count] = field(offset_of!(msghdr, msg_iov));
            pairs(thread.tid, address, count)
        };
        let takes_only_data = || field(offset_of!(msghdr, msg_control))[0] == 0;
        #[allow(non_upper_case_globals, reason = "the C library's own spelling")]
        let (number, flags, mut buffers) = match thread.system_call().filter(|_| done as i64 > 0)? {
            SYS_write => (SYS_write, 0, vec![[rsi, rdx]]),
            SYS_writev => (SYS_write, 0, pairs(thread.tid, rsi, rdx)),
            SYS_sendto => (SYS_sendto, r10, vec![[rsi, rdx]]),
            SYS_sendmsg => (SYS_sendto, rdx, of_message()),
            SYS_recvfrom if waits_for_all(thread, r10) => (SYS_recvfrom, r10, vec![[rsi, rdx]]),
            SYS_recvmsg if waits_for_all(thread, rdx) && takes_only_data() => (SYS_recvfrom, rdx, of_message()),
            _ => return None,
        };
        buffers.retain_mut(|[address, len]| {
            let moved = done.min(*len);
            (done, *address, *len) = (done - moved, *address + moved, *len - moved);
            *len > 0
        });
        (!buffers.is_empty()).then_some(Self { number, flags, buffers })
    }

    /// Has the thread move it now, however long that takes, and adds that to the count that its call returns.
    pub fn finish(self, thread: &mut Stopped) -> io::Result<()> {
        for [address, len] in self.buffers {
            let arguments = [thread.registers.rdi, address, len, self.flags];
            let moved = thread.make_system_call(self.number, arguments)?.max(0) as u64;
            thread.registers.rax += moved;
            if moved < len {
                break;
            }
        }
        Ok(())
    }

    /// Has the thread move it once it runs again, in the runtime's [`omnitrace_events::attach::FINISH_TRANSFER`] at
    /// `routine`. `write` stores bytes in the thread's memory.
    pub fn leave_to(
        self,
        routine: u64,
        thread: &mut Stopped,
        write: impl FnOnce(&[u8], u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let libc::user_regs_struct { rax, rbx, rsi, rdx, r8, r9, r10, rip, .. } = thread.registers;
        let calls = self.buffers.iter().flat_map(|&[address, len]| [self.number as u64, address, len]);
        let saved = [rsi, rdx, r10, r8, r9, rbx, rip];
        let words = Vec::from_iter(calls.chain(saved));
        let [rsp, rbx] = [&words[..], &saved].map(|words| thread.free_stack() - size_of_val(words) as u64);
        write(bytemuck::cast_slice(&words), rsp)?;
        let (rip, r10, orig_rax) = (routine, self.flags, !0);
        thread.registers = libc::user_regs_struct { rip, rsp, rbx, r8: 0, r9: rax, r10, orig_rax, ..thread.registers };
        Ok(())
    }
}
