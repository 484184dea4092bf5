//! Where the event stream goes. The profile gets every call; the timeline gets what `volume` lets through.
//!
//! Each of decode's shards has sinks of its own, which write to the same file. The first is the trunk: it gets all that
//! is no thread's calls, and the others' totals.

mod backpressure;
mod config;
mod filter;
mod flight;
mod omissions;
mod volume;

pub use config::SinkConfig;

use backpressure::{Backpressure, comes_before_a_stall};
use filter::Filter;
use flight::{FlightRecorder, Room};
use omissions::{Omissions, has_stand_ins};
use omnitrace_analysis::{FlatProfile, Profiler, SampleSlices, Windows, count, duration};
use omnitrace_decode::Output;
use omnitrace_events::{Event, Frame, FrameInfo, NameTable, Nanos, Note, NoteKind, PeerTraffic, RunningTraffic, Sink};
use omnitrace_perfetto::{IncompleteMark, TraceWriter};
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
    windows: Option<Box<Windows>>,
    profiler: Profiler,
    /// `None` in an exact run, and in a flight recorder.
    volume: Option<Volume>,
    timeline: Backpressure,
    omissions: Omissions,
    /// The rest is only used in the trunk.
    start: Nanos,
    /// How far the recording is known to have got.
    time: Nanos,
    next_totals: Nanos,
    traffic: RunningTraffic,
    sample_slices: SampleSlices,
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
    pub fn new(writer: TraceWriter, trace: &Path, config: &SinkConfig) -> Self {
        let flight = config.ring_bytes.map(|bytes| {
            // A batch or two comes after the last look.
            let slices = config.slice_budget.map_or(u64::MAX, |budget| budget * 9 / 10);
            FlightRecorder::new(Room { trace: trace.to_owned(), bytes, slices })
        });
        let volume = config.slice_budget.zip(config.budget()).map(|(slices, budget)| Volume::new(slices, budget));
        Self::assemble(Filter::new(config.clone()), volume, Backpressure::new(writer, flight))
    }

    fn assemble(filter: Filter, volume: Option<Volume>, timeline: Backpressure) -> Self {
        let (start, sample_slices) = (filter.config.start, SampleSlices::new(&filter.config.sample_category));
        let (windows, profiler, omissions, traffic, profile, sampled, notes) = Default::default();
        let (time, next_totals) = (start, start);
        Self {
            filter,
            windows,
            profiler,
            volume,
            timeline,
            omissions,
            start,
            time,
            next_totals,
            traffic,
            sample_slices,
            profile,
            sampled,
            notes,
        }
    }

    pub fn note(&mut self, note: &Note) {
        self.accept(Event::Note { time: self.time, note });
    }

    pub fn mark_incomplete(&mut self, time: Nanos, text: &str) -> IncompleteMark {
        self.timeline.writer.mark_incomplete(time, text)
    }

    /// Takes an event of an unfinished trace of the same run, which has been through sinks already.
    pub fn replay(&mut self, event: Event<'_>) {
        if !matches!(event, Event::Origin(_) | Event::Note { note: Note { kind: NoteKind::CutOff, .. }, .. }) {
            self.profile.accept(event);
            self.timeline.accept(event);
        }
    }

    /// Sends everything up to `now` on its way to the disk. Unless it `is_whole`, a large profile may stay behind.
    pub fn flush<'a>(all: impl Iterator<Item = &'a mut Self>, now: Nanos, is_whole: bool) {
        let mut all: Vec<_> = all.collect();
        let trunk = &mut *all[0];
        trunk.time = trunk.time.max(now);
        trunk.with_windows(|windows, sink| {
            windows.carry_counters_to(Nanos(now.0.saturating_sub(READING_DELAY_NS)), sink)
        });
        let has_all_totals = is_whole || now >= trunk.next_totals && !trunk.timeline.is_stalled;
        let mut totals = Vec::new();
        for Self { volume, timeline, profiler, .. } in all.iter_mut().map(|sinks| &mut **sinks) {
            volume.iter_mut().for_each(|volume| volume.thinner.pass_long_ones(now, timeline));
            totals.append(&mut if has_all_totals { profiler.take_totals() } else { profiler.take_totals_of_ended() });
        }
        let trunk = &mut *all[0];
        if has_all_totals {
            trunk.next_totals =
                Nanos(now.0 + (totals.len() as u64 * PAUSE_PER_TOTAL_NS).min(now.since(trunk.start) / 16));
            trunk.send_traffic();
        }
        trunk.accept(Event::Totals(&totals));
        all.iter_mut().for_each(|sinks| sinks.timeline.accept(Event::Flush));
    }

    fn send_traffic(&mut self) {
        self.timeline.accept(Event::Traffic(&std::mem::take(&mut self.traffic).to_vec()));
    }

    /// The size of the file once it has all that was flushed. `None` if the file system stalls.
    pub fn bytes_once_written(&self) -> Option<u64> {
        let writer = &self.timeline.writer;
        (!self.timeline.is_stalled && comes_before_a_stall(|| writer.waiting_bytes() == 0))
            .then(|| writer.written_bytes())
    }

    pub fn omissions<'a>(all: impl Iterator<Item = &'a mut Self>) -> Omissions {
        let mut sum = Omissions::default();
        for Self { omissions, volume, timeline, .. } in all {
            sum.add(*omissions);
            sum.add(timeline.losses);
            if let Some(Volume { thinner, highest_threshold_ns, .. }) = volume {
                let (thinned, repeated_polls) = (thinner.left_out, thinner.repeats_left_out);
                sum.add(Omissions {
                    thinned,
                    repeated_polls,
                    highest_threshold_ns: *highest_threshold_ns,
                    ..Omissions::default()
                });
            }
        }
        sum
    }

    /// For those of an earlier part of the run.
    pub fn add_omissions(&mut self, omissions: Omissions) {
        self.omissions.add(omissions);
    }

    /// `all` has the trunk first. Every thread must have ended.
    pub fn finish(mut all: Vec<Self>) -> Written {
        let omissions = Self::omissions(all.iter_mut());
        let (mut trunk, mut slices) = (all.remove(0), 0);
        for mut branch in all {
            trunk.filter.absorb(&branch.filter);
            trunk.accept(Event::Totals(&branch.profiler.take_totals()));
            slices += branch.timeline.writer.slice_count();
            let _ = branch.timeline.writer.finish();
        }
        trunk.with_windows(|windows, sink| windows.finish(sink));
        trunk.last_notes(omissions).iter().for_each(|note| trunk.note(note));
        let totals = trunk.profiler.take_totals();
        trunk.accept(Event::Totals(&totals));
        trunk.send_traffic();
        trunk.timeline.accept(Event::End);

        trunk.profile.estimate_unseen_time();
        let Self { sampled, profile, timeline: Backpressure { writer, flight, .. }, .. } = trunk;
        let sampled = sampled.as_slice().iter().flatten().map(|frame| (frame, profile.sums(frame.function())));
        let all_ns: u64 = sampled.clone().map(|(_, sums)| sums.self_ns).sum();
        let hot_frames =
            sampled.filter(|(_, sums)| sums.total_ns >= all_ns / 100).map(|(frame, _)| frame.info()).collect();
        let (mut slices, mut trace_bytes) = (slices + writer.slice_count(), writer.finish());
        match flight.filter(|_| trace_bytes.is_ok()).map(FlightRecorder::join) {
            Some(Ok(Some((all_slices, all_bytes)))) => (slices, trace_bytes) = (all_slices, Ok(all_bytes)),
            Some(Err(error)) => trace_bytes = Err(io::Error::other(error)),
            _ => {}
        }
        Written { hot_frames, profile, slices, trace_bytes }
    }

    fn last_notes(&self, omissions: Omissions) -> Vec<Note> {
        let mut notes = self.filter.notes();
        if let throttled @ 1.. = self.profile.throttled_count() as u64 {
            let text = format!(
                "{} functions were called so often that their probes were switched off. Figures marked > are lower \
                 bounds, and those marked ~ are estimates from the samples. --exact keeps the probes.",
                count(throttled)
            );
            notes.push(Note::new(NoteKind::Throttled, text));
        }
        notes.extend(omissions.notes());
        if let Some(forgotten) = self.timeline.flight.as_ref().and_then(|flight| flight.forgotten_slices) {
            let text =
                format!("the first {} slices are in the profile but have left the ring buffer.", count(forgotten));
            notes.push(Note::new(NoteKind::Forgotten, text));
        }
        if let Some(windows) = &self.windows {
            let text = match (windows.count(), duration(windows.covered_ns(self.time))) {
                (0, _) => "the recording was never started, so the trace is empty.".to_owned(),
                (count, covered) => {
                    format!("only {covered} were recorded, in {count} window(s). The profile covers the same.")
                }
            };
            notes.push(Note::new(NoteKind::Paused, text));
        }
        notes
    }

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
        let mut recorded = Default::default();
        let Some(event) = self.filter.recorded(event, &mut recorded) else { return };
        self.profiler.accept(event);
        self.profile.accept(event);
        match event {
            Event::Slices { track, edges, details } if has_stand_ins(details) => {
                self.omissions.take_stand_ins(edges, details).send(track, &mut |kept: Event<'_>| self.draw(kept));
            }
            Event::Traffic(traffic) => {
                let in_job = |it: &PeerTraffic| PeerTraffic {
                    peer: it.peer.saturating_add(self.filter.config.first_rank),
                    ..*it
                };
                traffic.iter().map(in_job).for_each(|peer| self.traffic.add(peer));
            }
            _ => self.draw(event),
        }
    }

    fn draw(&mut self, event: Event<'_>) {
        let mut drawn = Vec::new();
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
        self.volume.iter_mut().for_each(|volume| volume.end_tracks(event));
        self.timeline.accept(event);
    }
}

impl Sink for Sinks {
    fn accept(&mut self, event: Event<'_>) {
        match self.windows {
            None => self.distribute(event),
            Some(_) => self.with_windows(|windows, sink| windows.filter(event, sink)),
        }
    }
}

impl Output for Sinks {
    /// A flight recorder has none, as it replaces its writer.
    fn branch(&mut self) -> Option<Self> {
        let timeline =
            self.timeline.flight.is_none().then(|| Backpressure::new(self.timeline.writer.branch(), None))?;
        let branch =
            Self::assemble(Filter::new(self.filter.config.clone()), self.volume.as_ref().map(Volume::branch), timeline);
        let windows = self.windows.as_ref().map(|windows| windows.with_same_spans().into());
        Some(Self { windows, profiler: self.profiler.branch(), ..branch })
    }

    fn switch(&mut self, is_recording: bool, time: Nanos) {
        let windows = self.windows.get_or_insert_default();
        if is_recording { windows.open(time) } else { windows.close(time) }
    }

    fn reach(&mut self, time: Nanos) {
        self.time = self.time.max(time);
        self.windows.iter_mut().for_each(|windows| windows.reach(time));
    }
}
