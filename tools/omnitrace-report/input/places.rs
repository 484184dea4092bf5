//! `--ranks` and `--threads`.

use anyhow::{Result, ensure};
use omnitrace_events::{Event, Sink, Task};
use omnitrace_settings::{Numbers, Settings};
use rustc_hash::FxHashSet;

pub struct PlaceFilter<'a> {
    ranks: Option<&'a Numbers>,
    threads: Option<&'a Numbers>,
    /// Whose events are coming. A run that is no job counts as rank 0.
    rank: Option<u32>,
    has_found_rank: bool,
    kept_threads: FxHashSet<Task>,
}

impl<'a> PlaceFilter<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let (ranks, threads) = (settings.ranks.as_ref(), settings.threads.as_ref());
        Self { ranks, threads, rank: None, has_found_rank: false, kept_threads: FxHashSet::default() }
    }

    fn keeps(&self, task: Task) -> bool {
        self.threads.is_none() || self.kept_threads.contains(&task)
    }

    /// What belongs to no thread, such as a GPU's queue, goes when threads are chosen.
    pub fn filter(&mut self, event: Event<'_>, sink: &mut dyn Sink) {
        if let Event::Origin(origin) = event {
            self.rank = origin.rank.map(|rank| rank.number);
        }
        let is_about_job = matches!(event, Event::Origin(_) | Event::Note { .. }) && self.rank.is_none();
        if is_about_job || matches!(event, Event::End) {
            return sink.accept(event);
        }
        if self.ranks.is_some_and(|ranks| !ranks.contains(self.rank.unwrap_or(0))) {
            return;
        }
        self.has_found_rank = true;
        let Some(threads) = self.threads else { return sink.accept(event) };
        let task = match event {
            Event::Thread { task, number, .. } => {
                self.kept_threads.extend(threads.contains(number).then_some(task));
                task
            }
            Event::ThreadEnd(task) => task,
            Event::Slices { track, .. } => track.task(),
            Event::Sample(sample) => sample.task,
            Event::Totals(totals) => {
                let totals: Vec<_> = totals.iter().filter(|total| self.keeps(total.task)).cloned().collect();
                return sink.accept(Event::Totals(&totals));
            }
            _ => return sink.accept(event),
        };
        if self.keeps(task) {
            sink.accept(event);
        }
    }

    /// An empty answer would look like a run in which nothing happened.
    pub fn check(&self) -> Result<()> {
        ensure!(self.ranks.is_none() || self.has_found_rank, "this run has none of the ranks that --ranks names");
        ensure!(
            self.threads.is_none() || !self.kept_threads.is_empty(),
            "this run has none of the threads that --threads names; each process numbers its threads from 0"
        );
        Ok(())
    }
}
