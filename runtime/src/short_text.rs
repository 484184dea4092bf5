//! Text that is put together on the stack.

use core::ffi::CStr;
use core::fmt::{self, Write};

/// What does not fit is cut off. The last of its `BYTES` is always zero.
pub struct ShortText<const BYTES: usize> {
    bytes: [u8; BYTES],
    len: usize,
}

impl<const BYTES: usize> ShortText<BYTES> {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut text = Self { bytes: [0; BYTES], len: 0 };
        parts.iter().for_each(|part| text.push(part));
        text
    }

    pub fn push(&mut self, part: &[u8]) {
        let len = part.len().min(BYTES - 1 - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&part[..len]);
        self.len += len;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub fn c_string(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl<const BYTES: usize> Write for ShortText<BYTES> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}
