//! Writes the merged trace, which appears whole or not at all.

use crate::excerpt::Excerpt;
use crate::ids::Ids;
use crate::part::{MergedFile, Part};
use crate::run::{Job, RankFile};
use crate::survey::JobCensus;
use crate::turns::{self, in_turns};
use anyhow::{Context, Result};
use omnitrace_analysis::Fit;
use omnitrace_events::{Event, Note};
use omnitrace_perfetto::{Contents, IdSpace, Index, Scope, read};
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Wall clocks that are further apart put a host's windows on other parts of the run than its own census has them on.
const LARGEST_HARMLESS_CLOCK_ERROR_NS: u64 = 10_000_000;

pub struct Merged {
    pub bytes: u64,
    pub slices: u64,
    /// What the merge has to add to the ranks' own: how the clocks were aligned, and what did not fit.
    pub notes: Vec<Note>,
    /// The notes that say what the ranks' files lack.
    pub losses: Vec<Note>,
    /// The slices and the instants for arrows to their ends, both of which count against the budget.
    pub(crate) budgeted_slices: u64,
}

/// What of the ranks' timelines goes into the merged one.
#[derive(Clone, Copy)]
enum Selection<'a> {
    All,
    Fit(Fit),
    /// The shares of those ranks that have fitted one, with what they have in common, and all of the others.
    Shares(&'a [Option<Excerpt>], Fit),
}

