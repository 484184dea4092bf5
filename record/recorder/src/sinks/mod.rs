//! Where the event stream goes. The profile gets every call; the timeline gets what `volume` lets through.

mod backpressure;
mod filter;
mod flight;
mod volume;

use backpressure::Backpressure;
use filter::Filter;
use flight::{FlightRecorder, Room};
use omnitrace_analysis::{FlatProfile, Profiler, SampleSlices, Windows, count, duration};
use omnitrace_events::{Event, Frame, FrameInfo, NameTable, Nanos, Note, NoteKind, Sink};
use omnitrace_perfetto::TraceWriter;
use omnitrace_settings::{FillPolicy, Settings};
use rustc_hash::FxHashSet;
use std::io;
use std::path::Path;
use volume::Volume;

/// A large profile is stored less often: at this much for each row, or a sixteenth of the run so far if that is
/// sooner. So it takes a bounded part of a long run's trace, and is never far behind in one that is cut off.
const PAUSE_PER_TOTAL_NS: u64 = 10_000_000;

/// Readings take less than this to reach us. One that is later still corrects the start of its window.
const READING_DELAY_NS: u64 = 250_000_000;

pub struct Sinks {
    filter: Filter,
    /// `None` if the whole run is recorded.
    pub windows: Option<Box<Windows>>,
    profiler: Profiler,
    start: Nanos,
    next_totals: Nanos,
    sample_slices: SampleSlices,
    /// `None` in an exact run, and in a flight recorder.
    volume: Option<Volume>,
    timeline: Backpressure,
    profile: FlatProfile,
    /// One frame for each function that samples have had.
    sampled: NameTable<Option<Frame>>,
    notes: FxHashSet<Note>,
}

pub struct Written {
    pub profile: FlatProfile,
    /// A frame of each function that is on the stack for 1% of the sampled time.
    pub hot_frames: Vec<FrameInfo>,
    pub slices: u64,
    pub trace_bytes: io::Result<u64>,
}

impl Sinks {
    /// `writer` writes to `trace`.
    pub fn new(writer: TraceWriter, trace: &Path, settings: &Settings, sample_category: &str, start: Nanos) -> Self {
        let slice_budget = (!settings.exact).then_some(settings.slice_budget.into());
        let flight = (settings.fill_policy == FillPolicy::Ring).then(|| {
            let bytes = u64::from(settings.buffer_size_kb) * 1000;
            // A batch or two comes after the last look.
            let slices = slice_budget.map_or(u64::MAX, |budget: u64| budget * 9 / 10);
            FlightRecorder::new(Room { trace: trace.to_owned(), bytes, slices })
        });
        let (profiler, profile, sampled, notes) = Default::default();
        Self {
            windows: None,
            filter: Filter::new(settings, start),
            profiler,
            start,
            next_totals: start,
            sample_slices: SampleSlices::new(sample_category),
            volume: slice_budget.filter(|_| flight.is_none()).map(Volume::new),
            timeline: Backpressure::new(writer, flight),
            profile,
            sampled,
            notes,
        }
    }

    pub fn note(&mut self, note: &Note) {
        self.accept(Event::Note { time: omnitrace_sampling::now(), note });
    }

    /// Sends everything up to `now` on its way to the disk.
    pub fn flush(&mut self, now: Nanos) {
        self.with_windows(|windows, sink| {
            windows.carry_counters_to(Nanos(now.0.saturating_sub(READING_DELAY_NS)), sink)
        });
        if let Some(volume) = &mut self.volume {
            volume.thinner.pass_long_ones(now, &mut self.timeline);
        }
        let totals = if now < self.next_totals || self.timeline.is_stalled {
            self.profiler.take_totals_of_ended()
        } else {
            let totals = self.profiler.take_totals();
            self.next_totals =
                Nanos(now.0 + (totals.len() as u64 * PAUSE_PER_TOTAL_NS).min(now.since(self.start) / 16));
            totals
        };
        self.accept(Event::Totals(&totals));
        self.timeline.accept(Event::Flush);
    }

