//! Draws a thread's samples as nested slices: a frame lasts for as long as sample after sample has it.

use omnitrace_events::{Edge, Event, Name, Nanos, Sample, Sink, Task, Track, Turn};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Open {
    names: Vec<Name>,
    until: Nanos,
}

pub struct SampleSlices {
    /// The slice under which each run of samples hangs.
    root: Name,
    threads: FxHashMap<Task, Open>,
    edges: Vec<Edge>,
}

impl Open {
    fn close_from(&mut self, depth: usize, edges: &mut Vec<Edge>) {
        edges.extend(self.names.drain(depth..).rev().map(|name| Edge { time: self.until, name, turn: Turn::End }));
    }
}

impl SampleSlices {
    pub fn new(category: &str) -> Self {
        Self { root: Name::new(category, "samples [omnitrace]"), threads: FxHashMap::default(), edges: Vec::new() }
    }

    pub fn add(&mut self, sample: &Sample<'_>, sink: &mut dyn Sink) {
        let open = self.threads.entry(sample.task).or_default();
        let names = [self.root].into_iter().chain(sample.stack.iter().map(|frame| frame.function()));
        // A longer pause means that the thread did something that was not sampled.
        let follows_on =
            !open.names.is_empty() && sample.time.since(open.until) <= sample.weight_ns.saturating_mul(3) / 2;
        let kept =
            if follows_on { names.clone().zip(&open.names).take_while(|(new, old)| new == *old).count() } else { 0 };
        let start =
            if follows_on { open.until } else { Nanos(sample.time.0.saturating_sub(sample.weight_ns)).max(open.until) };
        self.edges.clear();
        open.close_from(kept, &mut self.edges);
        open.names.extend(names.skip(kept));
        self.edges.extend(open.names[kept..].iter().map(|&name| Edge { time: start, name, turn: Turn::Begin }));
        open.until = sample.time.max(start);
        sink.accept(Event::Slices { track: Track::Samples(sample.task), edges: &self.edges, details: &[] });
    }

    pub fn end_thread(&mut self, task: Task, sink: &mut dyn Sink) {
        if let Some(mut open) = self.threads.remove(&task) {
            self.edges.clear();
            open.close_from(0, &mut self.edges);
            sink.accept(Event::Slices { track: Track::Samples(task), edges: &self.edges, details: &[] });
        }
    }
}
