//! Fits a trace to what a browser can open, with even detail from start to end.
//!
//! It takes two readings of the trace: a [`Census`] counts what there is, and the [`Overview`] that it yields filters.

use crate::counter_thinning::{CounterCensus, CounterThinner};
use crate::figures::{count, duration};
use crate::thinning::Thinner;
use omnitrace_events::{Event, Nanos, Note, NoteKind, Sample, Sink, Task};
use rustc_hash::FxHashMap;

pub struct Census {
    thinner: Thinner,
    samples: u64,
    counters: CounterCensus,
}

impl Default for Census {
    fn default() -> Self {
        let mut thinner = Thinner::new(|_| true);
        thinner.threshold_ns = u64::MAX;
        Self { thinner, samples: 0, counters: CounterCensus::default() }
    }
}

impl Sink for Census {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track, edges, details } => self.thinner.thin(track, edges, details, &mut |_: Event<'_>| {}),
            Event::Sample(_) => self.samples += 1,
            _ => {
                self.counters.accept(event);
                self.thinner.end_tracks(event);
            }
        }
    }
}

impl Census {
    /// For a trace that is to have the events of both.
    pub fn add(&mut self, other: &Self) {
        self.thinner.durations.add_all(&other.thinner.durations);
        self.thinner.repeats_left_out += other.thinner.repeats_left_out;
        self.samples += other.samples;
        self.counters.add(&other.counters);
    }

    pub fn fits(&self, slice_budget: u64) -> bool {
        let slices = self.thinner.durations.count() + self.thinner.repeats_left_out;
        [slices, self.samples, self.counters.readings].into_iter().all(|count| count <= slice_budget)
    }

    /// A filter in front of `sink` that keeps to the budget, and lets through a fraction as many of the other events.
    pub fn fit(self, slice_budget: u64, sink: &mut dyn Sink) -> Overview<'_> {
        // Notes are slices too, to Perfetto.
        let slices = slice_budget * 49 / 50;
        let mut thinner = Thinner::new(|_| true);
        thinner.threshold_ns = self.thinner.durations.threshold_for(slices);
        let others = (slices / 5).max(1);
        Overview {
            sink,
            thinner,
            sample_stride: self.samples.div_ceil(others).max(1),
            samples_seen: FxHashMap::default(),
            counters: self.counters.fit(others),
            latest: Nanos(0),
        }
    }
}

pub struct Overview<'a> {
    sink: &'a mut dyn Sink,
    thinner: Thinner,
    sample_stride: u64,
    samples_seen: FxHashMap<Task, u64>,
    counters: CounterThinner,
    latest: Nanos,
}

impl Overview<'_> {
    /// What has been left out so far.
    pub fn description(&self) -> Note {
        let counters = match self.counters.left_out {
            0 => "every counter value".to_owned(),
            _ => format!("each counter's last value in every {}", duration(self.counters.bucket_ns())),
        };
        Note::new(
            NoteKind::Overview,
            format!(
                "leaves out {} slices shorter than {}, and has 1 in {} of the samples and {counters}.",
                count(self.thinner.left_out),
                duration(self.thinner.threshold_ns),
                self.sample_stride,
            ),
        )
    }
}

/// Counts one more, and says whether it is one to keep.
fn is_due(seen: &mut u64, stride: u64) -> bool {
    *seen += 1;
    (*seen - 1).is_multiple_of(stride)
}

impl Sink for Overview<'_> {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track, edges, details } => {
                self.latest = edges.last().map_or(self.latest, |edge| edge.time.max(self.latest));
                return self.thinner.thin(track, edges, details, self.sink);
            }
            Event::Sample(sample) => {
                if is_due(self.samples_seen.entry(sample.task).or_default(), self.sample_stride) {
                    self.sink.accept(Event::Sample(Sample {
                        weight_ns: sample.weight_ns.saturating_mul(self.sample_stride),
                        ..sample
                    }));
                }
                return;
            }
            Event::Reading(reading) => return self.counters.thin(reading, self.sink),
            Event::ThreadEnd(task) => drop(self.samples_seen.remove(&task)),
            Event::End => {
                let note = &self.description();
                self.sink.accept(Event::Note { time: self.latest, note });
            }
            _ => {}
        }
        self.thinner.end_tracks(event);
        self.counters.end_tracks(event, self.sink);
        self.sink.accept(event);
    }
}
