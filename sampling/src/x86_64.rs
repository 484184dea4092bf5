//! Everything in the sampler that is specific to the processor.

use framehop::x86_64::UnwindRegsX86_64;
use framehop::{FrameAddress, Unwinder as _};
use omnitrace_elf::SharedBytes;
use omnitrace_log::Registers;
use perf_event_open_sys::bindings::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};

pub use framehop::x86_64::{CacheX86_64 as RuleCache, UnwinderX86_64 as Unwinder};

/// The caller's registers by the unwind tables, or `None` in a thread's first frame.
pub fn by_tables(
    unwinder: &Unwinder<SharedBytes>,
    cache: &mut RuleCache,
    address: FrameAddress,
    registers: Registers,
    read: &mut impl FnMut(u64) -> Result<u64, ()>,
) -> Result<Option<Registers>, ()> {
    let mut all = UnwindRegsX86_64::new(address.address(), registers.sp, registers.bp);
    let caller = unwinder.unwind_frame(address, &mut all, cache, read).map_err(drop)?;
    Ok(caller.map(|_| Registers { ip: all.ip(), sp: all.sp(), bp: all.bp() }))
}

/// The registers that unwinding needs.
pub const PERF_REGISTERS: u64 = 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP;

/// From the values of [`PERF_REGISTERS`], in the kernel's order.
pub fn registers_from_perf([bp, sp, ip]: [u64; 3]) -> Registers {
    Registers { ip, sp, bp }
}

/// What a signal interrupted, from the `ucontext_t` at `context`.
pub fn interrupted_registers(context: u64, mut read: impl FnMut(u64) -> Result<u64, ()>) -> Result<Registers, ()> {
    let general = context.wrapping_add(std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64);
    let mut register = |index: i32| read(general.wrapping_add(8 * index as u64));
    Ok(Registers { ip: register(libc::REG_RIP)?, sp: register(libc::REG_RSP)?, bp: register(libc::REG_RBP)? })
}

/// What `ret` would make of the registers.
pub fn after_return(registers: Registers, mut read: impl FnMut(u64) -> Result<u64, ()>) -> Result<Registers, ()> {
    Ok(Registers { ip: read(registers.sp)?, sp: registers.sp.wrapping_add(8), ..registers })
}

/// The caller's registers, for code that keeps a frame pointer.
pub fn by_frame_pointer(registers: Registers, mut read: impl FnMut(u64) -> Result<u64, ()>) -> Result<Registers, ()> {
    let frame = Some(registers.bp).filter(|&frame| (registers.sp..1 << 63).contains(&frame)).ok_or(())?;
    Ok(Registers { ip: read(frame + 8)?, sp: frame + 16, bp: read(frame)? })
}

/// The caller's registers, for one of CPython's trampolines. It pushes one word and makes a call. From 3.13 on, that word may
/// be the frame pointer.
pub fn after_trampoline(
    mut registers: Registers,
    is_in_call: bool,
    mut read: impl FnMut(u64) -> Result<u64, ()>,
) -> Result<Registers, ()> {
    if is_in_call || registers.sp.is_multiple_of(16) {
        registers.bp = if registers.bp == registers.sp { read(registers.sp)? } else { registers.bp };
        registers.sp = registers.sp.wrapping_add(8);
    }
    after_return(registers, read)
}

/// Where in `bytes`, which start at `address`, glibc's control block of a thread is. It is aligned to a cache line, and
/// starts with its own address, that of a table and its own again. Its sixth word is the stack protector's canary, whose
/// first byte is zero.
pub fn thread_control_block_in(address: u64, bytes: &[u8]) -> Option<usize> {
    let skipped = (address.wrapping_neg() % 64) as usize;
    let is_block = |&(index, line): &(usize, &[u8; 64])| {
        let (own, words) = (address.wrapping_add((skipped + 64 * index) as u64), line.as_chunks::<8>().0);
        let word = |index: usize| u64::from_le_bytes(words[index]);
        word(0) == own && word(2) == own && word(1) != own && word(5) != 0 && word(5) as u8 == 0
    };
    bytes.get(skipped..)?.as_chunks().0.iter().enumerate().find(is_block).map(|(index, _)| skipped + 64 * index)
}

/// Not zero, which would pass for the end of the stack.
pub const UNKNOWN_FRAME_POINTER: u64 = 1;

pub fn direct_call_displacement([opcode, displacement @ ..]: [u8; 5]) -> Option<i64> {
    (opcode == 0xe8).then(|| i32::from_le_bytes(displacement).into())
}

pub fn ends_with_indirect_call(code: [u8; 7]) -> bool {
    code.windows(2).any(|pair| pair[0] == 0xff && pair[1] >> 3 & 7 == 2)
}

/// What a thread that is blocked in this system call is waiting for.
pub fn reason_for_waiting(system_call: Option<i64>) -> &'static str {
    use libc::*;
    #[allow(non_upper_case_globals, reason = "the C library's own spelling")]
    match system_call.unwrap_or(-1) {
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => "[waiting: lock]",
        SYS_nanosleep | SYS_clock_nanosleep | SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => "[waiting: sleep]",
        SYS_wait4 | SYS_waitid | SYS_vfork => "[waiting: child]",
        SYS_read | SYS_write | SYS_readv | SYS_writev | SYS_pread64 | SYS_pwrite64 | SYS_preadv | SYS_pwritev
        | SYS_openat | SYS_fsync | SYS_fdatasync | SYS_poll | SYS_ppoll | SYS_select | SYS_pselect6
        | SYS_epoll_wait | SYS_epoll_pwait | SYS_accept | SYS_accept4 | SYS_connect | SYS_recvfrom | SYS_recvmsg
        | SYS_sendto | SYS_sendmsg | SYS_sendfile | SYS_splice | SYS_io_getevents | SYS_io_uring_enter => {
            "[waiting: I/O]"
        }
        _ => "[waiting]",
    }
}

/// On AMD's processors the kernel maps `cache-references` and `cache-misses` to the L2.
pub fn are_generic_cache_events_of_level_2() -> bool {
    let vendor = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes();
    [b"Auth", b"Hygo"].contains(&&vendor)
}
