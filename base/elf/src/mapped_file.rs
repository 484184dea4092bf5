//! A file's bytes, mapped.

use anyhow::{Context, Result, ensure};
use gimli::{CloneStableDeref, StableDeref};
use memmap2::Mmap;
use std::fs::{File, Metadata};
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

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

// SAFETY: the mapping stays where it is, and as long as it is, until the value is dropped.
unsafe impl StableDeref for MappedFile {}

/// Bytes that several readers keep alive.
#[derive(Clone)]
pub struct SharedBytes {
    owner: Arc<dyn Deref<Target = [u8]> + Send + Sync>,
    range: Range<usize>,
}

impl SharedBytes {
    pub fn new(bytes: impl StableDeref<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self { range: 0..bytes.len(), owner: Arc::new(bytes) }
    }

    pub fn of_shared(file: Arc<MappedFile>) -> Self {
        Self { range: 0..file.len(), owner: file }
    }

    /// Keeps `part`, which is empty or was borrowed from these bytes.
    pub fn share(&self, part: &[u8]) -> Self {
        let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - self.owner.as_ptr().addr() };
        Self { owner: Arc::clone(&self.owner), range: start..start + part.len() }
    }
}

impl Default for SharedBytes {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner[self.range.clone()]
    }
}

impl std::fmt::Debug for SharedBytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

// SAFETY: the constructors take only an owner that always gives the same bytes, and the range never changes.
unsafe impl StableDeref for SharedBytes {}
// SAFETY: a clone has the same owner and range, and keeps the owner alive.
unsafe impl CloneStableDeref for SharedBytes {}
