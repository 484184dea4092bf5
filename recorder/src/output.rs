//! Where results go, and where they are found again.

use anyhow::{Context, Result, ensure};
use omnitrace_settings::Settings;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const TRACE_STEM: &str = "perfetto-trace";
pub const OVERVIEW: &str = "overview.proto";
pub const COVERAGE_TEXT: &str = "coverage.txt";
pub const COVERAGE_JSON: &str = "coverage.json";
pub const LISTS: &str = "instrumentation";

/// The folder of one run.
pub struct OutputFolder {
    pub path: PathBuf,
}

fn expand_tag(pattern: &Path, tag: &OsStr) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let Some((&byte, after_byte)) = rest.split_first() {
        let after_key = rest.strip_prefix(b"%tag%");
        path.extend(after_key.map_or(&[byte][..], |_| tag.as_bytes()));
        rest = after_key.unwrap_or(after_byte);
    }
    OsString::from_vec(path).into()
}

/// Makes `STEM`, or else `STEM.2` and so on. Runs that start together each get their own.
fn create_new_folder(parent: &Path, stem: &str) -> io::Result<PathBuf> {
    let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}.{number}")));
    loop {
        let path = parent.join(names.next().expect("numbers do not end"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|()| path),
        }
    }
}

fn cannot_write(folder: &Path) -> String {
    format!(
        "cannot write to the output folder {}; choose another with --output or OMNITRACE_OUTPUT_PATH",
        folder.display()
    )
}

impl OutputFolder {
    /// The folder that holds the runs of the program called `tag`. It may not exist.
    pub fn base(settings: &Settings, tag: &OsStr) -> PathBuf {
        expand_tag(&settings.output_path, tag)
    }

    pub(crate) fn create(settings: &Settings, tag: &OsStr) -> Result<Self> {
        let base = Self::base(settings, tag);
        let path = fs::create_dir_all(&base).and_then(|()| match settings.time_output {
            true => create_new_folder(&base, &jiff::ZonedDateTime::now().strftime("%F_%H.%M").to_string()),
            false => Ok(base.clone()),
        });
        Ok(Self { path: path.with_context(|| cannot_write(&base))? })
    }

    /// The trace's file, which has no name until the program has a pid.
    pub(crate) fn reserve_trace(&self) -> Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(&self.path)
            .with_context(|| cannot_write(&self.path))
    }

    /// Names the trace. If that or any other name of this run is taken, the earlier run is moved aside, to the
    /// folder that is returned.
    pub(crate) fn name_trace(
        &self,
        reserved: NamedTempFile,
        pid: Option<u32>,
    ) -> io::Result<(File, PathBuf, Option<PathBuf>)> {
        let name = pid.map_or(format!("{TRACE_STEM}.proto"), |pid| format!("{TRACE_STEM}-{pid}.proto"));
        let names = [&name, OVERVIEW, COVERAGE_TEXT, COVERAGE_JSON, LISTS];
        let taken: Vec<_> = names.into_iter().filter(|name| self.path.join(name).symlink_metadata().is_ok()).collect();
        // Lists alone are from a rewrite or a simulation, which is no run.
        let aside =
            taken.iter().any(|&name| name != LISTS).then(|| create_new_folder(&self.path, "earlier")).transpose()?;
        if let Some(aside) = &aside {
            taken.iter().try_for_each(|name| fs::rename(self.path.join(name), aside.join(name)))?;
        }
        let path = self.path.join(name);
        Ok((reserved.persist(&path)?, path, aside))
    }
}

/// The trace that `path` is, or the newest under it; and how many older ones there are.
pub fn find_trace(path: &Path) -> Result<(PathBuf, usize)> {
    if !path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
        ensure!(path.is_file(), "{} is neither a folder nor a regular file", path.display());
        return Ok((path.to_owned(), 0));
    }
    let is_trace = |name: &[u8]| name.starts_with(TRACE_STEM.as_bytes()) && name.ends_with(b".proto");
    let entries = walkdir::WalkDir::new(path).max_depth(3).into_iter().flatten();
    let traces = entries.filter(|entry| is_trace(entry.file_name().as_bytes())).map(walkdir::DirEntry::into_path);
    let traces: Vec<_> = traces.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).collect();
    let missing =
        || format!("there is no {TRACE_STEM}*.proto under {}; name the output folder of a run", path.display());
    Ok((traces.iter().max().with_context(missing)?.1.clone(), traces.len() - 1))
}
