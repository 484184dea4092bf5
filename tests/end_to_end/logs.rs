//! On a full node the trace is behind the run, and the log beside it makes up for that if the recorder is killed.

use crate::support::{Sandbox, Trace, eventually, signal};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

fn log_of(trace: &Trace) -> PathBuf {
    trace.0.with_file_name(format!(".{}.log", trace.0.file_name().unwrap().display()))
}

fn completed(sandbox: &Sandbox) -> u64 {
    u64::from_le_bytes(std::fs::read(sandbox.path("count")).unwrap().try_into().unwrap())
}

/// Kills a program that keeps its only core busy, and its recorder, once the log has a file with this name and has been
/// written to twice more. Returns how many calls had been made before those writes.
fn kill_everything(sandbox: &Sandbox, awaited: &str) -> (Trace, u64) {
    let mut running = sandbox.start("taskset -c 0 omnitrace-instrument --exact -R '^step$' -- ./app count");
    running.line();
    eventually(|| sandbox.find_trace().is_some_and(|trace| log_of(&trace).join(awaited).exists()));
    let (trace, calls) = (sandbox.find_trace().unwrap(), completed(sandbox));
    let files = || log_of(&trace).read_dir().unwrap().flatten();
    let modified = || files().filter_map(|file| file.metadata().ok()?.modified().ok()).max().unwrap();
    for _ in 0..3 {
        let before = modified() + std::time::Duration::from_millis(300);
        eventually(|| modified() > before);
    }
    signal(-running.pid(), libc::SIGKILL);
    running.finish();
    (trace, calls)
}

#[test]
fn the_report_completes_a_killed_run_from_its_private_log_and_removes_that() {
    for awaited in ["0.0", "checkpoints"] {
        let sandbox = Sandbox::with("tally.c", "");
        let (trace, calls_before) = kill_everything(&sandbox, awaited);
        assert_eq!(log_of(&trace).metadata().unwrap().permissions().mode() & 0o777, 0o700);
        assert!(trace.notes().contains("omnitrace-report adds that"), "{}", trace.notes());

        let calls = trace.calls()["step"];
        assert!((calls_before..=completed(&sandbox) + 1).contains(&calls), "{calls_before} {calls}");
        let (mut returns, notes) = (0, trace.notes());
        trace.for_each_edge(|_, turn| returns += u64::from(turn == omnitrace_events::Turn::End));
        assert!((calls - 1..=calls).contains(&returns), "{returns} {calls}");
        assert!(notes.contains("completed from its log") && !notes.contains("adds that"), "{notes}");
        assert!(!log_of(&trace).exists());
    }
}

#[test]
fn a_damaged_log_gets_an_error_and_the_trace_stays_as_it_was() {
    let sandbox = Sandbox::with("tally.c", "-O0");
    let (trace, _) = kill_everything(&sandbox, "0.0");
    let (header, before) = (log_of(&trace).join("header"), std::fs::read(&trace.0).unwrap());
    let mut bytes = std::fs::read(&header).unwrap();
    bytes[20] ^= 1;
    std::fs::write(&header, bytes).unwrap();
    let ran = sandbox.run("omnitrace-report results");
    assert!(ran.stderr.contains("header is damaged") && ran.stderr.contains("delete"), "{ran:?}");
    assert!(std::fs::read(&trace.0).unwrap() == before && header.exists());
}

#[test]
fn a_run_that_ends_in_good_order_leaves_no_log_and_no_word_of_one() {
    let sandbox = Sandbox::with("on_request.c", "");
    let mut running = sandbox.start("omnitrace-instrument -R '^step$' -- ./app");
    running.line();
    running.type_in("1000\n");
    eventually(|| sandbox.find_trace().is_some_and(|trace| log_of(&trace).join("0.0").exists()));
    // A report leaves the log of a running recorder alone.
    let trace = sandbox.find_trace().unwrap();
    sandbox.run("omnitrace-report results");
    assert!(log_of(&trace).exists());
    running.finish().ok();
    assert!(!log_of(&trace).exists() && !trace.notes().contains("killed"), "{}", trace.notes());
    assert_eq!(trace.calls()["step"], 1000);
}
