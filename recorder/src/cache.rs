//! A folder of the user's own for what is worth keeping between runs: the runtime library, and plans.
//!
//! Files appear in it by renaming and are never changed, so any number of processes can use it without locks.

use anyhow::{Context, Result};
use omnitrace_apis::rocm::SDK_TOOL_FILE;
use rustix::fs::StatVfsMountFlags;
use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

pub const RUNTIME_NAME: &str = "libomnitrace-runtime.so";

/// The folder holds code that we run, so nobody else may be able to change it.
fn make_private(folder: &Path) -> bool {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let is_ours = |found: fs::Metadata| {
        found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0
    };
    folder.symlink_metadata().is_ok_and(is_ours) && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
}

fn can_preload_from(folder: &Path) -> bool {
    // The loader splits LD_PRELOAD at spaces and colons, and expands names after a dollar sign.
    !folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte))
        && rustix::fs::statvfs(folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// The places to try, best first.
fn folders() -> impl Iterator<Item = PathBuf> {
    let home = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let own = format!("omnitrace-{}", rustix::process::geteuid().as_raw());
    let shared = [env::temp_dir(), "/tmp".into(), "/var/tmp".into(), "/dev/shm".into()].map(|folder| folder.join(&own));
    home.map(|cache| cache.join("omnitrace"))
        .into_iter()
        .chain(shared)
        .filter(|folder| folder.is_absolute() && make_private(folder))
}

pub fn folder() -> Option<PathBuf> {
    folders().next()
}

pub fn store(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().expect("a cached file is in a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.persist(path)?;
    Ok(())
}

/// The files that run in traced programs.
pub struct Runtime {
    pub preloaded: &'static [u8],
    /// That one loads this from beside itself.
    pub rocprofiler_tool: &'static [u8],
}

impl Runtime {
    /// Gives the path of the library to preload.
    fn unpack(&self, folder: &Path) -> Option<PathBuf> {
        let is_there = |(name, bytes): (&str, &[u8])| {
            let path = folder.join(name);
            fs::read(&path).is_ok_and(|found| found == bytes) || store(&path, &[bytes]).is_ok()
        };
        let files = [(RUNTIME_NAME, self.preloaded), (SDK_TOOL_FILE, self.rocprofiler_tool)];
        files.into_iter().all(is_there).then(|| folder.join(RUNTIME_NAME))
    }
}

/// Where the runtime library is, after unpacking it if need be. It must be a real file: children close descriptors.
pub fn runtime_library(runtime: &Runtime) -> Result<PathBuf> {
    let name = format!("{:016x}", xxh3_64(runtime.preloaded) ^ xxh3_64(runtime.rocprofiler_tool));
    folders().filter(|folder| can_preload_from(folder)).find_map(|folder| runtime.unpack(&folder.join(&name))).context(
        "there is no folder to unpack the runtime library to; set XDG_CACHE_HOME to one that you own, \
         that allows execution and has no space or colon in its path",
    )
}

/// The same, but in `folder` if a library can be preloaded from there.
pub fn runtime_library_in(folder: &Path, runtime: &Runtime) -> Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    can_preload_from(&folder).then(|| runtime.unpack(&folder)).flatten().map_or_else(|| runtime_library(runtime), Ok)
}
