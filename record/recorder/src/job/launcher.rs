//! Runs `mpirun` or `srun`. The ranks are recorded, and the launcher is not.

use super::{end_jobs, offer};
use crate::control::Control;
use crate::launch::{Program, Supervisor};
use crate::output::OutputFolder;
use crate::setup::{Runtime, preload};
use crate::summary::say;
use anyhow::{Context, Result};
use omnitrace_analysis::printable;
use omnitrace_settings::Settings;
use std::process::{Command, ExitStatus};

pub fn run_launcher(
    program: &Program,
    mut command: Command,
    mut supervisor: Supervisor,
    settings: &Settings,
    runtime: &Runtime,
) -> Result<ExitStatus> {
    let control = Control::new(settings, None)?;
    let folder = OutputFolder::create(settings, program.name())?;
    let unpacked = runtime.unpack_for_job(&folder.top)?;
    preload(&unpacked.library, &mut command);
    let offer = offer(&mut command, settings, &folder.top, false)?;
    // There is nothing to switch here, but an order that comes before a rank has started must reach it too.
    if let Some(mut control @ Control::Remote(_)) = control {
        control.pass_on_to(&offer);
        control.spawn(std::process::id(), omnitrace_sampling::now(), |_| {})?;
    }
    let pid = supervisor.launch(&mut command).map_err(|error| program.explain(error))?;
    let status = supervisor.wait(pid).context("cannot wait for the program")?;

    let rosters = offer.rosters();
    if rosters.is_empty() {
        let launcher = printable(&program.name().to_string_lossy(), usize::MAX);
        say(&format!(
            "omnitrace: no rank was recorded. If {launcher} started any, they are static programs or did not get its \
             environment; put this command after {launcher}'s options instead.\n"
        ));
    }
    end_jobs(&rosters, &folder, settings, &[]);
    Ok(status)
}
