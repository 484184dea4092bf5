//! The buffers that fill side by side: each writer's slices, already compressed, and the general packets of all the
//! writers of a file. Those always go to the file first, because they define the tracks and names that slices refer to.

use crate::deflate::Deflater;
use crate::event_fields::{ArgumentEncoder, Field, FieldKind};
use crate::file::{Block, FileSender, append_packet, wrap_compressed};
use crate::id_space::IdSpace;
use crate::messages::*;
use crate::templates::{Layout, Templates, Time, TrackEventPacket};
use omnitrace_events::Nanos;
use prost::Message;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// How much of the general packets is compressed together.
const BLOCK_BYTES: usize = 440 << 10;

/// Fewer counter values than this between two flushes are not worth a block of their own.
const MOST_INFREQUENT_VALUES: u32 = 64;

/// What all the writers of a file share.
#[derive(Default)]
struct Shared {
    general: Mutex<Vec<u8>>,
    space: OnceLock<IdSpace>,
    sequences: AtomicU32,
    uuids: AtomicU64,
}

/// It is large, so a writer gets one only when it has a use for it.
struct Compressor {
    deflater: Deflater,
    templates: Templates,
}

impl Compressor {
    #[cold]
    fn new() -> Self {
        Self { deflater: Deflater::new(), templates: Templates::default() }
    }

    #[inline(always)]
    fn revise(&mut self, packet: TrackEventPacket<'_>) -> bool {
        self.templates.choose(packet, &self.deflater).revise(packet, &mut self.deflater)
    }

    fn replace(&mut self, packet: TrackEventPacket<'_>, arguments: &ArgumentEncoder, too_long: &mut Vec<u8>) {
        self.templates.choose(packet, &self.deflater).replace(packet, arguments, &mut self.deflater, too_long);
    }

    fn take_block(&mut self) -> Option<Block> {
        (self.deflater.plain_bytes() > 0).then(|| Block::Compressed(self.deflater.finish(wrap_compressed)))
    }
}

pub struct Packets {
    shared: Arc<Shared>,
    /// The packets that a merge has to change. A rank's file has them in blocks of their own.
    replaceable: Vec<u8>,
    slices: Option<Compressor>,
    /// For counter values, whose bytes want other Huffman codes than those of slices.
    counters: Option<Compressor>,
    /// How many of those have gone to the general packets since `counters` was last sent.
    infrequent_values: u32,
    /// For putting together a packet that follows no template.
    layout: Layout,
    bytes: Vec<u8>,
    /// How many blocks of slices this writer has sent.
    pub sent_blocks: u64,
    pub file: FileSender,
}

impl Packets {
    pub fn new(file: FileSender) -> Self {
        let (shared, replaceable, slices, counters, infrequent_values, layout, bytes, sent_blocks) = Default::default();
        Self { shared, replaceable, slices, counters, infrequent_values, layout, bytes, sent_blocks, file }
    }

