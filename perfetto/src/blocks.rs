//! A trace's outer packets, in order and with the timeline's blocks inflated.
//!
//! Inflating costs more than all that is done with the events, so in a large file other threads do it ahead of time.

use crate::FORMAT_VERSION;
use crate::file::REPLACEABLE;
use crate::messages::{COMPRESSED_PACKETS_FIELD, Ours, PACKET_FIELD, Packet};
use crate::wire::{field_header, take_field};
use anyhow::{Error, Result, anyhow, ensure};
use flate2::{Decompress, FlushDecompress, Status};
use prost::Message;
use std::collections::VecDeque;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::mpsc;

const FOREIGN: &str = "it is not a trace that omnitrace wrote";

/// No packet of ours is larger, plain or inflated.
const LARGEST_PACKET: usize = 256 << 20;
/// Nearly all are no larger than this, and no other is inflated ahead of time.
const USUAL_BLOCK: usize = 512 << 10;
/// A smaller file has too few blocks to pay for a thread.
const LEAST_FOR_HELPERS: u64 = 256 << 10;
/// So many keep up with the quickest sink.
pub const MOST_HELPERS: usize = 3;
const BLOCKS_PER_HELPER: usize = 3;

pub fn damaged(offset: u64) -> Error {
    if offset == 0 { anyhow!(FOREIGN) } else { anyhow!("it is damaged at byte {offset}; copy it again") }
}

/// It keeps its memory from one stream to the next.
pub struct Inflater {
    state: Decompress,
    plain: Vec<u8>,
}

impl Default for Inflater {
    fn default() -> Self {
        Self { state: Decompress::new(true), plain: vec![0; USUAL_BLOCK] }
    }
}

impl Inflater {
    fn inflate_within(&mut self, stream: &[u8], most: usize) -> Option<usize> {
        self.state.reset(true);
        loop {
            let (read, written) = (self.state.total_in() as usize, self.state.total_out() as usize);
            match self.state.decompress(&stream[read..], &mut self.plain[written..], FlushDecompress::None).ok()? {
                Status::StreamEnd => return Some(self.state.total_out() as usize),
                _ if (self.state.total_out() as usize) < self.plain.len() || self.plain.len() >= most => return None,
                _ => self.plain.resize(2 * self.plain.len(), 0),
            }
        }
    }

    pub fn inflate(&mut self, stream: &[u8]) -> Option<&[u8]> {
        self.inflate_within(stream, LARGEST_PACKET).map(|len| &self.plain[..len])
    }
}

pub struct OuterPacket {
    pub offset: u64,
    bytes: Vec<u8>,
}

impl OuterPacket {
    fn stream(&self) -> Option<&[u8]> {
        take_field(&mut self.bytes.strip_prefix(&REPLACEABLE).unwrap_or(&self.bytes), COMPRESSED_PACKETS_FIELD)
    }

    pub fn ours(&self) -> Result<Box<Ours>> {
        Ok(Packet::decode(&self.bytes[..]).map_err(|_| damaged(self.offset))?.ours.unwrap_or_default())
    }
}

/// Which blocks of the timeline are passed over unread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    Nothing,
    /// All but those that a merge has to change.
    CopyableBlocks,
    AllBlocks,
}

pub struct OuterPackets<F> {
    file: BufReader<F>,
    offset: u64,
    skip: Skip,
    /// Where the blocks that were passed over lie.
    pub skipped: Vec<Range<u64>>,
    is_large: bool,
    /// The number of the trace's format.
    pub version: u32,
}

impl<F: Read + Seek> OuterPackets<F> {
    /// It checks the first packet, and starts after it.
    pub fn open(mut file: F, skip: Skip) -> Result<Self> {
        let len = file.seek(SeekFrom::End(0))?;
        ensure!(len > 0, "it is empty");
        file.rewind()?;
        let (file, is_large) = (BufReader::new(file), len >= LEAST_FOR_HELPERS);
        let mut packets = Self { file, offset: 0, skip: Skip::Nothing, skipped: Vec::new(), is_large, version: 0 };
        let version = packets.next()?.map_or(Ok(0), |first| first.ours().map(|ours| ours.format_version))?;
        ensure!(version > 0, FOREIGN);
        ensure!(version <= FORMAT_VERSION, "it is in format {version}, from a newer release; update omnitrace");
        Ok(Self { skip, version, ..packets })
    }

