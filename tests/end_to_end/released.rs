//! Traces that earlier releases wrote, with the profiles that those releases printed for them.

use crate::support::{Sandbox, Trace, source};
use omnitrace_events::{Event, Fact, Turn};

fn assert_reads_whole(format: u32) {
    let report = format!("omnitrace-report --format csv $TESTS/released/format-{format}.proto");
    let report = Sandbox::new().run(&report).ok().stdout;
    let released = std::fs::read_to_string(source(&format!("tests/released/format-{format}.csv"))).unwrap();
    assert_eq!(report.lines().count(), released.lines().count());
    assert!(report.lines().zip(released.lines()).all(|(now, then)| now.starts_with(then)), "{report}");

    let trace = Trace(source(&format!("tests/released/format-{format}.proto")));
    let (mut slices, mut samples, mut arrows, mut arguments) = (0, 0, 0, 0);
    trace.replay(|event| match event {
        Event::Slices { edges, details, .. } => {
            slices += edges.iter().filter(|edge| edge.turn == Turn::Begin).count();
            arrows += details.iter().filter(|detail| matches!(detail.fact, Fact::FlowIn(_))).count();
            arguments += details.iter().filter(|detail| matches!(detail.fact, Fact::Argument(..))).count();
        }
        Event::Sample(_) => samples += 1,
        _ => {}
    });
    let [counts] = trace.sql(["select count(*), (select count(*) from perf_sample), (select count(*) from flow), \
         (select count(*) from slice join args using (arg_set_id) where key glob 'debug.*' and value_type != 'bool') \
         from slice where category not in ('omnitrace', 'flow')"]);
    assert_eq!(counts, [format!("{slices}|{samples}|{arrows}|{arguments}")]);
}

#[test]
fn format_1_reads_whole() {
    assert_reads_whole(1);
}

#[test]
fn format_2_reads_whole() {
    assert_reads_whole(2);
}
