//! The two buffers that fill side by side: slices, already compressed, and everything else. The second always goes to
//! the file first, because it defines the tracks and names that the slices refer to.

use crate::deflate::{Deflater, OVERRUN_BYTES, Template};
use crate::file::{Block, FileThread, append_packet, wrap_compressed};
use crate::messages::*;
use crate::piece::Piece;
use omnitrace_events::Nanos;
use prost::Message;

/// How much of the other packets is compressed together.
const BLOCK_BYTES: usize = 440 << 10;

/// The sequence of everything but slices. Its times are absolute.
pub const GENERAL_SEQUENCE: u32 = 1;

pub struct Packets {
    general: Vec<u8>,
    pub slices: Deflater,
    last_uuid: u64,
    pub file: FileThread,
}

impl Packets {
    pub fn new(file: FileThread) -> Self {
        let mut packets = Self { general: Vec::new(), slices: Deflater::new(), last_uuid: 0, file };
        packets.add(Packet { sequence_flags: STATE_CLEARED, ..Default::default() });
        packets
    }

    pub fn add(&mut self, packet: Packet) {
        let sequence = if packet.sequence == 0 { GENERAL_SEQUENCE } else { packet.sequence };
        append_packet(&Packet { sequence, ..packet }, &mut self.general);
        self.send_general_if_full();
    }

    pub fn add_pieces(&mut self, packet: &[Piece]) {
        packet.iter().for_each(|piece| piece.append_to(&mut self.general));
        self.send_general_if_full();
    }

    fn send_general_if_full(&mut self) {
        if self.general.len() > BLOCK_BYTES {
            self.send_general();
        }
    }

    pub fn add_event(&mut self, time: Nanos, event: TrackEvent) {
        self.add(Packet { timestamp: Some(time.0), track_event: Some(event.encode_to_vec()), ..Default::default() });
    }

    pub fn new_uuid(&mut self) -> u64 {
        self.last_uuid += 1;
        self.last_uuid
    }

    pub fn add_track(&mut self, track: TrackDescriptor) -> u64 {
        let uuid = self.new_uuid();
        self.add(Packet { track: Some(TrackDescriptor { uuid, ..track }.into()), ..Default::default() });
        uuid
    }

    /// Puts the end of a thread or a process in among the slices, to keep its order with them.
    pub fn add_end(&mut self, ours: Ours) {
        let mut bytes = Vec::new();
        append_packet(
            &Packet { sequence: GENERAL_SEQUENCE, ours: Some(ours.into()), ..Default::default() },
            &mut bytes,
        );
        self.slices.bytes(&bytes);
        self.send_if_full();
    }

    #[inline]
    pub fn add_to_slices(&mut self, packet: &[Piece], template: &mut Template) {
        if packet.len() > OVERRUN_BYTES / Piece::LONGEST as usize {
            self.send_all();
            return self.add_pieces(packet);
        }
        self.slices.resembling(packet, template);
        self.send_if_full();
    }

    #[inline]
    pub fn send_if_full(&mut self) {
        if self.slices.is_full() {
            self.send_all();
        }
    }

    fn send_general(&mut self) {
        if !self.general.is_empty() {
            self.file.send(Block::Plain(std::mem::take(&mut self.general)));
        }
    }

    pub fn send_all(&mut self) {
        self.send_general();
        if self.slices.plain_bytes() > 0 {
            self.file.send(Block::Ready(self.slices.finish(wrap_compressed)));
        }
    }
}
