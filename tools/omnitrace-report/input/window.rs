//! `--from` and `--to`.

use super::Input;
use anyhow::{Result, ensure};
use omnitrace_analysis::{Profiler, Windows};
use omnitrace_events::{Event, Nanos, Note, NoteKind, Sink};
use omnitrace_settings::Seconds;

const ESTIMATED: &str = "these figures are from a timeline that lacks some calls. Counts and totals may be too low, and \
    the self time of callers too high. The profile of the whole recording counts every call.";

/// The stored totals are those of the whole run, so the window gets its own, from the timeline.
pub struct WindowFilter {
    windows: Windows,
    profiler: Profiler,
    /// The time of a note which says that the timeline lacks calls, until the totals have been marked as estimates.
    thinned_at: Option<Nanos>,
}

impl WindowFilter {
    pub fn whole_run() -> Self {
        let mut windows = Windows::default();
        windows.open(Nanos(0));
        Self { windows, profiler: Profiler::default(), thinned_at: None }
    }

    pub fn new(input: &Input) -> Result<Option<Self>> {
        let nanoseconds = |seconds: Option<Seconds>| seconds.map(|seconds| seconds.0.as_nanos() as u64);
        let (from, to) = (nanoseconds(input.settings.window_start), nanoseconds(input.settings.window_end));
        if from.is_none() && to.is_none() {
            return Ok(None);
        }
        let (from, to) = (from.unwrap_or(0), to.unwrap_or(u64::MAX));
        ensure!(from < to, "--to must be later than --from; both count seconds from the start of the run");
        let (start, mut windows) = (input.start(), Windows::default());
        windows.open(Nanos(start.0.saturating_add(from)));
        windows.close(Nanos(start.0.saturating_add(to)));
        Ok(Some(Self { windows, profiler: Profiler::default(), thinned_at: None }))
    }

    pub fn filter(&mut self, event: Event<'_>, sink: &mut dyn Sink) {
        match event {
            Event::Totals(_) => return,
            Event::Note { time, note } if note.kind.is_thinning() => self.thinned_at = Some(time),
            // A trace that was cut to a window before has this note already, and gets it anew with its new totals.
            Event::Note { note, .. } if note.kind == NoteKind::Estimated => return,
            Event::Origin(_) => self.send_totals(sink),
            Event::End => self.send_last_totals(sink),
            _ => {}
        }
        self.windows.filter(event, &mut |event: Event<'_>| {
            self.profiler.accept(event);
            sink.accept(event);
        });
    }

    /// A trace that is cut off has no last event.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.windows.finish(sink);
        self.send_last_totals(sink);
    }

    fn send_last_totals(&mut self, sink: &mut dyn Sink) {
        self.send_totals(sink);
        if let Some(time) = self.thinned_at.take() {
            sink.accept(Event::Note { time, note: &Note::new(NoteKind::Estimated, ESTIMATED) });
        }
    }

    fn send_totals(&mut self, sink: &mut dyn Sink) {
        let totals = self.profiler.take_totals();
        if !totals.is_empty() {
            sink.accept(Event::Totals(&totals));
        }
    }
}
