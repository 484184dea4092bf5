//! Background metrics, counters, and what is measured for each timed call.

use crate::support::{Sandbox, Trace};
use std::collections::BTreeMap;

/// One figure of the profile.
fn figure(sandbox: &Sandbox, function: &str, category: &str, column: &str) -> f64 {
    let report = sandbox.run("omnitrace-report --format csv results").ok().stdout;
    let mut rows =
        csv::Reader::from_reader(report.as_bytes()).into_deserialize::<BTreeMap<String, String>>().map(Result::unwrap);
    rows.find(|row| row["name"] == function && row["category"] == category).unwrap()[column].parse().unwrap()
}

#[test]
fn background_metrics_are_counter_tracks() {
    let sandbox = Sandbox::with("scenes.c", "-O2 -pthread");
    let (_, trace) = sandbox.record("omnitrace-sample ./app touch work in_kernel rest");
    let [rows] = trace
        .sql(["select name, max(value) from counter join counter_track on counter_track.id = track_id group by name"]);
    let highest: BTreeMap<_, f64> = rows
        .iter()
        .map(|row| row.split_once('|').unwrap())
        .map(|(name, value)| (name, value.parse().unwrap()))
        .collect();
    for (track, expected) in [
        ("CPU Memory Usage (S)", 67.0..80.0),
        ("CPU Peak Memory (S)", 67.0..80.0),
        ("CPU Virtual Memory Usage (S)", 67.0..90.0),
        ("CPU Page Faults (S)", 16384.0..18000.0),
        ("Thread Page Faults [0] (S)", 16384.0..18000.0),
        ("CPU User Time (S)", 0.2..2.0),
        ("CPU Kernel Time (S)", 0.4..2.0),
        ("Thread CPU time [0] (S)", 0.9..3.0),
        ("CPU Utilization (S)", 10.0..130.0),
        ("CPU Context Switches (S)", 1.0..1e5),
        ("I/O Read (S)", 100.0..1e6),
        ("Network Sent (S)", 0.0..1e6),
    ] {
        assert!(highest.get(track).is_some_and(|value| expected.contains(value)), "{track}: {highest:?}");
    }
    assert!(highest.iter().any(|(name, &value)| name.starts_with("CPU Frequency [") && value > 100.0), "{highest:?}");
}

#[test]
fn steady_metrics_are_in_a_window_of_the_run_and_of_a_report() {
    let sandbox = Sandbox::new();
    let memory = |trace: &Trace| Vec::from_iter(trace.readings_so_far("CPU Virtual").iter().map(|it| it.value));
    let whole = sandbox.record("omnitrace-sample sleep 1").1;
    sandbox.run("omnitrace-report --from 0.5 --to 0.7 --format perfetto -o part.proto results").ok();
    let part = Trace(sandbox.path("part.proto"));
    assert_eq!(memory(&part).last(), Some(memory(&whole).last().unwrap()));
    assert!(!part.readings_so_far("Network Sent").is_empty());
    assert!(!memory(&sandbox.record("omnitrace-sample -w 0.5 -d 0.2 sleep 1").1).is_empty());
}

#[test]
fn nothing_is_polled_after_the_metrics_duration() {
    let sandbox = Sandbox::new();
    sandbox.write("job", "sleep 0.5; grep syscr /proc/$PPID/io; sleep 0.5; grep syscr /proc/$PPID/io");
    let (ran, trace) = sandbox.record("omnitrace-sample --process-freq 1000 --process-duration 0.4 -- sh job");
    let reads: Vec<u64> = ran.ok().stdout.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert!(reads[1] - reads[0] < 200 && !trace.readings_so_far("CPU Virtual").is_empty(), "{reads:?}");
}

#[test]
fn a_counter_has_a_track_and_a_column() {
    let sandbox = Sandbox::with("scenes.c", "-O2 -pthread");
    let (_, trace) = sandbox.record("omnitrace-sample -C page-faults,PAPI_TOT_INS ./app work touch");
    let faults = figure(&sandbox, "touch", "timer_sampling", "self_page-faults");
    assert!((faults / 16384.0 - 1.0).abs() < 0.2, "{faults}");
    let [tracks] = trace.sql([
        "select name from counter_track where name glob '*page-faults*' or name glob '*PAPI*' order by name desc",
    ]);
    assert_eq!(tracks[0], "Thread page-faults [0] (S)");
    // Instructions are counted, or else it says why not.
    assert_eq!(tracks.len() == 1, trace.notes().contains("no hardware counter for PAPI_TOT_INS"), "{tracks:?}");
}

#[test]
fn timed_calls_can_measure_more_than_time() {
    let sandbox = Sandbox::with("scenes.c", "-O2 -pthread");
    let components = "thread_cpu_clock,cpu_util,user_clock,system_clock,peak_rss,page_rss";
    sandbox.record(&format!(
        "OMNITRACE_TIMEMORY_COMPONENTS={components} omnitrace-instrument -i 0 -- ./app work rest touch in_kernel"
    ));
    for (function, column, expected) in [
        ("work", "total_thread_cpu_clock_ns", 3e8..3.3e8),
        ("work", "self_thread_cpu_clock_ns", 0.0..1e7),
        ("work", "total_user_clock_ns", 2e8..3.3e8),
        ("in_kernel", "total_system_clock_ns", 4e8..6.6e8),
        ("rest", "cpu_util", 0.0..5.0),
        ("touch", "self_page_rss_bytes", 65e6..69e6),
        ("touch", "self_peak_rss_bytes", 55e6..69e6),
    ] {
        let found = figure(&sandbox, function, "host", column);
        assert!(expected.contains(&found), "{function} {column}: {found}");
    }
}

#[test]
fn timed_calls_count_events_exactly_or_say_that_they_cannot() {
    let sandbox = Sandbox::with("scenes.c", "-O2 -pthread");
    let instrument = "OMNITRACE_TIMEMORY_COMPONENTS=papi_array omnitrace-instrument -i 0";
    let events = "page-faults,minor-faults,major-faults,context-switches,task-clock,cpu-migrations,PAPI_TOT_INS";
    let notes = sandbox.record(&format!("{instrument} --cpu-events {events} -- ./app work rest touch")).1.notes();
    for (function, column, expected) in [
        ("touch", "self_exact_page_faults", 16384.0..16390.0),
        ("touch", "self_exact_minor_faults", 16384.0..16390.0),
        ("touch", "self_exact_major_faults", 0.0..3.0),
        ("rest", "self_exact_context_switches", 1.0..10.0),
        ("work", "total_exact_page_faults", 0.0..20.0),
        ("work", "total_thread_cpu_clock_ns", 3e8..3.3e8),
        // The estimate is a column of its own.
        ("touch", "self_page-faults", 12000.0..21000.0),
    ] {
        let found = figure(&sandbox, function, "host", column);
        assert!(expected.contains(&found), "{function} {column}: {found}");
    }
    for event in events.split(',') {
        let is_said = notes.contains(&format!("probes cannot read {event}"));
        assert_eq!(is_said, ["cpu-migrations", "PAPI_TOT_INS"].contains(&event), "{event}: {notes}");
    }
    assert!(sandbox.record(&format!("{instrument} -- ./app")).1.notes().contains("papi_array has no events"));
}
