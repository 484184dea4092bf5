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
        facts.add(if random.bool() { Fact::Resumed } else { Fact::CoroutineTurn });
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

/// Each text here suggests something other than what is declared for it.
#[test]
fn meanings_come_back_as_declared_whatever_the_texts_say() {
    let task = Task { pid: 1, tid: 2 };
    let pci_address = Name::new(category::TEXT, "0000:03:00.0");
    let queue = gpu::Queue { runtime: gpu::Runtime::Cuda, device: 3, pci_address, id: 7 };
    let lanes = [queue.lane(), Name::new(category::TEXT, queue.lane().text())];
    let names = Vec::from_iter(Role::ALL.iter().map(|&role| Name::with_role("device_cuda", "Copy", role)));
    let notes = Vec::from_iter(NoteKind::ALL.iter().map(|&kind| Note::new(kind, "Lost: nothing.")));
    let readings = [
        (Owner::Machine, Name::with_role(category::METRIC, "load", Role::SampledCounter)),
        (Owner::Process(1), Name::new(category::METRIC, "Thread pool [0] (S)")),
        (Owner::Thread(task), Name::new(category::METRIC, "faults")),
    ]
    .map(|(owner, name)| Reading { owner, name, unit: "", time: Nanos(5), value: 1.0 });
    let traffic =
        PeerTraffic { pid: 1, peer: 2, sent_messages: 3, sent_bytes: 4, received_messages: 5, received_bytes: 6 };

    let file = tempfile::tempfile().unwrap();
    let mut writer = TraceWriter::new(file.try_clone().unwrap()).unwrap();
    writer.accept(Event::Thread { task, number: 0, name: "" });
    let edges = names.iter().flat_map(|&name| [Turn::Begin, Turn::End].map(|turn| Edge { time: Nanos(5), name, turn }));
    let edges = Vec::from_iter(edges);
    for name in lanes {
        writer.accept(Event::Slices { track: Track::Lane { pid: 1, name, row: 0 }, edges: &edges, details: &[] });
    }
    readings.into_iter().for_each(|reading| writer.accept(Event::Reading(reading)));
    notes.iter().for_each(|note| writer.accept(Event::Note { time: Nanos(5), note }));
    let (caller, sums, spread) = (CallPath::ROOT, Sums::default(), Spread::default());
    let total = |&name| Total { task, caller, name, metric: None, sums, spread: spread.clone() };
    writer.accept(Event::Totals(&Vec::from_iter(names.iter().map(total))));
    writer.accept(Event::Traffic(&[traffic]));
    writer.accept(Event::End);
    writer.finish().unwrap();

    let (mut queues, mut found_readings) = (Vec::new(), Vec::new());
    let mut take = |event: Event<'_>| match event {
        Event::Slices { track: Track::Lane { name, .. }, edges: found, .. } => {
            assert_eq!(found, edges);
            queues.push(gpu::Queue::of_lane(name));
        }
        Event::Reading(reading) => found_readings.push(reading),
        _ => {}
    };
    read(&file, Scope::Timeline, &mut take).unwrap();
    assert_eq!((queues, found_readings), (vec![Some(queue), None], readings.to_vec()));

    let (mut found_names, mut found_notes, mut found_traffic) = (Vec::new(), Vec::new(), Vec::new());
    let mut take = |event: Event<'_>| match event {
        Event::Totals(totals) => found_names.extend(totals.iter().map(|total| total.name)),
        Event::Note { note, .. } => found_notes.push(note.clone()),
        Event::Traffic(traffic) => found_traffic.extend_from_slice(traffic),
        _ => {}
    };
    read(&file, Scope::Profile, &mut take).unwrap();
    assert_eq!((found_names, found_notes, found_traffic), (names, notes, vec![traffic]));
}

fn events_of(file: &File) -> Vec<String> {
    let mut events = Vec::new();
    let mut describe = |event: Event<'_>| match event {
        Event::Slices { track, .. } => events.push(format!("slices {}", track.task().tid)),
        Event::Thread { task, .. } => events.push(format!("thread {}", task.tid)),
        Event::ThreadEnd(task) => events.push(format!("end {}", task.tid)),
        Event::Note { note, .. } => events.push(note.to_string()),
        _ => {}
    };
    read(file, Scope::Everything, &mut describe).unwrap();
    events
}

