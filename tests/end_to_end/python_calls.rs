//! Timed Python calls, with real interpreters.

use crate::support::{Sandbox, Trace, interpreters};
use std::collections::BTreeMap;

const CALLS: &str = "$TESTS/programs/python_calls.py";

/// By function, for those of the file with that name.
fn calls_in(trace: &Trace, file: &str) -> BTreeMap<String, (u64, bool)> {
    let rows = trace.profile("python").into_iter();
    rows.filter_map(|(name, row)| Some((name.split_once(&format!(" [{file}"))?.0.into(), (row.calls, row.throttled))))
        .collect()
}

fn counts(trace: &Trace) -> String {
    Vec::from_iter(trace.profile("python").into_iter().map(|(name, row)| format!("{name} {}", row.calls))).join(", ")
}

#[test]
fn every_version_has_each_call_under_its_caller() {
    let sandbox = Sandbox::new();
    for python in interpreters() {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -- {python} {CALLS} 0"));
        assert_eq!(ran.ok().stdout, "done\n");
        let counts =
            calls_in(&trace, "python_calls.py").into_iter().map(|(name, (calls, _))| format!("{name} {calls}"));
        assert_eq!(
            Vec::from_iter(counts).join(", "),
            "<module> 1, catcher 1, fib 177, in_thread 1, in_worker 1, main 1, passer 1, produce 3, task 2, thrower 1, tiny 5",
            "{python}"
        );
        let [callers, unended] = trace.sql([
            "select substr(p.name, 1, instr(p.name, ' ') - 1) from slice s join slice p on p.id = s.parent_id \
             where s.category = 'python' and s.name glob 'tiny *' order by s.ts",
            "select name from slice where name glob '*python_calls.py*' and extract_arg(arg_set_id, 'debug.unwound')",
        ]);
        assert_eq!(
            (callers.join(" "), unended),
            ("catcher produce produce in_thread in_worker".into(), vec![]),
            "{python}"
        );
        // An import has its slice, but what a library calls meanwhile has none.
        assert!(calls_in(&trace, "asyncio/__init__.py").contains_key("<module>"), "{python}");
        assert!(!trace.profile("python").keys().any(|name| name.starts_with("namedtuple ")), "{python}");
        assert!(trace.calls().is_empty(), "{python}");
    }
}

#[test]
fn a_hot_function_is_throttled_and_deep_recursion_still_works() {
    let sandbox = Sandbox::new();
    for python in interpreters() {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -- {python} {CALLS} 5000000 deep"));
        assert_eq!(ran.ok().stdout, "done\n");
        let calls = calls_in(&trace, "python_calls.py");
        assert!(
            matches!(calls["tiny"], (100_000..4_000_000, true)) && calls["fib"] == (177, false),
            "{python}: {calls:?}"
        );
    }
    let trace = sandbox.record(&format!("omnitrace-instrument --exact -- /usr/bin/python3 {CALLS} 2000000")).1;
    assert_eq!(calls_in(&trace, "python_calls.py")["tiny"], (2_000_005, false));
}

#[test]
fn functions_are_chosen_by_name_and_the_interpreter_gets_probes_on_request() {
    let sandbox = Sandbox::new();
    let record = |flags: &str| sandbox.record(&format!("omnitrace-{flags} -- /usr/bin/python3 {CALLS} 0")).1;
    assert_eq!(counts(&record("instrument -R '^(fib|tiny)$' -E fib")), "tiny [python_calls.py] 5");
    assert_eq!(calls_in(&record("run --python-calls on"), "python_calls.py")["fib"], (177, false));
    let both = record("instrument --exact -MI python3");
    assert!(both.calls().contains_key("Py_BytesMain") && calls_in(&both, "python_calls.py")["fib"] == (177, false));
    assert_eq!(counts(&record("instrument --python-calls off")), "");
}

#[test]
fn omnitrace_python_takes_omnitraces_options() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "decorated.py",
        "def outside(): pass\ndef inner(): pass\n@profile\ndef outer(): inner()\noutside(); outer()",
    );
    for python in interpreters() {
        let record = |rest: &str| {
            let (ran, trace) = sandbox.record(&format!("PYTHON_EXECUTABLE={python} omnitrace-python {rest}"));
            ran.ok();
            counts(&trace)
        };
        assert_eq!(record("decorated.py"), "inner 1, outer 1, outside 1", "{python}");
        assert_eq!(
            record("-b --label file line -- decorated.py"),
            "[inner][decorated.py:2] 1, [outer][decorated.py:3] 1"
        );
        assert_eq!(record(&format!("-R ^fib$ ^in_ -E worker -- {CALLS} 0")), "fib 177, in_thread 1", "{python}");
    }
    for (words, cause) in [("-b decorated.py", "put -- between"), ("-E '(' -- decorated.py", "no regular expression")] {
        let ran = sandbox.run(&format!("omnitrace-python {words}"));
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn the_package_times_what_the_program_marks_with_or_without_a_command() {
    let sandbox = Sandbox::new();
    for python in interpreters() {
        for command in ["omnitrace-sample", ""] {
            let program = format!("{python} -B $TESTS/programs/python_annotations.py");
            let (ran, trace) = sandbox.record(&format!("PYTHONPATH=$TESTS/../python {command} {program}"));
            assert_eq!(
                (ran.ok().stdout, counts(&trace)),
                ("55\n".into(), "fib 180, run 1".into()),
                "{command} {python}"
            );
            assert_eq!(trace.profile("user")["größe"].calls, 1);
        }
    }
}
