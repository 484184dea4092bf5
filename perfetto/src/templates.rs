//! Writes a track event as a revision of an earlier one of the same shape.
//!
//! Most of an event's arguments are those of the last call of the same function. So a template keeps that call's packet
//! and the place of each number in it, and only the digits that differ are encoded. Protobuf lets a varint be longer
//! than it has to be, so a number that shrinks keeps its width and nothing after it moves.

use crate::deflate::{Deflater, Passage, Revision};
use crate::event_fields::{ArgumentEncoder, Encoding, Field};
use crate::slice_packets::{EVENT_KEY, FLAGS, PACKET_KEY, SEQUENCE_KEY, TIMESTAMP_KEY};
use prost::encoding::{encode_varint, encoded_len_varint};

/// They come in pairs, of which an event may take either, so that two that are busy at once do not keep evicting each other.
const TEMPLATES: usize = 1024;
/// One more than any [`crate::event_fields::FieldKind`] that an event starts with.
const FIRST_FIELD_KINDS: usize = 8;
const LONGEST_VARINT: usize = 10;

#[derive(Clone, Copy)]
pub enum Time {
    /// From the sequence's previous packet. Its digits have nothing in common with those of an earlier event.
    Delta(u64),
    Absolute(u64),
}

#[derive(Clone, Copy)]
pub struct TrackEventPacket<'a> {
    pub sequence: u32,
    pub fields: &'a [Field],
    pub time: Time,
    /// Packets that are equal in this are likely to have equal numbers, as the calls of one function with one peer are.
    pub subject: u64,
}

/// A number in a packet.
#[derive(Clone, Copy, Default)]
struct Slot {
    /// See [`Field::shape`].
    shape: u64,
    number: u64,
    /// The largest number that fits.
    limit: u64,
    offset: u32,
    width: u8,
    is_varint: bool,
}

/// The bytes of a varint from `first` on, padded to `width`.
#[inline(always)]
pub fn digits(number: u64, first: usize, width: usize) -> impl Iterator<Item = u8> {
    let mut rest = number >> (7 * first);
    (first + 1..width + 1).map(move |count| {
        let digit = rest as u8 & 0x7f | u8::from(count < width) << 7;
        rest >>= 7;
        digit
    })
}

impl Slot {
    /// A varint has at least `least_width` bytes.
    fn new(shape: u64, number: u64, encoding: Encoding, least_width: u8) -> Self {
        let (width, digit_bits) = match encoding {
            Encoding::Absent => (0, 0),
            Encoding::Varint => (least_width.max(encoded_len_varint(number) as u8), 7),
            Encoding::Fixed64 => (8, 8),
        };
        let limit = !u64::MAX.unbounded_shl(u32::from(width) * digit_bits);
        Self { shape, number, limit, offset: 0, width, is_varint: encoding == Encoding::Varint }
    }

    fn append_to(&mut self, bytes: &mut Vec<u8>) {
        self.offset = bytes.len() as u32;
        match self.is_varint {
            true => bytes.extend(digits(self.number, 0, self.width.into())),
            false => bytes.extend(&self.number.to_le_bytes()[..self.width.into()]),
        }
    }

    /// The number must fit.
    #[inline(always)]
    fn revise(&mut self, number: u64, revision: &mut Revision<'_>) {
        let difference = self.number ^ number;
        if difference == 0 {
            return;
        }
        self.number = number;
        let (lowest, highest) = (difference.trailing_zeros() as u8, difference.ilog2() as u8);
        if self.is_varint {
            let (first, last) = (usize::from(lowest / 7), usize::from(highest / 7));
            let mut digits = digits(number, first, self.width.into());
            revision.replace(self.offset as usize + first, last + 1 - first, || digits.next().unwrap_or(0));
        } else if highest - lowest > 40 {
            // For the ids of messages, which are hashes, it is faster to write all eight bytes.
            revision.replace_word(self.offset as usize, number);
        } else {
            let (first, last) = (usize::from(lowest / 8), usize::from(highest / 8));
            let mut rest = number >> (8 * first);
            revision.replace(self.offset as usize + first, last + 1 - first, || {
                let byte = rest as u8;
                rest >>= 8;
                byte
            });
        }
    }
}

/// Where a packet has its numbers.
#[derive(Default)]
pub struct Layout {
    sequence: u32,
    /// The packet's length, which changes with that of a delta.
    length: Slot,
    length_without_delta: u64,
    fields: Vec<Slot>,
    absolute_time: Slot,
}

