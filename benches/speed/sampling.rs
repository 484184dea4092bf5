//! `omnitrace-sample` beside `perf record`.

use crate::measure::{Bench, Timing, heading, is_chosen, row};
use crate::programs::{CLANG, LAMMPS, PYTHON, Workload};
use std::time::Duration;

const PERF: &str = "mkdir out; perf record -q -e cpu-clock:u -F 1000 --call-graph dwarf -o out/perf.data";
const OURS: &str = "omnitrace-sample -f 1000";
const PROGRAMS: [Workload; 3] = [PYTHON, CLANG, LAMMPS];
/// For each program, and again on one core.
const BUDGET: Duration = Duration::from_secs(62);

/// Prints how many samples there are, and how many of them reach a thread's first frame.
const COUNT_PERF_STACKS: &str = r#"perf script -i out/perf.data -F ip,sym --no-inline --max-stack 8192 |
    awk -v RS= '{ all++ } $NF ~ /^(_start|_dl_start_user|_*clone3?)$/ { whole++ } END { print all, whole + 0 }'"#;
const COUNT_OUR_STACKS: &str = r#"omnitrace-report --format csv out | awk -F ',timer_sampling,' 'NF == 2 { split($2, sums, ",")
    all += sums[3] / 1e6; cut += sums[1] * ($1 ~ /^\[(unfinished stack|missing frames)\]$/) } END { print all, all - cut }'"#;

fn own_seconds(timing: &Timing) -> f64 {
    timing.printed(0)
}

/// The CPU time of everything but the program, as a percentage of the program's.
fn recorders_share(timing: &Timing) -> f64 {
    100.0 * (timing.cpu_seconds / (timing.printed(1) + timing.printed(2)) - 1.0)
}

pub fn sampling(bench: &Bench) {
    heading(&[
        "Ours, then perf's",
        "plain",
        "slower at 1,000 Hz",
        "whole stacks",
        "bytes a sample",
        "wait for results",
        "slower on one core, by default",
        "the whole command there",
        "the recorder's CPU time there",
    ]);
    let names = PROGRAMS.map(|program| program.name);
    for Workload { name, command, .. } in PROGRAMS.into_iter().filter(|program| is_chosen(program.name, &names)) {
        // With no shell in between: perf 6.1 keeps a process's mappings across `exec`, and unwinds libc as if it were
        // at the lowest of them. So behind a shell, chance decides whether all of its stacks are whole or none.
        // The profile files are removed, so that only the trace's size counts.
        let counted = [(OURS, COUNT_OUR_STACKS), (PERF, COUNT_PERF_STACKS)].map(|(tool, count)| {
            bench.run(&format!("{tool} {command} >/dev/null; {count}; rm -f out/*/*.txt out/*/*.json"))
        });

        // The shell prints the program's own wall, user and system time.
        let timed = format!("bash -c 'TIMEFORMAT=\"%R %U %S\"; {{ time {command} >/dev/null; }} 2>&1'");
        let reported = format!("{PERF} {timed}; perf report -i out/perf.data --stdio --no-inline >/dev/null");
        let [ours, plain, perf] = bench.compare_for(BUDGET, [&format!("{OURS} {timed}"), &timed, &reported]);
        let pinned = ["", "omnitrace-sample"].map(|tool| format!("taskset -c 0 {tool} {timed}"));
        let [pinned_plain, pinned_ours] = bench.compare_for(BUDGET, [&pinned[0], &pinned[1]]);

        let runs = [ours, perf];
        let both = |text: &dyn Fn(usize) -> String| format!("{}, {}", text(0), text(1));
        row(&[
            name,
            &format!("{:.2} s", plain.median(own_seconds)),
            &both(&|tool| runs[tool].percent_above(&plain, own_seconds)),
            &both(&|tool| format!("{:.1}%", 100.0 * counted[tool].printed(1) / counted[tool].printed(0))),
            &both(&|tool| format!("{:.0}", counted[tool].output_bytes / counted[tool].printed(0))),
            &both(&|tool| format!("{:.2} s", runs[tool].median(|timing| timing.seconds - own_seconds(timing)))),
            &pinned_ours.percent_above(&pinned_plain, own_seconds),
            &pinned_ours.percent_above(&pinned_plain, |timing| timing.seconds),
            &format!("{:.1}%", pinned_ours.median(recorders_share) - pinned_plain.median(recorders_share)),
        ]);
    }
}
