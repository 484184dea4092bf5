//! The fields of a track event, such as a slice's arguments, marks and arrows, to bytes and back.
//! Each sequence numbers its own names and texts, from 1.

use crate::messages::{COUNTER, INSTANT, InternedData, InternedText, SLICE_BEGIN, SLICE_END};
use crate::slice_packets::{CATEGORY_KEY, Ids, NAME_KEY, TYPE_KEY};
use crate::wire::{delimited, fixed64, key, skip, varint};
use omnitrace_events::{Fact, Facts, Name, Turn, Value, category};
use prost::encoding::WireType::{LengthDelimited, SixtyFourBit, Varint};
use prost::encoding::{encode_varint, encoded_len_varint};
use rustc_hash::FxHashMap;

/// The flags on slices that we ended.
const ENDINGS: [(Turn, &str); 2] = [(Turn::Unwound, "unwound"), (Turn::Unfinished, "unfinished")];
const RESUMED: &str = "resumed";
/// The second category of a coroutine's later turns. With it, a query for the category `host` finds one slice for each call.
const COROUTINE: &str = "coroutine";

// The fields of `TrackEvent`.
const TYPE: u64 = TYPE_KEY as u64;
const CATEGORY_ID: u64 = CATEGORY_KEY as u64;
const NAME_ID: u64 = NAME_KEY as u64;
const ANNOTATION: u64 = key(4, LengthDelimited);
const LEGACY: u64 = key(6, LengthDelimited);
const TRACK: u64 = key(11, Varint);
const CATEGORY: u64 = key(22, LengthDelimited);
const NAME: u64 = key(23, LengthDelimited);
const COUNTER_VALUE: u64 = key(44, SixtyFourBit);
const FLOW_OUT: u64 = key(47, SixtyFourBit);
const FLOW_IN: u64 = key(48, SixtyFourBit);

// The fields of `LegacyEvent`.
const BIND_ID: u64 = key(8, Varint);
const FLOW_DIRECTION: u64 = key(13, Varint);
const INWARDS: u64 = 1;
/// Our own, in formats 2 and 3: a flow that ends here, but that Perfetto gets through other events.
const FLOW_DRAWN_ELSEWHERE: u64 = key(7878, SixtyFourBit);

// The fields of `DebugAnnotation`.
const KEY_ID: u64 = key(1, Varint);
const FLAG: u64 = key(2, Varint);
const UNSIGNED: u64 = key(3, Varint);
const INTEGER: u64 = key(4, Varint);
const REAL: u64 = key(5, SixtyFourBit);
const POINTER: u64 = key(7, Varint);
const FLAG_NAME: u64 = key(10, LengthDelimited);
const TEXT_ID: u64 = key(17, Varint);

/// The flag of a slice that did not end by returning, in the trace and in every export.
#[inline]
pub fn ending(turn: Turn) -> Option<&'static str> {
    ENDINGS.iter().find(|ending| ending.0 == turn).map(|ending| ending.1)
}

/// What a [`Field`] stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum FieldKind {
    /// Its qualifier is the id of a category, and its number that of a name.
    Begin,
    End,
    /// The instant just inside a slice at which the arrows to its end arrive.
    Arrival,
    /// Its number is the bits of the value.
    Counter,
    Track,
    /// Its qualifier is the [`Turn`].
    Ending,
    Resumed,
    CoroutineTurn,
    FlowOut,
    /// Perfetto closes the flow here.
    FlowIn,
    /// An arrow to here that leaves its flow open for others, as from the launch of a graph to each of its kernels. An
    /// event can have only one.
    SharedFlowIn,
    // The rest are arguments. Their qualifier is the index of their key's name.
    Integer,
    Unsigned,
    Real,
    Pointer,
    Text,
}

/// How a field's number is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Absent,
    Varint,
    Fixed64,
}

/// Part of an event. Its kind and its qualifier decide the bytes that come before its number.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Field {
    pub kind: FieldKind,
    pub qualifier: u32,
    pub number: u64,
}

fn put_varints<const N: usize>(numbers: [u64; N], bytes: &mut Vec<u8>) {
    numbers.into_iter().for_each(|number| encode_varint(number, bytes));
}

/// Starts a message whose last `width` bytes are still to come.
fn put_nested<const N: usize>(key: u64, start: [u64; N], width: usize, bytes: &mut Vec<u8>) {
    put_varints([key, (start.into_iter().map(encoded_len_varint).sum::<usize>() + width) as u64], bytes);
    put_varints(start, bytes);
}

