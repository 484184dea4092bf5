//! Keeps a rank's recorder out of the way of its launcher.
//!
//! When one rank aborts, a launcher kills the process group of every other, and with it what their recorders have yet
//! to write. The process that the launcher started cannot leave its group. So it stays behind to pass on signals, and
//! its child records from a group of its own, with the program as its child in the first group.

use super::signals::{self, Inbox};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, setpgid, waitid, waitpid};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub enum Side {
    /// The launcher's child. `program` is `None` if it could not be started.
    StandIn {
        recorder: u32,
        program: Option<u32>,
        line: UnixStream,
    },
    Recorder(Shelter),
}

pub struct Shelter {
    /// To the stand-in.
    line: UnixStream,
    program: Option<Pid>,
}

/// # Safety
///
/// No other thread may be running.
pub unsafe fn split() -> io::Result<Side> {
    let (mut line, far_end) = UnixStream::pair()?;
    // SAFETY: with one thread, the child may do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(Side::Recorder(Shelter { line: far_end, program: None })),
        recorder => {
            drop(far_end);
            let mut pid = [0; 4];
            let program = line.read_exact(&mut pid).ok().map(|()| u32::from_ne_bytes(pid));
            Ok(Side::StandIn { recorder: recorder as u32, program, line })
        }
    }
}

impl Shelter {
    /// The program has been started.
    pub fn enter(&mut self, program: u32) {
        self.program = Pid::from_raw(program as i32);
        let _ = setpgid(None, None);
        let _ = self.line.write_all(&program.to_ne_bytes());
    }

    /// The program keeps its pid until this is dropped, as the stand-in may still send signals there.
    pub fn wait(&self, inbox: &Inbox) -> io::Result<ExitStatus> {
        let program = self.program.expect("the program has been started");
        let mut options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        loop {
            if let Some(ended) = waitid(WaitId::Pid(program), options)? {
                let raw = ended.exit_status().map(|code| code << 8).or(ended.terminating_signal());
                return Ok(ExitStatus::from_raw(raw.unwrap_or(0)));
            }
            let mut watched = [PollFd::new(inbox, PollFlags::IN), PollFd::new(&self.line, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            while inbox.take().is_some() {}
            // Only SIGKILL ends the stand-in first, and that was meant for the rank.
            if !watched[1].revents().is_empty() {
                signals::send(program.as_raw_pid() as u32, libc::SIGKILL);
                options.remove(WaitIdOptions::NOHANG);
            }
        }
    }
}

impl Drop for Shelter {
    fn drop(&mut self) {
        self.program.map(|program| waitpid(Some(program), WaitOptions::NOHANG));
    }
}
