//! What the executables share.

use anyhow::{Context, Result, ensure};
use omnitrace_analysis::printable;
use omnitrace_elf::{Image, MappedFile};
use omnitrace_recorder::Program;
use omnitrace_settings::{Invocation, Settings, Tool};
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

pub static RUNTIME: &omnitrace_recorder::Runtime = &omnitrace_recorder::Runtime {
    preloaded: include_bytes!(concat!(env!("OUT_DIR"), "/libomnitrace-runtime.so")),
    rocprofiler_tool: include_bytes!(concat!(env!("OUT_DIR"), "/libomnitrace-rocprofiler.so")),
};

/// The settings in a program that was rewritten with `--env` or `-C`. What is wrong with the file is said later.
fn baked_in(program: &OsStr) -> Vec<u8> {
    let read = || {
        let file = MappedFile::open(&Program::find(vec![program.into()]).ok()?.path).ok()?;
        Some(omnitrace_instrument::embedded_settings(&Image::parse(&file).ok()?)?.to_vec())
    };
    read().unwrap_or_default()
}

/// Says which settings have no effect and, if asked, which are in force.
fn tell(settings: &Settings) {
    let level = if settings.debug { 2 } else { settings.verbose.0 };
    let listed = if level > 0 { settings.effective() } else { Vec::new() };
    let listed = listed.into_iter().filter(|setting| level > 1 || setting.origin.is_some()).map(|setting| {
        format!("{} = {} ({})", setting.name, setting.value, setting.origin.as_deref().unwrap_or("default"))
    });
    let lines = settings.sources.notes.iter().cloned().chain(listed);
    let text: String = lines.map(|line| format!("omnitrace: {}\n", printable(&line, usize::MAX))).collect();
    // In one piece, so that ranks do not mix. A closed stream changes nothing.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Becomes the command, and returns only why that failed.
fn become_command(words: Vec<OsString>, exports: &[(OsString, OsString)]) -> Result<()> {
    let program = Program::find(words)?;
    Err(program.explain(program.command().envs(exports.iter().cloned()).exec()))
}

/// `mpirun -n 2 ./app` with this command and its flags before `./app`.
fn become_launcher(settings: &Settings, is_program: impl Fn(&str) -> bool, mut words: Vec<OsString>) -> Result<()> {
    let at = words.iter().skip(1).position(|word| is_program(&word.to_string_lossy()));
    let at = 1 + at.context("--launcher matches none of the launcher's arguments; give it the program's name")?;
    let own = [std::env::current_exe()?.into()].into_iter().chain(settings.sources.flags.clone()).chain(["--".into()]);
    words.splice(at..at, own);
    become_command(words, &[])
}

fn dispatch(invocation: Invocation, work: impl FnOnce(Invocation) -> Result<()>) -> Result<()> {
    let Invocation { settings, operands } = &invocation;
    if let Some(launcher) = &settings.launcher {
        return become_launcher(settings, |word| launcher.is_match(word), operands.clone());
    }
    tell(settings);
    if settings.enabled || settings.rewritten.is_some() || settings.simulate {
        return work(invocation);
    }
    ensure!(settings.pid.is_none(), "OMNITRACE_ENABLED is off, so there is nothing to do with --pid");
    become_command(operands.clone(), &settings.sources.exports)
}

/// Reads the tool's settings, runs `work`, and reports its error.
pub fn run_tool(tool: Tool, work: impl FnOnce(Invocation) -> Result<()>) -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    if let Err(error) = omnitrace_recorder::take_over(&words) {
        return exit_code(tool.name(), Err(error));
    }
    let parsed = omnitrace_settings::parse(tool, &words, std::env::vars_os().collect(), baked_in);
    let code = exit_code(tool.name(), dispatch(parsed.unwrap_or_else(|error| error.exit()), work));
    omnitrace_recorder::end_now((code != ExitCode::SUCCESS).into())
}

/// Reports the error of the executable called `name`.
pub fn exit_code(name: &str, result: Result<()>) -> ExitCode {
    match result {
        // Whoever reads our output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) =>
        {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
