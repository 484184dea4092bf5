//! One stopped thread of another process, and calling a function on it without its noticing.

use libc::{c_int, c_uint, user_regs_struct};
use omnitrace_capture::status_field;
use omnitrace_events::Task;
use omnitrace_sampling::procfs::State;
use std::io::{self, Error, ErrorKind};

const NT_X86_XSTATE: usize = 0x202;
/// More than any processor's state today, with AMX.
const XSTATE_BYTES: usize = 32 << 10;
const RED_ZONE: u64 = 128;
/// What the kernel leaves in `rax` for a system call that is to be made again unless a handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;
const DIRECTION_FLAG: u64 = 1 << 10;
/// `syscall`
pub const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

/// It carries on, from `registers`, when this is dropped.
pub struct Stopped {
    pub tid: u32,
    pub registers: user_regs_struct,
}

enum Stop {
    Interrupted,
    SystemCall,
}

/// The requests that take no pointer.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Request {
    Seize = libc::PTRACE_SEIZE,
    Interrupt = libc::PTRACE_INTERRUPT,
    Continue = libc::PTRACE_CONT,
    ContinueToSystemCall = libc::PTRACE_SYSCALL,
    Detach = libc::PTRACE_DETACH,
}

#[derive(Clone, Copy)]
#[repr(u32)]
enum Transfer {
    Read = libc::PTRACE_GETREGSET,
    Write = libc::PTRACE_SETREGSET,
}

/// # Safety
///
/// Where the request takes a pointer, it must be to a live buffer of the size that the request uses.
unsafe fn ptrace(request: c_uint, tid: u32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: the caller vouches for the pointers.
    if unsafe { libc::ptrace(request, tid, address, data) } < 0 { Err(Error::last_os_error()) } else { Ok(()) }
}

fn ask(request: Request, tid: u32, data: usize) -> io::Result<()> {
    // SAFETY: to these requests, `data` is only a number.
    unsafe { ptrace(request as c_uint, tid, 0, data) }
}

/// The code of the thread's stop, or `None` if it is not stopped.
fn wait_id(tid: u32, options: c_int) -> io::Result<Option<c_int>> {
    // SAFETY: zeroes are a valid `siginfo_t`, which the call only writes, and which has a status after a stop.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        if libc::waitid(libc::P_PID, tid, &mut info, options | libc::WSTOPPED | libc::__WALL) < 0 {
            return Err(Error::last_os_error());
        }
        Ok((info.si_code == libc::CLD_TRAPPED).then(|| info.si_status()))
    }
}

fn is_process(tid: u32) -> bool {
    status_field(tid, "Tgid") == Some(tid.to_string())
}

/// Waits for the next stop of our own making. Signals go to the thread, which then goes on as `resume` says.
fn wait(tid: u32, resume: Request) -> io::Result<Stop> {
    loop {
        let Some(status) = wait_id(tid, libc::WEXITED | libc::WNOWAIT)? else {
            // The status of our own child is for whoever started it to collect.
            if State::of(Task::main_thread(tid)).is_none_or(|it| it.parent != std::process::id() || !is_process(tid)) {
                wait_id(tid, libc::WEXITED)?;
            }
            return Err(Error::from_raw_os_error(libc::ESRCH));
        };
        wait_id(tid, libc::WNOHANG)?;
        match (status >> 8, status & 0xff) {
            (libc::PTRACE_EVENT_STOP, _) => return Ok(Stop::Interrupted),
            (_, signal) if signal == libc::SIGTRAP | 0x80 => return Ok(Stop::SystemCall),
            (_, signal) => {
                // Any stop counts as the answer to an interrupt, so one that is wanted has to be asked for again.
                if resume == Request::Continue {
                    ask(Request::Interrupt, tid, 0)?;
                }
                ask(resume, tid, signal as usize)?;
            }
        }
    }
}

fn read_registers(tid: u32) -> io::Result<user_regs_struct> {
    // SAFETY: they are plain numbers.
    let mut registers: user_regs_struct = unsafe { std::mem::zeroed() };
    // SAFETY: this is the structure that the request fills in.
    unsafe { ptrace(libc::PTRACE_GETREGS, tid, 0, &raw mut registers as usize) }.map(|()| registers)
}

fn write_registers(tid: u32, registers: &user_regs_struct) -> io::Result<()> {
    // SAFETY: this is the structure that the request reads.
    unsafe { ptrace(libc::PTRACE_SETREGS, tid, 0, std::ptr::from_ref(registers) as usize) }
}

