//! Starts the program and stands in for it: signals go on to it, and we end as it ended.

mod program;
mod shelter;
mod signals;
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
use omnitrace_apis::Switches;
use omnitrace_events::job::{HANDOVER_VARIABLE, is_launching_program};
use omnitrace_events::{Note, handshake};
use omnitrace_sampling::now;
use omnitrace_sampling::perf::Rings;
use omnitrace_settings::Settings;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

const GAINS_PRIVILEGES: &str = "The program is setuid or has capabilities, so the kernel lets us neither probe nor \
    sample it; trace a copy of its file.";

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
    let mut supervisor = match place {
        // SAFETY: nothing above has started a thread.
        Some(_) => unsafe { supervisor.shelter() }.context("cannot start the rank's recorder")?,
        None => supervisor,
    };
    let rings = match Rings::open(&sampling.request) {
        Err(error) if sampling.needs_perf() => return Err(error.context("cannot sample on overflow")),
        rings => rings,
    };
    let timer_coverage = sampling.timer_coverage(rings.as_ref().ok());
    let switches = setup::switches(settings);
    let is_preloaded =
        (source.is_some() || timer_coverage != 0 || switches != Switches::NONE) && !program.refuses_runtime();
    let timer_period_ns = sampling.period_ns().unwrap_or(0);
    let service = is_preloaded.then(Service::listen).transpose()?;
    command.envs(service.as_ref().map(|service| (handshake::VARIABLE, service.address())));

    let mut session = Session::prepare(settings, program.name(), place.as_ref(), sampling, service, source)?;
    let mut unpacked = is_preloaded.then(|| runtime.unpack(Some(&session.folder.top))).transpose()?;
    if let Some(unpacked) = &unpacked {
        setup::preload(&unpacked.library, &mut command);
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
    session.notes.extend(notes_on_untraceable_apis(&program.path, true, switches));
    session.notes.extend(setup::rocm_note(settings));
    session.notes.extend(program.gains_privileges().then(|| Note::remark(GAINS_PRIVILEGES)));

    let start = now();
    let pid = supervisor.launch(&mut command).map_err(|error| program.explain(error))?;
    // From here on, whatever goes wrong with us, the program runs on and decides our exit status.
    let recording = session
        .start(pid, start, rings, false)
        .inspect_err(|error| say(&format!("omnitrace: the program runs untraced: {error:#}\n")));
    let status = std::thread::scope(|scope| {
        let ender = recording.ok().map(|recording| {
            let ender = recording.ender.clone();
            scope.spawn(|| {
                let has_survivors = recording.finish_when_ended();
                unpacked.iter_mut().filter(|_| has_survivors).for_each(|unpacked| unpacked.keep_if_in_output());
            });
            ender
        });
        let status = supervisor.wait(pid);
        ender.inspect(|ender| drop(ender.send(Ending::Exited(status.as_ref().ok().copied()))));
        status
    });
    status.context("cannot wait for the program")
}
