//! Adds slices and samples up, by thread and name.

use omnitrace_events::{
    Detail, Edge, Event, Fact, Frame, Name, NameTable, Nanos, Sink, Sums, Total, Track, Turn, Value, category, key,
};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
struct Row {
    name: Name,
    /// How many times the name is on the stack now. Only the outermost adds to the total.
    open: u32,
    /// While the name is open, the total is short of the time at which it opened, and may wrap below zero.
    sums: Sums,
}

/// A track, and what is added up if not time.
type Key = (Track, Option<Name>);

/// The row of the time in which no slice is open. It is never reported.
const IDLE: u32 = 0;

#[derive(Default)]
struct ThreadProfile {
    /// Indices into `rows`.
    row_of: NameTable<u32>,
    rows: Vec<Row>,
    /// Rows too. Its bottom is [`IDLE`], and what is above `depth` means nothing.
    stack: Vec<u32>,
    depth: usize,
    time: Nanos,
    has_changed: bool,
}

impl ThreadProfile {
    fn row(&mut self, name: Name) -> usize {
        let known = self.row_of.entry(name);
        if *known == IDLE {
            self.rows.resize(self.rows.len().max(1) + 1, Row { name, open: 0, sums: Sums::default() });
            *known = self.rows.len() as u32 - 1;
        }
        *known as usize
    }

    /// It has no branch on the kind of edge, which a varied call tree would make unpredictable.
    fn add_edges(&mut self, mut edges: &[Edge]) {
        while let Some(first) = edges.first() {
            self.row(first.name);
            self.stack.resize(self.stack.len().max(self.depth + edges.len() + 1), IDLE);
            let (row_of, rows, stack) = (self.row_of.as_slice(), &mut self.rows[..], &mut self.stack[..]);
            let (mut previous, mut depth) = (self.time, self.depth);
            while let [edge, rest @ ..] = edges {
                let Some(&index) = row_of.get(edge.name.index()).filter(|&&index| index != IDLE) else { break };
                let is_begin = edge.turn == Turn::Begin;
                let running = &mut rows[stack[depth] as usize].sums;
                running.self_ns = running.self_ns.wrapping_add(edge.time.0.wrapping_sub(previous.0));
                stack[depth + 1] = index;
                let row = &mut rows[index as usize];
                let step = if is_begin { 1 } else { -1 };
                // Opening takes the time off the total, and closing adds it.
                let is_outermost = row.open == u32::from(!is_begin);
                let change = (edge.time.0 as i64).wrapping_mul(-step * i64::from(is_outermost));
                row.sums.total_ns = row.sums.total_ns.wrapping_add_signed(change);
                row.sums.calls += u64::from(is_begin);
                row.open = row.open.wrapping_add_signed(step as i32);
                (previous, depth, edges) = (edge.time, depth.wrapping_add_signed(step as isize), rest);
            }
            (self.time, self.depth) = (previous, depth);
        }
    }

    fn add_sample(&mut self, stack: &[Frame], weight: u64) {
        for frame in stack {
            let index = self.row(frame.function());
            let row = &mut self.rows[index];
            if std::mem::replace(&mut row.open, 1) == 0 {
                row.sums += Sums { calls: 1, total_ns: weight, self_ns: 0 };
            }
        }
        for (height, frame) in stack.iter().rev().enumerate() {
            let index = self.row(frame.function());
            self.rows[index].open = 0;
            self.rows[index].sums.self_ns += if height == 0 { weight } else { 0 };
        }
    }

    /// Open slices count up to the thread's latest event, so that a trace that is cut off still has them.
    fn take_totals(&mut self, (track, metric): Key, totals: &mut Vec<Total>) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        for row in self.rows.iter_mut().skip(1) {
            let so_far = if row.open == 0 { 0 } else { self.time.0 };
            let sums = Sums { total_ns: row.sums.total_ns.wrapping_add(so_far), ..row.sums };
            row.sums = Sums { total_ns: so_far.wrapping_neg(), ..Sums::default() };
            totals.extend((sums != Sums::default()).then_some(Total {
                task: track.task(),
                name: row.name,
                metric,
                sums,
            }));
        }
    }
}

#[derive(Default)]
pub struct Profiler {
    threads: FxHashMap<Key, ThreadProfile>,
    metrics: Vec<Option<Name>>,
    of_ended_threads: Vec<Total>,
}

impl Profiler {
    /// What has been added since the last call.
    pub fn take_totals(&mut self) -> Vec<Total> {
        let mut totals = std::mem::take(&mut self.of_ended_threads);
        self.threads.iter_mut().for_each(|(&key, thread)| thread.take_totals(key, &mut totals));
        totals
    }

    fn changing(&mut self, track: Track, metric: Option<Name>) -> &mut ThreadProfile {
        if !self.metrics.contains(&metric) {
            self.metrics.push(metric);
        }
        let thread = self.threads.entry((track, metric)).or_default();
        thread.has_changed = true;
        thread
    }

    fn add_details(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        static BYTES: LazyLock<Name> = LazyLock::new(|| Name::new(category::METRIC, "bytes"));
        for detail in details {
            let (metric, sums) = match detail.fact {
                Fact::Resumed => (None, Sums { calls: 1u64.wrapping_neg(), ..Sums::default() }),
                Fact::Argument(key, Value::Unsigned(bytes)) if key == key!("bytes") => {
                    (Some(*BYTES), Sums { calls: 1, total_ns: bytes, self_ns: bytes })
                }
                _ => continue,
            };
            let profile = self.changing(track, metric);
            let row = profile.row(edges[detail.edge as usize].name);
            profile.rows[row].sums += sums;
        }
    }
}

impl Sink for Profiler {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track: Track::Samples(_), .. } => {}
            Event::Slices { track, edges, details } => {
                self.changing(track, None).add_edges(edges);
                self.add_details(track, edges, details);
            }
            Event::Measured { track, metric, edges, values } => {
                let by_value = edges.iter().zip(values).map(|(&edge, &value)| Edge { time: Nanos(value), ..edge });
                self.changing(track, Some(metric)).add_edges(&by_value.collect::<Vec<_>>());
            }
            Event::Sample(sample) => {
                self.changing(Track::Samples(sample.task), None).add_sample(sample.stack, sample.weight_ns)
            }
            Event::Counted { task, metric, amount, stack, .. } => {
                self.changing(Track::Samples(task), Some(metric)).add_sample(stack, amount)
            }
            Event::ThreadEnd(task) => {
                for key in self.metrics.iter().flat_map(|&metric| Track::of_thread(task).map(|track| (track, metric))) {
                    self.threads
                        .remove(&key)
                        .iter_mut()
                        .for_each(|thread| thread.take_totals(key, &mut self.of_ended_threads));
                }
            }
            Event::ProcessEnd(pid) => {
                for (key, mut lane) in self.threads.extract_if(|(track, _), _| track.is_lane_of(pid)) {
                    lane.take_totals(key, &mut self.of_ended_threads);
                }
            }
            _ => {}
        }
    }
}
