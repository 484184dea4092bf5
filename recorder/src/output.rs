//! Where results go, and where they are found again.

use anyhow::{Context, Result, ensure};
use omnitrace_settings::Settings;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Component::RootDir;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const TRACE: &str = "perfetto-trace.proto";
/// Leaves room for a pid and an extension in the 255 bytes that file systems allow.
const LONGEST_NAME: usize = 230;
pub const OVERVIEW: &str = "overview.proto";
pub const COVERAGE_TEXT: &str = "coverage.txt";
pub const COVERAGE_JSON: &str = "coverage.json";
pub const LISTS: &str = "instrumentation";

/// The folder of one run.
#[derive(Clone)]
pub struct OutputFolder {
    pub path: PathBuf,
    /// What each file's name starts with.
    prefix: OsString,
    /// Without the pid.
    trace: PathBuf,
}

/// The folder in `text`, up to its last `/`, and the rest.
fn split_folder(text: &Path) -> (&Path, &OsStr) {
    let bytes = text.as_os_str().as_bytes();
    let (folder, rest) = bytes.split_at(bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
    (OsStr::from_bytes(folder).as_ref(), OsStr::from_bytes(rest))
}

/// Makes `STEM`, or else `STEM.2` and so on. Runs that start together each get their own.
fn create_new_folder(parent: &Path, stem: &str) -> io::Result<PathBuf> {
    fs::create_dir_all(parent.join(stem).parent().unwrap_or(parent))?;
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
    /// Where the files of the program called `tag` go when they are from no run. It may not exist.
    pub fn base(settings: &Settings, tag: &OsStr) -> Self {
        Self::under(&settings.expand(&settings.output_path, tag), settings, tag)
    }

    fn under(top: &Path, settings: &Settings, tag: &OsStr) -> Self {
        let mut pattern = settings.output_prefix.0.clone().into_os_string();
        if pattern.as_bytes().last().is_some_and(u8::is_ascii_alphanumeric) {
            pattern.push("-");
        }
        let (prefix, trace) = (settings.expand(pattern, tag), settings.expand(&settings.trace_file, tag));
        let ((subfolder, prefix), (trace_folder, trace_name)) = (split_folder(&prefix), split_folder(&trace));
        let path: PathBuf = top.components().chain(subfolder.components().filter(|part| *part != RootDir)).collect();
        let trace_folder = if trace_folder.as_os_str().is_empty() { &path } else { trace_folder };
        let trace_name = if trace_name.is_empty() { TRACE.as_ref() } else { trace_name };
        let trace = trace_folder.join([prefix, trace_name].join("".as_ref()));
        Self { path, prefix: prefix.into(), trace }
    }

    pub(crate) fn create(settings: &Settings, tag: &OsStr) -> Result<Self> {
        let base = settings.expand(&settings.output_path, tag);
        let top = match settings.time_output {
            true => create_new_folder(&base, settings.launch_time().trim_matches('/')),
            false => Ok(base.clone()),
        };
        let folder = Self::under(&top.with_context(|| cannot_write(&base))?, settings, tag);
        for path in [&folder.path, folder.trace_folder()] {
            fs::create_dir_all(path).with_context(|| cannot_write(path))?;
        }
        // Now, and not once the program is running.
        ensure!(
            folder.trace.file_name().unwrap_or_default().len() <= LONGEST_NAME,
            "the name {} is too long for a file; shorten the prefix, as with %argt_hash% for %argt%",
            folder.trace.display()
        );
        Ok(folder)
    }

    /// The path of the file or folder that is called `name` but for the prefix.
    pub fn file(&self, name: impl AsRef<OsStr>) -> PathBuf {
        self.path.join([&*self.prefix, name.as_ref()].join("".as_ref()))
    }

    fn trace_folder(&self) -> &Path {
        self.trace.parent().unwrap_or(&self.path)
    }

    /// The trace's file, which has no name until the program has a pid.
    pub(crate) fn reserve_trace(&self) -> Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        builder
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(self.trace_folder())
            .with_context(|| cannot_write(self.trace_folder()))
    }

    /// Names the trace. If that or any other name of this run is taken, the earlier run is moved aside, to the
    /// folder that is returned.
    pub(crate) fn name_trace(
        &self,
        reserved: NamedTempFile,
        pid: Option<u32>,
    ) -> io::Result<(File, PathBuf, Option<PathBuf>)> {
        let mut path = self.trace.clone();
        if let Some(pid) = pid {
            let extension = path.extension().map(|extension| [".".as_ref(), extension].join("".as_ref()));
            let parts =
                [path.file_stem().unwrap_or_default().into(), format!("-{pid}").into(), extension.unwrap_or_default()];
            path.set_file_name(parts.into_iter().collect::<OsString>());
        }
        let others = [OVERVIEW, COVERAGE_TEXT, COVERAGE_JSON, LISTS].map(|name| self.file(name));
        let taken: Vec<_> = [&path].into_iter().chain(&others).filter(|path| path.symlink_metadata().is_ok()).collect();
        // Lists alone are from a rewrite or a simulation, which is no run.
        let is_run = taken.iter().any(|path| **path != self.file(LISTS));
        let mut asides = BTreeMap::new();
        for file in taken.into_iter().filter(|_| is_run) {
            let (folder, name) = split_folder(file);
            if !asides.contains_key(folder) {
                asides.insert(folder, create_new_folder(folder, "earlier")?);
            }
            fs::rename(file, asides[folder].join(name))?;
        }
        let aside = asides.into_values().next();
        Ok((reserved.persist(&path)?, path, aside))
    }
}

/// The trace that `path` is, or the newest under it; and how many older ones there are.
pub fn find_trace(path: &Path) -> Result<(PathBuf, usize)> {
    if !path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
        ensure!(path.is_file(), "{} is neither a folder nor a regular file", path.display());
        return Ok((path.to_owned(), 0));
    }
    let is_trace = |name: &[u8]| {
        let ends_with = |end: &str| name.ends_with(end.as_bytes());
        [".proto", ".pftrace", ".perfetto-trace"].into_iter().any(ends_with) && !ends_with(OVERVIEW)
    };
    let entries = walkdir::WalkDir::new(path).max_depth(5).into_iter().flatten();
    let traces = entries.filter(|entry| is_trace(entry.file_name().as_bytes())).map(walkdir::DirEntry::into_path);
    let traces: Vec<_> = traces.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).collect();
    let missing = || {
        format!(
            "there is no perfetto-trace*.proto or other trace under {}; name the output folder of a run",
            path.display()
        )
    };
    Ok((traces.iter().max().with_context(missing)?.1.clone(), traces.len() - 1))
}
