//! Traces that earlier releases wrote, with the profiles that those releases printed for them.

use crate::support::{Sandbox, Trace, source};
use omnitrace_events::{Event, Turn};

#[test]
fn format_1_reads_whole() {
    let report = Sandbox::new().run("omnitrace-report --format csv $TESTS/released/format-1.proto").ok().stdout;
    let released = std::fs::read_to_string(source("tests/released/format-1.csv")).unwrap();
    assert_eq!(report.lines().count(), released.lines().count());
    assert!(report.lines().zip(released.lines()).all(|(now, then)| now.starts_with(then)), "{report}");

    let trace = Trace(source("tests/released/format-1.proto"));
    let (mut slices, mut samples) = (0, 0);
    trace.replay(|event| match event {
        Event::Slices { edges, .. } => slices += edges.iter().filter(|edge| edge.turn == Turn::Begin).count(),
        Event::Sample(_) => samples += 1,
        _ => {}
    });
    let [counts] =
        trace.sql(["select count(*), (select count(*) from perf_sample) from slice where category != 'omnitrace'"]);
    assert_eq!(counts, [format!("{slices}|{samples}")]);
}
