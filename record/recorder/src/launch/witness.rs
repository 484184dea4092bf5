//! An idle process beside the program, which shows whether a signal was for us alone.
//!
//! A signal does not say whether it was sent to one process, to the group (Ctrl-C) or to every process of a job
//! (Slurm). If the witness got it too then so did the program, and passing it on would deliver it twice.

use super::signals::{self, Delivery, Inbox};
use rustix::process::{Pid, WaitOptions, waitpid};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// So that `pkill omnitrace` does not hit it and pass for a signal to all.
const NAME: &std::ffi::CStr = c"signal-witness";

pub struct Witness {
    pid: i32,
    parent: u32,
    line: UnixStream,
    /// An answer that was too late comes ahead of the next.
    unanswered: usize,
}

unsafe extern "C" {
    static program_invocation_name: *mut u8;
}

impl Witness {
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn spawn(inbox: &Inbox) -> io::Result<Self> {
        let (line, far_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(Duration::from_secs(1)))?;
        // SAFETY: with one thread, the child may do anything.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(line);
                // SAFETY: this process only answers from now on.
                unsafe { rename() };
                let _ = answer(inbox, far_end);
                // SAFETY: it only ends this process.
                unsafe { libc::_exit(0) }
            }
            pid => Ok(Self { pid, parent: std::process::id(), line, unanswered: 0 }),
        }
    }

    /// What it has received since it was last asked.
    pub fn testimony(&mut self) -> Vec<Delivery> {
        self.unanswered += usize::from(self.line.write_all(&[0]).is_ok());
        let (mut deliveries, mut words) = (Vec::new(), [0u32; 2]);
        while self.unanswered > 0 && self.line.read_exact(bytemuck::cast_slice_mut(&mut words)).is_ok() {
            match words {
                [0, _] => self.unanswered -= 1,
                [signal, sender] => deliveries.push(Delivery { signal: signal as i32, sender }),
            }
        }
        deliveries
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if self.parent == std::process::id() {
            signals::send(self.pid as u32, libc::SIGKILL);
            let _ = waitpid(Pid::from_raw(self.pid), WaitOptions::empty());
        }
    }
}

/// # Safety
///
/// Nothing may read the process's arguments meanwhile, or afterwards.
unsafe fn rename() {
    let _ = rustix::thread::set_name(NAME);
    let len: usize = std::env::args_os().map(|word| word.len() + 1).sum();
    // SAFETY: the arguments lie one after the other from the first, and this process does not read them again.
    let arguments = unsafe { std::slice::from_raw_parts_mut(program_invocation_name, len - 1) };
    arguments.iter_mut().zip(NAME.to_bytes().iter().chain(std::iter::repeat(&0))).for_each(|(to, from)| *to = *from);
}

/// Returns when the recorder is gone.
fn answer(inbox: &Inbox, mut line: UnixStream) -> io::Result<()> {
    loop {
        line.read_exact(&mut [0])?;
        let deliveries = std::iter::from_fn(|| inbox.take()).map(|delivery| [delivery.signal as u32, delivery.sender]);
        line.write_all(bytemuck::cast_slice(&deliveries.chain([[0; 2]]).collect::<Vec<_>>()))?;
    }
}
