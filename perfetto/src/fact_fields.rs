//! A slice's arguments and marks as annotations, and back. Each sequence numbers its own names and texts, from 1.

use crate::messages::{AnnotationValue, InternedData, InternedText, TrackEvent, key};
use crate::piece::Piece;
use omnitrace_events::{Fact, Facts, Name, Turn, Value, category};
use prost::encoding::WireType::{LengthDelimited, SixtyFourBit, Varint};
use rustc_hash::FxHashMap;

/// The flags on slices that we ended.
const ENDINGS: [(Turn, &str); 2] = [(Turn::Unwound, "unwound"), (Turn::Unfinished, "unfinished")];
const RESUMED: &str = "resumed";

// The fields of `TrackEvent`.
const ANNOTATION: Piece = key(4, LengthDelimited);
const LEGACY: Piece = key(6, LengthDelimited);
const TRACK: Piece = key(11, Varint);
const CATEGORY: Piece = key(22, LengthDelimited);
const NAME: Piece = key(23, LengthDelimited);
const FLOW_OUT: Piece = key(47, SixtyFourBit);
const FLOW_IN: Piece = key(48, SixtyFourBit);
/// Our own, in `LegacyEvent`: a flow that ends here, but that Perfetto gets through other events. It is in there
/// because Perfetto reports an unknown field of the event itself as an error.
const FLOW_DRAWN_ELSEWHERE: Piece = key(7878, SixtyFourBit);

// The fields of `DebugAnnotation`.
const KEY_ID: Piece = key(1, Varint);
const FLAG: Piece = key(2, Varint);
const UNSIGNED: Piece = key(3, Varint);
const INTEGER: Piece = key(4, Varint);
const REAL: Piece = key(5, SixtyFourBit);
const POINTER: Piece = key(7, Varint);
const FLAG_NAME: Piece = key(10, LengthDelimited);
const TEXT_ID: Piece = key(17, Varint);

#[inline(always)]
const fn nested(key: Piece, content: Piece) -> Piece {
    key.then(Piece::byte(content.len as u8)).then(content)
}

const fn flag(name: &str) -> Piece {
    nested(ANNOTATION, FLAG.then(Piece::byte(1)).then(nested(FLAG_NAME, Piece::of(name.as_bytes()))))
}

pub const RESUMED_FLAG: Piece = flag(RESUMED);
pub const ARRIVAL_CATEGORY: Piece = nested(CATEGORY, Piece::of(b"flow"));
pub const ARRIVAL_NAME: Piece = nested(NAME, Piece::of(b"arrival"));

#[inline]
pub fn ending_flag(turn: Turn) -> Option<Piece> {
    ENDINGS.iter().find(|ending| ending.0 == turn).map(|ending| flag(ending.1))
}

pub fn on_track(uuid: u64) -> Piece {
    TRACK.then(Piece::varint(uuid))
}

#[inline]
pub fn flow_out(flow: u64) -> Piece {
    FLOW_OUT.then(Piece::fixed64(flow))
}

#[inline]
pub fn flow_in(flow: u64) -> Piece {
    FLOW_IN.then(Piece::fixed64(flow))
}

pub fn flow_drawn_elsewhere(flow: u64) -> Piece {
    nested(LEGACY, FLOW_DRAWN_ELSEWHERE.then(Piece::fixed64(flow)))
}

/// Why the slice that `event` ends did so.
pub fn ending(event: &TrackEvent) -> Turn {
    let is_flagged = |name: &str| event.annotations.iter().any(|annotation| annotation.name == name);
    ENDINGS.iter().find(|ending| is_flagged(ending.1)).map_or(Turn::End, |ending| ending.0)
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
            Value::Integer(number) => INTEGER.then(Piece::varint(number as u64)),
            Value::Unsigned(number) => UNSIGNED.then(Piece::varint(number)),
            Value::Real(number) => REAL.then(Piece::fixed64(number.to_bits())),
            Value::Pointer(address) => POINTER.then(Piece::varint(address)),
            Value::Text(text) => TEXT_ID.then(intern(text, &mut self.texts, &mut interned.annotation_texts)),
        };
        let key = KEY_ID.then(intern(key, &mut self.keys, &mut interned.annotation_names));
        let head = ANNOTATION.then(Piece::byte((key.len + value.len) as u8)).then(key);
        if head.len + value.len <= Piece::LONGEST {
            pieces.push(head.then(value))
        } else {
            pieces.extend([head, value])
        }
    }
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

    /// `None` if the event refers to a name that was never defined.
    pub fn decode(&self, event: &TrackEvent, facts: &mut Facts<'_>) -> Option<()> {
        let look_up = |names: &[Name], id: u64| names.get((id as usize).checked_sub(1)?).copied();
        for annotation in &event.annotations {
            let value = match annotation.value? {
                AnnotationValue::Flag(_) if annotation.name == RESUMED => {
                    facts.add(Fact::Resumed);
                    continue;
                }
                AnnotationValue::Flag(_) => continue,
                AnnotationValue::Integer(number) => Value::Integer(number),
                AnnotationValue::Unsigned(number) => Value::Unsigned(number),
                AnnotationValue::Real(number) => Value::Real(number),
                AnnotationValue::Pointer(address) => Value::Pointer(address),
                AnnotationValue::TextId(id) => Value::Text(look_up(&self.texts, id)?),
            };
            facts.add(Fact::Argument(look_up(&self.keys, annotation.name_id)?, value));
        }
        let drawn_elsewhere = event.legacy.iter().flat_map(|legacy| &legacy.flows_in);
        let arriving = event.flows_in.iter().chain(drawn_elsewhere).map(|&flow| Fact::FlowIn(flow));
        for fact in event.flows_out.iter().map(|&flow| Fact::FlowOut(flow)).chain(arriving) {
            facts.add(fact);
        }
        Some(())
    }
}
