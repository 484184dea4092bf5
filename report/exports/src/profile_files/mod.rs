//! The files that Omnitrace's users expect beside a trace: `wall_clock.txt` and its kin, and `metadata.json`.
//!
//! They are made from the profile that the finished trace holds, so a run and a job get theirs in the same way.

mod baseline;
mod components;
mod grid;
mod json;
mod metadata;
mod sheet;
mod text;
mod timeline;

use anyhow::{Context, Result};
use omnitrace_events::{Note, NoteKind, Sink};
use omnitrace_merge::{Job, MERGED};
use omnitrace_perfetto::Scope;
use omnitrace_settings::Settings;
use sheet::Sheet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const METADATA: &str = "metadata";

/// Sends the run's events.
type Reader<'a> = &'a dyn Fn(Scope, &mut dyn Sink) -> Result<()>;

/// How a run's files are named.
struct Naming {
    /// The folder and the prefix.
    start: OsString,
    pid: Option<u32>,
}

impl Naming {
    fn of_run(start: &Path, pid: Option<u32>) -> Self {
        Self { start: start.into(), pid }
    }

    /// They go with the merged trace.
    fn of_job(job: &Job) -> Self {
        let merged = job.merged_path().into_os_string();
        Self { start: OsStr::from_bytes(&merged.as_bytes()[..merged.len() - MERGED.len()]).into(), pid: None }
    }

    fn path(&self, stem: &str, extension: &str) -> PathBuf {
        let pid = self.pid.map(|pid| format!("-{pid}")).unwrap_or_default();
        [&*self.start, format!("{stem}{pid}.{extension}").as_ref()].join("".as_ref()).into()
    }

    fn existing(&self) -> Vec<PathBuf> {
        let stems =
            components::names().flat_map(|name| [name.to_owned(), format!("{name}.diff")]).chain([METADATA.into()]);
        let ours: Vec<_> = stems.flat_map(|stem| ["txt", "json"].map(|end| self.path(&stem, end))).collect();
        // One listing is much quicker than a look for each, on a cluster's file system.
        let entries = ours[0].parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| ours.contains(path)).collect()
    }
}

struct ProfileFiles<'a> {
    settings: &'a Settings,
    /// `None` after the run, when its settings are no longer known.
    program: Option<&'a str>,
    read: Reader<'a>,
    naming: Naming,
}

/// The files that an earlier run has left in the way. Their paths begin with `start`: the folder and the prefix.
pub fn existing(start: &Path, pid: Option<u32>) -> Vec<PathBuf> {
    Naming::of_run(start, pid).existing()
}

/// `start` is as for [`existing`]. Returns the lines for the summary, as do the next two functions.
pub fn write_for_run(trace: &Path, start: &Path, pid: u32, program: &str, settings: &Settings) -> Vec<Note> {
    let read: Reader = &|scope, sink| omnitrace_perfetto::read(File::open(trace)?, scope, sink).map(drop);
    let naming = Naming::of_run(start, settings.use_pid.then_some(pid));
    ProfileFiles { settings, program: Some(program), read, naming }.write()
}

pub fn write_for_job(job: &Job, program: Option<&str>, settings: &Settings) -> Vec<Note> {
    let read: Reader = &|scope, sink| {
        job.read(scope, sink);
        Ok(())
    };
    ProfileFiles { settings, program, read, naming: Naming::of_job(job) }.write()
}

/// For a job that is merged by hand, unless it has got them by its own settings.
pub fn write_missing(job: &Job) -> Vec<Note> {
    if Naming::of_job(job).existing().is_empty() { write_for_job(job, None, &Settings::default()) } else { Vec::new() }
}

impl ProfileFiles<'_> {
    fn create(
        &self,
        stem: &str,
        extension: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<PathBuf> {
        let path = self.naming.path(stem, extension);
        let write = || {
            let mut file = BufWriter::with_capacity(1 << 16, File::create(&path)?);
            fill(&mut file)?;
            file.flush()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    fn write_sheet(&self, sheet: &Sheet, stem: &str, written: &mut Vec<PathBuf>) -> Result<()> {
        let settings = self.settings;
        if settings.file_output && settings.text_output {
            written.push(self.create(stem, "txt", |file| text::write(sheet, settings, file))?);
        }
        if settings.file_output && (settings.json_output || settings.tree_output) {
            written.push(self.create(stem, "json", |file| json::write(sheet, settings, file))?);
        }
        if settings.console_output {
            let mut output = BufWriter::new(io::stdout().lock());
            // A closed stream changes nothing.
            let _ = text::write(sheet, settings, &mut output).and_then(|()| output.flush());
        }
        Ok(())
    }

    fn write_all(&self, results: &mut Vec<Note>) -> Result<()> {
        let mut written = Vec::new();
        if self.settings.profile {
            for sheet in sheet::read(self.read, self.settings, results)? {
                // Before this run's own file is there to be found.
                let diff = self
                    .program
                    .filter(|_| self.settings.diff_output)
                    .map(|program| baseline::compare(&sheet, self.settings, program));
                self.write_sheet(&sheet, sheet.component.name, &mut written)?;
                match diff {
                    Some(Ok(diff)) => {
                        self.write_sheet(&diff, &format!("{}.diff", sheet.component.name), &mut written)?
                    }
                    Some(Err(error)) => results.push(Note::new(NoteKind::Error, format!("{error:#}."))),
                    None => {}
                }
            }
        }
        if let Some(program) = self.program.filter(|_| self.settings.file_output) {
            let describe = |file: &mut BufWriter<File>| metadata::write(self.settings, program, &written, file);
            self.create(METADATA, "json", describe)?;
        }
        results.extend(written.split_first().map(|(first, rest)| match rest.len() {
            0 => Note::remark(format!("Profile: {}", first.display())),
            more => Note::remark(format!("Profiles: {} and {more} more", first.display())),
        }));
        Ok(())
    }

    fn write(&self) -> Vec<Note> {
        let mut results = Vec::new();
        let outcome = self.write_all(&mut results);
        results.extend(outcome.err().map(|error| Note::new(NoteKind::Error, format!("{error:#}."))));
        results
    }
}
