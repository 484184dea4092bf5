//! Traces a small, known workload on each AMD GPU, checks the trace, and prints a report to paste into a bug.

mod findings;
mod workload;

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, Command, value_parser};
use findings::Findings;
use omnitrace_analysis::printable;
use omnitrace_events::{Note, NoteKind};
use omnitrace_gpu_devices::{Vendor, host_devices, rocm_library_folders};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};

const VARIABLES: [&str; 6] = ["ROCM_", "ROCR_", "ROCP", "HIP_", "HSA_", "OMNITRACE_"];

fn main() -> ExitCode {
    let library = Arg::new("LIBRARY").value_parser(value_parser!(PathBuf));
    let arguments = Command::new("omnitrace-check-gpu")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Trace a known workload on each AMD GPU, check the trace, and print a report")
        .arg(library.help("The libamdhip64 to use, if not that of $ROCM_PATH, /opt/rocm or the loader's path"))
        .arg(Arg::new("workload").long("workload").action(ArgAction::SetTrue).help("Only run the workload"))
        .get_matches();
    let library = arguments.get_one::<PathBuf>("LIBRARY").cloned().unwrap_or_else(usual_library);
    let outcome = if arguments.get_flag("workload") { workload::run(&library) } else { check(&library) };
    outcome.map_or_else(
        |error| {
            eprintln!("omnitrace-check-gpu: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn usual_library() -> PathBuf {
    const FILE: &str = "libamdhip64.so";
    rocm_library_folders().map(|folder| folder.join(FILE)).find(|path| path.exists()).unwrap_or(FILE.into())
}

fn describe_machine(library: &Path) -> Vec<String> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let mut lines = vec![
        format!("omnitrace {} on Linux {}", env!("CARGO_PKG_VERSION"), kernel.trim()),
        format!("HIP: {}", library.canonicalize().as_deref().unwrap_or(library).display()),
    ];
    lines.extend(
        host_devices().iter().map(|it| format!("GPU {}: {}", it.address, it.product_name().unwrap_or_default())),
    );
    let variables = std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
    lines.extend(variables.filter(|variable| VARIABLES.iter().any(|start| variable.starts_with(start))));
    lines
}

/// The report's lines for one back end, and whether all is well.
fn try_backend(backend: &str, library: &Path) -> Result<(Vec<String>, bool)> {
    let (own, folder) = (std::env::current_exe()?, tempfile::tempdir()?);
    let mut command = process::Command::new(own.with_file_name("omnitrace-run"));
    command.args(["--rocm-backend", backend, "-o"]).arg(folder.path());
    let ran =
        command.arg("--").arg(&own).arg("--workload").arg(library).output().context("cannot run omnitrace-run")?;
    if !ran.status.success() {
        let output = String::from_utf8_lossy(&ran.stderr);
        let lines = output.lines().take_while(|line| !line.contains("self %")).filter(|line| !line.is_empty());
        return Ok((
            [format!("FAILED  the workload: {}", ran.status)].into_iter().chain(lines.map(str::to_owned)).collect(),
            false,
        ));
    }
    let findings = Findings::read(folder.path())?;
    if let Some(note) =
        findings.notes.iter().find(|note| note.kind == NoteKind::Skipped && note.text.starts_with("rocprofiler-sdk"))
    {
        return Ok((vec![note.to_string()], true));
    }
    let checks = findings.check(&String::from_utf8_lossy(&ran.stdout));
    let lines =
        checks.iter().map(|(has_passed, what)| format!("{:8}{what}", if *has_passed { "ok" } else { "FAILED" }));
    let notes = findings.notes.iter().filter(|note| note.kind != NoteKind::NoProbes).map(Note::to_string);
    Ok((lines.chain(notes).collect(), checks.iter().all(|check| check.0)))
}

fn check(library: &Path) -> Result<()> {
    let print = |lines: &[String]| {
        lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{}", printable(line, usize::MAX)))
    };
    print(&describe_machine(library))?;
    ensure!(Vendor::Amd.is_present(), "the amdgpu driver shows no GPU in /sys/class/kfd; run this where there is one");
    let mut is_all_well = true;
    for backend in ["auto", "sdk"] {
        print(&[String::new(), format!("With --rocm-backend {backend}:")])?;
        let (lines, is_well) = try_backend(backend, library)?;
        print(&lines)?;
        is_all_well &= is_well;
    }
    ensure!(is_all_well, "a check has failed; please put this report in a bug");
    Ok(print(&[String::new(), "Every check has passed.".to_owned()])?)
}
