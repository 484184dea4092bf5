//! What a trace holds.

use crate::support::{Sandbox, eventually, signal};

#[test]
fn one_trace_has_the_whole_process_tree_by_name() {
    let sandbox = Sandbox::with("family.cpp", "");
    sandbox.run("omnitrace-instrument -i 0 -o app.inst -- ./app && omnitrace-instrument -i 0 -o a-program-with-a-long-name -- ./app").ok();
    let (ran, trace) = sandbox.record("omnitrace-run -f 2000 -- ./app.inst ./a-program-with-a-long-name");
    let [calls, sampled, sample_slices, counters, parents] = trace.sql([
        "select p.name, t.name, s.name, s.depth, ifnull(parent.name, ''), count(*) from slice s
         join thread_track k on s.track_id = k.id join thread t using (utid) join process p using (upid)
         left join slice parent on parent.id = s.parent_id
         where s.category = 'host' and s.name like 'family::%' group by 1, 2, 3, 4, 5 order by 1, 2, 3",
        "select distinct f.name, caller.name, m.name like '/tmp/%' from perf_sample s
         join stack_profile_callsite c on s.callsite_id = c.id join stack_profile_frame f on c.frame_id = f.id
         join stack_profile_mapping m on f.mapping = m.id
         join stack_profile_callsite up on c.parent_id = up.id join stack_profile_frame caller on up.frame_id = caller.id
         where f.name like 'family::Grid%'",
        "select distinct substr(k.name, 1, 12) from slice s join track k on s.track_id = k.id
         where category = 'timer_sampling' and s.name = 'family::work' order by 1",
        "select k.name, k.unit from counter c join process_counter_track k on c.track_id = k.id join process p using (upid)
         where p.name = 'app.inst' and (k.name like '%Utili%' and value > 1 or k.name like 'CPU Memory%' and value > 40)
         group by 1 order by 1",
        "select p.name, parent.name from process p join process parent on p.parent_upid = parent.upid where p.pid > 0 and parent.pid > 0 order by 1",
    ]);
    assert_eq!(
        calls,
        [
            "a-program-with-a-long-name|a-program-with-a-long-name|family::Grid<double>::relax|2|family::work|3",
            "a-program-with-a-long-name|a-program-with-a-long-name|family::work|1|main|1",
            "app.inst|Thread 1|family::Grid<double>::relax|2|family::work|3",
            "app.inst|Thread 1|family::work|1|start_thread|1",
            "app.inst|app.inst|family::Grid<double>::relax|1|family::work|3",
            "app.inst|app.inst|family::work|0||1",
            "app.inst|solver|family::Grid<double>::relax|2|family::work|3",
            "app.inst|solver|family::work|1|start_thread|1",
        ]
    );
    assert_eq!(sampled, ["family::Grid<double>::relax|family::work|1"]);
    assert_eq!(sample_slices, ["Thread 0 (S)", "Thread 1 (S)", "Thread 2 (S)"]);
    assert_eq!(counters, ["CPU Memory Usage (S)|MB", "CPU Utilization (S)|%"]);
    assert_eq!(parents, ["a-program-with-a-long-name|app.inst", "app.inst|app.inst"]);
    assert!(ran.ok().stderr.contains(trace.0.to_str().unwrap()));
}

#[test]
fn the_profile_agrees_with_the_timeline_and_with_the_programs_clock() {
    let sandbox = Sandbox::with("nested.c", "");
    for clock in ["tsc", "kernel"] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 --clock {clock} -- ./app 2"));
        let [rows, extent] = trace.sql([
            "select name, count(*), sum(dur), sum(dur - (select ifnull(sum(dur), 0) from slice c where c.parent_id = s.id))
             from slice s where category = 'host' and name != 'recurse' group by 1 order by 1",
            "select ts, ts + dur from slice where name = 'recurse' order by depth limit 1",
        ]);
        let mut profile = trace.profile("host");
        let recurse = profile.remove("recurse").unwrap();
        let numbers =
            |text: &str| text.split(['|', ' ']).filter_map(|number| number.trim().parse().ok()).collect::<Vec<u64>>();
        let probes = 2 * trace.calls().values().sum::<u64>();
        assert_eq!(rows.len(), profile.len());
        for (row, own) in rows.iter().zip(profile.values()) {
            let [calls, total_ns, self_ns] = numbers(row)[..] else { panic!("{row}") };
            let times = [(own.total_ns, total_ns), (own.self_ns, self_ns)];
            let are_right = times.iter().all(|&(net, gross)| trace.is_net_of_probes(net, gross, probes));
            assert!(row.starts_with(&own.name) && calls == own.calls && are_right, "{row} {own:?}");
        }

        // The program reads CLOCK_BOOTTIME before, inside and after, with a millisecond between each and the probes.
        let (own, ours) = (numbers(&ran.ok().stdout), numbers(&extent[0]));
        assert!([own[0], ours[0], own[1], ours[1], own[2]].is_sorted(), "{own:?} {ours:?}");
        assert_eq!((recurse.calls, recurse.total_ns), (5, recurse.self_ns));
        assert!(trace.is_net_of_probes(recurse.total_ns, ours[1] - ours[0], probes), "{recurse:?} {ours:?}");
    }
}

