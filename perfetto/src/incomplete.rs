//! The note with which a trace says that it is incomplete, until its recorder takes that back.

use crate::file::{Block, FileSender};
use crate::messages::{OURS_FIELD, PACKET_FIELD, PADDING_FIELD};
use prost::encoding::{WireType, encode_key};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

/// Any length of up to 256 MB is written in this many bytes, so the headers' size does not depend on it.
const LENGTH_BYTES: usize = 4;

pub struct IncompleteMark {
    /// Where the note's packets end in the file, once they are there.
    end: mpsc::Receiver<u64>,
    len: usize,
}

impl IncompleteMark {
    /// Writes the note's outer `packets`, while no other writer of the file is at work.
    pub(crate) fn write(packets: Vec<u8>, file: &FileSender) -> Self {
        let len = packets.len();
        file.send(Block::Ready(packets));
        Self { end: file.position(), len }
    }

    /// Overwrites the note with a packet that every reader skips. `file` is the trace, open for writing but not for
    /// appending. It waits for the note to be written, and does nothing if it could not be.
    pub fn erase(self, file: &File) -> io::Result<()> {
        let Ok(end) = self.end.recv() else { return Ok(()) };
        let mut bytes = Vec::with_capacity(self.len);
        for field in [PACKET_FIELD, OURS_FIELD, PADDING_FIELD] {
            encode_key(field, WireType::LengthDelimited, &mut bytes);
            let rest = self.len - bytes.len() - LENGTH_BYTES;
            bytes.extend(crate::templates::digits(rest as u64, 0, LENGTH_BYTES));
        }
        bytes.resize(self.len, 0);
        file.write_all_at(&bytes, end - self.len as u64)
    }
}
