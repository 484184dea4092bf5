//! An SQLite database with the tables of `schema.sql`.

mod file;

use crate::Export;
use crate::dispatches::Dispatches;
use crate::labels::{Spellings, TrackNames};
use file::Cell::{self, Integer, Null, Real, Text, Wide};
use file::{Database, RowEnd, Table};
use omnitrace_events::{
    Detail, Edge, Event, Fact, Frame, FrameInfo, Name, NameTable, Nanos, Origin, Reading, Sample, Sink, Task, Total,
    Track, Turn, Value, detailed,
};
use omnitrace_perfetto::ending;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;

/// `pragma user_version`. It goes up when a column changes its meaning or goes away.
const SCHEMA_VERSION: u32 = 1;

/// In the order of `schema.sql`.
#[derive(Clone, Copy)]
enum TableId {
    Processes,
    Threads,
    Names,
    Tracks,
    Slices,
    Arguments,
    FlowEnds,
    Dispatches,
    Frames,
    Samples,
    Readings,
    Totals,
    Throttled,
    Notes,
}

/// SQLite's integers are signed, so the largest values come out negative.
fn number(value: impl Into<u64>) -> Cell<'static> {
    Integer(value.into() as i64)
}

fn optional(value: Option<impl Into<u64>>) -> Cell<'static> {
    value.map_or(Null, number)
}

struct Tables {
    database: Database,
    all: [Table; TableId::Notes as usize + 1],
    name_ids: NameTable<u64>,
}

impl Tables {
    /// Returns the row's id.
    fn add(&mut self, table: TableId, cells: &[Cell]) -> u64 {
        self.all[table as usize].add(&mut self.database, cells);
        self.all[table as usize].rows
    }

    #[inline]
    fn name(&mut self, name: Name) -> Cell<'static> {
        if *self.name_ids.entry(name) == 0 {
            *self.name_ids.entry(name) = self.add(TableId::Names, &[Null, Text(name.text()), Text(name.category())]);
        }
        number(*self.name_ids.entry(name))
    }
}

/// A slice's row is added when it begins, so that ids are in order, and gets its times when it ends.
struct Open {
    id: u64,
    row: RowEnd,
    start: Nanos,
    children_ns: u64,
}

pub struct Sqlite {
    tables: Tables,
    texts: Spellings,
    track_names: TrackNames,
    /// Each with its id.
    tracks: FxHashMap<Track, (u64, Vec<Open>)>,
    dispatches: Dispatches,
    /// By the id of the caller's frame.
    frame_ids: FxHashMap<(Option<u64>, Frame), u64>,
    origin: Option<Origin>,
    /// These wait for the end, as they can be renamed.
    processes: BTreeMap<u32, (u32, String, Option<Origin>)>,
    threads: BTreeMap<Task, (u32, String)>,
}

impl Sqlite {
    /// `file` is empty, and can seek.
    pub fn new(file: File) -> Self {
        let mut database = Database::new(file);
        let all = std::array::from_fn(|_| database.table());
        let (name_ids, track_names, tracks, dispatches, frame_ids, processes, threads) = Default::default();
        let (tables, texts) = (Tables { database, all, name_ids }, Spellings::new(|name| name.text().to_owned()));
        Self { tables, texts, track_names, tracks, dispatches, frame_ids, origin: None, processes, threads }
    }

    fn add_track(&mut self, track: Track) -> u64 {
        let Task { pid, tid } = track.task();
        let (kind, tid) = match track {
            Track::Calls(_) => ("calls", number(tid)),
            Track::Samples(_) => ("samples", number(tid)),
            Track::Regions(_) => ("regions", number(tid)),
            Track::Lane { .. } => ("lane", Null),
        };
        self.tables.add(TableId::Tracks, &[Null, number(pid), tid, Text(kind), Text(&self.track_names.of(track))])
    }

    fn add_details(&mut self, slice: Cell, track: Track, edge: Edge, details: &[Detail]) {
        let tables = &mut self.tables;
        ending(edge.turn)
            .iter()
            .for_each(|ending| _ = tables.add(TableId::Arguments, &[slice, Text(ending), Integer(1)]));
        for detail in details {
            match detail.fact {
                Fact::Resumed => tables.add(TableId::Arguments, &[slice, Text("resumed"), Integer(1)]),
                Fact::CoroutineTurn | Fact::Omitted(_) => continue,
                Fact::FlowOut(flow) => tables.add(TableId::FlowEnds, &[number(flow), slice, Integer(1)]),
                Fact::FlowIn(flow) => tables.add(TableId::FlowEnds, &[number(flow), slice, Integer(0)]),
                Fact::Argument(key, value) => {
                    let value = match value {
                        Value::Integer(value) => Integer(value),
                        Value::Unsigned(value) | Value::Pointer(value) => number(value),
                        Value::Real(value) => Real(value),
                        Value::Text(text) => Text(text.text()),
                    };
                    tables.add(TableId::Arguments, &[slice, Text(self.texts.of(key)), value])
                }
            };
        }
        if let Some(dispatch) = self.dispatches.begun(track, edge, details) {
            tables.add(TableId::Dispatches, &[&[slice][..], &dispatch.figures.map(optional)].concat());
        }
    }