impl Layout {
    /// Makes `bytes` the packet without its delta, which it returns, and becomes its layout. Varints keep their widths.
    pub fn encode(
        &mut self,
        packet: TrackEventPacket<'_>,
        arguments: &ArgumentEncoder,
        bytes: &mut Vec<u8>,
    ) -> impl Iterator<Item = u8> + use<> {
        bytes.clear();
        self.sequence = packet.sequence;
        self.fields.resize(packet.fields.len(), Slot::default());
        for (slot, field) in self.fields.iter_mut().zip(packet.fields) {
            let least_width = if slot.shape == field.shape() { slot.width } else { 0 };
            *slot = Slot::new(field.shape(), field.number, field.encoding(), least_width);
            field.put_prefix(slot.width.into(), arguments, bytes);
            slot.append_to(bytes);
        }
        let event_len = bytes.len();
        bytes.push(TIMESTAMP_KEY);
        self.absolute_time = match packet.time {
            Time::Absolute(time) => Slot::new(0, time, Encoding::Varint, 0),
            Time::Delta(_) => Slot::default(),
        };
        self.absolute_time.append_to(bytes);

        // What goes before the event has its length, so it is appended and then moved to the front.
        let (body_len, (delta, delta_len)) = (bytes.len(), packet.delta());
        let head_len =
            2 + FLAGS.len() + encoded_len_varint(packet.sequence.into()) + encoded_len_varint(event_len as u64);
        self.length_without_delta = (head_len + body_len) as u64;
        let least_width = encoded_len_varint(self.length_without_delta + LONGEST_VARINT as u64) as u8;
        self.length = Slot::new(0, self.length_without_delta + delta_len as u64, Encoding::Varint, least_width);
        bytes.push(PACKET_KEY);
        self.length.append_to(bytes);
        bytes.push(SEQUENCE_KEY);
        encode_varint(packet.sequence.into(), bytes);
        bytes.extend([FLAGS[0], FLAGS[1], EVENT_KEY]);
        encode_varint(event_len as u64, bytes);
        let shift = bytes.len() - body_len;
        bytes.rotate_right(shift);
        self.length.offset -= body_len as u32;
        self.fields.iter_mut().chain([&mut self.absolute_time]).for_each(|slot| slot.offset += shift as u32);
        digits(delta, 0, delta_len)
    }

    #[inline(always)]
    fn fits(&self, packet: TrackEventPacket<'_>) -> bool {
        let fits = |(slot, field): (&Slot, &Field)| slot.shape == field.shape() && field.number <= slot.limit;
        self.sequence == packet.sequence
            && self.fields.len() == packet.fields.len()
            && self.fields.iter().zip(packet.fields).all(fits)
            && !matches!(packet.time, Time::Absolute(time) if time > self.absolute_time.limit)
    }
}

impl TrackEventPacket<'_> {
    /// With its length, which is zero if the time is absolute.
    #[inline(always)]
    fn delta(self) -> (u64, usize) {
        match self.time {
            Time::Delta(delta) => (delta, encoded_len_varint(delta)),
            Time::Absolute(_) => (0, 0),
        }
    }
}

#[derive(Default)]
#[repr(align(64))]
pub struct Template {
    key: u64,
    /// The template that was used after this one last time.
    successor: usize,
    layout: Layout,
    passage: Passage,
}

impl Template {
    /// Writes the packet if it differs from the template's only in a delta of the same length, and says whether it did.
    /// The template must not be stale.
    #[inline(always)]
    fn repeat(&mut self, packet: TrackEventPacket<'_>, deflater: &mut Deflater) -> bool {
        let (Self { layout, passage, .. }, Time::Delta(delta @ ..0x4000)) = (self, packet.time) else { return false };
        let is_equal = |(slot, field): (&Slot, &Field)| (slot.shape ^ field.shape() | slot.number ^ field.number) == 0;
        let has_second = delta >= 0x80;
        layout.sequence == packet.sequence
            && layout.length.number == layout.length_without_delta + 1 + u64::from(has_second)
            && layout.fields.len() == packet.fields.len()
            && layout.fields.iter().zip(packet.fields).all(is_equal)
            && match has_second {
                true => deflater.repeat_passage(passage, delta as u8 | 0x80, Some((delta >> 7) as u8)),
                false => deflater.repeat_passage(passage, delta as u8, None),
            }
    }

    /// Writes the packet if it differs from the template's only in numbers that fit, and says whether it did. A
    /// sequence's times must be all absolute or all deltas.
    #[inline(always)]
    pub fn revise(&mut self, packet: TrackEventPacket<'_>, deflater: &mut Deflater) -> bool {
        let TrackEventPacket { sequence, fields, time, .. } = packet;
        match time {
            _ if deflater.is_stale(&self.passage) => false,
            _ if self.repeat(packet, deflater) => true,
            _ if deflater.is_counting() => self.revise_while_counting(sequence, fields, time, deflater),
            Time::Delta(delta) => self.revise_with_delta(sequence, fields, delta, deflater),
            Time::Absolute(_) => self.revise_numbers::<false>(packet, deflater),
        }
    }

