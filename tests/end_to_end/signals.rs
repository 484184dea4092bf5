//! The tool stands in for the program: each signal reaches it once, and the tool ends as it ends.

use crate::support::{Running, Sandbox, children, eventually, signal};
use libc::{SIGCONT, SIGINT, SIGTERM, SIGTSTP};

/// The program counts queued signals, which the kernel never merges, and prints the count at the next one.
fn start(sandbox: &Sandbox) -> (Running, i32) {
    let mut running = sandbox.start("omnitrace-run -- ./app");
    let pid = running.line().parse().unwrap();
    (running, pid)
}

#[test]
fn a_signal_arrives_once_whoever_it_was_sent_to() {
    let sandbox = Sandbox::with("counts_signals.c", "");
    let (mut running, program) = start(&sandbox);
    let (counted, report, tool) = (libc::SIGRTMIN(), libc::SIGRTMIN() + 1, running.pid());
    let everyone = [vec![tool], children(tool), vec![program]].concat();
    for (round, targets) in
        [vec![tool], vec![-tool], vec![tool], vec![program], everyone.into_iter().rev().collect()].iter().enumerate()
    {
        targets.iter().for_each(|&target| signal(target, counted));
        // This goes through the tool, behind whatever it passes on of the first.
        signal(tool, report);
        assert_eq!(running.line(), (round + 1).to_string(), "{targets:?}");
    }
}

#[test]
fn a_signal_that_comes_while_the_witness_is_asked_about_another_arrives_once() {
    let sandbox = Sandbox::with("counts_signals.c", "");
    let (mut running, _) = start(&sandbox);
    let witness = children(running.pid()).into_iter().find(|&child| child != running.recorder_pid()).unwrap();
    signal(witness, libc::SIGSTOP);
    signal(-running.pid(), libc::SIGRTMIN());
    std::thread::sleep(std::time::Duration::from_millis(100));
    signal(-running.pid(), libc::SIGRTMIN());
    signal(witness, SIGCONT);
    signal(running.pid(), libc::SIGRTMIN() + 1);
    assert_eq!(running.line(), "2");
}

#[test]
fn the_tool_ends_as_the_program_ended() {
    let sandbox = Sandbox::with("counts_signals.c", "");
    for (number, to_group) in [(SIGTERM, false), (SIGINT, true)] {
        let (running, _) = start(&sandbox);
        signal(if to_group { -running.pid() } else { running.pid() }, number);
        assert_eq!(running.finish().status, -number);
    }
    for (script, status) in
        [("exit 37", 37), ("kill -SEGV $$", -libc::SIGSEGV), ("kill -PIPE $$", -libc::SIGPIPE), ("kill -40 $$", -40)]
    {
        let (ran, trace) = sandbox.record(&format!("exec omnitrace-sample sh -c '{script}'"));
        assert_eq!(ran.status, status);
        trace.replay(|_| {});
    }
}

#[test]
fn the_tool_stops_and_continues_with_the_program() {
    let sandbox = Sandbox::with("counts_signals.c", "");
    let (mut running, program) = start(&sandbox);
    let is_stopped = |pid: i32| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ");
    for target in [-running.pid(), running.pid()] {
        signal(target, SIGTSTP);
        eventually(|| is_stopped(running.pid()) && is_stopped(program));
        signal(target, SIGCONT);
        signal(running.pid(), libc::SIGRTMIN() + 1);
        assert_eq!(running.line(), "0");
    }
}

#[test]
fn an_interactive_program_has_the_terminal() {
    let sandbox = Sandbox::new();
    let mut terminal = sandbox.start("script -qec \"exec omnitrace-run -- lua5.4 -e 'print(pcall(function() print(\\\"ready\\\") while true do end end)) print(io.read())'\" /dev/null");
    assert_eq!(terminal.line(), "ready");
    terminal.type_in("\x03");
    assert!(terminal.line().contains("interrupted!"));
    // Lua dies of a second interrupt.
    terminal.type_in("typed\n");
    assert_eq!(terminal.finish().ok().stdout.matches("typed").count(), 2);
}
