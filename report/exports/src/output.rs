//! Text that is put together in memory and written in large pieces.

use std::io::{self, Write};

/// Small enough to stay in the cache.
const PIECE_BYTES: usize = 128 << 10;

pub struct Output<'a> {
    bytes: Vec<u8>,
    destination: &'a mut dyn Write,
    outcome: io::Result<()>,
}

impl<'a> Output<'a> {
    pub fn new(destination: &'a mut dyn Write) -> Self {
        Self { bytes: Vec::with_capacity(2 * PIECE_BYTES), destination, outcome: Ok(()) }
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.bytes.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// Adds the last part of a record.
    #[inline]
    pub fn end(&mut self, text: &str) {
        if self.text(text).bytes.len() >= PIECE_BYTES {
            self.write();
        }
    }

    fn write(&mut self) {
        if self.outcome.is_ok() {
            self.outcome = self.destination.write_all(&self.bytes);
        }
        self.bytes.clear();
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.write();
        self.outcome.and_then(|()| self.destination.flush())
    }
}
