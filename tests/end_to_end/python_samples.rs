//! Python's frames in stack samples, with real interpreters.

use crate::support::sampling::{AS_USER, IN_CONTAINER, record, sandbox, share, stacks};
use crate::support::{Sandbox, Trace, interpreters, source, test_tools};
use omnitrace_events::Event;

const SCENES: &str = "$TESTS/programs/python_scenes.py";

/// Each sample's frames, outermost first. Python's have neither their classes nor their files.
fn plain_stacks(trace: &Trace) -> Vec<String> {
    let plain = |frame: &str| match frame.split_once(" [python_scenes.py") {
        Some((function, _)) => function.trim_start_matches("Model.").to_owned(),
        None => frame.to_owned(),
    };
    stacks(trace).iter().map(|stack| Vec::from_iter(stack.split(';').map(plain)).join(";")).collect()
}

fn count(stacks: &[String], part: &str) -> usize {
    stacks.iter().filter(|stack| stack.contains(part)).count()
}

fn check_scenes(sandbox: &Sandbox, line: &str) {
    let trace = record(sandbox, &format!("{line} {SCENES} shares everywhere sort_in_c collect deep")).1;
    let all = plain_stacks(&trace);
    let [light, heavy] = ["light", "größer"].map(|it| count(&all, &format!(";<module>;shares;{it};burn;")) as f64);
    assert!((light / (light + heavy) - 0.25).abs() < 0.03, "{line}: {light} {heavy}");
    assert!((light + heavy - 360.0).abs() < 40.0, "{line}: each period has one sample, and not {}", light + heavy);
    for part in [";everywhere;produce;burn;", ";task;burn;", ";in_thread;burn;", ";in_worker;burn;"] {
        assert!((20..45).contains(&count(&all, part)), "{line}: {part} {}", count(&all, part));
    }
    assert!(count(&all, ";collect;[garbage collection];") > 40, "{line}");
    assert!(count(&all, &format!(";<module>;deep;{}burn;", "descend;".repeat(151))) > 20, "{line}");
    let woven = share(&all, &["<module>", "sort_in_c", "ffi_call", "qsort_r", "compare", "burn"]);
    assert!(woven > 0.0 && woven == share(&all, &["compare", "burn"]), "{line}: {woven}");
    assert_eq!(count(&all, ";shares;[garbage"), 0, "{line}");
    // perf may have sampled a new thread before its timer has.
    assert!(count(&all, "_PyEval") <= all.len() / 20, "{line}: {} of {}", count(&all, "_PyEval"), all.len());
    assert_eq!(count(&all, "py::"), all.iter().filter(|it| it.contains("py::") && it.contains("_PyEval")).count());

    let text = std::fs::read_to_string(source("tests/programs/python_scenes.py")).unwrap();
    let line_of = |part: &str| 1 + text.lines().position(|line| line.contains(part)).unwrap() as u32;
    let (mut in_loop, mut in_burn) = (0, 0);
    trace.replay(|event| {
        let Event::Sample(sample) = event else { return };
        for frame in sample.stack.iter().map(|frame| frame.info()) {
            let (name, place) = (frame.function.text(), frame.source.map(|(file, line)| (file.text(), line)));
            if name.starts_with("light [") {
                assert_eq!(
                    place,
                    Some((source("tests/programs/python_scenes.py").to_str().unwrap(), line_of("def light") + 1))
                );
            } else if name.starts_with("burn [") {
                in_burn += 1;
                in_loop += u32::from(place.unwrap().1.wrapping_sub(line_of("The line of the loop")) < 2);
            }
        }
    });
    assert!(in_loop > in_burn * 9 / 10, "{line}: {in_loop} of {in_burn}");
}

#[test]
fn every_version_has_its_frames_and_lines_woven_in() {
    let sandbox = Sandbox::new();
    interpreters().for_each(|python| check_scenes(&sandbox, &format!("omnitrace-sample -f 300 {python}")));
}

