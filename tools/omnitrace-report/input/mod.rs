//! Finds a run, and feeds its events to a sink through the filters that every answer obeys.
//!
//! The filters come in this order: `places` (ranks and threads), `window`, `names` (and categories).

mod names;
mod places;
mod window;

use crate::output::say;
use anyhow::Result;
pub use names::NameFilter;
use omnitrace_events::{Event, Nanos, Note, Sink};
use omnitrace_merge::{Run, find_run};
use omnitrace_perfetto::{Ending, Scope};
use omnitrace_recorder::complete_traces;
use omnitrace_settings::Settings;
use places::PlaceFilter;
use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use window::WindowFilter;

pub struct Input<'a> {
    run: Run,
    settings: &'a Settings,
    start: OnceCell<Nanos>,
    said: RefCell<HashSet<String>>,
}

/// Like [`find_run`]. The traces of recorders that were killed are first completed from their logs.
pub fn find_completed_run(path: &Path) -> Result<(Run, usize)> {
    let (run, older) = find_run(path)?;
    let errors = match &run {
        Run::Single(trace) => complete_traces([trace]),
        Run::Job(job) => complete_traces(job.files.iter().map(|file| &file.path)),
    };
    errors.iter().for_each(|error| say(&error.to_string()));
    Ok((run, older))
}

impl<'a> Input<'a> {
    /// The trace that `path` is, or the newest run under it.
    pub fn find(path: &Path, settings: &'a Settings) -> Result<Self> {
        let (run, older) = find_completed_run(path)?;
        if older > 0 {
            say(&format!(
                "this is {}, the newest of {} runs; name another trace to read that",
                run.path().display(),
                older + 1
            ));
        }
        Ok(Self { run, settings, start: OnceCell::new(), said: RefCell::default() })
    }

    pub fn path(&self) -> &Path {
        self.run.path()
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn is_filtered(&self) -> bool {
        self.settings.ranks.is_some() || self.is_filtered_within_ranks()
    }

    /// Whether a window, threads or names are chosen.
    pub fn is_filtered_within_ranks(&self) -> bool {
        let Settings { window_start, window_end, threads, .. } = self.settings;
        window_start.or(*window_end).is_some() || threads.is_some() || !NameFilter::new(self.settings).keeps_all()
    }

    /// The number of the trace's format, which for a job is that of its first rank.
    pub fn format(&self) -> Option<u32> {
        let path = match &self.run {
            Run::Single(path) => path,
            Run::Job(job) => &job.files[0].path,
        };
        omnitrace_perfetto::format_version(File::open(path).ok()?)
    }

    /// The time from which `--from` and `--to` count.
    pub fn start(&self) -> Nanos {
        *self.start.get_or_init(|| self.run.first_time().unwrap_or_default())
    }

    fn say_once(&self, text: &str) {
        if self.said.borrow_mut().insert(text.to_owned()) {
            say(text);
        }
    }

    /// Sends what the filters leave, and tells the user what the trace lacks. It may be called again, for another pass.
    ///
    /// Slices still nest. With a time window, the totals are those of the window.
    pub fn feed(&self, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
        let mut names = NameFilter::new(self.settings);
        self.feed_every_name(scope, &mut |event: Event<'_>| names.filter(event, sink))
    }

    /// The same, for an answer that needs every slice to be right and only then leaves names out.
    pub fn feed_every_name(&self, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
        self.feed_through(WindowFilter::new(self)?, scope, sink)
    }

    /// Sends the totals of the chosen names.
    pub fn feed_profile(&self, sink: &mut dyn Sink) -> Result<Ending> {
        let mut names = NameFilter::new(self.settings);
        self.feed_totals(false, false, &mut |event: Event<'_>| names.filter(event, sink))
    }

    /// Format 1 stores only a flat profile, and introduces threads only in its timeline.
    fn is_format_1(&self) -> bool {
        self.format() == Some(1)
    }

    /// [`Self::feed_profile`] with every name, and on request with threads' numbers, or details: spreads and callers.
    pub fn feed_totals(&self, needs_details: bool, needs_threads: bool, sink: &mut dyn Sink) -> Result<Ending> {
        let is_format_1 = self.is_format_1();
        let (window, why) = match WindowFilter::new(self)? {
            None if needs_details && is_format_1 => {
                (Some(WindowFilter::whole_run()), "This older trace stores no call tree")
            }
            window => (window, "Only a window was asked for"),
        };
        let note = window.as_ref().map(|_| {
            Note::remark(format!("{why}, so these figures are from the timeline and lack any calls that it lacks."))
        });
        let ending = self.feed_through(
            window,
            if needs_threads && is_format_1 { Scope::Everything } else { Scope::Profile },
            sink,
        )?;
        note.iter().for_each(|note| sink.accept(Event::Note { time: Nanos(0), note }));
        Ok(ending)
    }

    fn feed_through(&self, mut window: Option<WindowFilter>, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
        let mut places = PlaceFilter::new(self.settings);
        let is_from_timeline = scope != Scope::Profile || window.is_some();
        let scope = match window {
            Some(_) => Scope::Timeline,
            None if self.settings.threads.is_some() && self.is_format_1() => Scope::Everything,
            None => scope,
        };
        let mut pass_on = |event: Event<'_>| {
            if let Event::Note { note, .. } = event
                && is_from_timeline
                && note.kind.is_timeline_gap()
            {
                self.say_once(&note.to_string());
            }
            match &mut window {
                Some(window) => window.filter(event, sink),
                None => sink.accept(event),
            }
        };
        let ending = self.run.read(scope, &mut |event: Event<'_>| places.filter(event, &mut pass_on))?;
        window.iter_mut().for_each(|window| window.finish(sink));
        places.check()?;
        if ending == Ending::CutOff {
            self.say_once("the trace is cut off, or still being written; this is the run up to that point");
        }
        Ok(ending)
    }
}