    #[cold]
    fn revise_while_counting(&mut self, sequence: u32, fields: &[Field], time: Time, deflater: &mut Deflater) -> bool {
        self.revise_numbers::<true>(TrackEventPacket { sequence, fields, time, subject: 0 }, deflater)
    }

    /// It is a function of its own so that it has all the registers.
    #[inline(never)]
    fn revise_with_delta(&mut self, sequence: u32, fields: &[Field], delta: u64, deflater: &mut Deflater) -> bool {
        self.revise_numbers::<false>(
            TrackEventPacket { sequence, fields, time: Time::Delta(delta), subject: 0 },
            deflater,
        )
    }

    #[inline(always)]
    fn revise_numbers<const IS_COUNTING: bool>(
        &mut self,
        packet: TrackEventPacket<'_>,
        deflater: &mut Deflater,
    ) -> bool {
        let Self { layout, passage, .. } = self;
        if !layout.fits(packet) {
            return false;
        }
        let (delta, delta_len) = packet.delta();
        deflater.revise::<IS_COUNTING>(
            passage,
            #[inline(always)]
            |revision| {
                layout.length.revise(layout.length_without_delta + delta_len as u64, revision);
                for (slot, field) in layout.fields.iter_mut().zip(packet.fields) {
                    slot.revise(field.number, revision);
                }
                if let Time::Absolute(time) = packet.time {
                    layout.absolute_time.revise(time, revision);
                }
            },
            digits(delta, 0, delta_len),
        );
        true
    }

    /// Writes any packet and becomes its template, unless it is too long: then it is left in `bytes`, which is otherwise
    /// left empty.
    pub fn replace(
        &mut self,
        packet: TrackEventPacket<'_>,
        arguments: &ArgumentEncoder,
        deflater: &mut Deflater,
        bytes: &mut Vec<u8>,
    ) {
        let delta = self.layout.encode(packet, arguments, bytes);
        if bytes.len() > Passage::LONGEST {
            *self = Self::default();
            return bytes.extend(delta);
        }
        deflater.resembling(bytes, &mut self.passage);
        bytes.clear();
        delta.for_each(|byte| deflater.bytes(&[byte]));
    }

    fn copy(&mut self, other: &Self) {
        let mut fields = std::mem::take(&mut self.layout.fields);
        fields.clone_from(&other.layout.fields);
        self.layout = Layout { fields, ..other.layout };
        self.passage.copy(&other.passage);
    }
}

pub struct Templates {
    all: Box<[Template; TEMPLATES]>,
    /// For each kind of first field, the template that was used last.
    latest: [usize; FIRST_FIELD_KINDS],
    previous: usize,
}

impl Default for Templates {
    fn default() -> Self {
        let all = Box::from_iter((0..TEMPLATES).map(|_| Template::default()));
        Self { all: all.try_into().ok().expect("there are that many"), latest: [0; FIRST_FIELD_KINDS], previous: 0 }
    }
}

impl Templates {
    /// The one for such packets about that subject. If that has not been used lately,
    /// it becomes a copy of the latest of its kind: kernels of many names have much the same arguments.
    #[inline(always)]
    pub fn choose(&mut self, packet: TrackEventPacket<'_>, deflater: &Deflater) -> &mut Template {
        let kind = packet.fields[0].kind as usize % FIRST_FIELD_KINDS;
        let key = packet.subject << 32
            ^ u64::from(packet.sequence) << 12
            ^ (packet.fields.len() * FIRST_FIELD_KINDS + kind) as u64;
        // In a loop the guess is right, and the processor need not wait for the key to know where the template is.
        let mut index = self.all[self.previous % TEMPLATES].successor % TEMPLATES;
        if self.all[index].key != key || deflater.is_stale(&self.all[index].passage) {
            index = self.find(key, self.latest[kind], deflater) % TEMPLATES;
        }
        (self.latest[kind], self.previous) = (index, index);
        &mut self.all[index]
    }

    #[inline(never)]
    fn find(&mut self, key: u64, latest: usize, deflater: &Deflater) -> usize {
        let pair = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TEMPLATES.ilog2())) as usize & !1;
        let [first, second] = [&self.all[pair], &self.all[pair + 1]];
        let takes_second = first.key != key && (second.key == key || second.passage.is_older_than(&first.passage));
        let index = pair + usize::from(takes_second);
        if (self.all[index].key != key || deflater.is_stale(&self.all[index].passage))
            && let Ok([own, latest]) = self.all.get_disjoint_mut([index, latest])
        {
            own.copy(latest);
        }
        self.all[index].key = key;
        self.all[self.previous].successor = index;
        index
    }
}
