//! Keeps what happened within some spans of time. A slice that crosses the edge of one is clipped to it.

mod counters;

use counters::Counters;
use omnitrace_events::{Batch, Detail, Edge, Event, Fact, Name, Nanos, Sink, Track, Turn, detailed};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The end of a window that has not been closed.
const NEVER: Nanos = Nanos(u64::MAX);

struct Open {
    name: Name,
    /// Its arguments, for when it begins again.
    details: Vec<Detail>,
    was_shown: bool,
}

#[derive(Default)]
struct TrackState {
    open: Vec<Open>,
    /// The first window that had not ended by the track's latest edge.
    window: usize,
    is_inside: bool,
}

impl Open {
    fn new(name: Name, details: &[Detail], was_shown: bool) -> Self {
        let is_kept = |detail: &&Detail| matches!(detail.fact, Fact::Argument(..));
        Self { name, details: details.iter().filter(is_kept).copied().collect(), was_shown }
    }
}

impl TrackState {
    /// Follows edges that are all on one side of a window's start or end. Only the slices that stay open take any work.
    fn pass(&mut self, edges: &[Edge], details: &[Detail]) {
        let (known, mut level, mut highest) = (self.open.len(), 0isize, 0);
        for (index, edge) in edges.iter().enumerate().rev() {
            level += 2 * isize::from(edge.turn == Turn::Begin) - 1;
            if level > highest {
                let from = |index: usize| details.partition_point(|detail| (detail.edge as usize) < index);
                self.open.push(Open::new(edge.name, &details[from(index)..from(index + 1)], self.is_inside));
                highest = level;
            }
        }
        self.open[known..].reverse();
        self.open.drain(known.saturating_sub((highest - level) as usize)..known);
    }
}

#[derive(Default)]
pub struct Windows {
    /// In order, and apart.
    spans: Vec<Range<Nanos>>,
    /// A track's measurements are clipped as a track of their own.
    tracks: FxHashMap<(Track, Option<Name>), TrackState>,
    metrics: Vec<Option<Name>>,
    counters: Counters,
    output: Batch,
    /// For each edge of the output, the edge of the input at or after which it lies.
    sources: Vec<usize>,
}

impl Windows {
    /// No event that has been filtered may be later than `time`, here or in [`Self::close`].
    pub fn open(&mut self, time: Nanos) {
        self.spans.push(time..NEVER);
    }

    pub fn close(&mut self, time: Nanos) {
        self.spans.last_mut().into_iter().for_each(|span| span.end = time.min(span.end));
    }

    /// For other tracks of the same recording.
    pub fn with_same_spans(&self) -> Self {
        Self { spans: self.spans.clone(), ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.spans.len()
    }

    /// How much time they cover up to `now`.
    pub fn covered_ns(&self, now: Nanos) -> u64 {
        self.spans.iter().map(|span| span.end.min(now).since(span.start)).sum()
    }

    /// For a source that knows the time better than its events tell: whatever ends from now on has lasted until then.
    pub fn reach(&mut self, time: Nanos) {
        self.counters.reach(time);
    }

    /// Sends the counters' values for the windows that started before `time`, without waiting for them to change or end.
    pub fn carry_counters_to(&mut self, time: Nanos, sink: &mut dyn Sink) {
        self.counters.carry_to(time, &self.spans, sink);
    }

    /// For a stream that stops without [`Event::End`].
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.counters.finish(&self.spans, sink);
    }

    fn contains(&self, time: Nanos) -> bool {
        self.spans.get(self.spans.partition_point(|span| span.end <= time)).is_some_and(|span| span.start <= time)
    }

