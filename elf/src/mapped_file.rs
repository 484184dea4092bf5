//! A file's bytes, mapped.

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use std::fs::{File, Metadata};
use std::ops::Deref;
use std::path::Path;

pub struct MappedFile {
    bytes: Mmap,
    metadata: Metadata,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let cannot_read = || format!("cannot read {}", path.display());
        // Opening a FIFO would block.
        let is_file = path.metadata().with_context(cannot_read)?.is_file();
        ensure!(is_file, "{} is not a regular file", path.display());
        Self::map(&File::open(path).with_context(cannot_read)?).with_context(cannot_read)
    }

    pub fn map(file: &File) -> Result<Self> {
        // SAFETY: another process could truncate the file under us. Linkers and package managers replace files
        // instead, and reading libraries of 100 MB to use a few pages would cost more than that risk.
        Ok(Self { bytes: unsafe { Mmap::map(file) }?, metadata: file.metadata()? })
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Bytes that several readers keep alive.
#[derive(Clone)]
pub struct SharedBytes(std::rc::Rc<dyn Deref<Target = [u8]>>);

impl SharedBytes {
    /// `bytes` must always give the same slice, as a `Vec` or a [`MappedFile`] does.
    pub fn new(bytes: impl Deref<Target = [u8]> + 'static) -> Self {
        Self(std::rc::Rc::new(bytes))
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl std::fmt::Debug for SharedBytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: the owner sits behind the `Rc` and is never changed, so its bytes stay where they are for every clone.
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: as above.
unsafe impl gimli::CloneStableDeref for SharedBytes {}
