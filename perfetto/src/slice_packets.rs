//! The packets that begin and end slices, which are nearly all of a trace.
//!
//! Each track has a sequence of its own, with a default track and a clock that counts from the previous packet.
//! The fields are ordered so that all but the name and the time form a phrase that the deflater can repeat:
//!
//! ```text
//! packet { sequence, flags, track_event { type, category, name: ID }, timestamp: DELTA }
//! packet { sequence, flags, track_event { type }, timestamp: DELTA }
//! ```

use crate::LEVELS_PER_TRACK;
use crate::deflate::{Deflater, OVERRUN_BYTES, Phrase, Shortcut};
use crate::messages::*;
use omnitrace_events::{Edge, Name, NameTable, Nanos, Turn};
use prost::Message;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

const PACKET_KEY: u8 = (PACKET_FIELD << 3 | 2) as u8;
const SEQUENCE_KEY: u8 = 10 << 3;
const FLAGS: [u8; 2] = [13 << 3, NEEDS_STATE as u8];
const EVENT_KEY: u8 = 11 << 3 | 2;
const TYPE_KEY: u8 = 9 << 3;
const CATEGORY_KEY: u8 = 3 << 3;
const NAME_KEY: u8 = 10 << 3;
const TIMESTAMP_KEY: u8 = 8 << 3;

/// Names and times of up to three bytes follow a phrase; longer ones take a general packet.
const PLAIN_LIMIT: u64 = 1 << 21;
/// The most edges to write before a look at whether the deflater is full.
pub const EDGES_PER_STEP: usize = OVERRUN_BYTES / 32;

/// How one sequence knows a name. Both ids count from 1.
#[derive(Clone, Copy, Default)]
pub struct Ids {
    pub name: u32,
    pub category: u32,
}

/// One track's sequence.
pub struct Sequence {
    pub id: u32,
    pub depth: usize,
    pub time: Nanos,
    ids: NameTable<Ids>,
    name_count: u32,
    categories: Vec<&'static str>,
    /// Sixteen for each category, by the sizes of the name and of the time. Those of category 0 end slices.
    phrases: Vec<Phrase>,
    /// By name id, with 0 for an end, and by whether the time takes two bytes.
    shortcuts: Vec<[Shortcut; 2]>,
    /// The deflater's edition that the shortcuts are for.
    edition: u32,
}

/// All of a packet that comes before its name, or for an end, before its time.
#[cold]
fn lead(sequence: u32, category: u32, name_size: usize, time_size: usize) -> Vec<u8> {
    let mut event = vec![TYPE_KEY, if category == 0 { SLICE_END } else { SLICE_BEGIN } as u8];
    if category != 0 {
        event.push(CATEGORY_KEY);
        encode_varint(category.into(), &mut event);
        event.push(NAME_KEY);
    }
    let len = 1 + encoded_len_varint(sequence.into()) + FLAGS.len() + 2 + event.len() + name_size + 1 + time_size;
    let mut bytes = vec![PACKET_KEY, len as u8, SEQUENCE_KEY];
    encode_varint(sequence.into(), &mut bytes);
    bytes.extend(FLAGS.into_iter().chain([EVENT_KEY, (event.len() + name_size) as u8]).chain(event));
    bytes.extend((category == 0).then_some(TIMESTAMP_KEY));
    bytes
}

impl Sequence {
    pub fn new(id: u32, time: Nanos) -> Self {
        Self {
            id,
            depth: 0,
            time,
            ids: NameTable::default(),
            name_count: 0,
            categories: Vec::new(),
            phrases: vec![Phrase::default(); 16],
            shortcuts: vec![Default::default()],
            edition: 0,
        }
    }

    /// Gives the name its ids. If they are new, they are added to `interned`.
    pub fn intern(&mut self, name: Name, interned: &mut InternedData) {
        if self.ids.entry(name).name == 0 {
            let category = name.category();
            let index = self.categories.iter().position(|&known| known == category).unwrap_or_else(|| {
                self.categories.push(category);
                self.phrases.extend([Phrase::default(); 16]);
                interned.categories.push(InternedText { id: self.categories.len() as u64, text: category.to_owned() });
                self.categories.len() - 1
            });
            self.name_count += 1;
            self.shortcuts.push(Default::default());
            interned.event_names.push(InternedText { id: self.name_count.into(), text: name.text().to_owned() });
            *self.ids.entry(name) = Ids { name: self.name_count, category: index as u32 + 1 };
        }
    }

    /// Writes edges until one needs a general packet or a name, and returns how many that was.
    pub fn write_plain(&mut self, edges: &[Edge], deflater: &mut Deflater) -> usize {
        if std::mem::replace(&mut self.edition, deflater.edition) != deflater.edition {
            self.shortcuts.fill(Default::default());
        }
        let mut written = 0;
        loop {
            written += self.write_by_shortcuts(&edges[written..], deflater);
            if !edges.get(written).is_some_and(|&edge| self.write_one(edge, deflater)) {
                return written;
            }
            written += 1;
        }
    }

