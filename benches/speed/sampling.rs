//! `omnitrace-sample` beside `perf record`.

use crate::measure::{Bench, heading, row};
use crate::programs::{CLANG, LAMMPS, PYTHON, Workload};

const PERF: &str = "mkdir out; perf record -q -e cpu-clock:u -F 1000 --call-graph dwarf -o out/perf.data";
const OURS: &str = "omnitrace-sample -f 1000";
const ROUNDS: usize = 5;

/// Prints how many samples there are, and how many of them reach a thread's first frame.
const COUNT_PERF_STACKS: &str = r#"perf script -i out/perf.data -F ip,sym --no-inline --max-stack 8192 |
    awk -v RS= '{ all++ } $NF ~ /^(_start|_dl_start_user|_*clone3?)$/ { whole++ } END { print all, whole + 0 }'"#;
const COUNT_OUR_STACKS: &str = r#"omnitrace-report --format csv out | awk -F, '$(NF-4) == "timer_sampling" { all += $(NF-1) / 1e6 }
    /^\[(unfinished stack|missing frames)\]/ { cut += $3 } END { print all, all - cut }'"#;

pub fn sampling(bench: &Bench) {
    heading(&[
        "Ours, then perf's",
        "plain",
        "slower at 1,000 Hz",
        "whole stacks",
        "bytes a sample",
        "wait for results",
        "slower on one core, by default",
    ]);
    for Workload { name, command, .. } in [PYTHON, CLANG, LAMMPS] {
        // The shell prints the program's own time.
        let timed = format!("bash -c 'TIMEFORMAT=%R; {{ time {command} >/dev/null; }} 2>&1'");
        let [ours, perf] = [OURS, PERF].map(|tool| format!("{tool} {timed}"));
        let [pinned, pinned_ours] = ["", "omnitrace-sample"].map(|tool| format!("taskset -c 0 {tool} {timed}"));
        let reported = format!("{perf}; perf report -i out/perf.data --stdio --no-inline >/dev/null");
        let runs = bench.compare(ROUNDS, [&timed, &ours, &reported, &pinned, &pinned_ours]);
        let [plain, with_ours, with_perf, pinned, pinned_ours] =
            runs.each_ref().map(|runs| runs.median(|timing| timing.printed(0)));
        let [our_wait, perf_wait] =
            [&runs[1], &runs[2]].map(|runs| runs.median(|timing| timing.seconds - timing.printed(0)));
        let counted = [(ours, COUNT_OUR_STACKS), (perf, COUNT_PERF_STACKS)]
            .map(|(record, count)| bench.run(&format!("{record}; {count}")));
        let both = |text: &dyn Fn(usize) -> String| format!("{}, {}", text(0), text(1));
        row(&[
            name,
            &format!("{plain:.2} s"),
            &both(&|tool| format!("{:.1}%", 100.0 * ([with_ours, with_perf][tool] / plain - 1.0))),
            &both(&|tool| format!("{:.1}%", 100.0 * counted[tool].printed(2) / counted[tool].printed(1))),
            &both(&|tool| format!("{:.0}", counted[tool].output_bytes / counted[tool].printed(1))),
            &both(&|tool| format!("{:.2} s", [our_wait, perf_wait][tool])),
            &format!("{:.1}%", 100.0 * (pinned_ours / pinned - 1.0)),
        ]);
    }
}
