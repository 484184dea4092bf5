//! Records a process that is already running, and leaves it running.

mod ptrace;
mod refusal;
mod target;
mod transfers;

use crate::launch::Inbox;
use crate::plans::{PlanSource, Service};
use crate::session::{Ending, Session};
use crate::setup::{Runtime, Sampling, Width};
use crate::summary::say;
use anyhow::{Context, Result, ensure};
use omnitrace_capture::running_thread;
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::{Note, attach};
use omnitrace_sampling::now;
use omnitrace_sampling::perf::Rings;
use omnitrace_settings::Settings;
use refusal::explain;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use target::Target;

const LATE_START: &str = "Attached late: calls that had already begun have no slices, and programs that it starts get \
    samples but no probes. MPI, OpenMP, HIP, HSA, ROCTx and CUDA calls cannot be traced after a late start.";

/// Records until the process ends, the duration is over, or we are told to end. It must be called before any thread
/// is started.
pub fn attach(pid: u32, settings: &Settings, runtime: &Runtime, source: Option<PlanSource>) -> Result<()> {
    record(pid, settings, runtime, source).with_context(|| format!("cannot attach to process {pid}"))
}

fn record(pid: u32, settings: &Settings, runtime: &Runtime, source: Option<PlanSource>) -> Result<()> {
    let (signals, _) = Inbox::open()?;
    let live = running_thread(pid).unwrap_or(pid);
    let program = std::fs::read_link(format!("/proc/{live}/exe")).map_err(|error| explain(pid, error))?;
    ensure!(pid != std::process::id(), "that is this command itself");
    let (mut target, mut service) = (None, None);
    let sampling = Sampling::new(settings, Width::Threads(omnitrace_sampling::procfs::running_threads(pid)))?;
    if let Some(source) = &source {
        ensure!(live == pid, "its main thread has ended, so it cannot be given probes; `omnitrace-sample -p` works");
        omnitrace_instrument::check_supported(&Image::parse(&MappedFile::open(format!("/proc/{pid}/exe").as_ref())?)?)?;
        let (opened, listening) = (Target::open(pid, runtime)?, Service::listen()?);
        opened.load_runtime()?;
        // The thread that fetches the plans should not have to wait for the planner.
        source.warm_up(pid);
        target = Some((opened, listening.address()));
        service = Some(listening);
    }
    let (start, rings) = (now(), Rings::open_for_running(pid, &sampling.request));
    let rings = if target.is_none() || sampling.needs_perf() { Ok(rings?) } else { rings };
    let mut session =
        Session::prepare(settings, program.file_name().unwrap_or_default(), None, sampling, service, source)?;
    session.notes.extend(target.is_some().then(|| Note::remark(LATE_START)));
    let recording = session.start(pid, start, rings, true)?;

    let patched = target.iter().try_for_each(|(target, address)| {
        target.prepare(address).and_then(|()| target.step_with_all_stopped(attach::PATCH))
    });
    let mut _waiter = None;
    if patched.is_ok() {
        let until = settings.duration.map_or("Ctrl-C".to_owned(), |duration| format!("{:?} have passed", duration.0));
        say(&format!("omnitrace: recording process {pid} until {until}\n"));
        _waiter = wait(pid, &signals, settings.duration.map(|duration| duration.0), &recording.endings);
    }
    let restored = target
        .iter()
        .filter(|_| is_there(pid))
        .try_for_each(|(target, _)| target.step_with_all_stopped(attach::RESTORE));
    recording.finish(None);
    patched.and(restored.or_else(|error| {
        if is_there(pid) { Err(error.context("its probes are off, but its code is not restored")) } else { Ok(()) }
    }))
}

fn is_there(pid: u32) -> bool {
    running_thread(pid).is_some()
}

fn wait(pid: u32, signals: &Inbox, duration: Option<Duration>, endings: &Receiver<Ending>) -> Option<Ending> {
    let start = Instant::now();
    let left = || duration.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
    while is_there(pid) && !left().is_zero() {
        let _ = poll(
            &mut [PollFd::new(signals, PollFlags::IN)],
            Timespec::try_from(left().min(Duration::from_millis(50))).ok().as_ref(),
        );
        if std::iter::from_fn(|| signals.take())
            .any(|delivery| [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&delivery.signal))
        {
            return None;
        }
        if let Ok(ending) = endings.try_recv() {
            return Some(ending);
        }
    }
    None
}
