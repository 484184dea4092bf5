//! Time and memory go to the function that used them, in the samples and in the timed profile alike.

use crate::support::Sandbox;
use crate::support::sampling::{AS_USER, WAYS, record, sandbox, share, stacks};
use omnitrace_events::{Event, Turn};
use std::collections::BTreeMap;

const MS: u64 = 1_000_000;

#[test]
fn the_time_of_system_calls_belongs_to_their_caller() {
    let sandbox = sandbox("owners.c");
    for way in WAYS {
        let (truth, trace) = record(&sandbox, &format!("{way} ./app system_calls"));
        let (truth, stacks) = (truth.trim().parse::<f64>().unwrap(), stacks(&trace));
        let (own, misplaced) = (share(&stacks, &["checkpoint"]), share(&stacks, &["compute", "[kernel]"]));
        assert!((own - truth).abs() < 10.0 && misplaced < 5.0, "{way}: {own} of {truth}, and {misplaced}");
    }
}

#[test]
fn threads_that_live_for_less_than_a_period_have_their_share() {
    let sandbox = sandbox("owners.c");
    for way in WAYS {
        let found = share(&stacks(&record(&sandbox, &format!("{way} ./app short_threads")).1), &["task"]);
        assert!((found - 70.0).abs() < 12.0, "{way}: {found}");
    }
}

#[test]
fn time_that_no_sample_stands_for_is_said() {
    let sandbox = sandbox("owners.c");
    sandbox.run("gcc -O2 -static $TESTS/programs/owners.c -o app").ok();
    assert!(record(&sandbox, &format!("{AS_USER} ./app short_threads")).1.notes().contains("Unsampled: "));
    assert!(!record(&sandbox, &format!("{AS_USER} ./app last_cpu")).1.notes().contains("Unsampled: "));
}

#[test]
fn samples_have_their_cpu() {
    let sandbox = sandbox("owners.c");
    for way in WAYS {
        let (cpu, trace) = record(&sandbox, &format!("{way} ./app last_cpu"));
        let [commonest] = trace.sql(["select cpu from perf_sample group by 1 order by count(*) desc limit 1"]);
        assert_eq!(commonest, [cpu.trim()], "{way}");
    }
}

#[test]
fn a_stack_beyond_the_copy_shows_no_call_that_never_happens() {
    let sandbox = Sandbox::new();
    sandbox.run("gfortran -O2 -g -fstack-arrays -fno-inline -fno-ipa-cp $TESTS/programs/big_frames.f90 -o app").ok();
    let stacks = stacks(&sandbox.record("omnitrace-sample ./app").1);
    let [ocean, air] = ["model::ocean_kernel", "model::air_kernel"];
    assert!(share(&stacks, &[ocean]) + share(&stacks, &[air]) > 80.0);
    assert!(share(&stacks, &["model::air", ocean]) + share(&stacks, &["model::ocean", air]) < 2.0);
}

#[test]
fn a_tail_call_into_a_library_and_a_resumed_coroutine_keep_their_time() {
    let sandbox = Sandbox::with("owners.c", "");
    let profile =
        |scene: &str| sandbox.record(&format!("omnitrace-instrument -i 0 -- ./app {scene}")).1.profile("host");
    let tail_call = profile("tail_call");
    assert!(tail_call["save"].total_ns >= 300 * MS && tail_call["main"].self_ns >= 100 * MS, "{tail_call:#?}");
    let turns = profile("take_turns");
    assert!(turns["heavy"].self_ns >= 449 * MS && turns["light"].self_ns >= 49 * MS, "{turns:#?}");
    assert_eq!([turns["heavy"].calls, turns["light"].calls], [1, 1]);
}

#[test]
fn the_profile_leaves_out_what_the_probes_cost() {
    let sandbox = Sandbox::with("owners.c", "");
    let trace = sandbox.record("omnitrace-instrument -i 0 -- ./app cheap_calls").1;
    let mut cost_ns = 0;
    let (mut first, mut last) = (u64::MAX, 0);
    trace.replay(|event| match event {
        Event::Origin(origin) => cost_ns = u64::from(origin.probe_cost_ns),
        Event::Slices { track: omnitrace_events::Track::Calls(_), edges, .. } => {
            for edge in edges.iter().filter(|edge| edge.name.text() == "main") {
                (first, last) = (first.min(edge.time.0), last.max(edge.time.0));
            }
        }
        _ => {}
    });
    let (profile, all_costs_ns) = (trace.profile("host"), cost_ns * 800_001);
    let removed_ns = last - first - profile["main"].total_ns;
    assert!(cost_ns > 0 && (all_costs_ns / 2..=all_costs_ns).contains(&removed_ns), "{removed_ns} at {cost_ns} each");
    assert_eq!(profile["main"].self_ns + profile["tiny"].total_ns, profile["main"].total_ns);
}

