//! Stack samples, by perf with and without privileges, and by timers where perf is forbidden.

use crate::support::sampling::{AS_USER, IN_CONTAINER, WAYS, record, sandbox, share, stacks};
use crate::support::{Running, Sandbox, Trace, source};
use omnitrace_events::category;

const TIMERS_NOTE: &str = "Sampled without perf";

#[test]
fn known_shares_come_out_within_three_points() {
    let sandbox = sandbox("shares.c");
    for way in WAYS {
        // Timers go by the scheduler's tick, so they need longer for as many samples.
        let milliseconds = if way == IN_CONTAINER { 12000 } else { 2000 };
        let (_, trace) = record(&sandbox, &format!("{way} -f 2000 ./app {milliseconds}"));
        let stacks = stacks(&trace);
        for (function, expected) in [("seventy", 70.0), ("twenty", 20.0), ("ten", 10.0)] {
            let found = share(&stacks, &["_start", "main", function]);
            assert!((found - expected).abs() < 3.0, "{way}: {function} has {found}%");
        }
        assert!((stacks.len() as f64 / f64::from(2 * milliseconds) - 1.0).abs() < 0.2, "{way}: {}", stacks.len());
        assert_eq!(trace.notes().matches(TIMERS_NOTE).count(), usize::from(way == IN_CONTAINER), "{way}");
    }
}

#[test]
fn programs_that_cannot_load_the_runtime_are_sampled_with_or_without_perf() {
    let sandbox = sandbox("shares.c");
    let go = "GOCACHE=$PWD/go-cache go build -o app $TESTS/programs/shares.go";
    let c = |compiler: &str| format!("{compiler} -O2 $TESTS/programs/shares.c -o app");
    for (build, name) in [(&*c("gcc -static"), "seventy"), (&c("musl-gcc"), "seventy"), (go, "main.seventy")] {
        sandbox.run(build).ok();
        for way in [AS_USER, IN_CONTAINER] {
            let (_, trace) = record(&sandbox, &format!("{way} sh -c './app 1500; true'"));
            let found = share(&stacks(&trace), &[name]);
            assert!(
                (found - 70.0).abs() < 15.0 && !trace.notes().contains("no stack samples"),
                "{build}, {way}: {found}"
            );
        }
    }
}

#[test]
fn a_stop_for_a_sample_cuts_no_write_short() {
    let sandbox = sandbox("big_writes.c");
    sandbox.run("gcc -O2 -static $TESTS/programs/big_writes.c -o app").ok();
    let (said, trace) = record(&sandbox, &format!("set -o pipefail; {IN_CONTAINER} ./app | wc -c"));
    assert_eq!(said.trim(), (200u64 << 24).to_string());
    assert!(share(&stacks(&trace), &["main", "[kernel]"]) > 10.0);
}

#[test]
fn dear_samples_are_taken_less_often_unless_the_rate_is_given() {
    let sandbox = sandbox("deep_recursion.c");
    let weights = |flags: &str| {
        let mut weights = std::collections::BTreeSet::new();
        record(&sandbox, &format!("taskset -c 0 omnitrace-sample {flags} ./app")).1.replay(|event| {
            weights.extend(if let omnitrace_events::Event::Sample(it) = event {
                Some(it.weight_ns / 1_000_000)
            } else {
                None
            })
        });
        Vec::from_iter(weights)
    };
    assert_eq!((weights(""), weights("-f 300")), (vec![3, 9], vec![3]));
}

#[test]
fn sixteen_recorders_share_a_small_limit_on_locked_memory() {
    let sandbox = sandbox("shares.c");
    let one = "./confine 64 perf $(which omnitrace-sample) -o rank$rank ./app 150";
    sandbox.run(&format!("export CONFINED_USER=$((3000000 + $$)); for rank in {{1..16}}; do {one} & done; wait")).ok();
    for rank in 1..=16 {
        let profile = Trace(sandbox.path(format!("rank{rank}"))).profile(category::SAMPLED);
        assert!(
            profile["seventy"].calls >= 10 && profile["main"].calls >= profile["seventy"].calls,
            "{rank}: {profile:?}"
        );
    }
}

#[test]
fn stacks_are_whole_in_hard_places() {
    let sandbox = sandbox("scenes.c");
    for way in WAYS {
        let (map, trace) = record(&sandbox, &format!("{way} ./app deep interrupted in_vdso in_library generated"));
        std::fs::remove_file(map.trim()).unwrap();
        let stacks = stacks(&trace);
        assert!(share(&stacks, &["_start", "main"]) > 97.0, "{way}: {}", share(&stacks, &["_start", "main"]));
        let deepest = [&["main"][..], &["deep"; 301], &["burn"]].concat();
        for frames in [
            &deepest[..],
            &["main", "interrupted", "handler", "burn"],
            &["main", "in_vdso", "clock_gettime"],
            &["main", "in_library"],
            &["main", "generated", "made at run time"],
        ] {
            assert!(share(&stacks, frames) > 8.0, "{way}: {:?} has {}%", frames.last(), share(&stacks, frames));
        }
        assert!(stacks.iter().any(|stack| stack.contains("gamma")), "{way}");
        let [inferred] = trace.sql(["select count(*) > 50 from perf_sample where unwind_error is not null"]);
        assert_eq!(inferred, ["1"], "{way}");
    }
}

