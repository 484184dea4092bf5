//! Writes the merged trace, which appears whole or not at all.

use crate::run::Job;
use anyhow::{Context, Result};
use omnitrace_analysis::Census;
use omnitrace_events::{Event, Note, Sink};
use omnitrace_perfetto::{Scope, TraceWriter};
use std::fs::{File, Permissions};
use std::io::Seek;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub struct Merged {
    pub bytes: u64,
    pub slices: u64,
    /// What the merge has to add to the ranks' own: how the clocks were aligned, and what did not fit.
    pub notes: Vec<Note>,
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
                .spawn(move || done.send(job.write(file, slice_budget)).ok())?;
            let merged = match outcome.recv_timeout(limit.unwrap_or(Duration::MAX)) {
                Err(RecvTimeoutError::Timeout) => anyhow::bail!("it takes longer than --merge-timeout allows"),
                outcome => outcome.context("the merge failed")??,
            };
            temporary.persist(path)?;
            Ok(merged)
        };
        merge().with_context(|| format!("cannot write {}", path.display()))
    }

    fn write(&self, mut file: File, slice_budget: Option<u64>) -> Result<Merged> {
        let Some(budget) = slice_budget else { return self.write_whole(file, |_| {}) };
        // Hardly any slice takes less than two bytes, so small files are counted as they are written.
        let bytes: u64 = self.files.iter().filter_map(|file| Some(file.path.metadata().ok()?.len())).sum();
        let mut census = Census::default();
        if bytes / 2 <= budget {
            let merged = self.write_whole(file.try_clone()?, |event| census.accept(event))?;
            if census.fits(budget) {
                return Ok(merged);
            }
            file.set_len(0)?;
            file.rewind()?;
        } else {
            let timing;
            (timing, census) = self.survey(true);
            self.timing.get_or_init(|| timing);
            if census.fits(budget) {
                return self.write_whole(file, |_| {});
            }
        }
        self.write_with(file, |sink, notes| {
            let mut overview = census.fit(budget, sink);
            self.read(Scope::Everything, &mut overview);
            notes.push(overview.description());
        })
    }

    fn write_whole(&self, file: File, mut watch: impl FnMut(Event<'_>)) -> Result<Merged> {
        self.write_with(file, |sink, _| {
            self.read(Scope::Everything, &mut |event: Event<'_>| {
                watch(event);
                sink.accept(event);
            });
        })
    }

    /// `feed` sends the events, and may add to the notes.
    fn write_with(&self, file: File, feed: impl FnOnce(&mut dyn Sink, &mut Vec<Note>)) -> Result<Merged> {
        let (mut writer, mut notes) = (TraceWriter::new(file)?, self.timing().notes.clone());
        writer.order_processes();
        let mut sink = |event: Event<'_>| {
            writer.wait_for_room();
            writer.accept(event);
        };
        feed(&mut sink, &mut notes);
        Ok(Merged { slices: writer.slice_count(), bytes: writer.finish()?, notes })
    }
}
