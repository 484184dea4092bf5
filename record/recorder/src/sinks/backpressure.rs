//! Bounds what waits for the file system.
//!
//! While that is merely slower than we are, we wait for it. Once it stalls, the program must not be made to wait
//! too, so new slices, samples and readings are dropped, and counted, until it recovers.

use super::flight::FlightRecorder;
use super::omissions::Omissions;
use omnitrace_analysis::CounterTracks;
use omnitrace_events::{Batch, Detail, Edge, Event, Reading, Sink, Track, Turn, detailed};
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
    pub is_stalled: bool,
    most_waiting_bytes: usize,
    pub losses: Omissions,
    /// How deep each track is inside a dropped slice.
    dropped_depths: FxHashMap<Track, usize>,
    /// The latest of each track during a stall. Without it the track would be wrong until its next change.
    held_readings: CounterTracks<Reading>,
}

impl Backpressure {
    pub fn new(writer: TraceWriter, flight: Option<FlightRecorder>) -> Self {
        Self {
            writer,
            flight,
            is_stalled: false,
            most_waiting_bytes: MOST_WAITING_BYTES,
            losses: Omissions::default(),
            dropped_depths: FxHashMap::default(),
            held_readings: CounterTracks::default(),
        }
    }

    fn write(&mut self, event: Event<'_>) {
        self.writer.accept(event);
        if let Some(flight) = &mut self.flight {
            flight.watch(event, &mut self.writer);
        }
    }

    fn wait_for_room(&mut self) {
        let waiting = self.writer.waiting_bytes();
        if self.is_stalled && waiting <= self.most_waiting_bytes / 2 {
            self.is_stalled = false;
            self.held_readings.take_all().into_iter().for_each(|reading| self.write(Event::Reading(reading)));
        } else if !self.is_stalled && waiting > self.most_waiting_bytes {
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
                self.losses.dropped_slices += 1;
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
        if matches!(event, Event::Slices { .. } | Event::Sample(_) | Event::Reading(_) | Event::Flush) {
            self.wait_for_room();
        }
        match event {
            Event::Slices { track, edges, details } if self.is_stalled || self.dropped_depths.contains_key(&track) => {
                self.drop_new_slices(track, edges, details).send(track, &mut |kept: Event<'_>| self.write(kept));
            }
            Event::Slices { .. } => self.write(event),
            Event::Sample(_) if self.is_stalled => self.losses.dropped_samples += 1,
            Event::Reading(reading) if self.is_stalled => {
                *self
                    .held_readings
                    .entry(&reading)
                    .and_modify(|_| self.losses.dropped_readings += 1)
                    .or_insert(reading) = reading;
            }
            _ => {
                self.held_readings
                    .take_ended(event)
                    .into_iter()
                    .for_each(|reading| self.write(Event::Reading(reading)));
                self.write(event);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omnitrace_events::{Name, Nanos, Owner, Sample, Task, category};
    use omnitrace_perfetto::{Scope, read};
    use std::io::{Cursor, Read};

    #[test]
    fn a_stall_costs_no_memory_and_a_counter_is_right_after_it() {
        let (mut pipe, file) = std::io::pipe().unwrap();
        let mut timeline = Backpressure::new(TraceWriter::new(file).unwrap(), None);
        timeline.most_waiting_bytes = 100_000;
        let (task, name) = (Task { pid: 1, tid: 1 }, Name::new(category::METRIC, "steps"));
        let mut steps = 0;
        while timeline.losses.dropped_samples < 100_000 {
            steps += 1;
            let time = Nanos(steps);
            timeline.accept(Event::Reading(Reading {
                owner: Owner::Machine,
                name,
                unit: "",
                time,
                value: steps as f64,
            }));
            timeline.accept(Event::Sample(Sample {
                task,
                time,
                weight_ns: 1,
                cpu: None,
                stack: &[],
                is_inferred: false,
            }));
            assert!(timeline.writer.waiting_bytes() < 2_000_000);
        }
        assert_eq!(timeline.losses.notes().count(), 2);
        timeline.accept(Event::End);
        let mut bytes = Vec::new();
        std::thread::scope(|scope| {
            scope.spawn(|| pipe.read_to_end(&mut bytes).unwrap());
            timeline.writer.finish().unwrap();
        });
        let (mut samples, mut values) = (0, Vec::new());
        let mut sink = |event: Event<'_>| match event {
            Event::Sample(_) => samples += 1,
            Event::Reading(reading) => values.push(reading.value),
            _ => {}
        };
        read(Cursor::new(bytes), Scope::Everything, &mut sink).unwrap();
        assert_eq!(
            [samples + timeline.losses.dropped_samples, values.len() as u64 + timeline.losses.dropped_readings],
            [steps; 2]
        );
        assert_eq!(values.last(), Some(&(steps as f64)));
    }
}
