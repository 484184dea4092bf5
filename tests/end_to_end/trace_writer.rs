//! What only Perfetto's trace processor can say of the writer's files.

use crate::support::{Sandbox, Trace};
use omnitrace_events::*;
use omnitrace_perfetto::TraceWriter;
use std::fs::File;

#[test]
fn arrows_fan_out_across_branches_whichever_end_comes_first() {
    const REGIONS: u64 = 3000;
    let sandbox = Sandbox::new();
    let mut trunk = TraceWriter::new(File::create(sandbox.path("trace.proto")).unwrap()).unwrap();
    let [region, share] = ["region", "share"].map(|name| Name::new("ompt", name));
    let task = |thread: usize| Task { pid: 1, tid: 1 + thread as u32 };
    (0..4).for_each(|thread| trunk.accept(Event::Thread { task: task(thread), number: thread as u32, name: "" }));
    let (mut branches, mut done, mut random) = ([(); 4].map(|()| trunk.branch()), [0; 4], fastrand::Rng::with_seed(1));
    while let Some(thread) = random.choice(Vec::from_iter((0..4).filter(|&thread| done[thread] < REGIONS))) {
        let (mut batch, end) = (Batch::default(), REGIONS.min(done[thread] + random.u64(..500)));
        for number in std::mem::replace(&mut done[thread], end)..end {
            let edge = |name, turn, after_ns| Edge { time: Nanos(1000 * (number + 1) + after_ns), name, turn };
            let (name, start_ns, flow) = match thread {
                0 => (region, 0, Fact::FlowOut(number)),
                _ => (share, random.u64(10..100), Fact::FlowIn(number)),
            };
            batch.push(edge(name, Turn::Begin, start_ns)).unsigned(key!("region"), number).add(flow);
            batch.push(edge(name, Turn::End, 900));
        }
        batch.send(Track::Calls(task(thread)), &mut branches[thread]);
    }
    branches.into_iter().chain([trunk]).for_each(|writer| _ = writer.finish().unwrap());
    let arrows = "select a.name, b.name, count(*), count(distinct b.id), \
                  sum(extract_arg(a.arg_set_id, 'debug.region') = extract_arg(b.arg_set_id, 'debug.region')) \
                  from flow join slice a on a.id = slice_out join slice b on b.id = slice_in group by 1, 2";
    assert_eq!(Trace(sandbox.path("trace.proto")).sql([arrows]), [["region|share|9000|9000|9000"]]);
}

#[test]
fn the_mark_of_an_incomplete_trace_is_shown_until_it_is_erased() {
    let sandbox = Sandbox::new();
    let (trace, file) = (Trace(sandbox.path("trace.proto")), File::create(sandbox.path("trace.proto")).unwrap());
    let mut writer = TraceWriter::new(file.try_clone().unwrap()).unwrap();
    let rank = Some(Rank { job: 1, number: 3, count: Some(4) });
    writer.accept(Event::Origin(Origin { host: "node", clock: 0, wall_offset_ns: 0, rank, probe_cost_ns: 0 }));
    let mark = writer.mark_incomplete(Nanos(10), "the end.");
    writer.accept(Event::Note { time: Nanos(20), note: &Note::remark("Other.") });
    writer.finish().unwrap();
    let notes = "select track.name, slice.name from slice join track on track.id = track_id order by ts";
    let queries = [notes, "select start_ts from trace_bounds"];
    assert_eq!(trace.sql(queries), [&["omnitrace notes|Cut off: the end.", "omnitrace notes|Other."][..], &["10"]]);
    mark.erase(&file).unwrap();
    assert_eq!(trace.sql(queries), [["omnitrace notes|Other."], ["20"]]);
}
