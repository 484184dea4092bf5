//! The programs in tests/cases, each of which breaks some other tracer. They must behave as they do alone, and
//! their calls must be counted exactly.

use crate::support::{Sandbox, Trace, source};
use omnitrace_events::Turn;
use std::collections::BTreeMap;

/// The trace processor takes a second for each 400,000 slices.
const MOST_CALLS_TO_LOAD: u64 = 300_000;

#[derive(serde::Deserialize)]
struct Case {
    name: String,
    build: String,
    exit: i32,
    calls: BTreeMap<String, u64>,
    #[serde(default)]
    may_skip: Vec<String>,
    may_refuse: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Rewrite,
    InMemory,
    Throttled,
    Sample,
}

fn check_counts(case: &Case, mode: Mode, trace: &Trace, excluded: &str, asks_perfetto: bool) {
    let profile = trace.profile("host");
    let mut on_timeline = BTreeMap::<&str, u64>::new();
    trace.for_each_edge(|name, turn| *on_timeline.entry(name).or_default() += u64::from(turn == Turn::Begin));
    trace.resumed_slices().into_iter().for_each(|(name, turns)| *on_timeline.get_mut(name).unwrap() -= turns);
    let is_expected = |name: &String| !case.may_skip.contains(name) || !excluded.contains(&format!("[{name}]"));
    for (name, &expected) in case.calls.iter().filter(|(name, _)| is_expected(name)) {
        let (calls, is_throttled) = profile.get(name).map_or((0, false), |row| (row.calls, row.throttled));
        if mode == Mode::Throttled {
            // No function is throttled for fewer calls than these.
            let is_bound = is_throttled && (16..expected).contains(&calls);
            assert!(calls == expected || is_bound, "{name}: {calls} of {expected}");
        } else {
            assert_eq!(
                (calls, *on_timeline.get(&**name).unwrap_or(&0), is_throttled),
                (expected, expected, false),
                "{name}"
            );
        }
    }
    if asks_perfetto && case.calls.values().sum::<u64>() <= MOST_CALLS_TO_LOAD {
        let [counts] = trace.sql(["select name, count(*) from slice where category = 'host' group by 1 order by 1"]);
        assert_eq!(counts, on_timeline.iter().map(|(name, calls)| format!("{name}|{calls}")).collect::<Vec<_>>());
    }
}

fn check(case: &Case, compilers: &str, optimisation: &str, asks_perfetto: bool) {
    let sandbox = Sandbox::new();
    let name = &case.name;
    sandbox.run(&format!("OUT=$PWD/{name} OPT={optimisation} {compilers}; cd $TESTS/cases; {}", case.build)).ok();
    let alone = sandbox.run(&format!("./{name}"));
    assert_eq!(alone.status, case.exit);
    let listed = sandbox.run(&format!("omnitrace-instrument -i 0 --simulate --print-excluded functions -- ./{name}"));
    let modes: &[_] = match &case.may_refuse {
        Some(words) if listed.status != 0 && listed.stderr.contains(words) => &[Mode::Sample],
        _ => &[Mode::Rewrite, Mode::InMemory, Mode::Throttled, Mode::Sample],
    };
    for &mode in modes {
        println!("{name}: {mode:?}");
        let (traced, trace) = sandbox.record(&match mode {
            Mode::Rewrite => format!(
                "shopt -s nullglob; for file in {name} *.so; do omnitrace-instrument -i 0 -o rewritten/$file -- $file || exit; done
                 exec omnitrace-run --exact -- rewritten/{name}"
            ),
            Mode::InMemory => format!("exec omnitrace-instrument -i 0 --exact -- ./{name}"),
            Mode::Throttled => format!("exec omnitrace-instrument -i 0 -- ./{name}"),
            Mode::Sample => format!("exec omnitrace-sample -f 1000 ./{name}"),
        });
        assert_eq!((traced.status, &traced.stdout), (alone.status, &alone.stdout), "{}", traced.stderr);
        if mode == Mode::Sample {
            assert!(trace.calls().is_empty());
        } else {
            check_counts(case, mode, &trace, &listed.stdout, asks_perfetto && mode == Mode::Rewrite);
        }
    }
}

fn check_all(compilers: &str, optimisation: &str, asks_perfetto: bool) {
    let mut file: BTreeMap<String, Vec<Case>> =
        toml::from_str(&std::fs::read_to_string(source("tests/cases/cases.toml")).unwrap()).unwrap();
    let cases = file.remove("case").unwrap();
    let fails =
        |case: &&Case| std::panic::catch_unwind(|| check(case, compilers, optimisation, asks_perfetto)).is_err();
    assert_eq!(cases.iter().filter(fails).map(|case| &case.name).collect::<Vec<_>>(), [""; 0]);
}

const GCC: &str = "CC=gcc CXX=g++";
const CLANG: &str = "CC=clang-14 CXX=clang++-14";

#[test]
fn gcc_o0() {
    check_all(GCC, "-O0", false);
}

#[test]
fn gcc_o2_as_perfetto_reads_it() {
    check_all(GCC, "-O2", true);
}

#[test]
fn gcc_os() {
    check_all(GCC, "-Os", false);
}

#[test]
fn clang_o0() {
    check_all(CLANG, "-O0", false);
}

#[test]
fn clang_o2() {
    check_all(CLANG, "-O2", false);
}

#[test]
fn clang_os() {
    check_all(CLANG, "-Os", false);
}

#[test]
fn no_patch_covers_a_case_in_any_kind_of_table() {
    let sandbox = Sandbox::new();
    for compiler in ["gcc -O0", "gcc -O2", "gcc -Os", "clang-14 -O2"] {
        for model in ["", "-mcmodel=large", "-fno-pie -no-pie"] {
            for offset in ["char", "short", "int", "long"] {
                let build = format!("{compiler} {model} -DOFFSET={offset} $TESTS/programs/label_tables.c -o app");
                let alone = sandbox.run(&format!("{build} && ./app")).ok();
                let (traced, trace) = sandbox.record("omnitrace-instrument -i 0 -- ./app");
                assert_eq!((traced.status, traced.stdout), (0, alone.stdout), "{build}");
                let calls = trace.calls();
                // A table of bytes proves too little, so that function may be skipped.
                let names = &["tail_bytes", "falling", "by_offset"][..if offset == "char" { 2 } else { 3 }];
                assert!(names.iter().all(|&name| calls.get(name) == Some(&7)), "{build}: {calls:?}");
            }
        }
    }
}

/// Runs `./app` with probes, and gives its calls as `caller(callee())`. A `!` marks one that did not return.
fn call_tree(sandbox: &Sandbox) -> String {
    let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 -E unprobed -- ./app");
    ran.ok();
    let mut tree = String::new();
    trace.for_each_edge(|name, turn| match turn {
        Turn::Begin => tree += &format!("{name}("),
        Turn::End => tree += ")",
        _ => tree += "!)",
    });
    tree
}

#[test]
fn a_stack_in_a_local_array_ends_no_frames() {
    let tree = call_tree(&Sandbox::with("local_stacks.c", ""));
    assert_eq!(tree, "main(outer(inner(handler()after()))schedule(coroutine(!)after()coroutine()after()))");
}

#[test]
fn code_without_probes_may_catch_from_under_a_large_frame() {
    for flags in ["", "-D_FORTIFY_SOURCE=2"] {
        let tree = call_tree(&Sandbox::with("distant_catches.cpp", flags));
        assert_eq!(tree, "main(throws(!)after()jumps(!)after())", "{flags}");
    }
}
