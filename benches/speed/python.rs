//! Python's samples beside py-spy, and its timed calls beside VizTracer.

use crate::measure::{Bench, Timing, heading, row, test_tools};
use std::time::Duration;

const CALLS: f64 = 3e6;

fn loop_seconds(timing: &Timing) -> f64 {
    timing.printed(0)
}

pub fn samples_and_calls(bench: &Bench) {
    let (python, peers) =
        (format!("{}/python-3.12/bin/python", test_tools()), format!("{}/python-peers", test_tools()));
    // py-spy may fail on finding that the program has ended.
    let line = |tool: &str, arguments: &str| {
        format!(
            "mkdir out; rm -f seconds; {tool} $ROOT/benches/programs/python_loops.py {arguments} >/dev/null; cat seconds"
        )
    };
    let spy = |flags| format!("{peers}/bin/py-spy record -r 300 -f raw -o out/stacks {flags} --");
    let tools = ["".into(), "omnitrace-sample -f 300".into(), spy(""), spy("--native")];
    let lines = tools.map(|tool| line(&format!("taskset -c 0 {tool} {python}"), "20000000 deep"));
    heading(&["Sampled at 300 Hz, 60 frames deep, on one core", "The loop is slower by"]);
    for (name, line, seconds) in [("Ours", 1, 60), ("py-spy", 2, 12), ("py-spy `--native`", 3, 12)] {
        let [plain, runs] = bench.compare_for(Duration::from_secs(seconds), [&lines[0], &lines[line]]);
        row(&[name, &runs.percent_above(&plain, loop_seconds)]);
    }

    let viztracer = format!("PYTHONPATH={peers} {python} -m viztracer --tracer_entries 4000000 -o out/trace.json");
    let tools = [python.clone(), format!("omnitrace-run --python-calls on --exact -- {python}"), viztracer];
    let lines = tools.map(|tool| line(&tool, &CALLS.to_string()));
    let [plain, ours, viztracer] = bench.compare(3, lines.each_ref().map(String::as_str));
    heading(&["3 million timed calls", "Added to each", "To a trace that opens", "The trace"]);
    for (name, runs) in [("Ours", ours), ("VizTracer", viztracer)] {
        row(&[
            name,
            &format!("{:.0} ns", (runs.median(loop_seconds) - plain.median(loop_seconds)) * 1e9 / CALLS),
            &format!("{:.2} s", runs.seconds()),
            &format!("{:.0} MB", runs.median(|timing| timing.output_bytes) / 1e6),
        ]);
    }
}
