//! Work that goes on after the first process has ended, and files that the program removes under us.

use crate::support::sampling::{IN_CONTAINER, sandbox};
use crate::support::{Sandbox, Trace, eventually};

fn await_whole_trace(sandbox: &Sandbox) -> Trace {
    eventually(|| sandbox.run("find results -name metadata*.json | grep .").status == 0);
    sandbox.find_trace().unwrap()
}

#[test]
fn a_daemon_is_recorded_to_its_end_while_the_command_returns() {
    let sandbox = sandbox("pool.c");
    sandbox.run("mkfifo -m 666 go").ok();
    for (tool, category) in [("omnitrace-instrument --", "host"), (IN_CONTAINER, "timer_sampling")] {
        // The command has returned and has let go of its output before the daemon can begin.
        assert!(
            sandbox.record(&format!("rm -rf home; {tool} ./app daemon")).0.ok().stderr.contains("in the background")
        );
        sandbox.run("echo > go").ok();
        let calls = await_whole_trace(&sandbox).profile(category)["serve"].calls;
        assert!(calls == 10 || category != "host" && calls > 10, "{tool}: {calls}");
    }
    sandbox.record("omnitrace-sample -d 0.3 ./app daemon").0.ok();
    assert!(await_whole_trace(&sandbox).notes().contains("outlived the program"));
    sandbox.run("echo > go").ok();
}

#[test]
fn a_helper_that_is_left_behind_keeps_no_recorder_alive() {
    let sandbox = sandbox("pool.c");
    sandbox.run("mkfifo go").ok();
    let python = r#"python3 -c "import subprocess as s; s.Popen(['cat', 'go'], stdout=s.DEVNULL, stderr=s.DEVNULL)""#;
    for script in ["sh -c './app daemon; true'", "bash -c '(read < go; true) >& /dev/null &'", python] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-sample -- {script}"));
        assert!(!ran.ok().stderr.contains("in the background") && trace.notes().contains("outlived"), "{script}");
        sandbox.run("echo > go").ok();
    }
}

#[test]
fn a_trace_survives_the_removal_of_its_folder() {
    let sandbox = Sandbox::with("hot_work.c", "");
    let (ran, trace) = sandbox.record("omnitrace-instrument -- sh -c './app; rm -r results; ./app'");
    ran.ok();
    assert_eq!(trace.sql(["select count(*) from slice where name = 'hot_work' and category = 'host'"]), [["30"]]);
    assert_eq!(trace.calls()["hot_work"], 30);
}
