//! Takes the slices and samples that lie on the path, and strings them together as one track.

use crate::Path;
use omnitrace_analysis::{Profiler, Windows};
use omnitrace_events::{Edge, Event, Name, Sink, Total, Track, Turn, category};
use rustc_hash::FxHashMap;

/// The category of the slice around each step.
pub const STEP: &str = "critical_path";
/// No real process has it.
const PID: u32 = i32::MAX as u32;
const TITLE: &str = "Critical path";

#[derive(Default)]
struct Part {
    windows: Windows,
    edges: Vec<Edge>,
}

pub struct Clipper {
    path: Path,
    parts: FxHashMap<Track, Part>,
    profiler: Profiler,
}

pub struct Clipped {
    pub path: Path,
    /// Each step's slices, inside one that names its place.
    pub edges: Vec<Edge>,
    /// Of those slices, and of the samples on the path.
    pub totals: Vec<Total>,
}

fn own_track() -> Track {
    Track::Lane { pid: PID, name: Name::new(category::TEXT, TITLE), row: 0 }
}

impl Clipper {
    pub fn new(path: Path) -> Self {
        let mut parts = FxHashMap::<_, Part>::default();
        for step in &path.steps {
            let windows = &mut parts.entry(step.track).or_default().windows;
            windows.open(step.begin);
            windows.close(step.end);
        }
        Self { path, parts, profiler: Profiler::default() }
    }

    pub fn finish(mut self) -> Clipped {
        let mut rest: FxHashMap<_, _> = self.parts.iter().map(|(&track, part)| (track, &part.edges[..])).collect();
        let mut edges = Vec::new();
        for step in &self.path.steps {
            let (own, name) = (rest.get_mut(&step.track).expect("every step has a part"), Name::new(STEP, &step.label));
            edges.push(Edge { time: step.begin, name, turn: Turn::Begin });
            let inside = own.split_off(..own.partition_point(|edge| edge.time <= step.end)).unwrap_or_default();
            // Being cut by the path says nothing about how a slice ended.
            edges.extend(
                inside
                    .iter()
                    .map(|&edge| Edge { turn: if edge.turn == Turn::Begin { Turn::Begin } else { Turn::End }, ..edge }),
            );
            edges.push(Edge { time: step.end, name, turn: Turn::End });
        }
        edges
            .chunks(2048)
            .for_each(|edges| self.profiler.accept(Event::Slices { track: own_track(), edges, details: &[] }));
        Clipped { path: self.path, edges, totals: self.profiler.take_totals() }
    }
}

impl Sink for Clipper {
    fn accept(&mut self, event: Event<'_>) {
        let (track, event) = match event {
            Event::Slices { track, edges, .. } => (track, Event::Slices { track, edges, details: &[] }),
            Event::Sample(sample) => (Track::Calls(sample.task), event),
            _ => return,
        };
        let Some(Part { windows, edges: kept }) = self.parts.get_mut(&track) else { return };
        windows.filter(event, &mut |event: Event<'_>| match event {
            Event::Slices { edges, .. } => kept.extend(edges),
            _ => self.profiler.accept(event),
        });
    }
}

impl Clipped {
    /// Adds the path to a trace, as the one track of a process of its own.
    pub fn draw(&self, sink: &mut dyn Sink) {
        sink.accept(Event::Process { pid: PID, parent: 0, name: TITLE });
        sink.accept(Event::Slices { track: own_track(), edges: &self.edges, details: &[] });
        sink.accept(Event::ProcessEnd(PID));
    }
}
