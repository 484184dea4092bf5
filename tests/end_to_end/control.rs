//! Recording only some of a run: by a schedule, on orders, or the last part.

use crate::support::{Running, Sandbox, Trace, eventually, signal};

fn phase(running: &mut Running, line: &str) {
    running.type_in(&format!("{line}\n"));
    assert_eq!(running.line(), "ready");
}

fn start(sandbox: &Sandbox, flags: &str) -> Running {
    let mut running = sandbox.start(&format!("omnitrace-instrument -i 0 {flags} -- ./app"));
    assert_eq!(running.line(), "ready");
    running
}

/// Sessions are seen by every process of the user.
fn session_name(sandbox: &Sandbox) -> String {
    format!("'a b {}'", sandbox.path("").display())
}

#[test]
fn a_session_records_exactly_what_happens_between_its_orders() {
    follow_orders("");
    // With so many functions, probes call a shared routine.
    follow_orders("$TESTS/../benches/programs/many_functions.s -Wa,--defsym,COUNT=17000");
}

fn follow_orders(other_code: &str) {
    let sandbox = Sandbox::with("phases.c", other_code);
    let name = session_name(&sandbox);
    let order = |order: &str| sandbox.run(&format!("omnitrace-session {name} {order}"));
    order("start").refused(&["no session", "--session"]);
    let mut running = start(&sandbox, &format!("--session {name}"));
    for calls in [1000, 70_000] {
        phase(&mut running, "a 5000000");
        order("start").ok();
        phase(&mut running, &format!("b {calls}"));
        order("stop").ok();
    }
    phase(&mut running, "a 5000000");
    running.finish().ok();
    let trace = sandbox.find_trace().unwrap();
    let profile = trace.profile("host");
    let calls: Vec<_> = profile.values().map(|row| (row.name.as_str(), row.calls, row.throttled)).collect();
    assert_eq!(calls, [("main", 1, false), ("phase_b", 2, false), ("serve", 1, false), ("tiny", 71_000, false)]);
    let [slices] =
        trace.sql(["select name, depth, count(*) from slice where category = 'host' group by 1, 2 order by 2"]);
    assert_eq!(slices, ["main|0|2", "serve|1|2", "phase_b|2|2", "tiny|3|71000"]);
}

#[test]
fn exit_completes_every_recording_of_the_session_and_the_programs_go_on() {
    let sandboxes = [Sandbox::with("phases.c", ""), Sandbox::with("phases.c", "")];
    let name = session_name(&sandboxes[0]);
    let mut programs = sandboxes.each_ref().map(|sandbox| start(sandbox, &format!("--session {name}")));
    let tool = "cp $(command -v omnitrace-session) . && chmod 755 . && setpriv --reuid 65534 ./omnitrace-session";
    sandboxes[0].run(&format!("{tool} {name} start")).refused(&["no session"]);
    sandboxes[0].run(&format!("omnitrace-session {name} start")).ok();
    programs.iter_mut().for_each(|running| phase(running, "a 10"));
    sandboxes[0].run(&format!("omnitrace-session {name} exit")).ok();
    for (sandbox, mut running) in sandboxes.iter().zip(programs) {
        let trace = sandbox.find_trace().unwrap();
        assert_eq!(trace.sql(["select count(*) from slice where name = 'tiny'"])[0], ["10"]);
        phase(&mut running, "b 1000000");
        assert_eq!(running.finish().ok().stdout, "over\n");
        assert_eq!(trace.calls()["tiny"], 10);
    }
}

#[test]
fn ranks_start_in_the_state_that_their_session_is_in() {
    let sandbox = Sandbox::with("crowd.c", "");
    let name = session_name(&sandbox);
    let rank =
        |step| format!("SLURM_JOB_ID=7 SLURM_STEP_ID={step} SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 ./app 1 {step}");
    let order = |order| format!("env -u LD_PRELOAD omnitrace-session {name} {order}");
    sandbox.write("job", [rank(1), order("start"), rank(2), order("stop"), rank(3)].join("\n"));
    // A shell is recorded, and a launcher is not.
    sandbox.run("cp /bin/sh mpirun").ok();
    for program in ["sh", "./mpirun"] {
        sandbox
            .run(&format!("rm -rf results; omnitrace-instrument -R '^step$' --session {name} -- {program} -e job"))
            .ok();
        let traces = sandbox.run("find results -name 'perfetto-trace-0.proto'").stdout;
        let mut calls: Vec<_> =
            traces.lines().map(|path| Trace(sandbox.path(path)).calls().get("step").copied()).collect();
        calls.sort();
        assert_eq!(calls, [None, None, Some(6)], "{program}");
    }
}