#[test]
fn a_throttled_function_gets_its_time_from_the_samples() {
    let sandbox = Sandbox::with("owners.c", "");
    let profile = sandbox.record("omnitrace-instrument -i 0 -- ./app throttled").1.profile("host");
    let (own, main) = (&profile["busy_first"], &profile["main"]);
    assert!(own.throttled && own.estimated && own.self_ns > 850 * MS, "{own:?}");
    assert!(main.estimated && !main.throttled && main.total_ns - main.self_ns > 850 * MS, "{main:?}");
    let text = sandbox.run("omnitrace-report --category host results").ok().stdout;
    let marks =
        |name: &str| text.lines().find(|line| line.ends_with(name)).unwrap().replace(|it| !"~>".contains(it), "");
    assert_eq!([marks(" busy_first"), marks(" main")], ["~~>", "~"]);
}

#[test]
fn functions_that_were_busy_only_at_the_start_get_their_probes_back() {
    let sandbox = Sandbox::with("busy_start.c", "");
    let trace = sandbox.record("omnitrace-instrument -i 0 -- ./app").1;
    let (mut late_calls, mut is_late) = (BTreeMap::<_, u64>::new(), false);
    trace.for_each_edge(|name, turn| {
        is_late |= name == "late";
        *late_calls.entry(name).or_default() += u64::from(is_late && turn == Turn::Begin);
    });
    let throttled = Vec::from_iter(trace.profile("host").into_values().filter(|row| row.throttled));
    assert!(throttled.len() > 500 && throttled.iter().all(|row| late_calls[&*row.name] == 10), "{late_calls:?}");
}

#[test]
fn memory_belongs_to_the_thread_and_the_call_that_kept_it() {
    let sandbox = Sandbox::with("owners.c", "");
    sandbox.record("omnitrace-instrument -i 0 --timemory-components peak_rss page_rss -- ./app memory").0.ok();
    let csv = sandbox.run("omnitrace-report --format csv --category host results").ok().stdout;
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().flatten().collect();
    let megabytes = |name: &str, column: &str| {
        let row = rows.iter().find(|row| row["name"] == name).unwrap();
        row.iter().find(|(key, _)| key.starts_with(column)).unwrap().1.parse::<i64>().unwrap() / 1_000_000
    };
    let found = [("leak", "total_page_rss"), ("scratch", "total_page_rss"), ("idle", "total_peak_rss")];
    assert!(matches!(found.map(|(name, column)| megabytes(name, column)), [55..=70, ..10, ..5]), "{csv}");
}

#[test]
fn a_process_is_watched_after_its_main_thread_has_ended() {
    let sandbox = Sandbox::with("owners.c", "");
    let trace = sandbox.record("omnitrace-sample --realtime ./app main_ends_first").1;
    assert!(trace.readings_so_far("CPU Peak Memory").iter().any(|reading| reading.value > 200.0));
    let stacks = stacks(&trace);
    assert!(share(&stacks, &["survivor", "[waiting: sleep]"]) > 0.8 * share(&stacks, &["[waiting: sleep]"]));
}

#[test]
fn namesakes_outlined_regions_and_checking_stubs_are_told_apart() {
    let sandbox = Sandbox::new();
    let run = "#include \"keep.h\"\n#include \"spin.h\"\nKEEP static void run(void) { spin(20); }\n";
    sandbox.write("one.c", format!("{run}void other(void); int main(void) {{ run(); other(); return 0; }}"));
    sandbox.write("other.c", format!("{run}void other(void) {{ for (int i = 0; i < 9; i++) run(); }}"));
    sandbox.run("gcc -O2 -g -I$TESTS/programs one.c other.c -o app").ok();
    let trace = sandbox.record("omnitrace-instrument -i 0 -- ./app").1;
    let (calls, sampled) = (trace.calls(), trace.profile("timer_sampling"));
    assert_eq!([calls["run [one.c]"], calls["run [other.c]"]], [1, 9]);
    assert!(sampled["run [other.c]"].calls > 3 * sampled["run [one.c]"].calls);

    let region = "\n#pragma omp parallel num_threads(2)\nspin(1);\n";
    sandbox.write("a.cpp", format!("{run}KEEP void relax(int) {{ {region} {region} }} int main() {{ relax(1); }}"));
    sandbox.run("g++ -O2 -g -fopenmp -I$TESTS/programs a.cpp -o app").ok();
    let calls = sandbox.record("omnitrace-instrument -i 0 -- ./app").1.calls();
    assert_eq!(["relax", "relax._omp_fn.0", "relax._omp_fn.1"].map(|name| calls[name]), [1, 2, 2]);

    let pointers = "KEEP static void walk(void) { spin(2); } void (*volatile steps[])(void) = {run, walk};";
    sandbox.write("cfi.c", format!("{run}{pointers} int main(void) {{ steps[0](); steps[1](); return 0; }}"));
    sandbox.run("clang-19 -O2 -flto -fuse-ld=lld -fvisibility=hidden -fsanitize=cfi-icall -fno-sanitize-ignorelist -I$TESTS/programs cfi.c -o app").ok();
    let calls = sandbox.record("omnitrace-instrument -i 0 -- ./app").1.calls();
    assert_eq!([calls["run"], calls["walk"]], [1, 1]);
}
