//! The regions that each of a process's threads has open.

use omnitrace_events::{Batch, Edge, Fact, Facts, Name, Nanos, Sink, Task, Track, Turn};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct RegionStacks {
    open: FxHashMap<u32, Vec<Name>>,
    /// Of the thread that is being read.
    batch: Batch,
    /// The latest pop's, whose facts have to come before these begins.
    interrupted: Vec<Edge>,
}

impl RegionStacks {
    fn resume(&mut self) {
        for edge in self.interrupted.drain(..) {
            self.batch.push(edge).add(Fact::Resumed);
        }
    }

    pub fn push(&mut self, tid: u32, name: Name, time: Nanos) -> Facts<'_> {
        self.resume();
        self.open.entry(tid).or_default().push(name);
        self.batch.push(Edge { time, name, turn: Turn::Begin })
    }

    pub fn pop(&mut self, tid: u32, is_meant: impl Fn(Name) -> bool, time: Nanos) -> Option<Facts<'_>> {
        self.resume();
        let open = self.open.get_mut(&tid)?;
        let depth = open.iter().rposition(|&name| is_meant(name))?;
        let name = open.remove(depth);
        self.batch.edges.extend(open[depth..].iter().rev().map(|&name| Edge { time, name, turn: Turn::End }));
        self.interrupted.extend(open[depth..].iter().map(|&name| Edge { time, name, turn: Turn::Begin }));
        Some(self.batch.push(Edge { time, name, turn: Turn::End }))
    }

    pub fn end_all(&mut self, tid: u32, time: Nanos) {
        self.resume();
        let open = self.open.remove(&tid).into_iter().flatten().rev();
        self.batch.edges.extend(open.map(|name| Edge { time, name, turn: Turn::Unfinished }));
    }

    pub fn edges(&mut self) -> &[Edge] {
        self.resume();
        &self.batch.edges
    }

    pub fn send(&mut self, task: Task, sink: &mut dyn Sink) {
        self.resume();
        self.batch.send(Track::Regions(task), sink);
    }
}
