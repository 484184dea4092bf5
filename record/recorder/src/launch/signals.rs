//! The C library's signal calls. Signals are plain numbers here, because the real-time ones have no names.

use libc::{c_int, sigset_t};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::fs::File;
use std::io::{self, Read};
use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr::null;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

static WAS_PIPE_IGNORED: AtomicBool = AtomicBool::new(false);
/// A bit for each standard stream that was closed.
static CLOSED_STREAMS: AtomicU8 = AtomicU8::new(0);

/// Before `main`, Rust ignores SIGPIPE and opens /dev/null for closed streams. The program must inherit neither.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITANCE: extern "C" fn() = {
    extern "C" fn note() {
        WAS_PIPE_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
        // SAFETY: asking for a descriptor's flags changes nothing.
        let closed = (0..3).filter(|&stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0);
        CLOSED_STREAMS.store(closed.map(|stream| 1 << stream).sum(), Relaxed);
    }
    note
};

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, which the call only fills in.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither disposition runs any code of ours.
    unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeroes are the empty set, and a number that is no signal is refused.
    unsafe {
        let mut set = zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

/// The state that we were started in, which the program is to start in too.
#[derive(Clone, Copy)]
pub struct Inheritance {
    mask: sigset_t,
    is_child_signal_ignored: bool,
}

impl Inheritance {
    /// Safe between `fork` and `exec`.
    pub fn restore(&self) {
        set_ignored(libc::SIGPIPE, WAS_PIPE_IGNORED.load(Relaxed));
        set_ignored(libc::SIGCHLD, self.is_child_signal_ignored);
        change_mask(libc::SIG_SETMASK, &self.mask);
        omnitrace_sampling::restore_descriptor_limit();
        for stream in (0..3).filter(|stream| CLOSED_STREAMS.load(Relaxed) & 1 << stream != 0) {
            // SAFETY: it is the /dev/null that Rust opened, in a process that is about to be replaced.
            unsafe { libc::close(stream) };
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub signal: c_int,
    /// Zero for the kernel.
    pub sender: u32,
}

/// Receives, as data, every signal that another process may send.
pub struct Inbox(File);

impl Inbox {
    /// Must come before the first thread is started, for all of them to block those signals.
    pub fn open() -> io::Result<(Self, Inheritance)> {
        let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];
        let received = set_of((1..=libc::SIGRTMAX()).filter(|signal| !faults.contains(signal)));
        let inheritance = Inheritance {
            mask: change_mask(libc::SIG_BLOCK, &received),
            is_child_signal_ignored: is_ignored(libc::SIGCHLD),
        };
        set_ignored(libc::SIGCHLD, false);
        // SAFETY: the set is valid, and a result that is not negative is a new descriptor.
        unsafe {
            let descriptor = libc::signalfd(-1, &received, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK);
            if descriptor < 0 {
                Err(io::Error::last_os_error())
            } else {
                Ok((Self(File::from_raw_fd(descriptor)), inheritance))
            }
        }
    }

    /// The next signal of whichever process is reading, if one is pending.
    pub fn take(&self) -> Option<Delivery> {
        let mut info = [0u32; size_of::<libc::signalfd_siginfo>() / 4];
        (&self.0).read_exact(bytemuck::cast_slice_mut(&mut info)).ok()?;
        Some(Delivery {
            signal: info[0] as c_int,
            sender: info[std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid) / 4],
        })
    }

    /// Waits until `goes_on` says no, the `duration` is over, or a signal tells us to end.
    pub fn wait_while(&self, duration: Option<Duration>, mut goes_on: impl FnMut() -> bool) {
        let start = Instant::now();
        let left = || duration.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
        let ends = |it: Delivery| [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&it.signal);
        while goes_on() && !left().is_zero() && !std::iter::from_fn(|| self.take()).any(ends) {
            let timeout = Timespec::try_from(left().min(Duration::from_millis(50))).ok();
            let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], timeout.as_ref());
        }
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn send(pid: u32, signal: c_int) {
    // SAFETY: it touches no memory.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Lets `signal` have its default effect on us. It returns if that is to stop, once we are continued.
pub fn suffer(signal: c_int) {
    set_ignored(signal, false);
    let mask = change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    // SAFETY: no handler is installed.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_SETMASK, &mask);
}

pub fn describe(signal: c_int) -> String {
    // SAFETY: the result is a string, which stays until this thread calls it again.
    unsafe { std::ffi::CStr::from_ptr(libc::strsignal(signal)) }.to_string_lossy().into_owned()
}

/// Ends this process with the same code, or by the same signal.
pub fn end_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core dump of ours would overwrite the program's.
        let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        suffer(signal);
    }
    end_now(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

/// Runs no destructors: a GPU vendor's library may still be starting on another thread, and would crash in them.
pub fn end_now(code: c_int) -> ! {
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: it touches no memory.
    unsafe { libc::_exit(code) }
}
