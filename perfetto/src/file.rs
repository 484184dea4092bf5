//! The thread that writes the file, so that a slow file system holds up nothing else.

use crate::FORMAT_VERSION;
use crate::contents::Contents;
use crate::messages::{COMPRESSED_PACKETS_FIELD, Ours, PACKET_FIELD, Packet};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// With more than this waiting, the thread compresses less well and much faster.
const HURRY_BYTES: usize = 4 << 20;

/// On samples, zlib's default takes nearly twice as long to save 4%.
const USUAL_LEVEL: Compression = Compression::new(3);

/// An empty [`Ours`], with which the packet of a replaceable block starts.
pub const REPLACEABLE: [u8; 4] = [0xb2, 0xec, 0x03, 0];

pub enum Block {
    /// Packets, to be compressed.
    Plain(Vec<u8>),
    /// The same, for packets that a merge does not copy.
    Replaceable(Vec<u8>),
    /// The result of [`wrap_compressed`].
    Compressed(Vec<u8>),
    /// Outer packets that are no blocks of the timeline.
    Ready(Vec<u8>),
    /// An encoded ledger, and whether it numbers its names afresh.
    Ledger(Vec<u8>, bool),
    /// The thread adds the checksum.
    Contents(Contents),
    /// The thread answers with how much it has written, unless it has failed.
    Position(mpsc::Sender<u64>),
    End,
}

impl Block {
    fn len(&self) -> usize {
        use Block::*;
        match self {
            Plain(bytes) | Replaceable(bytes) | Compressed(bytes) | Ready(bytes) | Ledger(bytes, _) => bytes.len(),
            Contents(_) | Position(_) | End => 0,
        }
    }
}

pub fn append_packet(packet: &Packet, bytes: &mut Vec<u8>) {
    prost::encoding::message::encode(PACKET_FIELD, packet, bytes);
}

fn wrap_stream(start: &[u8], stream: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(stream.len() + 24);
    let field_len = key_len(COMPRESSED_PACKETS_FIELD) + encoded_len_varint(stream.len() as u64) + stream.len();
    encode_key(PACKET_FIELD, WireType::LengthDelimited, &mut bytes);
    encode_varint((start.len() + field_len) as u64, &mut bytes);
    bytes.extend(start);
    encode_key(COMPRESSED_PACKETS_FIELD, WireType::LengthDelimited, &mut bytes);
    encode_varint(stream.len() as u64, &mut bytes);
    bytes.extend(stream);
    bytes
}

/// A packet that holds a zlib stream of other packets.
pub fn wrap_compressed(stream: &[u8]) -> Vec<u8> {
    wrap_stream(&[], stream)
}

pub fn wrap_ours(ours: Ours) -> Vec<u8> {
    let mut bytes = Vec::new();
    append_packet(&Packet { ours: Some(ours.into()), ..Default::default() }, &mut bytes);
    bytes
}

pub fn compress(plain: &[u8], level: Compression) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), level);
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("a vector takes any bytes")
}

#[derive(Default)]
struct Progress {
    waiting_bytes: AtomicUsize,
    written_bytes: AtomicU64,
}

#[derive(Clone)]
pub struct FileSender {
    blocks: mpsc::Sender<Block>,
    progress: Arc<Progress>,
}

impl FileSender {
    /// Once the file is finished, the block is dropped.
    pub fn send(&self, block: Block) {
        self.progress.waiting_bytes.fetch_add(block.len(), Relaxed);
        let _ = self.blocks.send(block);
    }

    /// Gets the size of the file once all that has been sent is in it, and nothing if that failed.
    pub fn position(&self) -> mpsc::Receiver<u64> {
        let (sender, position) = mpsc::channel();
        self.send(Block::Position(sender));
        position
    }

    pub fn waiting_bytes(&self) -> usize {
        self.progress.waiting_bytes.load(Relaxed)
    }

    pub fn written_bytes(&self) -> u64 {
        self.progress.written_bytes.load(Relaxed)
    }
}

pub struct FileThread(JoinHandle<io::Result<u64>>);

impl FileThread {
    pub fn spawn(file: impl Write + Send + 'static) -> io::Result<(Self, FileSender)> {
        let ((blocks, receiver), progress) = (mpsc::channel(), Arc::<Progress>::default());
        let sender = FileSender { blocks, progress: Arc::clone(&progress) };
        sender.send(Block::Ready(wrap_ours(Ours { format_version: FORMAT_VERSION, ..Default::default() })));
        let thread = std::thread::Builder::new().name("trace-file".into());
        Ok((Self(thread.spawn(move || write_all(file, receiver, &progress))?), sender))
    }

    /// The size of the file, or the first error. After an error nothing more was written, so the file still opens.
    pub fn finish(self, sender: &FileSender) -> io::Result<u64> {
        sender.send(Block::End);
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn write_all(mut file: impl Write, blocks: mpsc::Receiver<Block>, progress: &Progress) -> io::Result<u64> {
    let (mut outcome, mut checksum) = (Ok(0), crc32fast::Hasher::new());
    for block in blocks.iter().take_while(|block| !matches!(block, Block::End)) {
        let len = block.len();
        outcome = outcome.and_then(|position| {
            let is_behind = progress.waiting_bytes.load(Relaxed) > HURRY_BYTES;
            let compress = |plain: &[u8]| compress(plain, if is_behind { Compression::fast() } else { USUAL_LEVEL });
            let is_copyable = matches!(block, Block::Plain(_) | Block::Compressed(_));
            let bytes = match block {
                Block::Plain(plain) => wrap_compressed(&compress(&plain)),
                Block::Replaceable(plain) => wrap_stream(&REPLACEABLE, &compress(&plain)),
                Block::Compressed(bytes) | Block::Ready(bytes) => bytes,
                Block::Ledger(plain, is_first_ledger) => {
                    wrap_ours(Ours { ledger: compress(&plain), is_first_ledger, ..Default::default() })
                }
                Block::Contents(contents) => {
                    let contents = Some(Contents { checksum: checksum.clone().finalize(), ..contents });
                    wrap_ours(Ours { contents, ..Default::default() })
                }
                Block::Position(answer) => {
                    let _ = answer.send(position);
                    return Ok(position);
                }
                Block::End => unreachable!("the loop ends before it"),
            };
            if is_copyable {
                checksum.update(&bytes);
            }
            file.write_all(&bytes)?;
            progress.written_bytes.store(position + bytes.len() as u64, Relaxed);
            Ok(position + bytes.len() as u64)
        });
        progress.waiting_bytes.fetch_sub(len, Relaxed);
    }
    outcome
}
