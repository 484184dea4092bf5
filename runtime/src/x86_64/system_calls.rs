//! The system calls that `rustix` does not offer.

use core::arch::asm;
use core::ffi::c_char;

const RT_SIGACTION: usize = 13;
const RT_SIGPROCMASK: usize = 14;
const GETSOCKOPT: usize = 55;
const EXECVE: usize = 59;
const GETRUSAGE: usize = 98;
const FUTEX: usize = 202;
const TIMER_CREATE: usize = 222;
const TIMER_SETTIME: usize = 223;
const TIMER_DELETE: usize = 226;
const TGKILL: usize = 234;
const GETCPU: usize = 309;
const PROCESS_VM_READV: usize = 310;

/// # Safety
/// The arguments are what the call expects.
unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result;
    // SAFETY: by the caller's word.
    unsafe {
        asm!(
            "syscall",
            inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            out("rcx") _, out("r11") _, options(nostack),
        );
    }
    result
}

fn at<T>(value: &mut T) -> usize {
    core::ptr::from_mut(value).expose_provenance()
}

fn change_mask(how: usize, mut signals: u64) -> u64 {
    let mut old = 0u64;
    // SAFETY: the kernel reads one mask and writes the other.
    unsafe { call(RT_SIGPROCMASK, [how, at(&mut signals), at(&mut old), 8]) };
    old
}

/// Runs `work` where no signal handler can interrupt it.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    const SIG_SETMASK: usize = 2;
    let before = change_mask(SIG_SETMASK, !0);
    let result = work();
    change_mask(SIG_SETMASK, before);
    result
}

pub fn unblock(signal: u32) {
    const SIG_UNBLOCK: usize = 1;
    change_mask(SIG_UNBLOCK, 1 << (signal - 1));
}

/// The handler runs with every signal blocked.
///
/// # Safety
/// `handler` takes a signal's three arguments, and `restorer` returns from a signal.
pub unsafe fn handle(signal: u32, handler: usize, restorer: usize) {
    const SIGINFO_RESTORER_RESTART: usize = 0x1400_0004;
    // SAFETY: that is the kernel's `struct sigaction`.
    unsafe { call(RT_SIGACTION, [signal as usize, at(&mut [handler, SIGINFO_RESTORER_RESTART, restorer, !0]), 0, 8]) };
}

/// Sends the calling thread, which is `tid`, a signal for each `period_ns` of its CPU time. Returns the timer's id.
pub fn start_thread_timer(tid: u32, signal: u32, period_ns: u64) -> Option<u32> {
    const CLOCK_THREAD_CPUTIME_ID: usize = 3;
    const SIGEV_THREAD_ID: u32 = 4;
    let (mut event, mut id) = ([0u32; 16], 0u32);
    event[2..5].copy_from_slice(&[signal, SIGEV_THREAD_ID, tid]);
    let period = [period_ns / 1_000_000_000, period_ns % 1_000_000_000];
    // SAFETY: those are the kernel's `struct sigevent` and `struct itimerspec`.
    unsafe {
        (call(TIMER_CREATE, [CLOCK_THREAD_CPUTIME_ID, at(&mut event), at(&mut id)]) == 0).then_some(())?;
        call(TIMER_SETTIME, [id as usize, 0, at(&mut [period; 2]), 0]);
    }
    Some(id)
}

/// Returns only if it fails.
///
/// # Safety
/// The path is a C string, and the lists are of C strings and end in a null.
pub unsafe fn execute(path: *const c_char, arguments: *const *const c_char, environment: *const *const c_char) {
    // SAFETY: by the caller's word.
    unsafe { call(EXECVE, [path.expose_provenance(), arguments.expose_provenance(), environment.expose_provenance()]) };
}

pub fn delete_timer(id: u32) {
    // SAFETY: it takes no pointer.
    unsafe { call(TIMER_DELETE, [id as usize]) };
}

pub fn is_thread_alive(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 only asks whether the thread exists.
    unsafe { call(TGKILL, [pid as usize, tid as usize, 0]) == 0 }
}

/// Copies as much of `len` bytes of our memory as can be read, and says how much that was.
///
/// # Safety
/// `to` has room for them.
pub unsafe fn copy_readable(tid: u32, from: usize, to: *mut u8, len: usize) -> usize {
    let (mut local, mut remote) = ([to.expose_provenance(), len], [from, len]);
    // SAFETY: by the caller's word.
    unsafe { call(PROCESS_VM_READV, [tid as usize, at(&mut local), 1, at(&mut remote), 1]).max(0) as usize }
}

/// Whether the aligned word at `address` can be written to.
pub fn is_writable(address: usize) -> bool {
    const WAKE_OP_PRIVATE: usize = 5 | 128;
    const ADD_ZERO: usize = 1 << 28;
    // SAFETY: the kernel adds nothing to the word, atomically, and nobody waits on either.
    unsafe { call(FUTEX, [at(&mut 0u32), WAKE_OP_PRIVATE, 0, 0, address, ADD_ZERO]) >= 0 }
}

pub struct Usage {
    pub user_ns: u64,
    pub system_ns: u64,
    /// The whole process's.
    pub peak_bytes: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub context_switches: u64,
}

pub fn thread_usage() -> Usage {
    const RUSAGE_THREAD: usize = 1;
    let mut usage = [0u64; 18];
    // SAFETY: that is the size of `struct rusage`.
    unsafe { call(GETRUSAGE, [RUSAGE_THREAD, at(&mut usage)]) };
    let nanoseconds = |field: usize| usage[field] * 1_000_000_000 + usage[field + 1] * 1000;
    Usage {
        user_ns: nanoseconds(0),
        system_ns: nanoseconds(2),
        peak_bytes: usage[4] << 10,
        minor_faults: usage[8],
        major_faults: usage[9],
        context_switches: usage[16] + usage[17],
    }
}

/// The pid at the other end of a socket. It is zero if that process is in an outer pid namespace, which the type
/// that `rustix` reads it into cannot hold.
pub fn peer_pid(socket: &impl rustix::fd::AsRawFd) -> Option<i32> {
    const SOL_SOCKET: usize = 1;
    const SO_PEERCRED: usize = 17;
    let mut credentials = [0i32; 3];
    // SAFETY: the kernel writes at most the given 12 bytes, and their number.
    let result = unsafe {
        call(GETSOCKOPT, [socket.as_raw_fd() as usize, SOL_SOCKET, SO_PEERCRED, at(&mut credentials), at(&mut 12u32)])
    };
    (result == 0).then_some(credentials[0])
}

pub fn current_cpu() -> u32 {
    let mut cpu = 0u32;
    // SAFETY: the kernel writes the CPU's number there, and nothing to the null pointers after it.
    unsafe { call(GETCPU, [at(&mut cpu)]) };
    cpu
}
