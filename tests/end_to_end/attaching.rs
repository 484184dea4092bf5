//! Recording a process that was started without us.

use crate::support::{Running, Sandbox, eventually, signal};
use std::os::unix::fs::FileExt;

/// The program's code as it is in memory.
fn code(pid: i32) -> Vec<u8> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let memory = std::fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let read = |line: &str| {
        let mut bounds = line.split([' ', '-']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).map(|()| bytes).unwrap()
    };
    maps.lines()
        .filter(|line| line.ends_with("/app") && line.split(' ').nth(1).unwrap().contains('x'))
        .flat_map(read)
        .collect()
}

/// Returns once the probes are in.
fn attach(sandbox: &Sandbox, pid: i32, variables: &str) -> Running {
    let _ = std::fs::remove_dir_all(sandbox.path("results"));
    let mut tool = sandbox.start(&format!("env {variables} omnitrace-instrument -i 0 --exact -p {pid} 2>&1"));
    let line = tool.line();
    assert!(line.contains("recording process"), "{line}");
    tool
}

#[test]
fn attaching_counts_exactly_restores_the_code_and_can_be_repeated() {
    let sandbox = Sandbox::with("on_request.c", "");
    let mut program = sandbox.start("./app");
    let pid = program.line().parse().unwrap();
    let (original, mut steps) = (code(pid), 0);
    let mut ask_for = |count: u64| {
        program.type_in(&format!("{count}\n"));
        steps += count;
        assert_eq!(program.line(), steps.to_string());
    };
    for (count, ending) in
        [(1000, libc::SIGINT), (2_000_000, libc::SIGKILL), (3, libc::SIGTERM), (70_000, libc::SIGINT)]
    {
        ask_for(5000);
        // Without a home the library's file is gone once it is loaded.
        let tool = attach(&sandbox, pid, "HOME=/proc");
        assert!(code(pid) != original);
        sandbox.run(&format!("omnitrace-instrument --output-path other -p {pid}")).refused(&["another omnitrace"]);
        ask_for(count);
        signal(tool.pid(), ending);
        let ended = tool.finish();
        if ending != libc::SIGKILL {
            ended.ok();
            let trace = sandbox.find_trace().unwrap();
            assert_eq!(
                trace.sql(["select name, count(*) from slice where category = 'host' group by 1"])[0],
                [format!("step|{count}")]
            );
            assert!(code(pid) == original && trace.notes().contains("after a late start"));
        }
    }
}

#[test]
fn busy_and_blocked_threads_do_not_notice() {
    for flags in ["-O0", "-O2", "-Os"] {
        let sandbox = Sandbox::with("undisturbed.c", flags);
        let mut program = sandbox.start("./app");
        let pid = program.line().parse().unwrap();
        let original = code(pid);
        let mut caught_at_work = 0;
        eventually(|| {
            let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 -p {pid} --duration 0.02"));
            ran.ok();
            assert!(code(pid) == original);
            caught_at_work += u32::from(trace.calls().contains_key("collatz_step"));
            caught_at_work == 10
        });
        assert_eq!(program.finish().ok().stdout, "disturbed 0\n");
    }
}

#[test]
fn the_recording_ends_with_the_process() {
    let sandbox = Sandbox::with("on_request.c", "");
    let mut program = sandbox.start("./app");
    let tool = attach(&sandbox, program.line().parse().unwrap(), "");
    program.type_in("42\n");
    program.finish().ok();
    tool.finish().ok();
    assert_eq!(sandbox.find_trace().unwrap().calls()["step"], 42);
}

#[test]
fn a_running_process_can_be_sampled() {
    let sandbox = Sandbox::with("undisturbed.c", "");
    let mut program = sandbox.start("./app");
    let (ran, trace) = sandbox.record(&format!("omnitrace-sample -f 2000 -p {} --duration 0.5", program.line()));
    ran.ok();
    let profile = trace.profile("timer_sampling");
    assert!(profile["compute"].calls > 10 && profile["start_thread"].calls >= profile["compute"].calls, "{profile:?}");
    assert_eq!(trace.sql(["select name from process where pid > 0"])[0], ["app"]);
    assert_eq!(program.finish().ok().stdout, "disturbed 0\n");
}

#[test]
fn a_refusal_names_its_cause() {
    let sandbox = Sandbox::with("on_request.c", "");
    sandbox.run("omnitrace-instrument -p 4194305").refused(&["no such process"]);
    let mut debugged = sandbox.start("gdb -q -batch -ex run ./app 2>&1");
    let pid = std::iter::repeat_with(|| debugged.line()).take(20).find_map(|line| line.parse::<u32>().ok()).unwrap();
    sandbox.run(&format!("omnitrace-instrument -p {pid}")).refused(&["is tracing it already"]);
    debugged.finish();

    let fixed = Sandbox::with("on_request.c", "-static");
    let mut program = fixed.start("./app");
    let pid = program.line();
    fixed.run(&format!("omnitrace-instrument -p {pid}")).refused(&["statically linked"]);
    assert!(fixed.find_trace().is_none());
}

#[test]
fn a_process_with_a_shadow_stack_is_left_alone() {
    let sandbox = Sandbox::with("on_request.c", "");
    // Few machines can give a process one, so the command is shown the status that the kernel would then report.
    sandbox.write(
        "attach.sh",
        r#"coproc ./app
        read -r pid <&"${COPROC[0]}"
        (grep -v x86_Thread /proc/$pid/status; echo x86_Thread_features: shstk) > status
        mount --bind status /proc/$pid/status && omnitrace-instrument -p $pid --duration 0.05"#,
    );
    sandbox.run("unshare -rm bash attach.sh").refused(&["shadow stack"]);
}

#[test]
fn a_blocked_transfer_still_moves_all_of_its_bytes() {
    let sandbox = Sandbox::with("long_transfers.c", "");
    for call in ["write", "writev", "recv"] {
        let mut program = sandbox.start(&format!("./app {call}"));
        let pid = program.line();
        (0..2).for_each(|_| _ = sandbox.run(&format!("omnitrace-instrument -p {pid} --duration 0.05")).ok());
        assert_eq!(program.finish().ok().stdout, "3145728 0\n", "{call}");
    }
}

#[test]
fn a_signal_handler_may_return_into_what_has_become_a_patch() {
    let sandbox = Sandbox::with("waits_in_handler.c", "");
    let mut program = sandbox.start("./app");
    let tool = attach(&sandbox, program.line().parse().unwrap(), "");
    program.type_in("\n");
    assert_eq!(program.finish().ok().stdout, "2\n");
    tool.finish().ok();
    assert_eq!(sandbox.find_trace().unwrap().calls()["step"], 1);
}

#[test]
fn workers_that_are_running_already_are_sampled_on_cpus_that_are_not_ours() {
    let sandbox = Sandbox::with("pool.c", "");
    let mut program = sandbox.start("taskset -c 1 ./app");
    let trace = sandbox.record(&format!("taskset -c 0 omnitrace-sample -p {} -d 0.5", program.line())).1;
    let [workers] = trace.sql(["select count(distinct utid), min(cpu), count(*) > 20 from perf_sample"]);
    assert!(workers == ["2|1|1"] && trace.profile("timer_sampling").contains_key("serve"), "{workers:?}");
}