fn put_text(key: u64, text: &str, bytes: &mut Vec<u8>) {
    put_nested(key, [], text.len(), bytes);
    bytes.extend(text.as_bytes());
}

fn put_flag(name: &str, bytes: &mut Vec<u8>) {
    put_nested(ANNOTATION, [FLAG, 1, FLAG_NAME, name.len() as u64], name.len(), bytes);
    bytes.extend(name.as_bytes());
}

impl Field {
    #[inline(always)]
    pub fn new(kind: FieldKind, number: u64) -> Self {
        Self { kind, qualifier: 0, number }
    }

    /// Equal in two fields that differ at most in their numbers.
    #[inline(always)]
    pub fn shape(self) -> u64 {
        self.kind as u64 | u64::from(self.qualifier) << 32
    }

    pub fn encoding(self) -> Encoding {
        use FieldKind::*;
        match self.kind {
            End | Arrival | Ending | Resumed | CoroutineTurn => Encoding::Absent,
            Counter | FlowOut | FlowIn | Real => Encoding::Fixed64,
            Begin | SharedFlowIn | Track | Integer | Unsigned | Pointer | Text => Encoding::Varint,
        }
    }

    /// Appends all that comes before a number of `width` bytes.
    pub fn put_prefix(self, width: usize, arguments: &ArgumentEncoder, bytes: &mut Vec<u8>) {
        let qualifier = self.qualifier.into();
        let mut argument =
            |value| put_nested(ANNOTATION, [KEY_ID, arguments.keys[&self.qualifier], value], width, bytes);
        match self.kind {
            FieldKind::Integer => argument(INTEGER),
            FieldKind::Unsigned => argument(UNSIGNED),
            FieldKind::Real => argument(REAL),
            FieldKind::Pointer => argument(POINTER),
            FieldKind::Text => argument(TEXT_ID),
            FieldKind::Begin => put_varints([TYPE, SLICE_BEGIN.into(), CATEGORY_ID, qualifier, NAME_ID], bytes),
            FieldKind::End => put_varints([TYPE, SLICE_END.into()], bytes),
            FieldKind::Arrival => {
                put_varints([TYPE, INSTANT.into()], bytes);
                put_text(CATEGORY, "flow", bytes);
                put_text(NAME, "arrival", bytes);
            }
            FieldKind::Counter => put_varints([TYPE, COUNTER.into(), COUNTER_VALUE], bytes),
            FieldKind::Track => put_varints([TRACK], bytes),
            FieldKind::Ending => {
                ENDINGS.iter().filter(|it| it.0 as u32 == self.qualifier).for_each(|it| put_flag(it.1, bytes));
            }
            FieldKind::Resumed => put_flag(RESUMED, bytes),
            FieldKind::CoroutineTurn => put_text(CATEGORY, COROUTINE, bytes),
            FieldKind::FlowOut => put_varints([FLOW_OUT], bytes),
            FieldKind::FlowIn => put_varints([FLOW_IN], bytes),
            FieldKind::SharedFlowIn => put_nested(LEGACY, [FLOW_DIRECTION, INWARDS, BIND_ID], width, bytes),
        }
    }
}

/// One sequence's ids for the keys and the texts of arguments, by the indices of their names.
#[derive(Default)]
pub struct ArgumentEncoder {
    keys: FxHashMap<u32, u64>,
    texts: FxHashMap<u32, u64>,
}

#[inline(never)]
fn intern(name: Name, ids: &mut FxHashMap<u32, u64>, interned: &mut Vec<InternedText>) -> u64 {
    let id = ids.len() as u64 + 1;
    *ids.entry(name.index() as u32).or_insert_with(|| {
        interned.push(InternedText { id, text: name.text().to_owned() });
        id
    })
}

impl ArgumentEncoder {
    /// The key needs [`Self::intern_key`] only before [`Field::put_prefix`], which few events get to.
    #[inline(always)]
    pub fn field(&mut self, key: Name, value: Value, interned: &mut InternedData) -> Field {
        let (kind, number) = match value {
            Value::Integer(number) => (FieldKind::Integer, number as u64),
            Value::Unsigned(number) => (FieldKind::Unsigned, number),
            Value::Real(number) => (FieldKind::Real, number.to_bits()),
            Value::Pointer(address) => (FieldKind::Pointer, address),
            Value::Text(text) => (FieldKind::Text, intern(text, &mut self.texts, &mut interned.annotation_texts)),
        };
        Field { kind, qualifier: key.index() as u32, number }
    }

