//! Finds the traces under a folder, and tells by their origins which belong together.

use crate::run::{CRITICAL_PATH, Job, MERGED, OVERVIEW, RankFile, Run};
use anyhow::{Context, Result, ensure};
use omnitrace_perfetto::read_origin;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

struct Found {
    modified: SystemTime,
    run: Run,
}

fn is_trace(name: &[u8]) -> bool {
    let ends_with = |end: &str| name.ends_with(end.as_bytes());
    let is_derived = [OVERVIEW, CRITICAL_PATH].into_iter().any(ends_with);
    [".proto", ".pftrace", ".perfetto-trace"].into_iter().any(ends_with) && !is_derived
}

/// Oldest first.
fn runs_under(folder: &Path, depth: usize) -> Vec<Found> {
    let entries = walkdir::WalkDir::new(folder).max_depth(depth).into_iter().flatten();
    let paths = entries.filter(|entry| is_trace(entry.file_name().as_bytes())).map(walkdir::DirEntry::into_path);
    let dated = paths.filter_map(|path| Some((path.metadata().ok().filter(|it| it.is_file())?.modified().ok()?, path)));
    let mut dated: Vec<_> = dated.collect();
    dated.sort();

    let (mut runs, mut jobs) = (Vec::new(), BTreeMap::<u64, (SystemTime, BTreeMap<u32, RankFile>)>::new());
    for (modified, path) in dated {
        let origin = File::open(&path).and_then(read_origin).ok().flatten();
        let Some((origin, rank)) = origin.and_then(|origin| Some((origin, origin.rank?))) else {
            runs.push(Found { modified, run: Run::Single(path) });
            continue;
        };
        let (latest, files) = jobs.entry(rank.job).or_insert((modified, BTreeMap::new()));
        *latest = modified;
        // Of two copies, the newer.
        files.insert(rank.number, RankFile { path, origin, rank });
    }
    let jobs: Vec<_> = jobs
        .into_values()
        .map(|(time, files)| (time, Job { files: files.into_values().collect(), timing: Arc::default() }))
        .collect();
    // Beside rank files, neither their merged trace nor one that died before its origin is a run of its own.
    let is_part_of_job = |path: &Path| {
        (path.as_os_str().as_bytes().ends_with(MERGED.as_bytes()) || path.metadata().is_ok_and(|it| it.len() < 16))
            && jobs.iter().any(|(_, job)| path.starts_with(job.folder()))
    };
    runs.retain(|found| !matches!(&found.run, Run::Single(path) if is_part_of_job(path)));
    runs.extend(jobs.into_iter().map(|(modified, job)| Found { modified, run: Run::Job(job) }));
    runs.sort_by_key(|found| found.modified);
    runs
}

/// The trace that `path` is, or the newest run under it; and how many others there are.
pub fn find_run(path: &Path) -> Result<(Run, usize)> {
    if !path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
        ensure!(path.is_file(), "{} is neither a folder nor a regular file", path.display());
        return Ok((Run::Single(path.to_owned()), 0));
    }
    let mut runs = runs_under(path, 5);
    let newest = runs.pop().with_context(|| {
        format!(
            "there is no perfetto-trace*.proto or other trace under {}; name the output folder of a run",
            path.display()
        )
    })?;
    // A script ends after the jobs that it has started, but they are what was of interest.
    let is_started_by_newest = |found: &Found| match (&newest.run, &found.run) {
        (Run::Single(script), Run::Job(job)) => job.is_started_by(script),
        _ => false,
    };
    let (others, job) = (runs.len(), runs.into_iter().rfind(is_started_by_newest));
    Ok((job.unwrap_or(newest).run, others))
}

impl Job {
    /// Those that have files at most `depth` levels below `folder`, oldest first.
    pub fn all_under(folder: &Path, depth: usize) -> Vec<Self> {
        let job = |found: Found| if let Run::Job(job) = found.run { Some(job) } else { None };
        runs_under(folder, depth).into_iter().filter_map(job).collect()
    }

    /// Whether it ran within the recording `script`, whose folder it is in.
    fn is_started_by(&self, script: &Path) -> bool {
        let created = |path: &Path| path.metadata().and_then(|file| file.created()).ok();
        script.parent().is_some_and(|folder| self.folder().starts_with(folder) && self.folder() != folder)
            && created(script) <= created(&self.files[0].path)
    }
}
