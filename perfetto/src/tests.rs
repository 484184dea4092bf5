//! Whatever is written comes back.

use crate::{Ending, Scope, TraceWriter, first_time, read};
use omnitrace_events::*;
use std::collections::BTreeMap;
use std::fs::File;

type Slices = BTreeMap<Track, Vec<(Edge, Vec<Fact>)>>;

fn collect(event: Event<'_>, slices: &mut Slices) {
    if let Event::Slices { track, edges, details } = event {
        let with_facts = |(edge, details): (Edge, &[Detail])| (edge, details.iter().map(|it| it.fact).collect());
        slices.entry(track).or_default().extend(detailed(edges, details).map(with_facts));
    }
}

fn add_facts(facts: &mut Facts<'_>, names: &[Name], random: &mut fastrand::Rng) {
    for _ in 0..random.usize(..4) {
        let (number, name) = (random.u64(..) >> random.u32(..64), names[random.usize(..names.len())]);
        let (key, text) = (Name::new(category::ARGUMENT, name.text()), Name::new(category::TEXT, name.text()));
        let values = [
            Value::Integer(-(number as i64 / 2)),
            Value::Unsigned(number),
            Value::Real(number as f64),
            Value::Pointer(number),
            Value::Text(text),
        ];
        facts.add(Fact::Argument(key, values[random.usize(..values.len())]));
    }
    if random.u8(..50) == 0 {
        facts.add(Fact::Resumed);
    }
    // Now and then, more than a block has room for.
    let flows = if random.u16(..) < 3 { 10_000 } else { random.usize(..2) };
    for flow in [Fact::FlowOut, Fact::FlowIn] {
        (0..flows).for_each(|_| _ = facts.add(flow(random.u64(..100_000))));
    }
}

/// There is enough for many blocks, with ids and times of every length and stacks that go on to further tracks.
fn write(file: File) -> Slices {
    let mut random = fastrand::Rng::with_seed(5);
    let names: Vec<_> = (0..30_000).map(|index| Name::new(["a", "b"][index % 2], &index.to_string())).collect();
    let (mut writer, mut written) = (TraceWriter::new(file).unwrap(), Slices::new());
    let mut tracks: Vec<_> =
        (1..=200).map(|pid| (Track::Calls(Task::main_thread(pid)), Vec::new(), Nanos(777))).collect();
    tracks[1].0 = Track::Samples(Task::main_thread(1));
    for round in 0..600 {
        let (track, open, time) = &mut tracks[if round < 200 { round } else { [0, 0, 0, 0, 1, 199][round % 6] }];
        let (mut batch, names) = (Batch::default(), &names[..[3, 300, names.len()][random.usize(..3)]]);
        let (has_facts, ends_in_ten) = (random.u8(..4) == 0, random.u8(3..8));
        for _ in 0..if round < 200 { 20 } else { 1500 } {
            time.0 += random.u64(..1 << 36) >> [random.u32(..37), 28][random.usize(..20).min(1)];
            let (name, turn) = match open.pop_if(|_| random.u8(..10) < ends_in_ten) {
                Some(name) => (name, [Turn::Unwound, Turn::Unfinished, Turn::End][random.usize(..200).min(2)]),
                None => (*open.push_mut(names[random.usize(..names.len())]), Turn::Begin),
            };
            let mut facts = batch.push(Edge { time: *time, name, turn });
            if has_facts && random.bool() {
                add_facts(&mut facts, names, &mut random);
            }
        }
        batch.send(*track, &mut |event: Event<'_>| {
            collect(event, &mut written);
            writer.accept(event);
        });
    }
    for (track, open, time) in tracks {
        let ends = open.into_iter().rev().map(|name| (Edge { time, name, turn: Turn::Unfinished }, Vec::new()));
        written.entry(track).or_default().extend(ends);
    }
    writer.accept(Event::End);
    writer.finish().unwrap();
    written
}

#[test]
fn slices_come_back_with_their_facts() {
    let file = tempfile::tempfile().unwrap();
    let (written, mut found) = (write(file.try_clone().unwrap()), Slices::new());
    assert_eq!(
        read(&file, Scope::Everything, &mut |event: Event<'_>| collect(event, &mut found)).unwrap(),
        Ending::Whole
    );
    assert!(found.keys().eq(written.keys()));
    for (found, written) in found.values().zip(written.values()) {
        assert_eq!(found.len(), written.len());
        found.iter().zip(written).for_each(|(found, written)| assert_eq!(found, written));
    }
    assert_eq!(first_time(&file), written.values().map(|edges| edges[0].0.time).min());
}