#[test]
fn frames_that_we_ended_are_marked() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -O2 -pthread $TESTS/cases/killed.c -o killed && gcc -O2 $TESTS/cases/longjmp.c -o longjmp").ok();
    let marked = "select s.name, a.key, count(*) from slice s join args a using (arg_set_id) where a.key like 'debug.un%' group by 1, 2 order by 1";
    let (ran, trace) = sandbox.record("exec omnitrace-instrument -i 0 -- ./killed");
    assert_eq!((ran.status, trace.calls()["step"]), (-libc::SIGKILL, 50_000));
    assert_eq!(
        trace.sql([marked])[0],
        ["die", "main", "start_thread", "stuck", "worker"].map(|name| format!("{name}|debug.unfinished|1"))
    );
    let [unwound] = sandbox.record("omnitrace-instrument -i 0 -- ./longjmp").1.sql([marked]);
    assert_eq!(unwound, ["dive|debug.unwound|11000", "leap|debug.unwound|2000"]);
}

#[test]
fn the_program_sees_nothing_of_us() {
    let sandbox = Sandbox::with("inheritance.c", "");
    for surroundings in ["", "trap '' PIPE HUP CHLD; exec 7</dev/null 0<&-; "] {
        let surroundings = format!("export SHELL_PID=$$; {surroundings}");
        let alone = sandbox.run(&format!("{surroundings}exec ./app 'one word' ''")).ok().stdout;
        for tool in ["omnitrace-run --", "omnitrace-sample", "omnitrace-instrument -i 0 --"] {
            assert_eq!(
                sandbox.run(&format!("{surroundings}exec {tool} ./app 'one word' ''")).ok().stdout,
                alone,
                "{tool}"
            );
        }
    }
}

#[test]
fn registers_flags_and_the_red_zone_survive_every_kind_of_probe() {
    let sandbox = Sandbox::with("machine_state.c", "");
    for options in ["", "-l --coverage basic_block", "--clock kernel"] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 --exact {options} -- ./app"));
        assert_eq!(ran.ok().stdout, "wrong 0\n");
        let calls = trace.calls();
        assert_eq!(["carry_out", "carry_in", "keeps_red_zone", "wide_identity"].map(|name| calls[name]), [20_000; 4]);
    }
}

#[test]
fn unwinding_passes_through_trampolines() {
    let sandbox = Sandbox::with("faulting.cpp", "-fnon-call-exceptions -rdynamic");
    let alone = sandbox.run("./app").ok().stdout;
    for options in ["", "--coverage function"] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 --exact {options} -- ./app"));
        assert_eq!(ran.ok().stdout, alone);
        assert_eq!(trace.calls()["load"], 100);
    }
}

#[test]
fn signal_handlers_that_interrupt_probes_lose_nothing() {
    let sandbox = Sandbox::with("busy_handlers.c", "");
    let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 --exact -- ./app");
    let calls = trace.calls();
    assert_eq!(ran.ok().stdout, format!("{} {}\n", calls["outside"], calls["inside"]));
    let mut marked = 0;
    trace.for_each_edge(|_, turn| {
        marked += u32::from(!matches!(turn, omnitrace_events::Turn::Begin | omnitrace_events::Turn::End))
    });
    assert_eq!(marked, 0);
}

#[test]
fn a_stopped_recorder_makes_the_program_wait_and_says_so() {
    let sandbox = Sandbox::with("on_request.c", "");
    let mut running = sandbox.start("omnitrace-instrument -i 0 --exact -- ./app");
    let pid = running.line();
    signal(running.recorder_pid(), libc::SIGSTOP);
    running.type_in("3000000\n");
    eventually(|| {
        std::fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap().starts_with(&format!("{} ", libc::SYS_futex))
    });
    signal(running.recorder_pid(), libc::SIGCONT);
    running.finish().ok();
    let trace = sandbox.find_trace().unwrap();
    assert_eq!(trace.calls()["step"], 3_000_000);
    assert!(trace.profile("omnitrace")["waiting for the recorder"].calls > 0);
}

#[test]
fn the_program_outlives_a_killed_recorder_and_the_trace_so_far_opens() {
    let sandbox = Sandbox::with("on_request.c", "");
    let mut running = sandbox.start("omnitrace-instrument -i 0 --exact -- ./app");
    running.line();
    running.type_in("1000\n");
    assert_eq!(running.line(), "1000");
    eventually(|| {
        sandbox
            .find_trace()
            .is_some_and(|trace| trace.0.metadata().unwrap().len() > 100 && trace.calls().get("step") == Some(&1000))
    });
    signal(running.pid(), libc::SIGKILL);
    running.type_in("5000000\n");
    assert_eq!(running.finish().stdout, "5001000\n");
    let counts = sandbox
        .find_trace()
        .unwrap()
        .sql_unchecked(&["select name, count(*) from slice where category = 'host' group by 1 order by 1"]);
    assert_eq!(counts[0], ["main|1", "step|1000"]);
}

#[test]
fn names_stay_text() {
    let sandbox = Sandbox::with("nested.c", "");
    sandbox.run(r#"objcopy --redefine-sym $'inner==1+2,"x"\n\e[2J\xff' app"#).ok();
    let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 -- ./app");
    assert_eq!(trace.calls()["'=1+2,\"x\"\n\x1b[2J\u{fffd}"], 6);
    assert_eq!(trace.sql(["select distinct name from slice where name like '=%'"])[0], ["=1+2,\"x\"\n\x1b[2J\u{fffd}"]);
    assert!(!ran.stderr.contains('\x1b') && !sandbox.run("omnitrace-report results").ok().stdout.contains('\x1b'));
}
