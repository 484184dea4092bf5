//! Takes the slices and samples that lie on the path, and strings them together as one track.

use crate::Path;
use crate::packed_edges::{PackedEdges, Packer};
use crate::walk::{STEP, Step};
use omnitrace_analysis::{Profiler, Windows};
use omnitrace_events::{Edge, Event, Name, Nanos, Role, Sink, Total, Track, Turn, category};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// No real process has it.
const PID: u32 = i32::MAX as u32;
const TITLE: &str = "Critical path";
const EDGES_AT_ONCE: usize = 1024;

#[derive(Default)]
struct Part {
    windows: Windows,
    edges: PackedEdges,
}

pub struct Clipper {
    path: Path,
    parts: FxHashMap<Track, Part>,
    packer: Packer,
    profiler: Profiler,
    /// The function on top in each sample on the path.
    samples: Vec<(Nanos, Name)>,
}

pub struct Clipped {
    pub path: Path,
    /// The longest steps in the order of the path, each with the slice that has the most self time in it, or what the
    /// samples say if that is code without probes.
    pub longest: Vec<(Step, Option<Name>)>,
    /// Of the slices on the path, which are inside one for each step, and of the samples there.
    pub totals: Vec<Total>,
}

/// Adds up the self times within one step.
#[derive(Default)]
struct SelfTimes {
    open: Vec<Name>,
    previous: Option<Edge>,
    times: FxHashMap<Name, u64>,
}

impl SelfTimes {
    fn add(&mut self, edge: Edge) {
        if let (Some(&name), Some(previous)) = (self.open.last(), self.previous.replace(edge)) {
            *self.times.entry(name).or_default() += edge.time.since(previous.time);
        }
        if edge.turn == Turn::Begin { self.open.push(edge.name) } else { _ = self.open.pop() }
    }

    fn busiest(self) -> Option<Name> {
        largest(self.times).filter(|&name| name.category() != STEP && name.role() != Role::Life)
    }
}

fn largest(amounts: FxHashMap<Name, u64>) -> Option<Name> {
    amounts.into_iter().max_by_key(|&(name, amount)| (amount, name)).map(|(name, _)| name)
}

/// `samples` are in the order of time.
fn most_sampled(samples: &[(Nanos, Name)], step: &Step) -> Option<Name> {
    let [first, end] = [step.begin, step.end].map(|edge| samples.partition_point(|&(time, _)| time < edge));
    let mut counts = FxHashMap::default();
    samples[first..end].iter().for_each(|&(_, name)| *counts.entry(name).or_default() += 1);
    largest(counts)
}

/// The indices of the `most` longest, last first.
fn longest_steps(steps: &[Step], most: usize) -> Vec<usize> {
    let mut indices: Vec<_> = (0..steps.len()).collect();
    if most < indices.len() {
        indices.select_nth_unstable_by_key(most, |&index| (Reverse(steps[index].length_ns()), index));
        indices.truncate(most);
    }
    indices.sort_unstable_by_key(|&index| Reverse(index));
    indices
}

impl Clipper {
    pub fn new(path: Path) -> Self {
        let mut parts = FxHashMap::<_, Part>::default();
        for step in &path.steps {
            let windows = &mut parts.entry(step.track).or_default().windows;
            windows.open(step.begin);
            windows.close(step.end);
        }
        Self { path, parts, packer: Packer::default(), profiler: Profiler::default(), samples: Vec::new() }
    }

    /// Adds the path to `trace`, as the one track of a process of its own. It looks into the `most_steps` longest.
    pub fn finish(self, most_steps: usize, trace: &mut dyn Sink) -> Clipped {
        let Self { path, parts, packer, mut profiler, mut samples } = self;
        samples.sort_unstable();
        let mut rest: FxHashMap<_, _> =
            parts.iter().map(|(&track, part)| (track, packer.unpack(&part.edges).peekable())).collect();
        let track = Track::Lane { pid: PID, name: Name::new(category::TEXT, TITLE), row: 0 };
        let (mut chosen, mut longest, mut edges) = (longest_steps(&path.steps, most_steps), Vec::new(), Vec::new());
        trace.accept(Event::Process { pid: PID, parent: 0, name: TITLE });
        let mut send = |edges: &mut Vec<Edge>| {
            let slices = Event::Slices { track, edges, details: &[] };
            profiler.accept(slices);
            trace.accept(slices);
            edges.clear();
        };
        for (index, step) in path.steps.iter().enumerate() {
            let own = rest.get_mut(&step.track).expect("every step has a part");
            let inside = std::iter::from_fn(|| own.next_if(|edge| edge.time <= step.end));
            let [begin, end] = [(step.begin, Turn::Begin), (step.end, Turn::End)].map(|(time, turn)| Edge {
                time,
                name: step.label,
                turn,
            });
            let mut times = chosen.pop_if(|chosen| *chosen == index).map(|_| SelfTimes::default());
            [begin].into_iter().chain(inside).chain([end]).for_each(|edge| {
                times.iter_mut().for_each(|times| times.add(edge));
                edges.push(edge);
                if edges.len() == EDGES_AT_ONCE {
                    send(&mut edges);
                }
            });
            longest.extend(times.map(|times| (*step, times.busiest().or_else(|| most_sampled(&samples, step)))));
        }
        send(&mut edges);
        trace.accept(Event::ProcessEnd(PID));
        Clipped { path, longest, totals: profiler.take_totals() }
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
            Event::Slices { edges, .. } => self.packer.pack(edges, kept),
            Event::Sample(sample) => {
                self.samples.extend(sample.stack.last().map(|top| (sample.time, top.function())));
                self.profiler.accept(event);
            }
            _ => self.profiler.accept(event),
        });
    }
}
