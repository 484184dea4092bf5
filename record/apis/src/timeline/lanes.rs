//! Slices that belong to no thread. They come whole and in any order, and are put in rows where none overlap.

use omnitrace_events::{Batch, Detail, Edge, Facts, Name, Nanos, Recent, Sink, Track, Turn};
use rustc_hash::FxHashMap;

struct Span {
    lane: Name,
    name: Name,
    begin: Nanos,
    end: Nanos,
    turn: Turn,
    /// Where its details start. They have this number as their edge.
    first_detail: usize,
    number: u32,
}

#[derive(Default)]
struct Row {
    end: Nanos,
    batch: Batch,
}

#[derive(Default)]
pub struct Lanes {
    spans: Vec<Span>,
    details: Vec<Detail>,
    rows: FxHashMap<Name, Vec<Row>>,
    started: FxHashMap<(Name, u64), (Name, Nanos)>,
    /// Ranges whose stop was read before their start.
    stopped: Recent<(Name, u64), Option<Nanos>, { 1 << 16 }>,
}

impl Lanes {
    pub fn add(&mut self, lane: Name, name: Name, begin: Nanos, end: Nanos) -> Facts<'_> {
        let (first_detail, number) = (self.details.len(), self.spans.len());
        let end = end.max(begin);
        self.spans.push(Span { lane, name, begin, end, turn: Turn::End, first_detail, number: number as u32 });
        Facts::about(number, &mut self.details)
    }

    pub fn start_range(&mut self, lane: Name, id: u64, name: Name, time: Nanos) {
        if let Some(end) = self.stopped.get_mut(&(lane, id)).and_then(Option::take).filter(|&end| end >= time) {
            self.add(lane, name, time, end);
        } else {
            self.started.insert((lane, id), (name, time));
        }
    }

    pub fn stop_range(&mut self, lane: Name, id: u64, time: Nanos) {
        if let Some((name, begin)) = self.started.remove(&(lane, id)) {
            self.add(lane, name, begin, time);
        } else {
            self.stopped.insert((lane, id), Some(time));
        }
    }

    pub fn end_ranges(&mut self, time: Nanos) {
        let first = self.spans.len();
        for ((lane, _), (name, begin)) in std::mem::take(&mut self.started) {
            self.add(lane, name, begin, time);
        }
        self.spans[first..].iter_mut().for_each(|span| span.turn = Turn::Unfinished);
    }

    pub fn send(&mut self, pid: u32, sink: &mut dyn Sink) {
        if self.spans.is_empty() {
            return;
        }
        self.spans.sort_by_key(|span| span.begin);
        for Span { lane, name, begin, end, turn, first_detail, number } in self.spans.drain(..) {
            let rows = self.rows.entry(lane).or_default();
            let free = rows.iter().position(|row| row.end <= begin).unwrap_or(rows.len());
            rows.resize_with(rows.len().max(free + 1), Row::default);
            let details = &self.details[first_detail..];
            let count = details.iter().take_while(|detail| detail.edge == number).count();
            rows[free].batch.push(Edge { time: begin, name, turn: Turn::Begin }).copy(&details[..count]);
            rows[free].batch.push(Edge { time: end, name, turn });
            rows[free].end = end;
        }
        self.details.clear();
        for (&name, rows) in &mut self.rows {
            for (row, Row { batch, .. }) in (0..).zip(rows) {
                batch.send(Track::Lane { pid, name, row }, sink);
            }
        }
    }
}