    /// Says whether the edges are to be kept as they are. If not, what is left of them is in the output.
    fn clip(&mut self, key: (Track, Option<Name>), edges: &[Edge], details: &[Detail]) -> bool {
        if !self.metrics.contains(&key.1) {
            self.metrics.push(key.1);
        }
        let (state, output) = (self.tracks.entry(key).or_default(), &mut self.output);
        self.sources.clear();
        let next_change = self.spans.get(state.window).map(|span| if state.is_inside { span.end } else { span.start });
        if edges.last().is_none_or(|last| last.time < next_change.unwrap_or(NEVER)) {
            state.pass(edges, details);
            return state.is_inside;
        }
        for (index, (edge, details)) in detailed(edges, details).enumerate() {
            while let Some(span) = self.spans.get(state.window).filter(|span| span.start <= edge.time) {
                if !std::mem::replace(&mut state.is_inside, true) {
                    for open in &mut state.open {
                        let mut facts = output.push(Edge { time: span.start, name: open.name, turn: Turn::Begin });
                        facts.copy(&open.details);
                        if std::mem::replace(&mut open.was_shown, true) {
                            facts.add(Fact::Resumed);
                        }
                    }
                }
                if edge.time < span.end {
                    break;
                }
                let cut = |open: &Open| Edge { time: span.end, name: open.name, turn: Turn::Unfinished };
                output.edges.extend(state.open.iter().rev().map(cut));
                (state.window, state.is_inside) = (state.window + 1, false);
            }
            if edge.turn == Turn::Begin {
                state.open.push(Open::new(edge.name, details, state.is_inside));
            } else {
                state.open.pop();
            }
            if state.is_inside {
                output.push(edge).copy(details);
            }
            self.sources.resize(output.edges.len(), index);
        }
        false
    }

    pub fn filter(&mut self, event: Event<'_>, sink: &mut dyn Sink) {
        self.counters.follow(event, &self.spans, sink);
        match event {
            Event::Slices { track, edges, details } if !self.clip((track, None), edges, details) => {
                return self.output.send(track, sink);
            }
            Event::Measured { track, metric, edges, values } if !self.clip((track, Some(metric)), edges, &[]) => {
                let values: Vec<_> = self.sources.iter().map(|&source| values[source]).collect();
                sink.accept(Event::Measured { track, metric, edges: &self.output.edges, values: &values });
                return self.output.clear();
            }
            Event::Sample(sample) if !self.contains(sample.time) => return,
            Event::Counted { time, .. } if !self.contains(time) => return,
            Event::Reading(reading) if !self.contains(reading.time) => return,
            Event::ThreadEnd(task) => {
                let keys = self.metrics.iter().flat_map(|&metric| Track::of_thread(task).map(|track| (track, metric)));
                keys.for_each(|key| drop(self.tracks.remove(&key)));
            }
            Event::ProcessEnd(pid) => self.tracks.retain(|(track, _), _| !track.is_lane_of(pid)),
            _ => {}
        }
        sink.accept(event);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omnitrace_events::{Task, category};

    /// What is open at `time`, outermost first.
    fn stack_at(edges: &[Edge], time: u64) -> Vec<Name> {
        let mut stack = Vec::new();
        for edge in edges.iter().take_while(|edge| edge.time.0 <= time) {
            match edge.turn {
                Turn::Begin => stack.push(edge.name),
                _ => assert_eq!(stack.pop(), Some(edge.name)),
            }
        }
        stack
    }

    #[test]
    fn at_every_moment_the_stack_is_the_original_one_or_empty() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..300 {
            let (mut edges, mut open, mut time) = (Vec::new(), Vec::new(), 0);
            while time < 200 || !open.is_empty() {
                time += random.u64(..12);
                let name = Name::new(category::HOST, ["a", "b", "c"][random.usize(..3)]);
                edges.push(match open.pop_if(|_| time >= 200 || random.bool()) {
                    Some(name) => Edge { time: Nanos(time), name, turn: Turn::End },
                    None => Edge { time: Nanos(time), name: *open.push_mut(name), turn: Turn::Begin },
                });
            }
            let (mut windows, mut at) = (Windows::default(), 0);
            for _ in 0..random.usize(..8) {
                windows.open(Nanos(at + random.u64(..30)));
                at += 30 + random.u64(..20);
                windows.close(Nanos(at));
            }
            let mut kept = Vec::new();
            for edges in edges.chunks(random.usize(1..9)) {
                let event = Event::Slices { track: Track::Calls(Task::default()), edges, details: &[] };
                windows.filter(event, &mut |event: Event<'_>| {
                    kept.extend(if let Event::Slices { edges, .. } = event { edges } else { &[] })
                });
            }
            assert!(kept.is_sorted_by_key(|edge: &Edge| edge.time));
            for time in 0..500 {
                let expected = if windows.contains(Nanos(time)) { stack_at(&edges, time) } else { Vec::new() };
                assert_eq!(stack_at(&kept, time), expected, "at {time}");
            }
        }
    }
}
