//! `--from` and `--to`.

use super::Input;
use anyhow::{Result, ensure};
use omnitrace_analysis::{Profiler, Windows};
use omnitrace_events::{Event, Nanos, Sink};
use omnitrace_settings::Seconds;

/// The stored totals are those of the whole run, so the window gets its own, from the timeline.
pub struct WindowFilter {
    windows: Windows,
    profiler: Profiler,
}

impl WindowFilter {
    pub fn whole_run() -> Self {
        let mut windows = Windows::default();
        windows.open(Nanos(0));
        Self { windows, profiler: Profiler::default() }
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
        Ok(Some(Self { windows, profiler: Profiler::default() }))
    }

    pub fn filter(&mut self, event: Event<'_>, sink: &mut dyn Sink) {
        match event {
            Event::Totals(_) => return,
            Event::Origin(_) | Event::End => self.send_totals(sink),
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
        self.send_totals(sink);
    }

    fn send_totals(&mut self, sink: &mut dyn Sink) {
        let totals = self.profiler.take_totals();
        if !totals.is_empty() {
            sink.accept(Event::Totals(&totals));
        }
    }
}