#[test]
fn no_hook_comes_between_a_caller_and_its_callee() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.c",
        "int main(void) {\n#pragma omp parallel num_threads(1)\nfor (volatile int i = 0; i < 1e8; i++); }",
    );
    sandbox.run("gcc -fopenmp a.c -o app").ok();
    let stacks = stacks(&sandbox.record("omnitrace-sample ./app").1);
    let direct = stacks.iter().filter(|stack| stack.contains(";main;GOMP_parallel;main._omp_fn.0;")).count();
    assert!(direct > stacks.len() / 2, "{stacks:?}");
}

#[test]
fn stacks_go_through_probes_and_have_each_languages_names() {
    let sandbox = Sandbox::new();
    let loop_in_c = "void f(void) { asm(\"\"); } int main(void) { for (int i = 0; i < 5e6; i++) f(); }";
    sandbox.write("calls.c", loop_in_c);
    sandbox.run("gcc -O1 -fno-inline calls.c -o calls").ok();
    let probed = stacks(&sandbox.record("omnitrace-instrument -R '^f$' --sampling-freq 5000 -- ./calls").1);
    assert!(share(&probed, &["_start", "main", "f", "[omnitrace probe]"]) > 20.0);
    assert!(share(&probed, &["[omnitrace probe]"]) - share(&probed, &["_start", "main", "[omnitrace probe]"]) < 1.0);

    sandbox.write(
        "a.cpp",
        "namespace n { void spin() { for (volatile int i = 0; i < 1e8; i++); } } int main() { n::spin(); }",
    );
    sandbox.write(
        "a.f90",
        "module m\ncontains\nsubroutine spin\ndo i = 1, 100000000\nend do\nend\nend\nuse m\ncall spin\nend\n",
    );
    for (compile, name) in [("g++ a.cpp", "n::spin"), ("gfortran a.f90", "m::spin")] {
        let (_, trace) = sandbox.record(&format!("{compile} && omnitrace-sample -f 2000 ./a.out"));
        assert!(
            share(&stacks(&trace), &["main", name]) > 50.0,
            "{name}: {:?}",
            trace.profile(category::SAMPLED).keys()
        );
    }
}

#[test]
fn a_rust_program_has_whole_stacks_and_its_own_names() {
    let sandbox = Sandbox::new();
    let mut rustc = std::process::Command::new("rustc");
    Running::start(rustc.arg("-O").arg(source("tests/programs/generic.rs")).arg("-o").arg(sandbox.path("app")))
        .finish()
        .ok();
    let stacks = stacks(&sandbox.record("omnitrace-sample -f 2000 ./app").1);
    let method = "<generic::grid::Grid as generic::grid::Relax>::relax";
    assert!(share(&stacks, &["_start", "main", "generic::main", method]) > 25.0, "{:?}", stacks.last());
    // Whether a symbol tells the type arguments depends on the compiler's version.
    let in_thread = stacks.iter().filter(|stack| stack.starts_with(";clone") && stack.contains(";generic::grid::sum"));
    assert!(in_thread.count() > stacks.len() / 4, "{:?}", stacks.last());
    assert_eq!(stacks.iter().find(|stack| stack.contains(";_R") || stack.contains(";_ZN")), None);
}

#[test]
fn threads_and_forked_children_are_sampled_and_can_be_chosen() {
    let sandbox = sandbox("scenes.c");
    for way in WAYS {
        let all = stacks(&record(&sandbox, &format!("{way} ./app family")).1);
        for function in ["first", "second", "child"] {
            assert!(share(&all, &[function, "burn"]) > 20.0, "{way}: {function}");
        }
        let chosen = stacks(&record(&sandbox, &format!("{way} -t 2 ./app family")).1);
        assert!(share(&chosen, &["second"]) > 90.0, "{way}");
    }
}

#[test]
fn time_in_system_calls_shows_as_the_kernel() {
    let sandbox = sandbox("scenes.c");
    for way in WAYS {
        let profile = record(&sandbox, &format!("{way} ./app in_kernel")).1.profile(category::SAMPLED);
        assert!((450_000_000..750_000_000).contains(&profile["[kernel]"].self_ns), "{way}: {profile:?}");
    }
}

#[test]
fn the_wall_clock_shows_waits_and_interrupts_none() {
    let sandbox = sandbox("scenes.c");
    for way in WAYS {
        let (rested, trace) = record(&sandbox, &format!("{way} --realtime 1000 ./app halves"));
        let (found, rested) =
            (share(&stacks(&trace), &["main", "halves", "rest"]), rested.trim().parse::<f64>().unwrap());
        assert!((found - rested).abs() < 3.0, "{way}: {found}% for {rested}%");
        let stacks = stacks(&record(&sandbox, &format!("{way} --realtime ./app waits")).1);
        for frames in [["on_lock", "[waiting: lock]"], ["on_pipe", "[waiting: I/O]"], ["on_sleep", "[waiting: sleep]"]]
        {
            assert!(share(&stacks, &frames) > 20.0, "{way}: {frames:?}");
        }
    }
}

