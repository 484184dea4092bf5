//! The system calls that `rustix` does not offer.

use core::arch::asm;
use core::ffi::c_char;

const RT_SIGACTION: usize = 13;
const RT_SIGPROCMASK: usize = 14;
const GETSOCKOPT: usize = 55;
const EXECVE: usize = 59;
const GETRUSAGE: usize = 98;
const SIGALTSTACK: usize = 131;
const FUTEX: usize = 202;
const TIMER_CREATE: usize = 222;
const TIMER_SETTIME: usize = 223;
const TIMER_DELETE: usize = 226;
const CLOCK_GETTIME: usize = 228;
const TGKILL: usize = 234;
const GETCPU: usize = 309;
const PROCESS_VM_READV: usize = 310;
pub const SECCOMP: usize = 317;

/// What a seccomp filter knows this processor's calls by.
pub const AUDIT_ARCHITECTURE: u32 = 0xc000_003e;
/// The runtime cannot do without `rt_sigaction`, `rt_sigprocmask`, `rt_sigreturn`, `getpid`, `gettid`, `futex`,
/// `clock_gettime` and `tgkill`.
pub const NEEDED_CALLS: &[u32] = &[13, 14, 15, 39, 186, 202, 228, 234];
/// It also makes these, and copes if they fail: the calls for files, memory, sockets, timers and its own ids.
pub const OPTIONAL_CALLS: &[u32] = &[
    0, 2, 3, 4, 9, 10, 11, 17, 21, 24, 25, 28, 41, 42, 44, 45, 47, 55, 98, 110, 131, 222, 223, 226, 257, 262, 269, 309,
    310,
];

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

/// Blocks or unblocks one signal, and says whether it was blocked.
pub fn set_blocked(signal: u32, is_blocked: bool) -> bool {
    const SIG_BLOCK: usize = 0;
    const SIG_UNBLOCK: usize = 1;
    let bit = 1 << (signal - 1);
    change_mask(if is_blocked { SIG_BLOCK } else { SIG_UNBLOCK }, bit) & bit != 0
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: usize,
    pub restorer: usize,
    pub blocked_signals: u64,
}

impl Action {
    /// The handler runs with every signal blocked, and system calls are restarted after it.
    pub fn on_signal_stack(handler: usize, restorer: extern "C" fn()) -> Self {
        const SIGINFO_RESTORER_ONSTACK_RESTART: usize = 0x1c00_0004;
        Self { handler, flags: SIGINFO_RESTORER_ONSTACK_RESTART, restorer: restorer as usize, blocked_signals: !0 }
    }
}

/// Returns the action that the signal had.
///
/// # Safety
/// The new action's handler takes a signal's three arguments, and its restorer returns from a signal.
pub unsafe fn exchange_action(signal: u32, mut new: Option<Action>) -> Action {
    let mut old = Action::default();
    // SAFETY: the kernel reads the one structure and writes the other.
    unsafe { call(RT_SIGACTION, [signal as usize, new.as_mut().map_or(0, at), at(&mut old), 8]) };
    old
}

/// The kernel's `stack_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignalStack {
    pub start: usize,
    flags: i32,
    bytes: usize,
}

impl SignalStack {
    pub const DISABLED: Self = Self { start: 0, flags: 2, bytes: 0 };

    pub fn new(start: usize, bytes: usize) -> Self {
        Self { start, flags: 0, bytes }
    }

    pub fn is_disabled(&self) -> bool {
        self.flags & Self::DISABLED.flags != 0
    }
}

/// Returns the signal stack that the thread had.
///
/// # Safety
/// Nothing else uses the new stack's memory for as long as the thread has it.
pub unsafe fn exchange_signal_stack(mut new: Option<SignalStack>) -> SignalStack {
    let mut old = SignalStack::DISABLED;
    // SAFETY: the kernel reads the one structure and writes the other.
    unsafe { call(SIGALTSTACK, [new.as_mut().map_or(0, at), at(&mut old)]) };
    old
}

/// The calling thread's clocks that advance by a whole tick of the scheduler whenever one finds it running: anywhere,
/// and outside the kernel.
const TICK_CLOCKS: [isize; 2] = [-4, -3];

/// In nanoseconds: the thread's whole CPU time, and its user time.
pub fn cpu_time_by_ticks() -> [u64; 2] {
    TICK_CLOCKS.map(|clock| {
        let mut time = [0u64; 2];
        // SAFETY: the kernel writes a `struct timespec`.
        unsafe { call(CLOCK_GETTIME, [clock as usize, at(&mut time)]) };
        time[0] * 1_000_000_000 + time[1]
    })
}

/// Makes a timer that sends a signal to the calling thread, which is `tid`. Returns its id.
pub fn create_thread_timer(tid: u32, signal: u32) -> Option<u32> {
    const SIGEV_THREAD_ID: u32 = 4;
    let (mut event, mut id) = ([0u32; 16], 0u32);
    event[2..5].copy_from_slice(&[signal, SIGEV_THREAD_ID, tid]);
    // SAFETY: the kernel reads a `struct sigevent`, and writes the id.
    (unsafe { call(TIMER_CREATE, [TICK_CLOCKS[0] as usize, at(&mut event), at(&mut id)]) } == 0).then_some(id)
}

pub fn fire_at_every_tick(timer: u32) {
    const LESS_THAN_A_TICK: [u64; 2] = [0, 500_000];
    // SAFETY: the kernel reads a `struct itimerspec`.
    unsafe { call(TIMER_SETTIME, [timer as usize, 0, at(&mut [LESS_THAN_A_TICK; 2]), 0]) };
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
    // SAFETY: by the caller's word.
    copy_pieces(tid, &[[from as u64, len as u64]], unsafe { core::slice::from_raw_parts_mut(to, len) })
}

/// Copies the `pieces`, each an address and a length, up to the first that cannot be read. Returns how many bytes that was.
pub fn copy_pieces(tid: u32, pieces: &[[u64; 2]], bytes: &mut [u8]) -> usize {
    let (mut local, remote) =
        ([bytes.as_mut_ptr().expose_provenance(), bytes.len()], pieces.as_ptr().expose_provenance());
    // SAFETY: the kernel writes only to `bytes`.
    unsafe { call(PROCESS_VM_READV, [tid as usize, at(&mut local), 1, remote, pieces.len()]).max(0) as usize }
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
    usage_of(RUSAGE_THREAD)
}

pub fn process_usage() -> Usage {
    const RUSAGE_SELF: usize = 0;
    usage_of(RUSAGE_SELF)
}

fn usage_of(who: usize) -> Usage {
    let mut usage = [0u64; 18];
    // SAFETY: that is the size of `struct rusage`.
    unsafe { call(GETRUSAGE, [who, at(&mut usage)]) };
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
