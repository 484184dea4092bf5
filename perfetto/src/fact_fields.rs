//! A slice's arguments and marks as annotations, and back. Each sequence numbers its own names and texts, from 1.

use crate::messages::{Annotation, AnnotationValue, InternedData, InternedText, TrackEvent};
use omnitrace_events::{Fact, Facts, Name, Turn, Value, category};
use rustc_hash::FxHashMap;

/// The flags on slices that we ended.
const ENDINGS: [(Turn, &str); 2] = [(Turn::Unwound, "unwound"), (Turn::Unfinished, "unfinished")];
const RESUMED: &str = "resumed";

fn flag(name: &str) -> Annotation {
    Annotation { name: name.to_owned(), value: Some(AnnotationValue::Flag(true)), name_id: 0 }
}

pub fn resumed_flag() -> Annotation {
    flag(RESUMED)
}

pub fn ending_flag(turn: Turn) -> Option<Annotation> {
    ENDINGS.iter().find(|ending| ending.0 == turn).map(|ending| flag(ending.1))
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

fn intern(name: Name, ids: &mut FxHashMap<Name, u64>, interned: &mut Vec<InternedText>) -> u64 {
    let id = ids.len() as u64 + 1;
    *ids.entry(name).or_insert_with(|| {
        interned.push(InternedText { id, text: name.text().to_owned() });
        id
    })
}

impl ArgumentEncoder {
    pub fn encode(&mut self, key: Name, value: Value, interned: &mut InternedData) -> Annotation {
        let value = match value {
            Value::Integer(number) => AnnotationValue::Integer(number),
            Value::Unsigned(number) => AnnotationValue::Unsigned(number),
            Value::Real(number) => AnnotationValue::Real(number),
            Value::Pointer(address) => AnnotationValue::Pointer(address),
            Value::Text(text) => AnnotationValue::TextId(intern(text, &mut self.texts, &mut interned.annotation_texts)),
        };
        let name_id = intern(key, &mut self.keys, &mut interned.annotation_names);
        Annotation { name_id, value: Some(value), name: String::new() }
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
