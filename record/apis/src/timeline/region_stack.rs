//! The regions that a thread has open.

use omnitrace_events::{Batch, Edge, Fact, Facts, Name, Nanos, Sink, Task, Track, Turn};

#[derive(Default)]
pub struct RegionStack {
    open: Vec<Name>,
    batch: Batch,
    /// The latest pop's, whose facts have to come before these begins.
    interrupted: Vec<Edge>,
}

impl RegionStack {
    fn resume(&mut self) {
        for edge in self.interrupted.drain(..) {
            self.batch.push(edge).add(Fact::Resumed);
        }
    }

    pub fn push(&mut self, name: Name, time: Nanos) -> Facts<'_> {
        self.resume();
        self.open.push(name);
        self.batch.push(Edge { time, name, turn: Turn::Begin })
    }

    pub fn pop(&mut self, is_meant: impl Fn(Name) -> bool, time: Nanos) -> Option<Facts<'_>> {
        self.resume();
        let open = &mut self.open;
        let depth = open.iter().rposition(|&name| is_meant(name))?;
        let name = open.remove(depth);
        self.batch.edges.extend(open[depth..].iter().rev().map(|&name| Edge { time, name, turn: Turn::End }));
        self.interrupted.extend(open[depth..].iter().map(|&name| Edge { time, name, turn: Turn::Begin }));
        Some(self.batch.push(Edge { time, name, turn: Turn::End }))
    }

    pub fn end_all(&mut self, time: Nanos) {
        self.resume();
        let open = self.open.drain(..).rev();
        self.batch.edges.extend(open.map(|name| Edge { time, name, turn: Turn::Unfinished }));
    }

    #[inline(always)]
    pub fn edge_count(&self) -> usize {
        self.batch.edges.len()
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
