//! `TIMELINE_PROFILE`: a row for each call that the timeline has.

use super::Reader;
use super::components::Source;
use super::sheet::{MOST_ROWS, Trees};
use anyhow::Result;
use omnitrace_analysis::{Figures, Grouped, Grouping, Place, TreeRow, count};
use omnitrace_events::{Edge, Event, Nanos, Note, NoteKind, Sink, Spread, Sums, Track, Turn};
use omnitrace_perfetto::Scope;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Readers of JSON recurse.
const DEEPEST: usize = 256;

struct Open {
    /// `None` if it gets none.
    row: Option<usize>,
    begin: Nanos,
    in_callees_ns: u64,
}

#[derive(Default)]
struct Calls {
    rows: Vec<TreeRow>,
    open: Vec<Open>,
}

impl Calls {
    fn begin(&mut self, Edge { time, name, .. }: Edge, has_room: bool, is_flat: bool) -> bool {
        let row = (has_room && self.open.len() < DEEPEST).then_some(self.rows.len());
        let depth = if is_flat { 0 } else { self.open.len() };
        self.rows.extend(row.map(|_| TreeRow { name: Some(name), depth, figures: Figures::default() }));
        self.open.push(Open { row, begin: time, in_callees_ns: 0 });
        row.is_some()
    }

    fn end(&mut self, time: Nanos) {
        let Some(Open { row, begin, in_callees_ns }) = self.open.pop() else { return };
        let total_ns = time.since(begin);
        self.open.last_mut().into_iter().for_each(|caller| caller.in_callees_ns += total_ns);
        if let Some(row) = row {
            let sums = Sums { calls: 1, total_ns, self_ns: total_ns - in_callees_ns, inclusive_ns: total_ns };
            self.rows[row].figures = Figures { sums, spread: Spread::of_one(total_ns as i64) };
        }
    }
}

type Rows = BTreeMap<Source, BTreeMap<Place, Vec<TreeRow>>>;

pub fn read(read: Reader, grouping: Grouping, is_flat: bool, notes: &mut Vec<Note>) -> Result<Rows> {
    let (mut places, mut tracks) = (Grouped::<Trees>::new(grouping), FxHashMap::<_, (Place, Calls)>::default());
    let (mut kept, mut left_out) = (0, 0);
    read(Scope::Everything, &mut |event: Event<'_>| match event {
        Event::Slices { track: Track::Samples(_), .. } | Event::Totals(_) => {}
        Event::Slices { track, edges, .. } => {
            let (_, calls) = tracks.entry(track).or_insert_with(|| (places.place(track.task()), Calls::default()));
            for &edge in edges {
                match edge.turn {
                    Turn::Begin if calls.begin(edge, kept < MOST_ROWS, is_flat) => kept += 1,
                    Turn::Begin => left_out += 1,
                    _ => calls.end(edge.time),
                }
            }
        }
        _ => places.accept(event),
    })?;
    notes.extend((left_out > 0).then(|| {
        let (kept, left_out) = (count(kept as u64), count(left_out));
        Note::new(
            NoteKind::Lost,
            format!("the timeline profile has {kept} calls and no room for {left_out} more. The trace has them."),
        )
    }));
    let (mut tracks, mut rows) = (Vec::from_iter(tracks), Rows::new());
    tracks.sort_unstable_by_key(|(track, _)| *track);
    for (_, (place, calls)) in tracks {
        let Some(source) = calls.rows.first().and_then(|first| Source::of(first.name?, None)) else { continue };
        rows.entry(source).or_default().entry(place).or_default().extend(calls.rows);
    }
    Ok(rows)
}
