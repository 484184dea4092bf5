//! The fields of a track event besides its kind and name: a slice's arguments, marks and arrows, to pieces and back.
//! Each sequence numbers its own names and texts, from 1.

use crate::messages::{InternedData, InternedText};
use crate::piece::Piece;
use crate::slice_packets::{CATEGORY_KEY, Ids, NAME_KEY, TYPE_KEY};
use crate::wire::{delimited, fixed64, key, skip, varint};
use omnitrace_events::{Fact, Facts, Name, Turn, Value, category};
use prost::encoding::WireType::{LengthDelimited, SixtyFourBit, Varint};
use rustc_hash::FxHashMap;

/// The flags on slices that we ended.
const ENDINGS: [(Turn, &str); 2] = [(Turn::Unwound, "unwound"), (Turn::Unfinished, "unfinished")];
const RESUMED: &str = "resumed";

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
/// Our own, in `LegacyEvent`: a flow that ends here, but that Perfetto gets through other events. It is in there
/// because Perfetto reports an unknown field of the event itself as an error.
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

#[inline(always)]
const fn field(key: u64, value: Piece) -> Piece {
    Piece::varint(key).then(value)
}

#[inline(always)]
const fn nested(key: u64, content: Piece) -> Piece {
    field(key, Piece::byte(content.len as u8)).then(content)
}

const fn flag(name: &str) -> Piece {
    nested(ANNOTATION, field(FLAG, Piece::byte(1)).then(nested(FLAG_NAME, Piece::of(name.as_bytes()))))
}

pub const RESUMED_FLAG: Piece = flag(RESUMED);
pub const ARRIVAL_CATEGORY: Piece = nested(CATEGORY, Piece::of(b"flow"));
pub const ARRIVAL_NAME: Piece = nested(NAME, Piece::of(b"arrival"));

/// The flag of a slice that did not end by returning, in the trace and in every export.
#[inline]
pub fn ending(turn: Turn) -> Option<&'static str> {
    ENDINGS.iter().find(|ending| ending.0 == turn).map(|ending| ending.1)
}

#[inline]
pub fn ending_flag(turn: Turn) -> Option<Piece> {
    ending(turn).map(flag)
}

pub fn on_track(uuid: u64) -> Piece {
    field(TRACK, Piece::varint(uuid))
}

#[inline]
pub fn flow_out(flow: u64) -> Piece {
    field(FLOW_OUT, Piece::fixed64(flow))
}

#[inline]
pub fn flow_in(flow: u64) -> Piece {
    field(FLOW_IN, Piece::fixed64(flow))
}

pub fn flow_drawn_elsewhere(flow: u64) -> Piece {
    nested(LEGACY, field(FLOW_DRAWN_ELSEWHERE, Piece::fixed64(flow)))
}

#[derive(Default)]
pub struct ArgumentEncoder {
    keys: FxHashMap<Name, u64>,
    texts: FxHashMap<Name, u64>,
}

#[inline(always)]
fn intern(name: Name, ids: &mut FxHashMap<Name, u64>, interned: &mut Vec<InternedText>) -> Piece {
    Piece::varint(ids.get(&name).copied().unwrap_or_else(|| intern_new(name, ids, interned)))
}

#[cold]
fn intern_new(name: Name, ids: &mut FxHashMap<Name, u64>, interned: &mut Vec<InternedText>) -> u64 {
    let id = ids.len() as u64 + 1;
    ids.insert(name, id);
    interned.push(InternedText { id, text: name.text().to_owned() });
    id
}

impl ArgumentEncoder {
    #[inline]
    pub fn encode(&mut self, key: Name, value: Value, interned: &mut InternedData, pieces: &mut Vec<Piece>) {
        let value = match value {
            Value::Integer(number) => field(INTEGER, Piece::varint(number as u64)),
            Value::Unsigned(number) => field(UNSIGNED, Piece::varint(number)),
            Value::Real(number) => field(REAL, Piece::fixed64(number.to_bits())),
            Value::Pointer(address) => field(POINTER, Piece::varint(address)),
            Value::Text(text) => field(TEXT_ID, intern(text, &mut self.texts, &mut interned.annotation_texts)),
        };
        let key = field(KEY_ID, intern(key, &mut self.keys, &mut interned.annotation_names));
        let head = field(ANNOTATION, Piece::byte((key.len + value.len) as u8)).then(key);
        if head.len + value.len <= Piece::LONGEST {
            pieces.push(head.then(value))
        } else {
            pieces.extend([head, value])
        }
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
                TRACK => event.track = varint(bytes)?,
                COUNTER_VALUE => event.counter_value = Some(f64::from_bits(fixed64(bytes)?)),
                ANNOTATION => self.decode_annotation(delimited(bytes)?, facts, &mut event.ending)?,
                FLOW_OUT => _ = facts.add(Fact::FlowOut(fixed64(bytes)?)),
                FLOW_IN => _ = facts.add(Fact::FlowIn(fixed64(bytes)?)),
                LEGACY => {
                    let legacy = &mut delimited(bytes)?;
                    while !legacy.is_empty() {
                        match varint(legacy)? {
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