    /// It has no branch on the kind of edge, which a varied call tree would make unpredictable.
    #[inline(never)]
    fn write_by_shortcuts(&mut self, edges: &[Edge], deflater: &mut Deflater) -> usize {
        let (mut time, mut depth, mut rest) = (self.time.0, self.depth, edges);
        let (ids, shortcuts, phrases) = (self.ids.as_slice(), &self.shortcuts[..], &mut self.phrases[..]);
        deflater.quickly(|pen| {
            while let [edge, after @ ..] = rest {
                let new_depth = (depth + 1).wrapping_sub(2 * edge.turn as usize);
                let Some(&Ids { name, .. }) = ids.get(edge.name.index()).filter(|ids| ids.name != 0) else { break };
                let index = std::hint::select_unpredictable(edge.turn == Turn::Begin, name as usize, 0);
                let Some([short, long]) = shortcuts
                    .get(index)
                    .filter(|_| new_depth < LEVELS_PER_TRACK && matches!(edge.turn, Turn::Begin | Turn::End))
                else {
                    break;
                };
                let is_written = match edge.time.0.wrapping_sub(time) {
                    delta @ ..0x80 => pen.write(short, phrases, [delta as u8]),
                    delta @ ..0x4000 => pen.write(long, phrases, [delta as u8 | 0x80, (delta >> 7) as u8]),
                    _ => false,
                };
                if !is_written {
                    break;
                }
                (time, depth, rest) = (edge.time.0, new_depth, after);
            }
        });
        (self.time, self.depth) = (Nanos(time), depth);
        edges.len() - rest.len()
    }

    fn write_one(&mut self, edge: Edge, deflater: &mut Deflater) -> bool {
        let delta = edge.time.0.wrapping_sub(self.time.0);
        let (ids, depth) = match edge.turn {
            Turn::Begin if self.ids.entry(edge.name).name != 0 => (*self.ids.entry(edge.name), self.depth + 1),
            Turn::End if self.depth > 0 => (Ids::default(), self.depth - 1),
            _ => return false,
        };
        if delta.max(ids.name.into()) >= PLAIN_LIMIT || depth.max(self.depth) > LEVELS_PER_TRACK {
            return false;
        }
        let mut buffer = [0; 8];
        let mut room = &mut buffer[..];
        if ids.name != 0 {
            encode_varint(ids.name.into(), &mut room);
            encode_varint(TIMESTAMP_KEY.into(), &mut room);
        }
        let tail_len = 8 - room.len();
        encode_varint(delta, &mut room);
        let (name_size, time_size) = (tail_len.saturating_sub(1), 8 - room.len() - tail_len);

        let index = ids.category as usize * 16 + name_size * 4 + time_size;
        if !deflater.repeat(&mut self.phrases[index]) {
            self.phrases[index] = deflater.spell(&lead(self.id, ids.category, name_size, time_size));
        }
        deflater.bytes(&buffer[..tail_len + time_size]);
        if let Some(shortcut) = self.shortcuts[ids.name as usize].get_mut(time_size - 1) {
            *shortcut = deflater.shortcut(&self.phrases, index, &buffer[..tail_len]);
        }
        (self.time, self.depth) = (edge.time, depth);
        true
    }

    /// Encodes the packet for any edge. `event` has its track and its facts; a begin's name must have been interned.
    pub fn encode(&mut self, edge: Edge, event: &mut TrackEvent, packet: &mut Vec<u8>) {
        let is_begin = edge.turn == Turn::Begin;
        let ids = if is_begin { *self.ids.entry(edge.name) } else { Ids::default() };
        event.kind = if is_begin { SLICE_BEGIN } else { SLICE_END };
        (event.name_id, event.category_id) = (ids.name.into(), ids.category.into());
        self.depth = self.depth.saturating_add_signed(if is_begin { 1 } else { -1 });
        let delta = edge.time.since(self.time);
        self.time = self.time.max(edge.time);

        let (sequence, event_len) = (self.id.into(), event.encoded_len() as u64);
        let fields_len =
            [sequence, event_len, delta].map(|number| 1 + encoded_len_varint(number)).iter().sum::<usize>();
        let mut field = |key: u8, number: u64| {
            packet.push(key);
            encode_varint(number, packet);
        };
        field(PACKET_KEY, (fields_len + FLAGS.len()) as u64 + event_len);
        field(SEQUENCE_KEY, sequence);
        field(FLAGS[0], FLAGS[1].into());
        field(EVENT_KEY, event_len);
        event.encode_raw(packet);
        // Last, as its length varies most.
        packet.push(TIMESTAMP_KEY);
        encode_varint(delta, packet);
    }
}

/// A packet as [`Sequence::write_plain`] writes them.
pub struct PlainPacket {
    pub sequence: u32,
    /// Zeroes for an end.
    pub ids: Ids,
    pub delta: u64,
}

#[inline]
fn field(bytes: &mut &[u8], key: u8) -> Option<u64> {
    *bytes = bytes.strip_prefix(&[key])?;
    decode_varint(bytes).ok()
}

/// The sequence, the encoded event and the time of a packet from [`Sequence::encode`]. `None` for any other.
pub fn parse_detailed(mut bytes: &[u8]) -> Option<(u32, &[u8], u64)> {
    let sequence = field(&mut bytes, SEQUENCE_KEY)? as u32;
    bytes = bytes.strip_prefix(&FLAGS)?;
    let len = field(&mut bytes, EVENT_KEY)?;
    let event = bytes.split_off(..len as usize)?;
    let delta = field(&mut bytes, TIMESTAMP_KEY)?;
    bytes.is_empty().then_some((sequence, event, delta))
}

/// Reads a plain packet without the cost of a general decoder. `None` for any other.
#[inline]
pub fn parse_plain(mut bytes: &[u8]) -> Option<PlainPacket> {
    let bytes = &mut bytes;
    let sequence = field(bytes, SEQUENCE_KEY)? as u32;
    *bytes = bytes.strip_prefix(&FLAGS)?;
    field(bytes, EVENT_KEY)?;
    let ids = match field(bytes, TYPE_KEY)? as u32 {
        SLICE_BEGIN => Ids { category: field(bytes, CATEGORY_KEY)? as u32, name: field(bytes, NAME_KEY)? as u32 },
        SLICE_END => Ids::default(),
        _ => return None,
    };
    let delta = field(bytes, TIMESTAMP_KEY)?;
    bytes.is_empty().then_some(PlainPacket { sequence, ids, delta })
}
