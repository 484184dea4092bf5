//! The thread that writes the file, so that a slow file system holds up nothing else.

use crate::FORMAT_VERSION;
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

pub enum Block {
    /// Packets, to be compressed.
    Plain(Vec<u8>),
    /// The result of [`wrap_compressed`] or [`wrap_ours`].
    Ready(Vec<u8>),
    /// An encoded ledger.
    Ledger(Vec<u8>),
}

impl Block {
    fn len(&self) -> usize {
        let (Self::Plain(bytes) | Self::Ready(bytes) | Self::Ledger(bytes)) = self;
        bytes.len()
    }
}

pub fn append_packet(packet: &Packet, bytes: &mut Vec<u8>) {
    prost::encoding::message::encode(PACKET_FIELD, packet, bytes);
}

/// A packet that holds a zlib stream of other packets.
pub fn wrap_compressed(stream: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(stream.len() + 16);
    let inner_len = key_len(COMPRESSED_PACKETS_FIELD) + encoded_len_varint(stream.len() as u64) + stream.len();
    for (field, len) in [(PACKET_FIELD, inner_len), (COMPRESSED_PACKETS_FIELD, stream.len())] {
        encode_key(field, WireType::LengthDelimited, &mut bytes);
        encode_varint(len as u64, &mut bytes);
    }
    bytes.extend(stream);
    bytes
}

pub fn wrap_ours(ours: Ours) -> Vec<u8> {
    let mut bytes = Vec::new();
    append_packet(&Packet { ours: Some(ours.into()), ..Default::default() }, &mut bytes);
    bytes
}

pub struct FileThread {
    blocks: mpsc::Sender<Block>,
    waiting_bytes: Arc<AtomicUsize>,
    written_bytes: Arc<AtomicU64>,
    thread: JoinHandle<io::Result<u64>>,
}

impl FileThread {
    pub fn spawn(file: impl Write + Send + 'static) -> io::Result<Self> {
        let (blocks, receiver) = mpsc::channel();
        let waiting_bytes = Arc::new(AtomicUsize::new(0));
        let written_bytes = Arc::new(AtomicU64::new(0));
        let (waiting, written) = (Arc::clone(&waiting_bytes), Arc::clone(&written_bytes));
        let thread = std::thread::Builder::new()
            .name("trace-file".into())
            .spawn(move || write_all(file, receiver, &waiting, &written))?;
        Ok(Self { blocks, waiting_bytes, written_bytes, thread })
    }

    pub fn send(&self, block: Block) {
        self.waiting_bytes.fetch_add(block.len(), Relaxed);
        self.blocks.send(block).expect("the thread lives until the channel closes");
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes.load(Relaxed)
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Relaxed)
    }

    /// The size of the file, or the first error. After an error nothing more was written, so the file still opens.
    pub fn finish(self) -> io::Result<u64> {
        drop(self.blocks);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn write_all(
    mut file: impl Write,
    blocks: mpsc::Receiver<Block>,
    waiting_bytes: &AtomicUsize,
    written_bytes: &AtomicU64,
) -> io::Result<u64> {
    let mut write =
        |bytes: &[u8]| file.write_all(bytes).map(|()| _ = written_bytes.fetch_add(bytes.len() as u64, Relaxed));
    let compress = |plain: &[u8]| {
        let level = if waiting_bytes.load(Relaxed) > HURRY_BYTES { Compression::fast() } else { USUAL_LEVEL };
        let mut encoder = ZlibEncoder::new(Vec::new(), level);
        encoder.write_all(plain)?;
        encoder.finish()
    };
    let mut outcome = write(&wrap_ours(Ours { format_version: FORMAT_VERSION, ..Default::default() }));
    for block in blocks {
        outcome = outcome.and_then(|()| match &block {
            Block::Plain(plain) => write(&wrap_compressed(&compress(plain)?)),
            Block::Ready(bytes) => write(bytes),
            Block::Ledger(plain) => write(&wrap_ours(Ours { ledger: compress(plain)?, ..Default::default() })),
        });
        waiting_bytes.fetch_sub(block.len(), Relaxed);
    }
    outcome.map(|()| written_bytes.load(Relaxed))
}