    /// `None` at the end of the file, or where it is cut off.
    pub fn next(&mut self) -> Result<Option<OuterPacket>> {
        loop {
            // Enough for the packet's key and length, and for the key and length of its first field.
            const HEAD: usize = 16;
            let (offset, mut bytes) = (self.offset, Vec::with_capacity(HEAD));
            self.file.by_ref().take(HEAD as u64).read_to_end(&mut bytes)?;
            let mut rest = &bytes[..];
            let Some(len) = field_header(&mut rest, PACKET_FIELD).filter(|&len| len <= LARGEST_PACKET) else {
                // A file system that was cut off may leave zeroes where the data never arrived.
                ensure!(bytes.first_chunk().is_none_or(|start| start == &[0; 8]), damaged(offset));
                return Ok(None);
            };
            self.offset += (bytes.len() - rest.len() + len) as u64;
            let mut start = rest.strip_prefix(&REPLACEABLE).filter(|_| self.skip == Skip::AllBlocks).unwrap_or(rest);
            if self.skip != Skip::Nothing && field_header(&mut start, COMPRESSED_PACKETS_FIELD).is_some() {
                match self.skipped.last_mut() {
                    Some(before) if before.end == offset => before.end = self.offset,
                    _ => self.skipped.push(offset..self.offset),
                }
                self.file.seek_relative(len as i64 - rest.len() as i64)?;
                continue;
            }
            self.file.seek_relative(-(rest.len() as i64))?;
            bytes.clear();
            bytes.reserve(len.min(USUAL_BLOCK));
            let is_whole = self.file.by_ref().take(len as u64).read_to_end(&mut bytes)? == len;
            return Ok(is_whole.then_some(OuterPacket { offset, bytes }));
        }
    }

    /// Gives `take` each packet, with its plain packets if it is a block of the timeline, for as long as it says
    /// `true`. At most `most_threads` threads of its own help with that.
    pub fn inflate_each(
        mut self,
        most_threads: usize,
        mut take: impl FnMut(&OuterPacket, Option<&[u8]>) -> Result<bool>,
    ) -> Result<()> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let helpers =
            if self.is_large && self.skip == Skip::Nothing && most_threads > 0 { cores().min(most_threads) } else { 0 };
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (0..helpers).filter(|_| helpers > 1).map_while(|_| Helper::spawn(scope)).collect();
            let (mut turns, mut ahead, mut spare) = (helpers.iter().cycle(), VecDeque::new(), Vec::new());
            loop {
                while ahead.len() <= BLOCKS_PER_HELPER * helpers.len() && !matches!(ahead.back(), Some(Ahead::End(_))) {
                    ahead.push_back(match self.next() {
                        Ok(Some(packet)) => match packet.stream().and_then(|_| turns.next()) {
                            Some(helper) => helper.give(packet, spare.pop().unwrap_or_default()),
                            None => Ahead::Here(packet),
                        },
                        end => Ahead::End(end.map(drop)),
                    });
                }
                let (packet, inflater, len) = match ahead.pop_front().expect("it was just filled") {
                    Ahead::Here(packet) => (packet, None, None),
                    Ahead::With(helper) => helper.done.recv().map(|(packet, it, len)| (packet, Some(it), len))?,
                    Ahead::End(outcome) => return outcome,
                };
                let is_wanted = match packet.stream() {
                    Some(stream) => {
                        let mut inflater: Inflater = inflater.or_else(|| spare.pop()).unwrap_or_default();
                        let len = len.or_else(|| inflater.inflate_within(stream, LARGEST_PACKET));
                        let is_wanted =
                            take(&packet, Some(&inflater.plain[..len.ok_or_else(|| damaged(packet.offset))?]))?;
                        spare.extend((inflater.plain.len() == USUAL_BLOCK).then_some(inflater));
                        is_wanted
                    }
                    None => take(&packet, None)?,
                };
                if !is_wanted {
                    return Ok(());
                }
            }
        })
    }
}

/// What has been read but not yet taken.
enum Ahead<'a> {
    Here(OuterPacket),
    With(&'a Helper),
    End(Result<()>),
}

/// A thread that inflates. Each block comes back with its length, unless it is damaged or unusually large.
struct Helper {
    work: mpsc::Sender<(OuterPacket, Inflater)>,
    done: mpsc::Receiver<(OuterPacket, Inflater, Option<usize>)>,
}

impl Helper {
    /// `None` if there is no thread to be had.
    fn spawn<'scope>(scope: &'scope std::thread::Scope<'scope, '_>) -> Option<Self> {
        let ((work, given), (finished, done)) = (mpsc::channel::<(OuterPacket, Inflater)>(), mpsc::channel());
        let serve = move || {
            given.into_iter().try_for_each(|(packet, mut inflater)| {
                let len = packet.stream().and_then(|stream| inflater.inflate_within(stream, USUAL_BLOCK));
                finished.send((packet, inflater, len)).ok()
            })
        };
        std::thread::Builder::new().name("inflate".into()).spawn_scoped(scope, serve).ok()?;
        Some(Self { work, done })
    }

    fn give(&self, packet: OuterPacket, inflater: Inflater) -> Ahead<'_> {
        self.work.send((packet, inflater)).expect("the thread lives until the channel closes");
        Ahead::With(self)
    }
}
