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
use crate::short_bytes::ShortBytes;
use crate::wire::{delimited, varint};
use omnitrace_events::{Edge, Name, NameTable, Nanos, Turn};
use prost::encoding::{encode_varint, encoded_len_varint};
use rustc_hash::FxHashMap;

pub const PACKET_KEY: u8 = (PACKET_FIELD << 3 | 2) as u8;
pub const SEQUENCE_KEY: u8 = 10 << 3;
pub const FLAGS: [u8; 2] = [13 << 3, NEEDS_STATE as u8];
pub const EVENT_KEY: u8 = 11 << 3 | 2;
pub const TYPE_KEY: u8 = 9 << 3;
pub const CATEGORY_KEY: u8 = 3 << 3;
pub const NAME_KEY: u8 = 10 << 3;
pub const TIMESTAMP_KEY: u8 = 8 << 3;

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
    ids: FxHashMap<Name, Ids>,
    /// A copy for the fast path. It is as long as the run has names, so a sequence has to earn it by its `lookups`:
    /// otherwise memory would go by the threads times the names.
    quick_ids: NameTable<Ids>,
    lookups: usize,
    categories: Vec<&'static str>,
    /// Sixteen for each category, by the sizes of the name and of the time. Those of category 0 end slices.
    phrases: Vec<Phrase>,
    /// By name id, with 0 for an end, and by whether the time takes two bytes.
    shortcuts: Vec<[Shortcut; 2]>,
    /// The deflater's code_version that the shortcuts are for.
    code_version: u32,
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
            ids: FxHashMap::default(),
            quick_ids: NameTable::default(),
            lookups: 0,
            categories: Vec::new(),
            phrases: vec![Phrase::default(); 16],
            shortcuts: vec![Default::default()],
            code_version: 0,
        }
    }

    /// The name's ids. If they are new, they are added to `interned`.
    #[inline(always)]
    pub fn intern(&mut self, name: Name, interned: &mut InternedData) -> Ids {
        Some(self.ids(name)).filter(|ids| ids.name != 0).unwrap_or_else(|| self.intern_new(name, interned))
    }

    #[cold]
    fn intern_new(&mut self, name: Name, interned: &mut InternedData) -> Ids {
        let category = name.category();
        let index = self.categories.iter().position(|&known| known == category).unwrap_or_else(|| {
            self.categories.push(category);
            self.phrases.extend([Phrase::default(); 16]);
            interned.categories.push(InternedText { id: self.categories.len() as u64, text: category.to_owned() });
            self.categories.len() - 1
        });
        let id = self.ids.len() as u32 + 1;
        self.shortcuts.push(Default::default());
        interned.event_names.push(EventName { id: id.into(), text: name.text().to_owned(), role: name.role().code() });
        *self.ids.entry(name).or_insert(Ids { name: id, category: index as u32 + 1 })
    }

    /// Writes edges until one needs a general packet or a name, and returns how many that was.
    pub fn write_plain(&mut self, edges: &[Edge], deflater: &mut Deflater) -> usize {
        if std::mem::replace(&mut self.code_version, deflater.code_version) != deflater.code_version {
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
        let (ids, shortcuts, phrases) = (self.quick_ids.as_slice(), &self.shortcuts[..], &mut self.phrases[..]);
        deflater.with_shortcuts(|writer| {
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
                    delta @ ..0x80 => writer.write(short, phrases, [delta as u8]),
                    delta @ ..0x4000 => writer.write(long, phrases, [delta as u8 | 0x80, (delta >> 7) as u8]),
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
        let known = self.ids(edge.name);
        let (ids, depth) = match edge.turn {
            Turn::Begin if known.name != 0 => (known, self.depth + 1),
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

    /// Zeroes if it has not been interned.
    #[inline]
    fn ids(&mut self, name: Name) -> Ids {
        self.quick_ids
            .as_slice()
            .get(name.index())
            .copied()
            .filter(|ids| ids.name != 0)
            .unwrap_or_else(|| self.look_up(name))
    }

    fn look_up(&mut self, name: Name) -> Ids {
        let ids = self.ids.get(&name).copied().unwrap_or_default();
        self.lookups += 1;
        if name.index() < self.lookups {
            *self.quick_ids.entry(name) = ids;
        }
        ids
    }
}

const END_FIELDS: ShortBytes = ShortBytes::of(&[TYPE_KEY, SLICE_END as u8]);

/// The sequence, the encoded event and the time of a packet that is laid out as above. `None` for any other.
#[inline]
pub fn unwrap(bytes: &[u8]) -> Option<(u32, &[u8], u64)> {
    let mut bytes = bytes.strip_prefix(&[SEQUENCE_KEY])?;
    let sequence = varint(&mut bytes)? as u32;
    bytes = bytes.strip_prefix(&[FLAGS[0], FLAGS[1], EVENT_KEY])?;
    let event = delimited(&mut bytes)?;
    bytes = bytes.strip_prefix(&[TIMESTAMP_KEY])?;
    let delta = varint(&mut bytes)?;
    bytes.is_empty().then_some((sequence, event, delta))
}

/// A packet as [`Sequence::write_plain`] writes them.
pub struct PlainPacket {
    /// With its key and length.
    pub len: usize,
    pub is_begin: bool,
    /// Zero for an end.
    pub name: usize,
    pub delta: u64,
}

/// What some bits of eight bytes must be, and which of the others are a varint's.
#[derive(Clone, Copy)]
struct Pattern {
    mask: u64,
    bits: u64,
    number: u64,
}

impl Pattern {
    const NEVER: Self = Self { mask: 0, bits: 1, number: 0 };

    /// `start`, and then a varint of `len` bytes.
    const fn new(start: ShortBytes, len: u32) -> Self {
        let (all, fixed) = ((1u128 << (8 * (start.len + len))) - 1, (1u128 << (8 * start.len)) - 1);
        let continuations = all & !fixed & 0x8080_8080_8080_8080;
        let (mask, bits) = (fixed | continuations, start.bits | continuations & all >> 8);
        Self { mask: mask as u64, bits: bits as u64, number: (all & !mask) as u64 }
    }

    #[inline(always)]
    fn fits(&self, word: u64) -> bool {
        word & self.mask == self.bits
    }

    /// The varint starts at byte `at`.
    #[inline(always)]
    fn number(&self, word: u64, at: u32) -> u64 {
        let spread = (word & self.number) >> (8 * at);
        let pairs = spread & 0x007f_007f | (spread & 0x7f00_7f00) >> 1;
        pairs & 0x3fff | pairs >> 16 << 14
    }
}

/// By the length of the event.
static EVENTS: [Pattern; 16] = {
    let (mut patterns, mut len) = ([Pattern::NEVER; 16], 1);
    patterns[END_FIELDS.len as usize] = Pattern::new(END_FIELDS, 0);
    while len <= 3 {
        let begin = Pattern::new(ShortBytes::of(&[TYPE_KEY, SLICE_BEGIN as u8, CATEGORY_KEY, 0, NAME_KEY]), len);
        patterns[5 + len as usize] = Pattern { mask: begin.mask & !(0x7f << 24), ..begin };
        len += 1;
    }
    patterns
};

/// By the length of the field.
static TIMESTAMPS: [Pattern; 8] = {
    let (mut patterns, mut len) = ([Pattern::NEVER; 8], 1);
    while len <= 4 {
        patterns[1 + len as usize] = Pattern::new(ShortBytes::byte(TIMESTAMP_KEY), len);
        len += 1;
    }
    patterns
};

/// Reads one sequence's plain packets eight bytes at a time, with no branch that depends on what they say.
#[derive(Clone, Copy)]
pub struct PlainParser {
    /// From the sequence's key to the event's.
    head: Pattern,
    head_len: u8,
}

impl PlainParser {
    pub fn new(sequence: u32) -> Self {
        let rest = ShortBytes::of(&[FLAGS[0], FLAGS[1], EVENT_KEY]);
        let head = ShortBytes::byte(SEQUENCE_KEY).then(ShortBytes::varint(sequence.into())).then(rest);
        Self { head: if head.len <= 8 { Pattern::new(head, 0) } else { Pattern::NEVER }, head_len: head.len as u8 }
    }

    /// `None` for any other packet, and for the last few of a block.
    #[inline(always)]
    pub fn parse(&self, packets: &[u8]) -> Option<PlainPacket> {
        let bytes: &[u8; 48] = packets.first_chunk()?;
        let word = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().expect("there is room for any lengths"));
        let event_at = 3 + usize::from(self.head_len.min(8));
        let (len, event_len) = (2 + usize::from(bytes[1]), usize::from(bytes[event_at - 1]));
        let (event_pattern, time_at) = (EVENTS.get(event_len)?, event_at + event_len);
        let time_pattern = TIMESTAMPS.get(len.wrapping_sub(time_at))?;
        let (event, time) = (word(event_at), word(time_at));
        let fits =
            bytes[0] == PACKET_KEY && self.head.fits(word(2)) && event_pattern.fits(event) && time_pattern.fits(time);
        fits.then(|| PlainPacket {
            len,
            is_begin: event_len != END_FIELDS.len as usize,
            name: event_pattern.number(event, 5) as usize,
            delta: time_pattern.number(time, 1),
        })
    }
}
