//! Fits a trace to what a browser can open: it keeps the longest slices, and all that begin within windows of full detail.
//!
//! It takes two readings of the trace: a [`crate::Census`] counts what there is and chooses a [`Fit`], by which the
//! [`Overview`] filters.

use crate::counter_thinning::CounterThinner;
use crate::figures::{count, duration};
use crate::thinning::Thinner;
use omnitrace_events::{DetailWindows, Edge, Event, Nanos, Note, NoteKind, Origin, Sample, Sink, Task};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Finds the windows of times that mostly lie close together.
#[derive(Default)]
pub(crate) struct WindowCursor {
    windows: DetailWindows,
    /// From the start of the window that was last found to that of the next.
    current: Range<Nanos>,
}

impl WindowCursor {
    pub fn new(origin: Origin) -> Self {
        Self { windows: DetailWindows { wall_offset_ns: origin.wall_offset_ns }, current: Range::default() }
    }

    /// The start of the latest window at `time`, or zero if the clock began later.
    #[inline]
    pub fn start_before(&mut self, time: Nanos) -> Nanos {
        if !self.current.contains(&time) {
            let window = self.windows.latest(time);
            let start = Some(self.windows.start(window)).filter(|&start| start <= time);
            self.current = start.unwrap_or_default()..self.windows.start(window + 1);
        }
        self.current.start
    }
}

/// What an overview keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fit {
    /// Shorter slices are left out, unless they begin in a window.
    pub threshold_ns: u64,
    /// The length of each window.
    pub window_ns: u64,
    pub sample_stride: u64,
    /// A counter keeps one value for each span of two to the power of this many nanoseconds.
    pub counter_scale: usize,
}

#[derive(Clone, Copy, Default)]
pub struct LeftOut {
    pub slices: u64,
    pub readings: u64,
}

impl std::ops::AddAssign for LeftOut {
    fn add_assign(&mut self, more: Self) {
        self.slices = self.slices.saturating_add(more.slices);
        self.readings = self.readings.saturating_add(more.readings);
    }
}

impl Fit {
    pub fn describe(self, left_out: LeftOut) -> Note {
        let counters = match (left_out.readings, self.counter_scale) {
            (0, _) | (_, 0) => "every counter value".to_owned(),
            _ => format!("each counter's last value in every {}", duration(1 << self.counter_scale)),
        };
        let windows = match self.window_ns {
            0 => String::new(),
            length => format!(", except in a window of {} that starts in each second", duration(length)),
        };
        let text = format!(
            "leaves out {} slices shorter than {}{windows}, and has 1 in {} of the samples and {counters}.",
            count(left_out.slices),
            duration(self.threshold_ns),
            self.sample_stride,
        );
        Note::new(NoteKind::Overview, text)
    }
}

pub struct Overview<'a> {
    sink: &'a mut dyn Sink,
    fit: Fit,
    thinner: Thinner,
    windows: WindowCursor,
    samples_seen: FxHashMap<Task, u64>,
    counters: CounterThinner,
    latest: Nanos,
}

impl<'a> Overview<'a> {
    pub fn new(fit: Fit, sink: &'a mut dyn Sink) -> Self {
        let (mut thinner, counters) = (Thinner::new(|_| true), CounterThinner::new(fit.counter_scale));
        thinner.threshold_ns = fit.threshold_ns;
        let (windows, samples_seen, latest) = Default::default();
        Self { sink, fit, thinner, windows, samples_seen, counters, latest }
    }

    fn left_out(&self) -> LeftOut {
        LeftOut { slices: self.thinner.left_out, readings: self.counters.left_out }
    }

    /// What has been left out so far.
    pub fn description(&self) -> Note {
        self.fit.describe(self.left_out())
    }

    /// For one of several parts of a trace, which does not get [`Event::End`] and so has no note.
    pub fn finish_part(mut self) -> LeftOut {
        self.counters.finish(self.sink);
        self.left_out()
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
                let is_in_window =
                    |begin: &Edge| begin.time.since(self.windows.start_before(begin.time)) < self.fit.window_ns;
                return self.thinner.thin_except(track, edges, details, is_in_window, self.sink);
            }
            Event::Origin(origin) => self.windows = WindowCursor::new(origin),
            Event::Sample(sample) => {
                if is_due(self.samples_seen.entry(sample.task).or_default(), self.fit.sample_stride) {
                    self.sink.accept(Event::Sample(Sample {
                        weight_ns: sample.weight_ns.saturating_mul(self.fit.sample_stride),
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
