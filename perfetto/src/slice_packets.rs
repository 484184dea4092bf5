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
use crate::deflate::{Pen, Phrase};
use crate::messages::*;
use omnitrace_events::{Edge, Name, NameTable, Nanos, Turn};
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

const SEQUENCE_KEY: u8 = 10 << 3;
const FLAGS: [u8; 2] = [13 << 3, NEEDS_STATE as u8];
const EVENT_KEY: u8 = 11 << 3 | 2;
const TYPE_KEY: u8 = 9 << 3;
const CATEGORY_KEY: u8 = 3 << 3;
const NAME_KEY: u8 = 10 << 3;
const TIMESTAMP_KEY: u8 = 8 << 3;

/// The annotations on slices that we ended.
pub const UNWOUND: &str = "unwound";
pub const UNFINISHED: &str = "unfinished";

/// Names and times of up to three bytes take the fast path.
const FAST_LIMIT: u64 = 1 << 21;
/// The longest packet of the fast path.
pub const LONGEST_FAST_PACKET: usize = 32;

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
    /// By category, then by the sizes of the name and of the time. Those of category 0 end slices.
    phrases: Vec<[Phrase; 16]>,
}

/// Writes a number below [`FAST_LIMIT`].
#[inline(always)]
fn varint(pen: &mut Pen<'_>, value: u32) {
    if value < 1 << 7 {
        pen.byte(value as u8);
    } else {
        pen.byte(value as u8 | 0x80);
        if value < 1 << 14 {
            pen.byte((value >> 7) as u8);
        } else {
            pen.byte((value >> 7) as u8 | 0x80);
            pen.byte((value >> 14) as u8);
        }
    }
}

#[inline(always)]
fn size(value: u32) -> usize {
    1 + usize::from(value >= 1 << 7) + usize::from(value >= 1 << 14)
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
    let mut bytes = vec![(PACKET_FIELD << 3 | 2) as u8, len as u8, SEQUENCE_KEY];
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
            phrases: vec![Default::default()],
        }
    }

    /// The name's ids. If they are new, they are added to `interned`.
    pub fn intern(&mut self, name: Name, interned: &mut InternedData) -> Ids {
        if self.ids.entry(name).name == 0 {
            let category = name.category();
            let index = self.categories.iter().position(|&known| known == category).unwrap_or_else(|| {
                self.categories.push(category);
                self.phrases.push(Default::default());
                interned.categories.push(InternedText { id: self.categories.len() as u64, text: category.to_owned() });
                self.categories.len() - 1
            });
            self.name_count += 1;
            interned.event_names.push(InternedText { id: self.name_count.into(), text: name.text().to_owned() });
            *self.ids.entry(name) = Ids { name: self.name_count, category: index as u32 + 1 };
        }
        *self.ids.entry(name)
    }

    /// Writes edges until one needs more than the fast path has, and returns how many that was.
    pub fn write_plain(&mut self, edges: &[Edge], mut pen: Pen<'_>) -> usize {
        let (mut time, mut depth) = (self.time.0, self.depth);
        let mut written = 0;
        for edge in edges {
            let delta = edge.time.0.wrapping_sub(time);
            if delta >= FAST_LIMIT {
                break;
            }
            let (delta, time_size) = (delta as u32, size(delta as u32));
            if edge.turn == Turn::Begin {
                let ids = *self.ids.entry(edge.name);
                if !(1..FAST_LIMIT as u32).contains(&ids.name) || depth >= LEVELS_PER_TRACK {
                    break;
                }
                let phrase = &mut self.phrases[ids.category as usize][size(ids.name) * 4 + time_size];
                if !pen.repeat(phrase) {
                    *phrase = pen.spell(&lead(self.id, ids.category, size(ids.name), time_size));
                }
                varint(&mut pen, ids.name);
                pen.settle();
                pen.byte(TIMESTAMP_KEY);
                if time_size == 3 {
                    pen.settle();
                }
                depth += 1;
            } else {
                if edge.turn != Turn::End || !(1..=LEVELS_PER_TRACK).contains(&depth) {
                    break;
                }
                let phrase = &mut self.phrases[0][time_size];
                if !pen.repeat(phrase) {
                    *phrase = pen.spell(&lead(self.id, 0, 0, time_size));
                }
                depth -= 1;
            }
            varint(&mut pen, delta);
            pen.settle();
            time = edge.time.0;
            written += 1;
        }
        (self.time, self.depth) = (Nanos(time), depth);
        written
    }

    /// The packet for any edge, on `track` if that is not zero. A begin's name must have been interned.
    pub fn packet(&mut self, edge: Edge, track: u64) -> Packet {
        let event = if edge.turn == Turn::Begin {
            self.depth += 1;
            let ids = *self.ids.entry(edge.name);
            TrackEvent {
                kind: SLICE_BEGIN,
                name_id: ids.name.into(),
                category_id: ids.category.into(),
                track,
                ..Default::default()
            }
        } else {
            self.depth = self.depth.saturating_sub(1);
            let mark = [(Turn::Unwound, UNWOUND), (Turn::Unfinished, UNFINISHED)]
                .into_iter()
                .filter(|&(turn, _)| turn == edge.turn);
            let annotations = mark.map(|(_, name)| Annotation { name: name.to_owned(), flag: true }).collect();
            TrackEvent { kind: SLICE_END, annotations, track, ..Default::default() }
        };
        let timestamp = Some(edge.time.since(self.time));
        self.time = self.time.max(edge.time);
        Packet {
            sequence: self.id,
            sequence_flags: NEEDS_STATE,
            timestamp,
            track_event: Some(event),
            ..Default::default()
        }
    }
}

/// A packet as [`Sequence::write_plain`] writes them.
pub struct PlainPacket {
    pub sequence: u32,
    /// Zeroes for an end.
    pub ids: Ids,
    pub delta: u64,
}

/// Reads a packet of the fast path without the cost of a general decoder. `None` for any other.
#[inline]
pub fn parse_plain(mut bytes: &[u8]) -> Option<PlainPacket> {
    fn field(bytes: &mut &[u8], key: u8) -> Option<u64> {
        *bytes = bytes.strip_prefix(&[key])?;
        decode_varint(bytes).ok()
    }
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