#[test]
fn so_it_is_for_any_user_without_perf_in_a_library_and_with_trampolines() {
    let sandbox = sandbox("hot_work.c");
    sandbox.write(
        "main.c",
        "int Py_BytesMain(int, char **);\nint main(int n, char **words) { return Py_BytesMain(n, words); }",
    );
    sandbox.run("gcc -O2 main.c -o python3 -l:libpython3.11.so.1 && chmod a+rx python3").ok();
    check_scenes(&sandbox, &format!("{AS_USER} -f 300 ./python3"));
    check_scenes(&sandbox, &format!("{IN_CONTAINER} -f 300 /usr/bin/python3"));
    for version in ["3.12", "3.14"] {
        let python = test_tools().join(format!("python-{version}/bin/python"));
        check_scenes(&sandbox, &format!("omnitrace-sample -f 300 {} -X perf", python.display()));
    }
}

#[test]
fn no_stack_has_a_call_that_never_happens() {
    let sandbox = Sandbox::new();
    for python in interpreters() {
        let all = plain_stacks(&record(&sandbox, &format!("omnitrace-sample -f 1000 {python} {SCENES} calls")).1);
        let in_leaves =
            [";<module>;calls;left;left_leaf;", ";<module>;calls;right;right_leaf;"].map(|it| count(&all, it));
        let impossible = count(&all, "_leaf;") - in_leaves[0] - in_leaves[1] + count(&all, "[unknown];");
        assert!(in_leaves.iter().all(|&it| it > 15) && impossible <= 4, "{python}: {in_leaves:?} {impossible}");
    }
}

#[test]
fn blocked_threads_have_their_frames_and_the_gil_is_named() {
    let sandbox = Sandbox::new();
    for python in interpreters() {
        let all =
            plain_stacks(&record(&sandbox, &format!("omnitrace-sample --realtime -- {python} {SCENES} contend")).1);
        assert!(count(&all, ";burn;[waiting: GIL];") > 10, "{python}: {all:?}");
        assert!(share(&all, &["nap", "[waiting: sleep]"]) + share(&all, &["nap", "[waiting: I/O]"]) > 10.0, "{python}");
        assert!(share(&all, &["<module>", "contend", "[waiting: lock]"]) > 10.0, "{python}");
    }
}

#[test]
fn a_running_process_has_its_frames_too() {
    let sandbox = Sandbox::new();
    for python in interpreters() {
        let mut program = sandbox.start(&format!("{python} {SCENES} until_input_ends"));
        let all = plain_stacks(&record(&sandbox, &format!("omnitrace-sample -f 1000 -p {} -d 0.6", program.line())).1);
        program.finish().ok();
        let in_c = share(&all, &["<module>", "until_input_ends", "sort_in_c", "qsort_r", "compare", "burn"]);
        let in_python = share(&all, &["<module>", "until_input_ends", "light", "burn"]);
        assert!(in_c > 20.0 && in_python > 5.0 && in_c + in_python > 80.0, "{python}: {in_c} {in_python}");
    }
}

#[test]
fn an_unknown_version_keeps_its_native_frames() {
    let python = test_tools().join("python-3.8/bin/python");
    let sandbox = Sandbox::new();
    let trace = record(&sandbox, &format!("omnitrace-sample {} {SCENES} light", python.display())).1;
    assert!(share(&stacks(&trace), &["_PyEval_EvalFrameDefault"]) > 50.0);
    assert!(trace.notes().contains("CPython 3.9 to 3.14"), "{}", trace.notes());
}

#[test]
fn the_summary_gives_a_librarys_time_to_the_function_that_called_it() {
    let sandbox = Sandbox::new();
    let program = "import gc, time, torch\n\
        def multiply():\n  end = time.time() + 1.5\n  while time.time() < end: torch.nn.functional.linear(square, square)\n\
        torch.set_num_threads(1); square = torch.ones(500, 500); multiply()";
    sandbox.write("train.py", program);
    let (ran, trace) =
        sandbox.record(&format!("omnitrace-sample {}/pytorch/bin/python train.py", test_tools().display()));
    let summary = ran.ok().stderr;
    let table = summary.split_once("your Python function").unwrap().1;
    assert!(table.lines().take(3).any(|row| row.ends_with("multiply [train.py]")), "{summary}");
    let all = stacks(&trace);
    assert!(share(&all, &["<module> [train.py]", "multiply [train.py]"]) > 15.0);
    assert!(all.iter().filter(|stack| stack.contains("multiply [") && stack.contains("sgemm")).count() > 50);
}
