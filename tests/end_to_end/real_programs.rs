//! Debian's own programs, stripped and optimised, with every function probed.

use crate::support::{Sandbox, Trace};

/// The share of functions, cold parts aside, that got probes in the last run or rewrite.
fn probed_share(lists: &std::path::Path, module: &str) -> f64 {
    let count = |list: &str| {
        let text = std::fs::read_to_string(lists.join(list)).unwrap();
        text.lines().filter(|line| line.contains(module) && !line.ends_with("a piece of some other function")).count()
            as f64
    };
    count("instrumented.txt") / count("available.txt")
}

fn assert_nearly_all_probed(trace: &Trace, module: &str) {
    let share = probed_share(&trace.0.with_file_name("instrumentation"), module);
    assert!(share >= 0.99, "{module}: {share}");
}

/// Takes a program through all four commands.
fn check_commands(program: &str, arguments: &str, timed: &str) {
    let sandbox = Sandbox::new();
    let alone = sandbox.run(&format!("{program} {arguments}")).ok().stdout;
    sandbox.run(&format!("omnitrace-instrument -o app.inst -- {program}")).ok();
    assert_eq!(sandbox.run(&format!("./app.inst {arguments}")).ok().stdout, alone);
    for (command, process) in [
        ("omnitrace-run --slice-budget 200000 -- ./app.inst", "app.inst"),
        (&format!("omnitrace-sample {program}"), program),
    ] {
        let (ran, trace) = sandbox.record(&format!("{command} {arguments}"));
        assert_eq!(ran.ok().stdout, alone);
        let [processes, counts] = trace.sql([
            "select name from process where pid > 0",
            "select (select count(*) from perf_sample) > 10, (select count(*) from counter) > 10, (select count(*) from slice where category = 'host') > 10",
        ]);
        assert_eq!((&*processes[0], &*counts[0]), (process, if process == program { "1|1|0" } else { "1|1|1" }));
        assert_eq!(trace.calls().keys().any(|name| name.starts_with(timed)), process != program);
    }
}

#[test]
fn python() {
    check_commands("python3.11", "$TESTS/workloads/mixed.py 3", "Py_BytesMain");
}

#[test]
fn sqlite() {
    check_commands("sqlite3", "-cmd '.parameter set @rounds 4' < $TESTS/workloads/mixed.sql", "app.inst+0x");
}

#[test]
fn lua() {
    check_commands("lua5.4", "$TESTS/workloads/mixed.lua 4", "lua_pcallk");
}

#[test]
fn pythons_own_tests_pass_with_every_function_probed() {
    let tests = "test_dict test_exceptions test_generators test_float test_re test_struct test_sort test_set test_contextlib test_fork1";
    let sandbox = Sandbox::new();
    let (ran, trace) =
        sandbox.record(&format!("omnitrace-instrument -i 0 --python-calls off -- python3.11 -m test {tests}"));
    assert!(ran.ok().stdout.contains("All 10 tests OK"));
    assert_nearly_all_probed(&trace, "python3.11");
}

#[test]
fn compilers_produce_identical_objects() {
    let sandbox = Sandbox::new();
    for (compiler, module) in [("clang++-14", "libLLVM"), ("g++", "cc1plus")] {
        let compile = format!("{compiler} -O2 -std=c++17 -c $TESTS/workloads/templates.cpp -o");
        let (ran, trace) = sandbox.record(&format!(
            "{compile} alone.o && omnitrace-instrument -i 0 -MI libLLVM -- {compile} traced.o && cmp alone.o traced.o"
        ));
        ran.ok();
        assert!(trace.calls().len() > 3000);
        assert_nearly_all_probed(&trace, module);
    }
}

#[test]
fn lammps_computes_the_same() {
    let sandbox = Sandbox::new();
    let melt = "lmp -in $TESTS/workloads/melt.lammps -var rounds 1 -log none -screen none";
    let alone = sandbox.run(melt).ok().stdout;
    let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 -MI liblammps -- {melt}"));
    assert!(alone.starts_with("energy") && ran.ok().stdout == alone);
    assert_eq!(trace.calls()["LAMMPS_NS::PairLJCut::compute"], 41);
    assert_nearly_all_probed(&trace, "liblammps");
}

#[test]
fn every_hot_function_is_timed_or_listed_with_the_reason() {
    let sandbox = Sandbox::new();
    for command in [
        "python3.11 $TESTS/workloads/mixed.py 5",
        "sqlite3 -cmd '.parameter set @rounds 4' < $TESTS/workloads/mixed.sql",
    ] {
        let (_, trace) = sandbox.record(&format!("omnitrace-instrument --sampling-freq 2000 -- {command}"));
        let (timed, sampled) = (trace.calls(), trace.profile("timer_sampling"));
        let excluded = sandbox.read(trace.0.with_file_name("instrumentation/excluded.txt"));
        let all_ns: u64 = sampled.values().map(|row| row.self_ns).sum();
        let hot: Vec<_> =
            sampled.values().filter(|row| row.total_ns > all_ns / 100 && !row.name.starts_with('[')).collect();
        let is_unexplained = |name: &&String| !timed.contains_key(*name) && !excluded.contains(&format!("  {name}  "));
        assert!(hot.len() > 20);
        assert_eq!(hot.iter().map(|row| &row.name).filter(is_unexplained).collect::<Vec<_>>(), [""; 0], "{command}");
    }
}
