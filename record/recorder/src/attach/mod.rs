//! Records a process that is already running, and leaves it running.

mod refusal;
mod signal_frames;
mod target;

use crate::launch::Inbox;
use crate::plans::{PlanSource, Service};
use crate::session::Session;
use crate::setup::{Runtime, Sampling, Width, keep_sensor_locks_private};
use crate::summary::say;
use anyhow::{Context, Result, ensure};
use omnitrace_capture::{find_interpreter, running_thread};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_events::{Note, attach};
use omnitrace_sampling::now;
use omnitrace_sampling::perf::{Rings, cpus_of};
use omnitrace_sampling::procfs::{descendants_of, running_threads};
use omnitrace_settings::Settings;
use refusal::explain;
use target::Target;

const LATE_START: &str = "Attached late: calls that had already begun have no slices, and its other processes get \
    samples but no probes, unless it forks them from now on. MPI, OpenMP, HIP, HSA, ROCTx and CUDA calls cannot be traced after a late start.";

/// Records until the process ends, the duration is over, or we are told to end.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn attach(pid: u32, settings: &Settings, runtime: &Runtime, source: Option<PlanSource>) -> Result<()> {
    // SAFETY: the caller has no other thread.
    unsafe { keep_sensor_locks_private(None) };
    record(pid, settings, runtime, source).with_context(|| format!("cannot attach to process {pid}"))
}

fn record(pid: u32, settings: &Settings, runtime: &Runtime, source: Option<PlanSource>) -> Result<()> {
    let (signals, _) = Inbox::open()?;
    let live = running_thread(pid).unwrap_or(pid);
    let program = std::fs::read_link(format!("/proc/{live}/exe")).map_err(|error| explain(pid, error))?;
    ensure!(pid != std::process::id(), "that is this command itself");
    let (mut target, mut service) = (None, None);
    let mut sampling = Sampling::new(settings, Width::Threads(running_threads(pid).min(cpus_of(live).len())))?;
    // Its threads have no timers in which to read their own Python frames.
    sampling.request.wakes_at_each_sample =
        [live].into_iter().chain(descendants_of(pid)).any(|pid| find_interpreter(pid).is_some());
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
        signals.wait_while(settings.duration.map(|duration| duration.0), || {
            _waiter = recording.endings.try_recv().ok();
            is_there(pid) && _waiter.is_none()
        });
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
