//! Writes the merged trace, which appears whole or not at all.

use crate::files::Job;
use anyhow::{Context, Result};
use omnitrace_events::{Event, Sink};
use omnitrace_perfetto::{Scope, TraceWriter};
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const MOST_WAITING_BYTES: usize = 64 << 20;

pub struct Merged {
    pub bytes: u64,
    pub slices: u64,
    /// What the merge has to add to the ranks' own: how the clocks were aligned, and what did not fit.
    pub notes: Vec<String>,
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

    fn write(&self, file: File, slice_budget: Option<u64>) -> Result<Merged> {
        let (mut timing, census) = self.survey(slice_budget.is_some());
        let mut writer = TraceWriter::new(file)?;
        writer.order_processes();
        let mut sink = |event: Event<'_>| {
            while writer.waiting_bytes() > MOST_WAITING_BYTES {
                std::thread::sleep(Duration::from_millis(1));
            }
            writer.accept(event);
        };
        match slice_budget.filter(|&budget| !census.fits(budget)) {
            Some(budget) => {
                let mut overview = census.fit(budget, &mut sink);
                self.join(Scope::Everything, &timing, &mut overview);
                timing.notes.push(overview.description());
            }
            None => _ = self.join(Scope::Everything, &timing, &mut sink),
        }
        Ok(Merged { slices: writer.slice_count(), bytes: writer.finish()?, notes: timing.notes })
    }
}
