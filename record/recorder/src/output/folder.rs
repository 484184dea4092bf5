//! Where results go, and what becomes of an earlier run that is in their way.

use crate::pipeline::log_folder;
use anyhow::{Context, Result, ensure};
use omnitrace_events::{Note, NoteKind, Rank};
use omnitrace_exports::profile_files;
use omnitrace_merge::{MERGED, OVERVIEW};
use omnitrace_settings::Settings;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Component::RootDir;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const TRACE: &str = "perfetto-trace.proto";
/// Leaves room for a pid and an extension in the 255 bytes that file systems allow.
const LONGEST_NAME: usize = 230;
pub const COVERAGE_TEXT: &str = "coverage.txt";
pub const COVERAGE_JSON: &str = "coverage.json";
pub const LISTS: &str = "instrumentation";

/// The folder of one run.
#[derive(Clone)]
pub struct OutputFolder {
    pub path: PathBuf,
    /// The same without the prefix's folders.
    pub(crate) top: PathBuf,
    /// What each file's name starts with.
    prefix: OsString,
    /// Without the pid.
    trace: PathBuf,
    /// In a job: the rank, and the name of the folder to which all ranks move what is in their way.
    rank: Option<(Rank, String)>,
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

/// `NAME-NUMBER.EXTENSION`.
fn numbered(path: &Path, number: u32) -> PathBuf {
    let extension = path.extension().map(|extension| [".".as_ref(), extension].join("".as_ref()));
    let parts =
        [path.file_stem().unwrap_or_default().into(), format!("-{number}").into(), extension.unwrap_or_default()];
    path.with_file_name(parts.into_iter().collect::<OsString>())
}

pub fn cannot_write(folder: &Path) -> String {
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
        Self { path, top: top.into(), prefix: prefix.into(), trace, rank: None }
    }

    pub(crate) fn create(settings: &Settings, tag: &OsStr) -> Result<Self> {
        let base = settings.expand(&settings.output_path, tag);
        let top = match settings.time_output {
            true => create_new_folder(&base, settings.launch_time().trim_matches('/')),
            false => Ok(base.clone()),
        };
        Self::create_under(&top.with_context(|| cannot_write(&base))?, settings, tag)
    }

    pub(crate) fn of_rank(top: &Path, settings: &Settings, tag: &OsStr, rank: Rank, aside: String) -> Result<Self> {
        Ok(Self { rank: Some((rank, aside)), ..Self::create_under(top, settings, tag)? })
    }

    fn create_under(top: &Path, settings: &Settings, tag: &OsStr) -> Result<Self> {
        let folder = Self::under(top, settings, tag);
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

    /// The path of the file or folder that is called `name` but for the prefix and the rank.
    pub fn file(&self, name: impl AsRef<OsStr>) -> PathBuf {
        let path = self.shared_file(name);
        self.rank.as_ref().map(|(rank, _)| numbered(&path, rank.number)).unwrap_or(path)
    }

    /// The same for one that a job has only once.
    pub(crate) fn shared_file(&self, name: impl AsRef<OsStr>) -> PathBuf {
        self.path.join([&*self.prefix, name.as_ref()].join("".as_ref()))
    }

    /// Whether we write those.
    pub(crate) fn is_first(&self) -> bool {
        self.rank.as_ref().is_none_or(|(rank, _)| rank.number == 0)
    }

    pub(crate) fn trace_folder(&self) -> &Path {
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

    /// Puts the folder and the trace back if the program has removed them, as `make distclean` may. `file` is the trace.
    pub(crate) fn restore(&self, mut file: File, trace: &Path) -> Option<Note> {
        let mut restore = || {
            [&self.path, self.trace_folder()].into_iter().try_for_each(fs::create_dir_all)?;
            file.rewind()?;
            io::copy(&mut file, &mut File::create_new(trace)?)
        };
        trace.symlink_metadata().is_err().then(|| match restore() {
            Ok(_) => Note::remark("The trace was removed during the run, and has been written again."),
            Err(error) => Note::new(NoteKind::Lost, format!("the trace, which was removed during the run: {error}.")),
        })
    }

    /// Names the trace. If that or any other name of this run is taken, the earlier run is moved aside, to the
    /// folder that is returned.
    pub(crate) fn name_trace(
        &self,
        reserved: NamedTempFile,
        pid: Option<u32>,
    ) -> io::Result<(File, PathBuf, Option<PathBuf>)> {
        let number = self.rank.as_ref().map(|(rank, _)| rank.number).or(pid);
        let path = number.map_or_else(|| self.trace.clone(), |number| numbered(&self.trace, number));
        let own = [OVERVIEW, COVERAGE_TEXT, COVERAGE_JSON].map(|name| self.file(name));
        let shared = [MERGED, LISTS].map(|name| self.shared_file(name)).into_iter().filter(|_| self.is_first());
        let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
        // An earlier job may have had more ranks.
        let first_beyond = self.rank.as_ref().filter(|_| self.is_first()).and_then(|(rank, _)| rank.count);
        let beyond = first_beyond.into_iter().flat_map(|first| first..).map(|number| numbered(&self.trace, number));
        let taken: Vec<_> = [path.clone()]
            .into_iter()
            .chain(own)
            .chain(shared)
            .filter(exists)
            .chain(
                self.is_first()
                    .then(|| profile_files::existing(&self.shared_file(""), pid.filter(|_| self.rank.is_none())))
                    .into_iter()
                    .flatten(),
            )
            .chain(beyond.take_while(exists))
            .collect();
        // Lists alone are from a rewrite or a simulation, which is no run.
        let is_run = taken.iter().any(|path| *path != self.shared_file(LISTS));
        let mut asides = BTreeMap::new();
        for file in taken.iter().filter(|_| is_run) {
            let (folder, name) = split_folder(file);
            if !asides.contains_key(folder) {
                let aside = match &self.rank {
                    Some((_, name)) => fs::create_dir_all(folder.join(name)).map(|()| folder.join(name))?,
                    None => create_new_folder(folder, "earlier")?,
                };
                asides.insert(folder, aside);
            }
            fs::rename(file, asides[folder].join(name))?;
            // The trace of a recorder that was killed is completed from the log beside it.
            let _ = fs::rename(log_folder(file), log_folder(&asides[folder].join(name)));
        }
        let aside = asides.into_values().next();
        Ok((reserved.persist(&path)?, path, aside))
    }
}
