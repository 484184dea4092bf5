//! Waits for the program, and meanwhile passes on the signals that were meant for it.

use super::signals::{self, Delivery, Inbox, Inheritance};
use super::stand_in::{RELEASE, Side, StandIn, split};
use super::witness::Witness;
use omnitrace_events::Task;
use omnitrace_sampling::procfs::State;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitOptions, getpgid, getpgrp, waitpid};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// How long a sender that signals a job's processes one by one is given to reach the witness.
const GRACE: Duration = Duration::from_millis(50);

const STOPS_FROM_TERMINAL: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub struct Supervisor {
    pub inbox: Inbox,
    inheritance: Inheritance,
    witness: Witness,
    /// `Some` in a recorder.
    pub stand_in: Option<StandIn>,
}

impl Supervisor {
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn new() -> io::Result<Self> {
        let (inbox, inheritance) = Inbox::open()?;
        // SAFETY: the caller has no other thread.
        let witness = unsafe { Witness::spawn(&inbox) }?;
        Ok(Self { witness, inbox, inheritance, stand_in: None })
    }

    /// Returns in a child, which is to record the program, while this process stands in for both and ends as they do.
    ///
    /// # Safety
    ///
    /// No other thread may be running.
    pub unsafe fn split(mut self, is_rank: bool) -> io::Result<Self> {
        // SAFETY: the caller has no other thread.
        match unsafe { split(is_rank) }? {
            Side::Recorder(stand_in) => Ok(Self { stand_in: Some(stand_in), ..self }),
            Side::StandIn { recorder, program, line } => {
                let status = self.supervise(recorder, program.unwrap_or(recorder), Some(&line))?;
                drop(self);
                signals::end_like(status)
            }
        }
    }

    /// The program gets our terminal, streams, process group and signal dispositions as we got them.
    pub fn launch(&mut self, command: &mut Command) -> io::Result<u32> {
        let inheritance = self.inheritance;
        // What came before now did not reach the program, and has to be passed on.
        self.witness.testimony();
        // SAFETY: `restore` makes only calls that are safe after `fork`.
        unsafe {
            command.pre_exec(move || {
                inheritance.restore();
                Ok(())
            })
        };
        let pid = command.spawn()?.id();
        self.stand_in.iter_mut().for_each(|stand_in| stand_in.tell_of(pid));
        Ok(pid)
    }

    pub fn wait(&mut self, pid: u32) -> io::Result<ExitStatus> {
        match &mut self.stand_in {
            Some(stand_in) => stand_in.wait(&self.inbox),
            None => self.supervise(pid, pid, None),
        }
    }

    /// Waits for `child`, and passes signals on to `pid`. A child that is a recorder tells of the program on the `line`.
    fn supervise(&mut self, child: u32, pid: u32, mut line: Option<&UnixStream>) -> io::Result<ExitStatus> {
        let mut held: Vec<(Instant, Delivery)> = Vec::new();
        let mut witnessed: Vec<(Instant, Delivery)> = Vec::new();
        let mut is_asked_to_stop = false;
        loop {
            let due =
                held.first().and_then(|(since, _)| Timespec::try_from(GRACE.saturating_sub(since.elapsed())).ok());
            let sources = [self.inbox.as_fd()].into_iter().chain(line.map(AsFd::as_fd));
            let mut watched = Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
            rustix::io::retry_on_intr(|| poll(&mut watched, due.as_ref()))?;
            let (has_news, mut news) = (watched.get(1).is_some_and(|line| !line.revents().is_empty()), [0]);
            let mut stop = None;
            match line.filter(|_| has_news).map(|mut line| line.read_exact(&mut news)) {
                Some(Ok(())) if news == [RELEASE] => return Ok(ExitStatus::default()),
                // The program may have been continued since.
                Some(Ok(())) if State::of(Task::main_thread(pid)).is_some_and(|state| state.is_stopped()) => {
                    stop = Some(i32::from(news[0]));
                }
                Some(Err(_)) => line = None,
                _ => {}
            }
            let asked_at = Instant::now();
            let is_due = |(since, _): &&(Instant, Delivery)| *since + GRACE <= asked_at;
            let testimony = held.first().filter(is_due).map(|_| self.witness.testimony());
            while let Some(delivery) = self.inbox.take() {
                is_asked_to_stop = STOPS_FROM_TERMINAL.contains(&delivery.signal)
                    || is_asked_to_stop && delivery.signal != libc::SIGCONT;
                // Our own writes cause SIGPIPE and SIGXFSZ.
                if delivery.signal != libc::SIGCHLD && delivery.sender != std::process::id() {
                    held.push((Instant::now(), delivery));
                }
            }
            // It may tell of signals that came while we waited for it, so it must not seem older than those.
            witnessed.extend(testimony.into_iter().flatten().map(|seen| (Instant::now(), seen)));
            if let Some((_, status)) =
                waitpid(Pid::from_raw(child as i32), WaitOptions::NOHANG | WaitOptions::UNTRACED)?
            {
                let Some(signal) = status.stopping_signal() else { return Ok(ExitStatus::from_raw(status.as_raw())) };
                stop = stop.or((child == pid).then_some(signal));
            }
            // The shell is waiting for us to stop. After a SIGSTOP for the program alone, nobody would continue us.
            if let Some(signal) = stop.filter(|signal| is_asked_to_stop || STOPS_FROM_TERMINAL.contains(signal)) {
                held.retain(|(_, delivery)| !STOPS_FROM_TERMINAL.contains(&delivery.signal));
                signals::suffer(signal);
            }
            while let Some(&(since, delivery)) = held.first().filter(is_due) {
                held.remove(0);
                witnessed.retain(|(when, _)| *when >= since);
                let is_in_our_group = getpgid(Pid::from_raw(pid as i32)) == Ok(getpgrp());
                if !(is_in_our_group && witnessed.iter().any(|(_, seen)| *seen == delivery)) {
                    signals::send(pid, delivery.signal);
                }
            }
        }
    }
}
