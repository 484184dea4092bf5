//! Splits the command into two processes: the recorder, whose child the program is, and a stand-in for both.
//!
//! Whoever started the command knows only the stand-in, which passes signals on and ends as the program does. So the
//! recorder can outlive it: to follow a daemon, or to finish a rank's trace after the launcher has killed the rank's
//! process group because another rank aborted.

use super::signals::{self, Inbox};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, set_parent_process_death_signal, setpgid, waitid, waitpid,
};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// The byte by which the recorder tells the stand-in to end well at once. Any other is a signal that has stopped the
/// program.
pub const RELEASE: u8 = 0;

pub enum Side {
    /// `program` is `None` if it could not be started.
    StandIn {
        recorder: u32,
        program: Option<u32>,
        line: UnixStream,
    },
    Recorder(StandIn),
}

/// The recorder's handle on its stand-in.
pub struct StandIn {
    line: UnixStream,
    is_rank: bool,
    program: Option<Pid>,
}

/// # Safety
///
/// No other thread may be running.
pub unsafe fn split(is_rank: bool) -> io::Result<Side> {
    let (mut line, far_end) = UnixStream::pair()?;
    // SAFETY: with one thread, the child may do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            // Outside a job, whoever kills the command means the recorder.
            set_parent_process_death_signal((!is_rank).then_some(Signal::KILL))?;
            Ok(Side::Recorder(StandIn { line: far_end, is_rank, program: None }))
        }
        recorder => {
            drop(far_end);
            let mut pid = [0; 4];
            let program = line.read_exact(&mut pid).ok().map(|()| u32::from_ne_bytes(pid));
            Ok(Side::StandIn { recorder: recorder as u32, program, line })
        }
    }
}

impl StandIn {
    /// The program has been started. A rank's recorder now leaves the process group that the launcher may kill.
    pub fn tell_of(&mut self, program: u32) {
        self.program = Pid::from_raw(program as i32);
        if self.is_rank {
            let _ = setpgid(None, None);
        }
        let _ = self.line.write_all(&program.to_ne_bytes());
    }

    /// The program keeps its pid until this is dropped, as the stand-in may still send signals there.
    pub fn wait(&mut self, inbox: &Inbox) -> io::Result<ExitStatus> {
        let program = self.program.expect("the program has been started");
        let mut is_stand_in_alive = true;
        loop {
            let options =
                WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
            if let Some(changed) = waitid(WaitId::Pid(program), options)? {
                if let Some(raw) = changed.exit_status().map(|code| code << 8).or(changed.terminating_signal()) {
                    return Ok(ExitStatus::from_raw(raw));
                }
                if let Some(signal) = changed.stopping_signal() {
                    waitid(WaitId::Pid(program), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG)?;
                    let _ = self.line.write_all(&[signal as u8]);
                }
            }
            let mut watched = [PollFd::new(inbox, PollFlags::IN), PollFd::new(&self.line, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut watched[..1 + usize::from(is_stand_in_alive)], None))?;
            while inbox.take().is_some() {}
            // Only SIGKILL ends the stand-in first, and in a job that was meant for the rank.
            if !watched[1].revents().is_empty() {
                is_stand_in_alive = false;
                if self.is_rank {
                    signals::send(program.as_raw_pid() as u32, libc::SIGKILL);
                }
            }
        }
    }

    /// Has the command return while this process goes on. Returns once it has.
    pub fn release(&mut self) {
        let _ = set_parent_process_death_signal(None);
        let _ = self.line.write_all(&[RELEASE]).and_then(|()| self.line.read(&mut [0]));
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.program.map(|program| waitpid(Some(program), WaitOptions::NOHANG));
    }
}