/// The slices of `main`, which are the windows, and how much lies outside them.
fn windows(trace: &Trace) -> (usize, String) {
    let [windows, outside] = trace.sql([
        "select ts from slice where name = 'main' and category = 'host'",
        "with moments as (select ts from slice where name = 'step' and category = 'host' union all select ts from perf_sample),
         windows as materialized (select ts, dur from slice where name = 'main' and category = 'host')
         select count(*) from moments where not exists (select 1 from windows w where moments.ts between w.ts and w.ts + w.dur)",
    ]);
    (windows.len(), outside.concat())
}

#[test]
fn periods_clip_slices_and_samples_to_their_windows() {
    let sandbox = Sandbox::with("ticking.c", "");
    let record = |flags: &str| {
        let (ran, trace) = sandbox.record(&format!("{flags} -- ./app 900"));
        ran.ok();
        trace
    };
    let trace =
        record("OMNITRACE_TRACE_PERIODS='0.1:0.05:2:cputime 0.1:0.05:1:CLOCK_PROCESS_CPUTIME_ID' omnitrace-instrument");
    assert_eq!(windows(&trace), (3, "0".into()));
    assert!(trace.calls()["step"] > 0);
    let trace = record("omnitrace-instrument --trace-wait 0.1 --trace-duration 0.1 --trace-clock-id cputime");
    assert_eq!(windows(&trace), (1, "0".into()));
    assert!(windows(&record("omnitrace-instrument --trace-period 100:50:200")).0 >= 3);
    assert!(sandbox.record("omnitrace-run -w 1000 -- ./app 100").1.profile("timer_sampling").is_empty());
    for flags in ["--trace-period 1:5:2", "--trace-periods 3"] {
        assert_eq!(sandbox.run(&format!("omnitrace-run {flags} -- ./app")).status, 2);
    }
    sandbox.run("omnitrace-run --session a -w 1 -- ./app").refused(&["--session", "delay"]);
}

const RING: &str = "--exact --trace-fill-policy ring_buffer --trace-buffer-size 2000";

#[test]
fn the_flight_recorder_keeps_the_end_and_the_whole_profile() {
    let sandbox = Sandbox::with("phases.c", "");
    let mut running = start(&sandbox, RING);
    ["a 1000000", "b 3000000", "a 7"].into_iter().for_each(|line| phase(&mut running, line));
    running.finish().ok();
    let trace = sandbox.find_trace().unwrap();
    assert!(trace.0.metadata().unwrap().len() < 3_000_000);
    assert_eq!([trace.calls()["tiny"], trace.calls()["phase_a"], trace.calls()["main"]], [4_000_007, 2, 1]);
    let [last, depths] = trace.sql([
        "select count(*) from slice s join slice p on p.id = s.parent_id where p.name = 'phase_a' and p.category = 'host'",
        "select distinct depth from slice where name = 'tiny' and category = 'host'",
    ]);
    assert_eq!([last, depths], [["7"], ["3"]]);
    // Neither has changed since the first part, which is forgotten.
    assert!(trace.notes().contains("Forgotten"));
    for steady in ["I/O Written", "CPU Virtual Memory"] {
        assert!(!trace.readings_so_far(steady).is_empty(), "{steady}");
    }
}

#[test]
fn a_killed_flight_recorder_leaves_a_trace_with_the_whole_profile() {
    let sandbox = Sandbox::with("phases.c", "");
    let mut running = start(&sandbox, &format!("{RING} --flush-interval 20 --use-pid off --time-output off"));
    phase(&mut running, "a 3000000");
    let trace = Trace(sandbox.path("results/perfetto-trace.proto"));
    // The file is being replaced meanwhile.
    eventually(|| sandbox.run("omnitrace-report --format csv results").stdout.contains("\ntiny,host,3000000,"));
    signal(-running.pid(), libc::SIGKILL);
    running.finish();
    let earlier = Trace(trace.0.with_added_extension("earlier"));
    assert_eq!(earlier.sql(["select distinct depth from slice where name = 'tiny' and category = 'host'"])[0], ["3"]);
    assert_eq!(trace.calls()["tiny"], 3_000_000);
}
