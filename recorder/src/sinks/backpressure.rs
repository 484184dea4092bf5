//! Bounds what waits for the file system.
//!
//! While that is merely slower than we are, we wait for it. Once it stalls, the program must not be made to wait
//! too, so new slices are dropped, and counted, until it recovers.

use super::flight::FlightRecorder;
use omnitrace_events::{Batch, Detail, Edge, Event, Sink, Track, Turn, detailed};
use omnitrace_perfetto::TraceWriter;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const MOST_WAITING_BYTES: usize = 96 << 20;
/// A file system that takes nothing for this long has stalled.
const STALL: Duration = Duration::from_millis(500);

/// Waits for a sign of progress.
pub fn comes_before_a_stall(has_come: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !has_come() && start.elapsed() < STALL {
        std::thread::sleep(Duration::from_millis(1));
    }
    has_come()
}

pub struct Backpressure {
    pub writer: TraceWriter,
    pub flight: Option<FlightRecorder>,
    pub dropped_slices: u64,
    is_stalled: bool,
    /// How deep each track is inside a dropped slice.
    dropped_depths: FxHashMap<Track, usize>,
}

impl Backpressure {
    pub fn new(writer: TraceWriter, flight: Option<FlightRecorder>) -> Self {
        Self { writer, flight, dropped_slices: 0, is_stalled: false, dropped_depths: FxHashMap::default() }
    }

    fn write(&mut self, event: Event<'_>) {
        self.writer.accept(event);
        if let Some(flight) = &mut self.flight {
            flight.watch(event, &mut self.writer);
        }
    }

    fn wait_for_room(&mut self) {
        self.is_stalled &= self.writer.waiting_bytes() > MOST_WAITING_BYTES / 2;
        if !self.is_stalled && self.writer.waiting_bytes() > MOST_WAITING_BYTES {
            let waiting = self.writer.waiting_bytes();
            self.is_stalled = !comes_before_a_stall(|| self.writer.waiting_bytes() < waiting);
        }
    }

    fn drop_new_slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) -> Batch {
        let mut depth = self.dropped_depths.remove(&track).unwrap_or(0);
        let mut kept = Batch::default();
        for (edge, details) in detailed(edges, details) {
            if depth == 0 && !(self.is_stalled && edge.turn == Turn::Begin) {
                kept.push(edge).copy(details);
            } else if edge.turn == Turn::Begin {
                depth += 1;
                self.dropped_slices += 1;
            } else {
                depth -= 1;
            }
        }
        self.dropped_depths.extend((depth > 0).then_some((track, depth)));
        kept
    }
}

impl Sink for Backpressure {
    fn accept(&mut self, event: Event<'_>) {
        if let Event::Slices { track, edges, details } = event {
            self.wait_for_room();
            if self.is_stalled || self.dropped_depths.contains_key(&track) {
                return self
                    .drop_new_slices(track, edges, details)
                    .send(track, &mut |kept: Event<'_>| self.write(kept));
            }
        }
        self.write(event);
    }
}
