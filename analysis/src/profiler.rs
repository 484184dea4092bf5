//! Adds slices and samples up, by thread and name.

use omnitrace_events::{Edge, Event, Name, NameTable, Nanos, Sample, Sink, Sums, Task, Total, Track, Turn};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Row {
    name: Name,
    /// How many times the name is on the stack now. Only the outermost adds to the total.
    open: u32,
    /// While the name is open, the total is short of the time at which it opened, and may wrap below zero.
    sums: Sums,
}

#[derive(Default)]
struct ThreadProfile {
    /// Indices into `rows`, plus one.
    row_of: NameTable<u32>,
    rows: Vec<Row>,
    stack: Vec<u32>,
    time: Nanos,
    has_changed: bool,
}

impl ThreadProfile {
    #[inline]
    fn row(&mut self, name: Name) -> usize {
        let known = self.row_of.entry(name);
        if *known == 0 {
            self.rows.push(Row { name, open: 0, sums: Sums::default() });
            *known = self.rows.len() as u32;
        }
        *known as usize - 1
    }

    fn add_edges(&mut self, edges: &[Edge]) {
        let mut previous = self.time;
        for edge in edges {
            let elapsed = edge.time.since(previous);
            previous = edge.time;
            if edge.turn == Turn::Begin {
                if let Some(&caller) = self.stack.last() {
                    self.rows[caller as usize].sums.self_ns += elapsed;
                }
                let index = self.row(edge.name);
                self.stack.push(index as u32);
                let row = &mut self.rows[index];
                row.sums.calls += 1;
                row.sums.total_ns = row.sums.total_ns.wrapping_sub(if row.open == 0 { edge.time.0 } else { 0 });
                row.open += 1;
            } else if let Some(index) = self.stack.pop() {
                let row = &mut self.rows[index as usize];
                row.open -= 1;
                row.sums.self_ns += elapsed;
                row.sums.total_ns = row.sums.total_ns.wrapping_add(if row.open == 0 { edge.time.0 } else { 0 });
            }
        }
        self.time = previous;
    }

    fn add_sample(&mut self, sample: &Sample<'_>) {
        for frame in sample.stack {
            let index = self.row(frame.function());
            let row = &mut self.rows[index];
            if std::mem::replace(&mut row.open, 1) == 0 {
                row.sums += Sums { calls: 1, total_ns: sample.weight_ns, self_ns: 0 };
            }
        }
        for (height, frame) in sample.stack.iter().rev().enumerate() {
            let index = self.row(frame.function());
            self.rows[index].open = 0;
            self.rows[index].sums.self_ns += if height == 0 { sample.weight_ns } else { 0 };
        }
    }

    /// Open slices count up to the thread's latest event, so that a trace that is cut off still has them.
    fn take_totals(&mut self, task: Task, totals: &mut Vec<Total>) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        for row in &mut self.rows {
            let so_far = if row.open == 0 { 0 } else { self.time.0 };
            let sums = Sums { total_ns: row.sums.total_ns.wrapping_add(so_far), ..row.sums };
            row.sums = Sums { total_ns: so_far.wrapping_neg(), ..Sums::default() };
            totals.extend((sums != Sums::default()).then_some(Total { task, name: row.name, sums }));
        }
    }
}

#[derive(Default)]
pub struct Profiler {
    threads: FxHashMap<Task, ThreadProfile>,
    of_ended_threads: Vec<Total>,
}

impl Profiler {
    /// What has been added since the last call.
    pub fn take_totals(&mut self) -> Vec<Total> {
        let mut totals = std::mem::take(&mut self.of_ended_threads);
        self.threads.iter_mut().for_each(|(&task, thread)| thread.take_totals(task, &mut totals));
        totals
    }

    fn changing(&mut self, task: Task) -> &mut ThreadProfile {
        let thread = self.threads.entry(task).or_default();
        thread.has_changed = true;
        thread
    }
}

impl Sink for Profiler {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track: Track::Calls(task), edges } => self.changing(task).add_edges(edges),
            Event::Sample(sample) => self.changing(sample.task).add_sample(&sample),
            Event::ThreadEnd(task) => {
                if let Some(mut thread) = self.threads.remove(&task) {
                    thread.take_totals(task, &mut self.of_ended_threads);
                }
            }
            _ => {}
        }
    }
}
