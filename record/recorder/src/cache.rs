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