    /// Every thread must have ended.
    pub fn finish(mut self) -> Written {
        self.with_windows(|windows, sink| {
            windows.reach(omnitrace_sampling::now());
            windows.finish(sink);
        });
        self.filter.notes().iter().for_each(|note| self.note(note));
        let throttled = self.profile.throttled_count() as u64;
        if throttled > 0 {
            self.note(&Note::new(
                NoteKind::Throttled,
                format!(
                    "{} functions were called so often that their probes were taken out. Their figures are lower \
                 bounds, marked >, and the rest of their time is in their callers and the samples. --exact keeps them.",
                    count(throttled)
                ),
            ));
        }
        if let Some((left_out, threshold_ns)) = self
            .volume
            .as_ref()
            .map(|volume| (volume.thinner.left_out, volume.highest_threshold_ns))
            .filter(|&(left_out, _)| left_out > 0)
        {
            let (left_out, threshold) = (count(left_out), duration(threshold_ns));
            self.note(&Note::new(NoteKind::Thinned, format!("{left_out} calls shorter than {threshold} are in the profile but not on the timeline. --exact keeps them.")));
        }
        if let Some(polls @ 1..) = self.volume.as_ref().map(|volume| volume.thinner.repeats_left_out) {
            let polls = count(polls);
            self.note(&Note::new(
                NoteKind::Thinned,
                format!(
                    "{polls} polls that found nothing are in the profile but not on the timeline. --exact keeps them."
                ),
            ));
        }
        self.timeline.losses().iter().for_each(|note| self.note(note));
        if let Some(forgotten) = self.timeline.flight.as_ref().and_then(|flight| flight.forgotten_slices) {
            self.note(&Note::new(
                NoteKind::Forgotten,
                format!("the first {} slices are in the profile but have left the ring buffer.", count(forgotten)),
            ));
        }
        if let Some(windows) = &self.windows {
            let (count, covered) = (windows.count(), duration(windows.covered_ns(omnitrace_sampling::now())));
            self.note(&match count {
                0 => Note::new(NoteKind::Paused, "the recording was never started, so the trace is empty."),
                _ => Note::new(
                    NoteKind::Paused,
                    format!("only {covered} were recorded, in {count} window(s). The profile covers the same."),
                ),
            });
        }
        let totals = self.profiler.take_totals();
        self.accept(Event::Totals(&totals));
        self.timeline.accept(Event::End);
        let sampled =
            self.sampled.as_slice().iter().flatten().map(|frame| (frame, self.profile.sums(frame.function())));
        let all_ns: u64 = sampled.clone().map(|(_, sums)| sums.self_ns).sum();
        let hot_frames =
            sampled.filter(|(_, sums)| sums.total_ns >= all_ns / 100).map(|(frame, _)| frame.info()).collect();
        let (mut slices, mut trace_bytes) = (self.timeline.writer.slice_count(), self.timeline.writer.finish());
        match self.timeline.flight.filter(|_| trace_bytes.is_ok()).map(FlightRecorder::join) {
            Some(Ok(Some((all_slices, all_bytes)))) => (slices, trace_bytes) = (all_slices, Ok(all_bytes)),
            Some(Err(error)) => trace_bytes = Err(io::Error::other(error)),
            _ => {}
        }
        Written { hot_frames, profile: self.profile, slices, trace_bytes }
    }
}

impl Sink for Sinks {
    fn accept(&mut self, event: Event<'_>) {
        if self.windows.is_none() {
            return self.distribute(event);
        }
        self.with_windows(|windows, sink| {
            if matches!(event, Event::ThreadEnd(_) | Event::ProcessEnd(_)) {
                windows.reach(omnitrace_sampling::now());
            }
            windows.filter(event, sink);
        });
    }
}

impl Sinks {
    /// `apply` gets the sink that is behind the windows too.
    fn with_windows(&mut self, apply: impl FnOnce(&mut Windows, &mut dyn Sink)) {
        let Some(mut windows) = self.windows.take() else { return };
        apply(&mut windows, &mut |kept: Event<'_>| self.distribute(kept));
        self.windows = Some(windows);
    }

    fn distribute(&mut self, event: Event<'_>) {
        if matches!(event, Event::Note { note, .. } if !self.notes.insert(note.clone())) {
            return;
        }
        let (mut recorded, mut drawn) = Default::default();
        let Some(event) = self.filter.recorded(event, &mut recorded) else { return };
        self.profiler.accept(event);
        self.profile.accept(event);
        let Some(event) = self.filter.drawn(event, &mut drawn) else { return };
        match (event, &mut self.volume) {
            (Event::Slices { track, edges, details }, Some(volume)) => {
                return volume.admit(track, edges, details, &mut self.timeline);
            }
            (Event::Sample(sample), _) => {
                sample.stack.iter().for_each(|&frame| *self.sampled.entry(frame.function()) = Some(frame));
                self.sample_slices.add(&sample, &mut self.timeline);
            }
            (Event::Counted { .. } | Event::Measured { .. }, _) => return,
            (Event::ThreadEnd(task), _) => self.sample_slices.end_thread(task, &mut self.timeline),
            _ => {}
        }
        self.volume.iter_mut().for_each(|volume| volume.thinner.end_tracks(event));
        self.timeline.accept(event);
    }
}
