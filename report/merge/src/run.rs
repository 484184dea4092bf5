//! What one command recorded: a trace, or one for each rank of a job.

use crate::survey::Timing;
use anyhow::{Context, Result};
use omnitrace_events::{Nanos, Origin, Rank, Sink};
use omnitrace_perfetto::{Ending, Scope, first_time, read};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub const MERGED: &str = "merged.proto";
pub const OVERVIEW: &str = "overview.proto";
pub const CRITICAL_PATH: &str = "critical-path.proto";

#[derive(Clone)]
pub struct RankFile {
    pub path: PathBuf,
    pub origin: Origin,
    pub rank: Rank,
}

#[derive(Clone)]
pub struct Job {
    /// In the order of their ranks. There is at least one.
    pub files: Vec<RankFile>,
    /// It takes a reading of every file, if they have several clocks.
    pub(crate) timing: Arc<OnceLock<Timing>>,
}

pub enum Run {
    Single(PathBuf),
    Job(Job),
}

impl Run {
    /// The trace, or the folder of the job.
    pub fn path(&self) -> &Path {
        match self {
            Self::Single(path) => path,
            Self::Job(job) => job.folder(),
        }
    }

    /// The place for a file that is made from the run.
    pub fn beside(&self, name: &str) -> PathBuf {
        match self {
            Self::Single(path) => path.with_file_name(name),
            Self::Job(job) => job.folder().join(name),
        }
    }

    /// That of its earliest slice, sample or reading.
    pub fn first_time(&self) -> Option<Nanos> {
        let of_file = |path: &Path| first_time(File::open(path).ok()?);
        match self {
            Self::Single(path) => of_file(path),
            Self::Job(job) => {
                let of_rank =
                    |(index, file): (_, &RankFile)| Some(job.timing().correction(index).apply(of_file(&file.path)?));
                job.files.iter().enumerate().filter_map(of_rank).min()
            }
        }
    }

    pub fn read(&self, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
        match self {
            Self::Single(path) => File::open(path).map_err(Into::into).and_then(|file| read(file, scope, sink)),
            Self::Job(job) => Ok(job.read(scope, sink)),
        }
        .with_context(|| format!("cannot read {}", self.path().display()))
    }
}

impl Job {
    pub fn id(&self) -> u64 {
        self.files[0].rank.job
    }

    /// As far as it is known.
    pub fn rank_count(&self) -> u32 {
        let counts = self.files.iter().map(|file| file.rank.count.unwrap_or(0).max(file.rank.number.saturating_add(1)));
        counts.max().unwrap_or(0)
    }

    /// The innermost that holds all of the files.
    pub fn folder(&self) -> &Path {
        let mut folders = self.files[0].path.ancestors().skip(1);
        folders.find(|folder| self.files.iter().all(|file| file.path.starts_with(folder))).unwrap_or("/".as_ref())
    }

    /// Where the merged trace goes: beside the files, with the prefix that they have.
    pub fn merged_path(&self) -> PathBuf {
        let prefix =
            |file: &RankFile| Some(file.path.file_name()?.to_str()?.split_once("perfetto-trace")?.0.to_owned());
        let first = prefix(&self.files[0]);
        let shared = first.clone().filter(|_| self.files.iter().all(|file| prefix(file) == first));
        self.folder().join(shared.unwrap_or_default() + MERGED)
    }
}