fn transfer_vector_state(transfer: Transfer, tid: u32, state: &mut Vec<u8>) -> io::Result<()> {
    let mut buffer = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
    // SAFETY: both requests keep within the buffer that the `iovec` describes.
    unsafe { ptrace(transfer as c_uint, tid, NT_X86_XSTATE, &raw mut buffer as usize) }?;
    state.truncate(buffer.iov_len);
    Ok(())
}

/// Whether an error only means that the thread has ended.
pub fn is_gone(error: &Error) -> bool {
    error.raw_os_error() == Some(libc::ESRCH) || error.kind() == ErrorKind::NotFound
}

impl Stopped {
    pub fn new(tid: u32) -> io::Result<Self> {
        ask(Request::Seize, tid, libc::PTRACE_O_TRACESYSGOOD as usize)?;
        ask(Request::Interrupt, tid, 0)?;
        wait(tid, Request::Continue)?;
        let mut stopped = Self { tid, registers: read_registers(tid)? };
        // A few calls, such as `epoll_wait`, give up when they are merely stopped.
        if stopped.system_call().is_some_and(|number| number != libc::SYS_close)
            && stopped.registers.rax as i64 == -i64::from(libc::EINTR)
        {
            stopped.registers.rax = RESTART_UNLESS_HANDLED as u64;
        }
        Ok(stopped)
    }

    /// The system call that it is in, or has just come out of.
    pub fn system_call(&self) -> Option<i64> {
        Some(self.registers.orig_rax as i64).filter(|&number| number >= 0)
    }

    /// Lets it run until it enters or leaves the system call that returns to `rip` with this stack pointer.
    fn run_to_system_call(&self, rip: u64, rsp: u64) -> io::Result<user_regs_struct> {
        loop {
            ask(Request::ContinueToSystemCall, self.tid, 0)?;
            let (stop, registers) = (wait(self.tid, Request::ContinueToSystemCall)?, read_registers(self.tid)?);
            if matches!(stop, Stop::SystemCall) && (registers.rip, registers.rsp) == (rip, rsp) {
                return Ok(registers);
            }
        }
    }

    /// Has a thread that has just come out of a system call make another from the same place, and gives its result.
    pub fn make_system_call(&self, number: i64, [rdi, rsi, rdx, r10]: [u64; 4]) -> io::Result<i64> {
        let user_regs_struct { rip, rsp, .. } = self.registers;
        let (again, rax) = (rip - SYSTEM_CALL.len() as u64, number as u64);
        let call =
            user_regs_struct { rip: again, rax, rdi, rsi, rdx, r10, r8: 0, r9: 0, orig_rax: !0, ..self.registers };
        write_registers(self.tid, &call)?;
        self.run_to_system_call(rip, rsp)?;
        Ok(self.run_to_system_call(rip, rsp)?.rax as i64)
    }

    /// The address below which its stack holds nothing.
    pub fn free_stack(&self) -> u64 {
        self.registers.rsp - RED_ZONE
    }

    /// Where `bytes` of arguments can go.
    pub fn scratch(&self, bytes: usize) -> u64 {
        (self.free_stack() - bytes as u64) & !15
    }

    /// Calls `function` with its stack below `stack`. The word under that must be the address of a [`SYSTEM_CALL`],
    /// which is how we see the function return: a trap would reset the program's handler if its signal is blocked.
    pub fn call(&self, function: u64, [rdi, rsi, rdx]: [u64; 3], stack: u64, returns_to: u64) -> io::Result<u64> {
        let (tid, mut vector_state) = (self.tid, vec![0; XSTATE_BYTES]);
        transfer_vector_state(Transfer::Read, tid, &mut vector_state)?;
        let eflags = self.registers.eflags & !DIRECTION_FLAG;
        write_registers(
            tid,
            &user_regs_struct {
                rip: function,
                rsp: stack - 8,
                rdi,
                rsi,
                rdx,
                rax: 0,
                orig_rax: !0,
                eflags,
                ..self.registers
            },
        )?;
        let returned = self.run_to_system_call(returns_to + SYSTEM_CALL.len() as u64, stack)?;
        // The result stands where the call's number should. Make it a harmless one, and stop where we first did.
        write_registers(tid, &user_regs_struct { orig_rax: libc::SYS_getpid as u64, ..returned })?;
        ask(Request::ContinueToSystemCall, tid, 0)?;
        wait(tid, Request::ContinueToSystemCall)?;
        write_registers(tid, &self.registers)?;
        transfer_vector_state(Transfer::Write, tid, &mut vector_state)?;
        ask(Request::Interrupt, tid, 0)?;
        ask(Request::Continue, tid, 0)?;
        wait(tid, Request::Continue)?;
        Ok(returned.orig_rax)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = write_registers(self.tid, &self.registers).and_then(|()| ask(Request::Detach, self.tid, 0));
    }
}
