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
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// How much of the general packets is compressed together.
const BLOCK_BYTES: usize = 440 << 10;

/// What all the writers of a file share.
#[derive(Default)]
struct Shared {
    general: Mutex<Vec<u8>>,
    space: OnceLock<IdSpace>,
    sequences: AtomicU32,
    uuids: AtomicU64,
    arrows: AtomicU64,
}

/// It is large, so a writer gets one only with its first slice.
struct Compressor {
    deflater: Deflater,
    templates: Templates,
}

#[cold]
fn new_compressor() -> Compressor {
    Compressor { deflater: Deflater::new(), templates: Templates::default() }
}

pub struct Packets {
    shared: Arc<Shared>,
    /// The packets that a merge has to change. A rank's file has them in blocks of their own.
    replaceable: Vec<u8>,
    compressor: Option<Compressor>,
    /// For putting together a packet that follows no template.
    layout: Layout,
    bytes: Vec<u8>,
    /// How many blocks of slices this writer has sent.
    pub sent_blocks: u64,
    pub file: FileSender,
}

impl Packets {
    pub fn new(file: FileSender) -> Self {
        let (shared, replaceable, compressor, layout, bytes, sent_blocks) = Default::default();
        Self { shared, replaceable, compressor, layout, bytes, sent_blocks, file }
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

    pub fn new_arrow_ids(&self, count: u64) -> Range<u64> {
        let first = self.space().uuid(self.shared.arrows.fetch_add(count, Relaxed) + 1);
        first..first + count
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
        self.slices().bytes(&bytes);
        self.send_if_full();
    }

    #[inline]
    pub fn slices(&mut self) -> &mut Deflater {
        &mut self.compressor.get_or_insert_with(new_compressor).deflater
    }

    /// Writes the packet among the slices if the template for its `subject` fits, and says whether it did.
    #[inline(always)]
    pub fn add_as_revision(&mut self, packet: TrackEventPacket<'_>, subject: u64) -> bool {
        let Compressor { deflater, templates } = self.compressor.get_or_insert_with(new_compressor);
        let is_written = templates.choose(packet, subject, deflater).revise(packet, deflater);
        if deflater.is_full() {
            self.send_all();
        }
        is_written
    }

    /// Writes the packet among the slices, and makes it the template for its `subject`.
    pub fn add_as_template(&mut self, packet: TrackEventPacket<'_>, subject: u64, arguments: &ArgumentEncoder) {
        let Compressor { deflater, templates } = self.compressor.get_or_insert_with(new_compressor);
        templates.choose(packet, subject, deflater).replace(packet, arguments, deflater, &mut self.bytes);
        if self.bytes.is_empty() {
            return self.send_if_full();
        }
        self.send_all();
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

    /// For an event of the general sequence that has one field besides its track, and comes too often for zlib.
    pub fn add_frequent_event(&mut self, field: Field, track: u64, time: Nanos) {
        let fields = &[field, Field::new(FieldKind::Track, track)];
        let packet = TrackEventPacket { sequence: self.general_sequence(), fields, time: Time::Absolute(time.0) };
        let subject = track << 8 ^ u64::from(field.qualifier);
        if !self.add_as_revision(packet, subject) {
            self.add_as_template(packet, subject, &ArgumentEncoder::default());
        }
    }

    #[inline]
    pub fn send_if_full(&mut self) {
        if self.compressor.as_ref().is_some_and(|compressor| compressor.deflater.is_full()) {
            self.send_all();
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

    /// Sends this writer's slices, if it has any, and what they may refer to.
    pub fn send_slices(&mut self) {
        let Some(Compressor { deflater, .. }) = &mut self.compressor else { return };
        if deflater.plain_bytes() > 0 {
            let block = Block::Compressed(deflater.finish(wrap_compressed));
            self.send_general();
            self.file.send(block);
            self.sent_blocks += 1;
        }
    }

    #[cold]
    pub fn send_all(&mut self) {
        self.send_general();
        self.send_slices();
    }
}

pub fn track_packet(uuid: u64, track: TrackDescriptor) -> Packet {
    Packet { track: Some(TrackDescriptor { uuid, ..track }.into()), ..Default::default() }
}

pub fn event_packet(time: Nanos, event: TrackEvent) -> Packet {
    Packet { timestamp: Some(time.0), track_event: Some(event.encode_to_vec()), ..Default::default() }
}