/// How many samples the threads have in `first` and `second`, which run for 200 ms each, and in `rest`, which waits for
/// 300 ms at the start and 50 ms later on. Then the milliseconds that they stand for.
fn samples_in_family(sandbox: &Sandbox, command: &str) -> [(u64, u64); 3] {
    let profile = record(sandbox, &format!("{command} ./app rest family")).1.profile(category::SAMPLED);
    ["first", "second", "rest"]
        .map(|name| profile.get(name).map_or((0, 0), |row| (row.calls, row.total_ns / 1_000_000)))
}

#[test]
fn each_of_two_clocks_has_its_own_frequency_delay_and_threads() {
    let sandbox = sandbox("scenes.c");
    let variables = "OMNITRACE_SAMPLING_CPUTIME_FREQ=1000 OMNITRACE_SAMPLING_CPUTIME_TIDS=1 \
                     OMNITRACE_SAMPLING_REALTIME_FREQ=100 OMNITRACE_SAMPLING_REALTIME_TIDS=0";
    for command in [
        "omnitrace-sample --cputime 1000 0 1 --realtime 100 0 0",
        &format!("{variables} omnitrace-run -S cputime realtime"),
    ] {
        let [first, second, rest] = samples_in_family(&sandbox, command);
        assert!((150..250).contains(&first.0) && first.1 == first.0 && second == (0, 0), "{first:?} {second:?}");
        assert!((25..50).contains(&rest.0) && rest.1 == 10 * rest.0, "{rest:?}");
    }
    // Only the slower clock wants the second thread, and the other's delay outlasts the run.
    let [first, second, rest] = samples_in_family(&sandbox, "omnitrace-sample --cputime 100 0 2 --realtime 1000 600");
    assert!((15..25).contains(&second.0) && second.1 == 10 * second.0, "{second:?}");
    assert_eq!([first, rest], [(0, 0); 2]);
    // Where both want a thread, its time counts once.
    let profile =
        record(&sandbox, "omnitrace-sample --cputime 1000 --realtime 500 ./app work").1.profile(category::SAMPLED);
    let queued_ns = profile.get("[waiting: CPU]").map_or(0, |row| row.self_ns);
    assert!((240_000_000..360_000_000).contains(&(profile["work"].total_ns - queued_ns)), "{profile:?}");
}

#[test]
fn the_delay_and_the_duration_make_a_window() {
    let line = "omnitrace-sample --realtime --sampling-wait 0.5 --sampling-duration 0.3 ./app rest rest rest rest";
    let [span] = record(&sandbox("scenes.c"), line).1.sql([
        "select min(ts) - (select start_ts from trace_bounds) > 4e8, max(ts) - min(ts) between 2e8 and 3e8 from perf_sample",
    ]);
    assert_eq!(span, ["1|1"]);
}

#[test]
fn frames_have_lines_and_inlined_functions_from_a_separate_debug_file() {
    let sandbox = sandbox("scenes.c");
    sandbox
        .run("objcopy --only-keep-debug app app.debug && objcopy --strip-all --add-gnu-debuglink=app.debug app")
        .ok();
    let (_, trace) = record(&sandbox, "omnitrace-sample --inlines ./app work");
    assert!(share(&stacks(&trace), &["main", "work", "burn", "inlined_spin"]) > 90.0);
    let [lines] = trace.sql([
        "select distinct line_number from stack_profile_symbol where name = 'work' and source_file glob '*/scenes.c'",
    ]);
    let expected =
        include_str!("../programs/scenes.c").lines().position(|line| line.starts_with("KEEP void work")).unwrap() + 1;
    assert_eq!(lines, [expected.to_string()]);
}

#[test]
fn an_event_can_trigger_the_samples() {
    let sandbox = sandbox("scenes.c");
    let (_, trace) = record(&sandbox, &format!("{AS_USER} --sample-overflow page-faults 100 -- ./app work touch"));
    let profile = trace.profile(category::OVERFLOW);
    // The faults of the program's start may be just short of a sample.
    let in_burn = profile.get("burn").map_or(0, |row| row.calls);
    assert!((160..=166).contains(&profile["touch"].calls) && in_burn <= 1, "{profile:?}");
    let export = |format| {
        sandbox
            .run(&format!(
                "omnitrace-report --category overflow_sampling --format {format} -o exported {} && cat exported",
                trace.0.display()
            ))
            .ok()
            .stdout
    };
    assert!(export("folded").contains(";touch") && export("json").contains("Thread 0 Overflow (S) "));
    sandbox.run("omnitrace-sample -C page-fault ./app").refused(&["page-fault", "page-faults"]);
}