    /// For another writer of the same file.
    pub fn branch(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), ..Self::new(self.file.clone()) }
    }

    /// The first call decides the file's space, and starts its general sequence.
    #[inline]
    pub fn choose_space(&self, space: IdSpace) -> IdSpace {
        *self.shared.space.get_or_init(|| {
            let packet = Packet { sequence: space.sequence(0), sequence_flags: STATE_CLEARED, ..Default::default() };
            self.append_general(|bytes| append_packet(&packet, bytes));
            space
        })
    }

    #[inline]
    pub fn space(&self) -> IdSpace {
        self.choose_space(IdSpace::default())
    }

    /// The sequence of everything but slices. Its times are absolute.
    #[inline]
    pub fn general_sequence(&self) -> u32 {
        self.space().sequence(0)
    }

    pub fn new_sequence(&self) -> u32 {
        self.space().sequence(self.shared.sequences.fetch_add(1, Relaxed) + 1)
    }

    pub fn new_uuid(&self) -> u64 {
        self.space().uuid(self.shared.uuids.fetch_add(1, Relaxed) + 1)
    }

    fn append_general(&self, append: impl FnOnce(&mut Vec<u8>)) {
        let mut general = self.shared.general.lock().unwrap();
        append(&mut general);
        if general.len() > BLOCK_BYTES {
            self.file.send(Block::Plain(std::mem::take(&mut general)));
        }
    }

    /// The packet, in the general sequence unless it names another.
    pub fn in_sequence(&self, packet: Packet) -> Packet {
        Packet { sequence: if packet.sequence == 0 { self.general_sequence() } else { packet.sequence }, ..packet }
    }

    pub fn add(&self, packet: Packet) {
        let packet = self.in_sequence(packet);
        self.append_general(|bytes| append_packet(&packet, bytes));
    }

    /// For a packet that a merge leaves out or changes. Only others of the kind may refer to it.
    pub fn add_replaceable(&mut self, packet: Packet) {
        if self.space().count == 0 {
            return self.add(packet);
        }
        append_packet(&self.in_sequence(packet), &mut self.replaceable);
        if self.replaceable.len() > BLOCK_BYTES {
            self.send_general();
        }
    }

    pub fn add_track(&self, track: TrackDescriptor) -> u64 {
        let uuid = self.new_uuid();
        self.add(track_packet(uuid, track));
        uuid
    }

    /// Puts the end of a thread or a process in among the slices, to keep its order with them.
    pub fn add_end(&mut self, ours: Ours) {
        let mut bytes = Vec::new();
        append_packet(&self.in_sequence(Packet { ours: Some(ours.into()), ..Default::default() }), &mut bytes);
        self.send_counters();
        self.slices().bytes(&bytes);
        self.send_if_full();
    }

    #[inline]
    pub fn slices(&mut self) -> &mut Deflater {
        &mut self.slices.get_or_insert_with(Compressor::new).deflater
    }

    /// Writes the packet among the slices if its template fits, and says whether it did.
    #[inline(always)]
    pub fn add_as_revision(&mut self, packet: TrackEventPacket<'_>) -> bool {
        let slices = self.slices.get_or_insert_with(Compressor::new);
        let is_written = slices.revise(packet);
        if slices.deflater.is_full() {
            self.send_slices();
        }
        is_written
    }

    /// Writes the packet among the slices, and makes it a template.
    pub fn add_as_template(&mut self, packet: TrackEventPacket<'_>, arguments: &ArgumentEncoder) {
        self.slices.get_or_insert_with(Compressor::new).replace(packet, arguments, &mut self.bytes);
        if self.bytes.is_empty() {
            return self.send_if_full();
        }
        self.send_slices();
        self.append_general(|bytes| bytes.extend(&self.bytes));
    }

    /// Writes the packet among the general ones.
    pub fn add_uncompressed(&mut self, packet: TrackEventPacket<'_>, arguments: &ArgumentEncoder) {
        let delta = self.layout.encode(packet, arguments, &mut self.bytes);
        self.append_general(|bytes| {
            bytes.extend(&self.bytes);
            bytes.extend(delta);
        });
    }

    /// Some counters change with every call, which is too often for zlib.
    pub fn add_counter_value(&mut self, track: u64, time: Nanos, value: f64) {
        let fields = &[Field::new(FieldKind::Counter, value.to_bits()), Field::new(FieldKind::Track, track)];
        let (sequence, time) = (self.general_sequence(), Time::Absolute(time.0));
        let packet = TrackEventPacket { sequence, fields, time, subject: track };
        if self.infrequent_values < MOST_INFREQUENT_VALUES {
            self.infrequent_values += 1;
            return self.add_uncompressed(packet, &ArgumentEncoder::default());
        }
        let counters = self.counters.get_or_insert_with(Compressor::new);
        if !counters.revise(packet) {
            counters.replace(packet, &ArgumentEncoder::default(), &mut self.bytes);
        }
        if counters.deflater.is_full() {
            self.send_counters();
            self.infrequent_values = MOST_INFREQUENT_VALUES;
        }
    }

    #[inline]
    pub fn send_if_full(&mut self) {
        if self.slices.as_ref().is_some_and(|slices| slices.deflater.is_full()) {
            self.send_slices();
        }
    }

    fn send_general(&mut self) {
        if !self.replaceable.is_empty() {
            self.file.send(Block::Replaceable(std::mem::take(&mut self.replaceable)));
        }
        // It is sent under the lock, or else another writer's slices could overtake it.
        let mut general = self.shared.general.lock().unwrap();
        if !general.is_empty() {
            self.file.send(Block::Plain(std::mem::take(&mut general)));
        }
    }

    fn send_counters(&mut self) {
        self.infrequent_values = 0;
        if let Some(block) = self.counters.as_mut().and_then(Compressor::take_block) {
            self.send_general();
            self.file.send(block);
        }
    }

    /// Sends this writer's slices, if it has any, and what they may refer to.
    #[cold]
    pub fn send_slices(&mut self) {
        if let Some(block) = self.slices.as_mut().and_then(Compressor::take_block) {
            self.send_general();
            self.file.send(block);
            self.sent_blocks += 1;
        }
    }

    pub fn send_all(&mut self) {
        self.send_general();
        self.send_counters();
        self.send_slices();
    }
}

pub fn track_packet(uuid: u64, track: TrackDescriptor) -> Packet {
    Packet { track: Some(TrackDescriptor { uuid, ..track }.into()), ..Default::default() }
}

pub fn event_packet(time: Nanos, event: TrackEvent) -> Packet {
    Packet { timestamp: Some(time.0), track_event: Some(event.encode_to_vec()), ..Default::default() }
}
