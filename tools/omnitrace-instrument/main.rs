//! Puts probes in a program: in memory as it runs, or in a copy of its file.

mod lists;
mod rewrite;

use anyhow::{Context, Result, ensure};
use omnitrace_elf::{Image, MappedFile};
use omnitrace_recorder::{PlanSource, Program, attach, end_like, record};
use omnitrace_settings::{Invocation, Tool};
use std::path::Path;

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Instrument, instrument)
}

fn instrument(Invocation { settings, mut operands }: Invocation) -> Result<()> {
    if let Some(pid) = settings.pid {
        let is_for_files =
            settings.rewritten.is_some() || settings.simulate || settings.fatal_skips || lists::any_to_print(&settings);
        ensure!(
            !is_for_files,
            "-o, --simulate, --error and --print-* work on a file, not with --pid; name the program instead"
        );
        // SAFETY: no thread has been started.
        return unsafe { attach(pid, &settings, omnitrace::RUNTIME, Some(PlanSource::planning(&settings))) };
    }
    // A file to read needs no `./`, as one to run does.
    let is_read_only =
        settings.rewritten.is_some() || settings.simulate || operands[0].to_string_lossy().contains(".so");
    if is_read_only && Path::new(&operands[0]).is_file() {
        operands[0] = Path::new(".").join(&operands[0]).into();
    }
    let program = Program::find(operands)?;
    if let Some(output) = &settings.rewritten {
        return rewrite::rewrite(&program.path, output, &settings);
    }
    let is_rehearsed = settings.simulate || settings.fatal_skips || lists::any_to_print(&settings);
    let is_library =
        check(&program, is_rehearsed).with_context(|| format!("cannot instrument {}", program.path.display()))?;
    let source = PlanSource::planning(&settings);
    let runs_nothing = settings.simulate || is_library;
    if runs_nothing || is_rehearsed {
        source.rehearse(&program.path)?;
        let inventories = source.take_inventories();
        lists::check_skips(&inventories, &settings)?;
        lists::print(&inventories, &settings)?;
        if runs_nothing {
            return lists::write(&inventories, &settings, program.name());
        }
    }
    // SAFETY: the planner has joined its threads.
    end_like(unsafe { record(&program, &settings, omnitrace::RUNTIME, Some(source)) }?)
}

/// Refuses what cannot take probes, and says whether the file is a library. For a script, its interpreter takes them.
fn check(program: &Program, is_rehearsed: bool) -> Result<bool> {
    let file = MappedFile::open(&program.path)?;
    ensure!(
        !program.gains_privileges(),
        "it is setuid or has capabilities, so the loader will not load the library that runs the probes; trace a copy of the file, which has neither"
    );
    if file.starts_with(b"#!") {
        return Ok(false);
    }
    let image = Image::parse(&file)?;
    omnitrace_instrument::check_supported(&image)?;
    if image.is_loader() {
        ensure!(!is_rehearsed, "it is the dynamic loader; for --simulate and --print-*, name the program itself");
        return Ok(false);
    }
    ensure!(
        image.is_executable() || is_rehearsed || program.words.len() == 1,
        "it is a shared library, which cannot be run with arguments; run a program that loads it"
    );
    Ok(!image.is_executable())
}