    pub fn intern_key(&mut self, key: Name, interned: &mut InternedData) {
        intern(key, &mut self.keys, &mut interned.annotation_names);
    }
}

/// What an event has besides its facts.
pub struct EventFields {
    pub kind: u32,
    pub ids: Ids,
    /// If it ends a slice.
    pub ending: Turn,
    pub track: u64,
    pub counter_value: Option<f64>,
}

#[derive(Default)]
pub struct FactDecoder {
    keys: Vec<Name>,
    texts: Vec<Name>,
}

impl FactDecoder {
    pub fn learn(&mut self, interned: &InternedData) {
        self.keys.extend(interned.annotation_names.iter().map(|key| Name::new(category::ARGUMENT, &key.text)));
        self.texts.extend(interned.annotation_texts.iter().map(|text| Name::new(category::TEXT, &text.text)));
    }

    #[inline(always)]
    fn decode_annotation(&self, mut bytes: &[u8], facts: &mut Facts<'_>, ending: &mut Turn) -> Option<()> {
        let look_up = |names: &[Name], id: u64| names.get((id as usize).checked_sub(1)?).copied();
        let (bytes, mut key_id, mut value) = (&mut bytes, 0, None);
        while !bytes.is_empty() {
            match varint(bytes)? {
                KEY_ID => key_id = varint(bytes)?,
                INTEGER => value = Some(Value::Integer(varint(bytes)? as i64)),
                UNSIGNED => value = Some(Value::Unsigned(varint(bytes)?)),
                REAL => value = Some(Value::Real(f64::from_bits(fixed64(bytes)?))),
                POINTER => value = Some(Value::Pointer(varint(bytes)?)),
                TEXT_ID => value = Some(Value::Text(look_up(&self.texts, varint(bytes)?)?)),
                FLAG_NAME => {
                    let flag = delimited(bytes)?;
                    *ending = ENDINGS.iter().find(|it| it.1.as_bytes() == flag).map_or(*ending, |it| it.0);
                    if flag == RESUMED.as_bytes() {
                        facts.add(Fact::Resumed);
                    }
                    return Some(());
                }
                other => skip(other, bytes)?,
            }
        }
        facts.add(Fact::Argument(look_up(&self.keys, key_id)?, value?));
        Some(())
    }

    /// `None` if the event is malformed, or refers to a name that was never defined.
    #[inline]
    pub fn decode(&self, mut bytes: &[u8], facts: &mut Facts<'_>) -> Option<EventFields> {
        let mut event = EventFields { kind: 0, ids: Ids::default(), ending: Turn::End, track: 0, counter_value: None };
        let bytes = &mut bytes;
        while !bytes.is_empty() {
            match varint(bytes)? {
                TYPE => event.kind = varint(bytes)? as u32,
                CATEGORY_ID => event.ids.category = varint(bytes)? as u32,
                NAME_ID => event.ids.name = varint(bytes)? as u32,
                CATEGORY => {
                    if delimited(bytes)? == COROUTINE.as_bytes() {
                        facts.add(Fact::CoroutineTurn);
                    }
                }
                TRACK => event.track = varint(bytes)?,
                COUNTER_VALUE => event.counter_value = Some(f64::from_bits(fixed64(bytes)?)),
                ANNOTATION => self.decode_annotation(delimited(bytes)?, facts, &mut event.ending)?,
                FLOW_OUT => _ = facts.add(Fact::FlowOut(fixed64(bytes)?)),
                FLOW_IN => _ = facts.add(Fact::FlowIn(fixed64(bytes)?)),
                LEGACY => {
                    let legacy = &mut delimited(bytes)?;
                    while !legacy.is_empty() {
                        match varint(legacy)? {
                            BIND_ID => _ = facts.add(Fact::FlowIn(varint(legacy)?)),
                            FLOW_DRAWN_ELSEWHERE => _ = facts.add(Fact::FlowIn(fixed64(legacy)?)),
                            other => skip(other, legacy)?,
                        }
                    }
                }
                other => skip(other, bytes)?,
            }
        }
        Some(event)
    }
}
