//! A folder of the user's own for what is worth keeping between runs: the runtime library, and plans.
//!
//! Files appear in it by renaming and are never changed, so any number of processes can use it without locks.

use std::env;
use std::fs::{DirBuilder, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The folder holds code that we run, so nobody else may be able to change it.
fn make_private(folder: &Path) -> bool {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    let is_ours = |found: Metadata| {
        found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0
    };
    folder.symlink_metadata().is_ok_and(is_ours) && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok()
}

/// `None` without a usable home.
pub fn folder() -> Option<&'static Path> {
    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let named = env::var_os("XDG_CACHE_HOME").filter(|name| !name.is_empty()).map(PathBuf::from);
        let folder = named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("omnitrace");
        (folder.is_absolute() && make_private(&folder)).then_some(folder)
    });
    FOLDER.as_deref()
}

pub fn store(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let folder = path.parent().expect("a cached file is in a folder");
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.persist(path)?;
    Ok(())
}

/// Puts files, each with its relative path, in a folder that is named after their contents.
pub fn cache_files(files: &[(&str, &[u8])]) -> Option<PathBuf> {
    let hash = files.iter().fold(0, |hash, (_, bytes)| xxhash_rust::xxh3::xxh3_64_with_seed(bytes, hash));
    let folder = folder()?.join(format!("{hash:016x}"));
    let is_there = |&(name, bytes): &(&str, &[u8])| is_stored(&folder.join(name), bytes);
    files.iter().all(is_there).then_some(folder)
}

/// Stores the bytes unless the file has them already, and says whether it has them then.
pub fn is_stored(path: &Path, bytes: &[u8]) -> bool {
    std::fs::read(path).is_ok_and(|found| found == bytes) || store(path, &[bytes]).is_ok()
}