impl Job {
    /// Without a budget, every slice is kept. After the `limit` it gives up, and leaves its work to end with the process.
    pub fn merge(&self, path: &Path, slice_budget: Option<u64>, limit: Option<Duration>) -> Result<Merged> {
        let merge = || {
            let mut builder = tempfile::Builder::new();
            builder.prefix(".merging-").permissions(Permissions::from_mode(0o666));
            let (file, temporary) = builder.tempfile_in(path.parent().unwrap_or(path))?.into_parts();
            let (job, (done, outcome)) = (self.clone(), mpsc::channel());
            std::thread::Builder::new()
                .name("merge".into())
                .spawn(move || done.send(job.write(&Arc::new(file), slice_budget)).ok())?;
            let merged = match outcome.recv_timeout(limit.unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Timeout) => anyhow::bail!("it takes longer than --merge-timeout allows"),
                outcome => outcome.context("the merge failed")??,
            };
            temporary.persist(path)?;
            Ok(merged)
        };
        merge().with_context(|| format!("cannot write {}", path.display()))
    }

    fn write(&self, file: &Arc<File>, slice_budget: Option<u64>) -> Result<Merged> {
        let look = |rank: usize| {
            let index = File::open(&self.files[rank].path).map(Index::read).unwrap_or_default();
            (
                Excerpt::stored(&index).map(|(excerpt, _)| excerpt).filter(|excerpt| excerpt.share.is_some()),
                index.contents,
            )
        };
        let (shares, contents): (Vec<_>, Vec<_>) = turns::map(self.files.len(), look).into_iter().unzip();
        let mut sum = Contents::default();
        contents.iter().flatten().for_each(|contents| sum.add_counts(contents));
        let is_known_to_fit = |budget| contents.iter().all(Option::is_some) && sum.fits(budget);
        let Some(budget) = slice_budget.filter(|&budget| !is_known_to_fit(budget)) else {
            return self.write_parts(file, &contents, Selection::All);
        };
        if let Some(fit) = self.fit_of_shares(&shares, &contents, budget).filter(|_| !sum.fits(budget)) {
            let merged = self.write_parts(file, &contents, Selection::Shares(&shares, fit))?;
            // For a share that was damaged, the rank's whole file has been taken.
            if merged.budgeted_slices <= budget {
                return Ok(merged);
            }
        }
        let JobCensus { all, first_host } = self.census();
        if all.fits(budget) {
            return self.write_parts(file, &contents, Selection::All);
        }
        let (mut fit, clock_error_ns) = (all.plan(budget), self.timing().wall_clock_error_ns);
        let is_estimated = clock_error_ns > LARGEST_HARMLESS_CLOCK_ERROR_NS;
        if is_estimated {
            // The hosts of a job mostly do the same, so the first stands for all, with a margin.
            let share = first_host.slices() as f64 / all.slices().max(1) as f64;
            let Fit { threshold_ns, window_ns, .. } = first_host.plan((0.95 * share * budget as f64) as u64);
            fit = Fit { threshold_ns, window_ns, ..fit };
        }
        let merged = self.write_parts(file, &contents, Selection::Fit(fit))?;
        let least = if is_estimated { budget.min(all.slices()) / 4 * 3 } else { 0 };
        if clock_error_ns == 0 || (least..=budget).contains(&merged.budgeted_slices) {
            return Ok(merged);
        }
        self.write_parts(file, &contents, Selection::Fit(self.census_on_one_clock().plan(budget)))
    }

    /// What the ranks' own shares have in common, if they make good use of the budget and their windows overlap.
    fn fit_of_shares(&self, shares: &[Option<Excerpt>], contents: &[Option<Contents>], budget: u64) -> Option<Fit> {
        let mut sum = Contents::default();
        for (share, whole) in shares.iter().zip(contents) {
            sum.add_counts(share.as_ref().map_or(whole, |excerpt| &excerpt.share).as_ref()?);
        }
        let fit = Excerpt::common_fit(shares.iter().flatten()).filter(|_| sum.fits(budget) && !sum.fits(budget / 2))?;
        (self.timing().wall_clock_error_ns <= fit.window_ns / 4).then_some(fit)
    }

    /// One for each file. Only if they are those that the ranks have used can their blocks be copied.
    fn id_spaces(&self) -> Vec<IdSpace> {
        let own = |file: &RankFile| IdSpace::of_rank(file.rank).filter(|_| file.rank.count == self.files[0].rank.count);
        let count = self.files.len() as u32;
        let by_index = || (0..count).map(|index| IdSpace { index, count }).collect();
        self.files.iter().map(own).collect::<Option<_>>().unwrap_or_else(by_index)
    }

    /// The pids and thread ids in the ledgers of a file that has no list of contents.
    fn ids_in(path: &Path) -> Vec<u32> {
        let mut ids = Vec::new();
        let mut collect = |event: Event<'_>| match event {
            Event::Process { pid, .. } => ids.push(pid),
            Event::Thread { task, .. } => ids.push(task.tid),
            _ => {}
        };
        let _ = File::open(path).map(|file| read(file, Scope::Profile, &mut collect));
        ids
    }

    fn write_parts(&self, file: &Arc<File>, contents: &[Option<Contents>], selection: Selection<'_>) -> Result<Merged> {
        let (fit, shares, described) = match selection {
            Selection::All => (None, &[][..], None),
            Selection::Fit(fit) => (Some(fit), &[][..], Some(fit)),
            Selection::Shares(shares, common) => (None, shares, Some(common)),
        };
        let known_ids = |index: usize| {
            contents[index].as_ref().map_or_else(|| Self::ids_in(&self.files[index].path), |it| it.ids.clone())
        };
        let (ids, titles, spaces, timing) = (Ids::default(), self.titles(), self.id_spaces(), self.timing());
        let rank_ids = Vec::from_iter(turns::map(self.files.len(), known_ids).iter().map(|known| ids.for_rank(known)));
        let spill_folder = self.folder();
        let merged = in_turns(self.files.len(), MergedFile::start(file, self)?, |index, turn| {
            let part = Part {
                path: &self.files[index].path,
                title: &titles[index],
                ids: &rank_ids[index],
                correction: timing.correction(index),
                space: spaces[index],
                fit,
                is_share: shares.get(index).is_some_and(Option::is_some),
                clock_error_ns: timing.wall_clock_error_ns,
                spill_folder,
            };
            part.add(turn);
        });
        merged.finish(self, described)
    }
}
