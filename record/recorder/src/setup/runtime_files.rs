//! Puts the runtime library where a program can load it. It must be a real file: children close descriptors.

use crate::cache;
use anyhow::{Context, Result};
use omnitrace_apis::rocm::SDK_TOOL_FILE;
use rustix::fs::StatVfsMountFlags;
use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

pub const RUNTIME_NAME: &str = "libomnitrace-runtime.so";

/// The files that run in traced programs.
pub struct Runtime {
    pub preloaded: &'static [u8],
    /// That one loads this from beside itself.
    pub rocprofiler_tool: &'static [u8],
}

/// Outside the cache, the files go when this is dropped.
pub struct Unpacked {
    pub library: PathBuf,
    scratch: Option<TempDir>,
    is_in_output: bool,
}

impl Unpacked {
    /// For processes that outlive the run: their loader would complain of a missing library at every `exec`.
    pub fn keep_if_in_output(&mut self) {
        self.scratch.iter_mut().for_each(|scratch| scratch.disable_cleanup(self.is_in_output));
    }
}

fn can_preload_from(folder: &Path) -> bool {
    // The loader splits LD_PRELOAD at spaces and colons, and expands names after a dollar sign.
    !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte))
        && rustix::fs::statvfs(folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Whether no other user can swap a folder on the way to this one for their own.
fn is_safe_from_others(folder: &Path) -> bool {
    // In a user namespace, root has another number.
    let owners = [rustix::process::geteuid().as_raw(), fs::metadata("/").map_or(0, |top| top.uid())];
    let is_safe = |found: Metadata| {
        owners.contains(&found.uid()) && (found.mode() & 0o022 == 0 || found.mode() & libc::S_ISVTX != 0)
    };
    folder.ancestors().all(|folder| folder.metadata().is_ok_and(is_safe))
}

impl Runtime {
    /// How the library's path ends, wherever it is unpacked. It tells this build from others.
    pub fn relative_path(&self) -> PathBuf {
        format!("{:016x}/{RUNTIME_NAME}", xxh3_64(self.preloaded) ^ xxh3_64(self.rocprofiler_tool)).into()
    }

    fn write_under(&self, folder: &Path) -> Option<PathBuf> {
        let library = can_preload_from(folder).then(|| folder.join(self.relative_path()))?;
        let is_there = |(name, bytes): (&str, &[u8])| cache::is_stored(&library.with_file_name(name), bytes);
        let files = [(RUNTIME_NAME, self.preloaded), (SDK_TOOL_FILE, self.rocprofiler_tool)];
        files.into_iter().all(is_there).then_some(library)
    }

    fn in_cache(&self) -> Option<Unpacked> {
        Some(Unpacked { library: self.write_under(cache::folder()?)?, scratch: None, is_in_output: false })
    }

    fn in_scratch(&self, parent: &Path, is_in_output: bool) -> Option<Unpacked> {
        let parent = parent.canonicalize().ok().filter(|parent| is_safe_from_others(parent))?;
        let mut builder = tempfile::Builder::new();
        let scratch =
            builder.prefix(".omnitrace-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent).ok()?;
        Some(Unpacked { library: self.write_under(scratch.path())?, scratch: Some(scratch), is_in_output })
    }

    /// A temporary folder comes last, as a run that is killed would leave the files there.
    pub fn unpack(&self, output_folder: Option<&Path>) -> Result<Unpacked> {
        let temporary = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()];
        let unpacked = self.in_cache().or_else(|| self.in_scratch(output_folder?, true));
        unpacked.or_else(|| temporary.iter().find_map(|folder| self.in_scratch(folder, false))).context(
            "there is no folder to unpack the runtime library to; set XDG_CACHE_HOME to one that you own, \
             that allows execution and has no space or colon in its path",
        )
    }

    /// The output folder is the only one that other hosts are sure to see.
    pub fn unpack_for_job(&self, output_folder: &Path) -> Result<Unpacked> {
        self.in_scratch(output_folder, true).map_or_else(|| self.unpack(None), Ok)
    }
}
