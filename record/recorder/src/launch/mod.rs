//! Starts the program and stands in for it: signals go on to it, and we end as it ended.

mod daemons;
mod program;
mod signals;
mod stand_in;
mod supervisor;
mod witness;

pub use program::Program;
pub use signals::{Inbox, describe as describe_signal, end_like, end_now};
pub use supervisor::Supervisor;

use crate::job::{self, Place};
use crate::plans::{PlanSource, Service, notes_on_untraceable_apis};
use crate::session::{Ending, Session};
use crate::setup::{self, Runtime, Sampling, Width};
use crate::summary::say;
use anyhow::{Context, Result};
use daemons::{Daemons, go_into_background};
use omnitrace_apis::{Switch, Switches};
use omnitrace_elf::MappedFile;
use omnitrace_events::job::{HANDOVER_VARIABLE, is_launching_program};
use omnitrace_events::{Note, handshake};
use omnitrace_sampling::now;
use omnitrace_sampling::perf::Rings;
use omnitrace_settings::Settings;
use stand_in::StandIn;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const GAINS_PRIVILEGES: &str = "The program is setuid or has capabilities, so the kernel lets us neither probe nor \
    sample it; trace a copy of its file.";
const IN_OTHER_TREE: &str = "Not recorded: the container, which Docker's daemon starts and this command does not. Put \
    this command inside the container, or attach to the container's process with -p.";

/// Runs the program to its end and records it. Without a `source` nothing gets probes.
///
/// # Safety
///
/// No other thread may be running.
pub unsafe fn record(
    program: &Program,
    settings: &Settings,
    runtime: &Runtime,
    source: Option<PlanSource>,
) -> Result<ExitStatus> {
    program.check_runnable()?;
    // SAFETY: the caller has no other thread.
    let supervisor = unsafe { Supervisor::new() }.context("cannot set up the handling of signals")?;
    let mut command = program.command();
    command.envs(settings.sources.exports.iter().cloned());
    let place = Place::find();
    let sampling =
        Sampling::new(settings, Width::Ranks(place.as_ref().and_then(|place| place.rank.count).unwrap_or(1)))?;
    if is_launching_program(program.name().as_encoded_bytes()) {
        return job::run_launcher(program, command, supervisor, settings, runtime);
    }
    // SAFETY: nothing above has started a thread.
    unsafe { setup::keep_sensor_locks_private(Some(&mut command)) };
    let is_rank = place.is_some();
    // SAFETY: nothing above has started a thread.
    let mut supervisor = unsafe { supervisor.split(is_rank) }.context("cannot start the recorder")?;
    let rings = match Rings::open(&sampling.request) {
        Err(error) if sampling.needs_perf() => return Err(error.context("cannot sample on overflow")),
        rings => rings,
    };
    let timer_coverage = sampling.timer_coverage(rings.as_ref().ok());
    let mut switches = setup::switches(settings);
    if source.as_ref().is_some_and(|source| source.times_python) {
        switches = switches.with(Switch::PythonCalls);
    }
    let is_preloaded =
        (source.is_some() || timer_coverage != 0 || switches != Switches::NONE) && !program.refuses_runtime();
    let timer_period_ns = sampling.period_ns().unwrap_or(0);
    let service = is_preloaded.then(Service::listen).transpose()?;
    command.envs(service.as_ref().map(|service| (handshake::VARIABLE, service.address())));

    let mut session = Session::prepare(settings, program.name(), place.as_ref(), sampling, service, source)?;
    let mut unpacked = is_preloaded.then(|| runtime.unpack(Some(&session.folder.top))).transpose()?;
    if let Some(unpacked) = &unpacked {
        setup::preload(&unpacked.library, &mut command);
        session.runtime = Some(unpacked.library.clone());
        session.notes.extend(setup::offer_as_tool(&unpacked.library, switches, &mut command));
    }
    // One of several ranks starts no jobs of its own.
    if place.is_none_or(|place| place.rank.count == Some(1)) {
        session.keep_offer(job::offer(&mut command, settings, &session.folder.top, true)?);
    } else {
        command.env_remove(HANDOVER_VARIABLE);
    }
    session.memory.arena.header.timer_period_ns.store(timer_period_ns, Relaxed);
    session.memory.arena.header.timer_coverage.store(timer_coverage, Relaxed);
    switches.store(session.memory.arena.header);
    // A static program never tells the service of its file.
    if let (Ok(file), Ok(path)) = (MappedFile::open(&program.path), program.path.canonicalize()) {
        session.notes.extend(notes_on_untraceable_apis(&file, &path, true, switches));
    }
    session.notes.extend(setup::rocm_note(settings));
    session.notes.extend(program.gains_privileges().then(|| Note::remark(GAINS_PRIVILEGES)));
    session.notes.extend(program.hands_work_to_a_daemon().then(|| Note::remark(IN_OTHER_TREE)));

    let (start, memory) = (now(), session.memory);
    let pid = supervisor.launch(&mut command).map_err(|error| program.explain(error))?;
    // From here on, whatever goes wrong with us, the program runs on and decides our exit status.
    let recording = session
        .start(pid, start, rings, false)
        .inspect_err(|error| say(&format!("omnitrace: the program runs untraced: {error:#}\n")));
    let status = std::thread::scope(|scope| {
        let recording = recording.ok().map(|recording| {
            let (ender, trace) = (recording.ender.clone(), recording.trace.clone());
            let finisher = scope.spawn(|| {
                let has_survivors = recording.finish_when_ended();
                unpacked.iter_mut().filter(|_| has_survivors).for_each(|unpacked| unpacked.keep_if_in_output());
            });
            (ender, trace, finisher)
        });
        let status = supervisor.wait(pid);
        let Some((ender, trace, finisher)) = recording else { return status };
        let may_have_daemons = !is_rank && !finisher.is_finished() && status.as_ref().is_ok_and(ExitStatus::success);
        if let Some(mut daemons) = may_have_daemons.then(|| Daemons::find(pid, memory)).flatten() {
            say(&format!(
                "omnitrace: the program goes on in the background as process {}, and is recorded until it ends or until \
                 `kill {}`. The trace is then in {}\n",
                daemons.pids[0],
                std::process::id(),
                trace.display()
            ));
            go_into_background();
            supervisor.stand_in.iter_mut().for_each(StandIn::release);
            let elapsed = Duration::from_nanos(now().since(start));
            let left = settings.duration.map(|duration| duration.0.saturating_sub(elapsed));
            supervisor.inbox.wait_while(left, || !finisher.is_finished() && daemons.are_any_left());
        }
        drop(ender.send(Ending::Exited(status.as_ref().ok().copied())));
        status
    });
    status.context("cannot wait for the program")
}
