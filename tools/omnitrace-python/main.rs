//! Runs `python -m omnitrace`, with a copy of the package that needs no installing.

use anyhow::{Context, Result};
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

macro_rules! package {
    ($($name:literal)+) => {
        [$((concat!("omnitrace/", $name), &include_bytes!(concat!("../../python/omnitrace/", $name))[..])),+]
    };
}

fn main() -> ExitCode {
    omnitrace::exit_code("omnitrace-python", run())
}

/// The search path in a variable, with a folder in front.
fn with_first(folder: PathBuf, variable: &str) -> Result<OsString> {
    let known = env::var_os(variable).filter(|known| !known.is_empty());
    Ok(env::join_paths([folder].into_iter().chain(known.iter().flat_map(env::split_paths)))?)
}

fn run() -> Result<()> {
    let package = package!("__init__.py" "__main__.py" "_runtime.py" "profiler.py" "user.py");
    let folder = omnitrace_recorder::cache_files(&package)
        .context("there is no folder to unpack the Python package to; set XDG_CACHE_HOME to one that you own")?;
    let python = env::var_os("PYTHON_EXECUTABLE").unwrap_or("python3".into());
    let mut command = Command::new(&python);
    command.args(["-m", "omnitrace"]).args(env::args_os().skip(1));
    command.env("PYTHONPATH", with_first(folder, "PYTHONPATH")?);
    command.env("_OMNITRACE_RUN", env::current_exe()?.with_file_name("omnitrace-run"));
    Err(command.exec()).with_context(|| format!("cannot run {}; name Python in PYTHON_EXECUTABLE", python.display()))
}