#[test]
fn readings_come_back() {
    let (file, mut random) = (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(2));
    let (mut writer, mut time) = (TraceWriter::new(file.try_clone().unwrap()).unwrap(), Nanos(0));
    let names = Vec::from_iter((0..300).map(|index| Name::new(category::METRIC, &index.to_string())));
    let reading = |index: usize| {
        time.0 += random.u64(..1 << 30) >> random.u32(..30);
        let value = [random.f64(), index as f64, 1.0][random.usize(..3)];
        Reading { owner: Owner::Process(1), name: names[random.usize(..=index % 300)], unit: "", time, value }
    };
    let (written, mut found) = (Vec::from_iter((0..50_000).map(reading)), Vec::new());
    written.iter().for_each(|&reading| writer.accept(Event::Reading(reading)));
    writer.finish().unwrap();
    let mut collect = |event: Event<'_>| found.extend(if let Event::Reading(it) = event { Some(it) } else { None });
    read(&file, Scope::Timeline, &mut collect).unwrap();
    assert!(found == written);
}

/// Each thread id is used twice, and the second thread has another branch.
#[test]
fn branches_read_back_as_one_writer() {
    let file = tempfile::tempfile().unwrap();
    let mut trunk = TraceWriter::new(file.try_clone().unwrap()).unwrap();
    let mut branches = [(); 3].map(|()| trunk.branch());
    let (name, tasks) = (Name::new(category::HOST, "work"), [1, 2, 3].map(|tid| Task { pid: 1, tid }));
    for round in 0..2 {
        tasks.iter().for_each(|&task| trunk.accept(Event::Thread { task, number: task.tid, name: "" }));
        std::thread::scope(|scope| {
            for (branch, task) in branches.iter_mut().zip(tasks) {
                scope.spawn(move || {
                    let mut batch = Batch::default();
                    for call in (0..30_000).map(|call| 30_000 * round + call) {
                        let time = Nanos(1000 * (call + 1) - u64::from(task.tid));
                        batch.push(Edge { time, name, turn: Turn::Begin }).add(Fact::FlowIn(call));
                        batch.push(Edge { time, name, turn: Turn::End });
                    }
                    batch.send(Track::Calls(task), branch);
                });
            }
        });
        for (branch, task) in branches.iter_mut().zip(tasks) {
            branch.accept(Event::ThreadEnd(task));
            trunk.accept(Event::ThreadEnd(task));
        }
        branches.rotate_left(1);
    }
    trunk.accept(Event::End);
    branches.into_iter().chain([trunk]).for_each(|writer| _ = writer.finish().unwrap());

    let (events, mut slices) = (events_of(&file), Slices::new());
    for Task { tid, .. } in tasks {
        let mut own = Vec::from_iter(events.iter().filter_map(|event| event.strip_suffix(&format!(" {tid}"))));
        own.dedup_by(|a, b| a == b && *a == "slices");
        assert_eq!(own, ["thread", "slices", "end"].repeat(2));
    }
    read(&file, Scope::Timeline, &mut |event: Event<'_>| collect(event, &mut slices)).unwrap();
    for edges in slices.values() {
        assert!(edges.iter().flat_map(|(_, facts)| facts).copied().eq((0..60_000).map(Fact::FlowIn)));
    }
    assert_eq!(first_time(&file), Some(Nanos(997)));
}

#[test]
fn the_mark_of_an_incomplete_trace_is_read_until_it_is_erased() {
    let file = tempfile::tempfile().unwrap();
    let mut writer = TraceWriter::new(file.try_clone().unwrap()).unwrap();
    let mark = writer.mark_incomplete(Nanos(1), "the end.");
    writer.accept(Event::Note { time: Nanos(2), note: &Note::remark("Other.") });
    writer.finish().unwrap();
    assert_eq!(events_of(&file), ["Cut off: the end.", "Other."]);
    mark.erase(&file).unwrap();
    assert_eq!(events_of(&file), ["Other."]);
}