    fn slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        let (track_id, mut open) = self.tracks.remove(&track).unwrap_or_else(|| (self.add_track(track), Vec::new()));
        for (edge, details) in detailed(edges, details) {
            let name = self.tables.name(edge.name);
            let (database, slices) = (&mut self.tables.database, &mut self.tables.all[TableId::Slices as usize]);
            let id = if edge.turn == Turn::Begin {
                let (parent, depth) = (optional(open.last().map(|parent| parent.id)), number(open.len() as u64));
                let cells = [Null, number(track_id), name, parent, depth, number(edge.time.0), Wide(0), Wide(0)];
                let row = slices.add(database, &cells);
                open.push_mut(Open { id: slices.rows, row, start: edge.time, children_ns: 0 }).id
            } else {
                let Some(Open { id, row, start, children_ns }) = open.pop() else { continue };
                let duration = edge.time.since(start);
                slices.amend(database, row, [duration as i64, duration.saturating_sub(children_ns) as i64]);
                if let Some(parent) = open.last_mut() {
                    parent.children_ns = parent.children_ns.saturating_add(duration);
                }
                id
            };
            if !details.is_empty() || ending(edge.turn).is_some() || matches!(track, Track::Lane { .. }) {
                self.add_details(number(id), track, edge, details);
            }
        }
        self.tracks.insert(track, (track_id, open));
    }

    fn sample(&mut self, Sample { task, time, weight_ns, stack, is_inferred, .. }: Sample<'_>) {
        let (tables, mut innermost) = (&mut self.tables, None);
        for &frame in stack {
            innermost = Some(*self.frame_ids.entry((innermost, frame)).or_insert_with(|| {
                let FrameInfo { function, module, address, source } = frame.info();
                let (function, module) = (tables.name(function), tables.name(module));
                let (file, line) = source.map_or((Null, Null), |(file, line)| (tables.name(file), number(line)));
                tables
                    .add(TableId::Frames, &[Null, optional(innermost), function, module, number(address.0), file, line])
            }));
        }
        let (pid, tid, frame) = (number(task.pid), number(task.tid), optional(innermost));
        tables.add(TableId::Samples, &[pid, tid, number(time.0), number(weight_ns), frame, number(is_inferred)]);
    }
}

impl Sink for Sqlite {
    fn accept(&mut self, event: Event<'_>) {
        self.track_names.learn(event);
        let tables = &mut self.tables;
        match event {
            Event::Origin(origin) => self.origin = Some(origin),
            Event::Process { pid, parent, name } => _ = self.processes.insert(pid, (parent, name.into(), self.origin)),
            Event::Thread { task, number, name } => _ = self.threads.insert(task, (number, name.into())),
            Event::ThreadEnd(task) => Track::of_thread(task).iter().for_each(|track| drop(self.tracks.remove(track))),
            Event::Slices { track, edges, details } => self.slices(track, edges, details),
            Event::Sample(sample) => self.sample(sample),
            Event::Reading(Reading { owner, name, unit, time, value }) => {
                let pid = owner.pid();
                let name = tables.name(name);
                tables.add(TableId::Readings, &[optional(pid), name, number(time.0), Real(value), Text(unit)]);
            }
            Event::Totals(totals) => {
                for Total { task, name, metric, sums, .. } in totals {
                    let (name, metric) = (tables.name(*name), metric.map_or(Null, |metric| Text(metric.text())));
                    let (pid, tid) = (number(task.pid), optional(Some(task.tid).filter(|&tid| tid != 0)));
                    let [calls, total, own] = [sums.calls, sums.total_ns, sums.self_ns].map(number);
                    tables.add(TableId::Totals, &[pid, tid, name, metric, calls, total, own]);
                }
            }
            Event::Throttled { name, time } => {
                let name = tables.name(name);
                tables.add(TableId::Throttled, &[name, number(time.0)]);
            }
            Event::Note { time, note } => _ = tables.add(TableId::Notes, &[number(time.0), Text(&note.to_string())]),
            _ => {}
        }
    }
}

impl Export for Sqlite {
    fn finish(self: Box<Self>) -> io::Result<Vec<String>> {
        let mut tables = self.tables;
        for (pid, (parent, name, origin)) in self.processes {
            let host = origin.map_or(Null, |origin| Text(origin.host));
            let rank = optional(origin.and_then(|origin| origin.rank).map(|rank| rank.number));
            tables.add(TableId::Processes, &[number(pid), number(parent), Text(&name), host, rank]);
        }
        for (task, (ordinal, name)) in self.threads {
            tables.add(TableId::Threads, &[number(task.pid), number(task.tid), number(ordinal), Text(&name)]);
        }
        tables.database.finish(include_str!("schema.sql"), tables.all, SCHEMA_VERSION).map(|()| Vec::new())
    }
}
