//! Stops a recording's threads, completes its files and sums it up.

use crate::job::{self, Offer, Outcome, Seat};
use crate::output::{OutputFolder, coverage, write_overview};
use crate::pipeline::Pipeline;
use crate::plans::{Lister, Registry};
use crate::sinks::Written;
use crate::summary::{Summary, note_on_ending, say};
use omnitrace_analysis::{bytes, count};
use omnitrace_capture::{Capture, Captured};
use omnitrace_events::{Nanos, Note, NoteKind};
use omnitrace_exports::profile_files;
use omnitrace_merge::OVERVIEW;
use omnitrace_sampling::now;
use omnitrace_settings::Settings;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, mpsc};

pub enum Ending {
    Exited(Option<ExitStatus>),
    /// By `omnitrace-session`, which waits until this is dropped.
    Ordered {
        _waiter: mpsc::Sender<()>,
    },
}

pub struct Recording<'a> {
    pub(super) settings: &'a Settings,
    pub(super) name: String,
    pub(super) pid: u32,
    pub(super) folder: OutputFolder,
    pub(super) seat: Option<Seat>,
    pub(super) offer: Option<Offer>,
    pub trace: PathBuf,
    pub(super) trace_file: Option<File>,
    pub(super) start: Nanos,
    pub(super) has_probes: bool,
    pub(super) lister: Option<Lister>,
    pub(super) registry: Arc<Registry>,
    pub(super) capture: Capture,
    pub(super) pipeline: Pipeline,
    pub ender: mpsc::Sender<Ending>,
    pub endings: mpsc::Receiver<Ending>,
}

impl Recording<'_> {
    /// Returns what [`Self::finish`] does.
    pub fn finish_when_ended(self) -> bool {
        match self.endings.recv() {
            Ok(Ending::Exited(status)) => self.finish(status),
            _waiting => self.finish(None),
        }
    }

    /// Completes the files and prints the summary. Without a status, the program is still running. Returns whether any
    /// process has outlived it.
    pub fn finish(self, status: Option<ExitStatus>) -> bool {
        let Self { settings, name, folder, trace, registry, lister, .. } = self;
        let end = now();
        let captured = self.capture.finish(end, status.is_some());
        let has_only_python =
            registry.memory.python.is_some_and(|python| python.is_used()) && registry.all().is_empty();
        let probes = (self.has_probes && !has_only_python)
            .then(|| describe_probes(&registry, lister.as_ref().map(|lister| &*lister.folder)));
        let notes = Vec::from_iter(probes.into_iter().chain(status.and_then(note_on_ending)));
        let finished = captured.and_then(|captured| Some((captured, self.pipeline.finish(&notes)?)));
        let Some((Captured { processes, threads, counts, has_survivors }, written)) = finished else {
            say(&format!("omnitrace: the recorder failed; {} has the run up to that point\n", trace.display()));
            return true;
        };

        let blocks = coverage::blocks(&registry, &counts);
        let mut results = Vec::from_iter(self.trace_file.and_then(|file| folder.restore(file, &trace)));
        results.extend(lister.map(|lister| lister.finish(&written.hot_frames, &registry)).unwrap_or_default());
        if !blocks.is_empty() {
            let figures = coverage::write(blocks, &folder);
            results.extend(figures.unwrap_or_else(|error| {
                vec![Note::new(NoteKind::Error, format!("cannot write the coverage: {error}."))]
            }));
        }
        let (path, slices) = (trace.display(), count(written.slices));
        results.extend(match &written.trace_bytes {
            Ok(size) => {
                self.seat.is_none().then(|| Note::remark(format!("Trace: {path} ({}, {slices} slices)", bytes(*size))))
            }
            Err(error) => Some(Note::new(
                NoteKind::Lost,
                format!("the end of the trace, as writing failed: {error}. What came before is in {path}"),
            )),
        });
        let (elapsed_ns, profile) = (end.since(self.start), &written.profile);
        let jobs = self.offer.iter().flat_map(Offer::rosters).collect::<Vec<_>>();
        if !jobs.is_empty() {
            let lines = profile.notes.iter().filter(|note| note.kind.is_loss()).chain(&results);
            let around: Vec<_> = lines.map(|line| line.applying_to("around the job")).collect();
            job::end_jobs(&jobs, &folder, settings, &around);
        } else if let Some(seat) = &self.seat {
            let (job, status) = (seat.rank.job, status.map(ExitStatus::into_raw));
            let results = results.into_iter().map(Into::into).collect();
            let outcome =
                Outcome { job, program: name, status, elapsed_ns, processes, threads, results, ..Outcome::default() };
            job::end_rank(seat, &trace, &outcome, profile, &folder, settings);
        } else {
            let mut overview = None;
            if written.trace_bytes.is_ok() {
                results.extend(profile_files::write_for_run(
                    &trace,
                    &folder.shared_file(""),
                    self.pid,
                    &name,
                    settings,
                ));
                overview = fit_to_budget(&trace, &written, &folder, settings, &mut results);
            }
            let summary = Summary {
                program: &name,
                status,
                elapsed_ns,
                ranks: None,
                processes,
                threads,
                profile,
                results: &results,
                file_to_open: overview.as_ref().unwrap_or(&trace),
                trace: &trace,
            };
            summary.print(settings);
        }
        has_survivors
    }
}

/// Writes an overview if the trace is too large to open, and returns its path.
fn fit_to_budget(
    trace: &Path,
    written: &Written,
    folder: &OutputFolder,
    settings: &Settings,
    results: &mut Vec<Note>,
) -> Option<PathBuf> {
    let budget = settings.slice_budget.into();
    let overview = (written.slices > budget && !settings.exact).then(|| folder.file(OVERVIEW))?;
    let (size, path) = (write_overview(trace, &overview, budget), overview.display());
    results.push(match &size {
        Ok(size) => Note::remark(format!(
            "That is more than a browser opens with ease, so there is also {path} ({})",
            bytes(*size)
        )),
        Err(error) => Note::new(NoteKind::Error, format!("cannot write {path}: {error:#}.")),
    });
    size.is_ok().then_some(overview)
}

fn describe_probes(registry: &Registry, lists: Option<&Path>) -> Note {
    let plans = registry.all();
    if plans.is_empty() && lists.is_none() {
        return Note::new(NoteKind::NoProbes, "so no calls were timed; `omnitrace-instrument -- PROGRAM` times them.");
    }
    let sum = |figure: fn(&omnitrace_events::plan::Header) -> u32| {
        count(plans.iter().map(|loaded| u64::from(figure(loaded.plan().header))).sum())
    };
    let reasons = lists.map_or("`omnitrace-instrument` listed".into(), |folder| {
        format!("{} has", folder.join("excluded.txt").display())
    });
    Note::remark(format!(
        "Probed: {} functions. Skipped: {} by the selection and {} as unsafe to patch; {reasons} the reasons.",
        sum(|header| header.probed),
        sum(|header| header.unselected),
        sum(|header| header.unsafe_to_probe),
    ))
}
