//! Takes the bytes of a trace that is to become part of another file.

use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use tempfile::{SpooledData, SpooledTempFile};

/// A writer's thread fills one clone, and the bytes are taken from another once that has ended.
#[derive(Clone)]
pub struct Spool(Arc<Mutex<SpooledTempFile>>);

impl Spool {
    /// Beyond `bytes_in_memory`, all goes to a nameless file in `folder`.
    pub fn new(bytes_in_memory: usize, folder: &Path) -> Self {
        Self(Arc::new(Mutex::new(SpooledTempFile::new_in(bytes_in_memory, folder))))
    }

    pub fn take(self) -> SpooledData {
        std::mem::replace(&mut *self.0.lock().unwrap(), SpooledTempFile::new(0)).into_inner()
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
