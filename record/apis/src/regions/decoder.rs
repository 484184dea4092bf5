use super::user::{Kind, annotation_type};
use super::{Action, Source};
use crate::timeline::Meant;
use crate::{Decoder, Message, Timeline};
use omnitrace_events::{Fact, Facts, Name, Note, NoteKind, Value, category, key};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct RegionDecoder {
    /// By thread: those of its next edge.
    arguments: FxHashMap<u32, Vec<(Name, Value)>>,
    has_noted_stray_pop: bool,
}

fn value(message: Message<'_>, timeline: &mut Timeline) -> Option<Value> {
    let (kind, len) = annotation_type(message.value)?;
    let mut bytes = [0; 8];
    bytes[..len].copy_from_slice(message.payload.get(..len)?);
    let (bits, unused) = (u64::from_le_bytes(bytes), 64 - 8 * len);
    Some(match kind {
        Kind::Text => Value::Text(timeline.name(category::TEXT, message.payload)),
        Kind::Pointer => Value::Pointer(bits),
        Kind::Integer => Value::Integer((bits << unused) as i64 >> unused),
        Kind::Unsigned => Value::Unsigned(bits),
        Kind::Real if len == 4 => Value::Real(f32::from_bits(bits as u32).into()),
        Kind::Real => Value::Real(f64::from_bits(bits)),
    })
}

/// PyTorch's `emit_nvtx` has names like `aten::mm, seq = 5, op_id = 17`, perhaps with shapes after that, so no two are
/// equal. Returns the operator, and those two numbers.
fn split_counters(name: &[u8]) -> (&[u8], [Option<u64>; 2]) {
    let find = |label: &[u8]| {
        let at = memchr::memmem::find(name, label)?;
        let digits = name[at + label.len()..].split(|&byte| byte == b',').next()?;
        Some((at, str::from_utf8(digits).ok()?.parse().ok()?))
    };
    let found = if name.contains(&b'=') { [&b", seq = "[..], b", op_id = "].map(find) } else { [None; 2] };
    let end = found.iter().flatten().map(|&(at, _)| at).min().unwrap_or(name.len());
    (&name[..end], found.map(|found| Some(found?.1)))
}

impl RegionDecoder {
    fn add_arguments(&mut self, tid: u32, facts: Option<&mut Facts<'_>>) {
        if let Some((arguments, facts)) = self.arguments.remove(&tid).zip(facts) {
            arguments.into_iter().for_each(|(key, value)| _ = facts.add(Fact::Argument(key, value)));
        }
    }

    fn pop(&mut self, source: u8, scope: u64, name: Option<Name>, timeline: &mut Timeline) {
        let tid = timeline.task().tid;
        let mut facts = timeline.pop_region(name.map_or(Meant::InScope((source, scope)), Meant::Named));
        self.add_arguments(tid, facts.as_mut());
        if facts.is_none() && !std::mem::replace(&mut self.has_noted_stray_pop, true) {
            let category = Source::LABELS[usize::from(source)].0;
            let which = name.map(|name| format!(" \"{}\"", name.text())).unwrap_or_default();
            timeline.note(Note::new(
                NoteKind::Skipped,
                format!("the end of a {category} region{which} that its thread had not begun, and any more like it."),
            ));
        }
    }
}

impl Decoder for RegionDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let [action, source] = message.operation.to_le_bytes();
        let (&(category, lane), tid) = (Source::LABELS.get(usize::from(source))?, timeline.task().tid);
        match *Action::ALL.get(usize::from(action))? {
            action @ (Action::Push | Action::Mark) => {
                let is_pytorchs = [Source::Nvtx, Source::Roctx].map(|it| it as u8).contains(&source);
                let (name, counters) =
                    if is_pytorchs { split_counters(message.payload) } else { (message.payload, [None; 2]) };
                let name = timeline.name(category, name);
                let mut facts = timeline.push_region(name, Some((source, message.value)));
                for (key, counter) in [key!("seq"), key!("op_id")].into_iter().zip(counters) {
                    counter.into_iter().for_each(|counter| _ = facts.unsigned(key, counter));
                }
                self.add_arguments(tid, Some(&mut facts));
                if action == Action::Mark {
                    timeline.pop_region(Meant::Named(name));
                }
            }
            Action::Pop => {
                let name = (!message.payload.is_empty()).then(|| timeline.name(category, message.payload));
                self.pop(source, message.value, name, timeline);
            }
            Action::Start => {
                let (lane, name) =
                    (timeline.name(category::TEXT, lane.as_bytes()), timeline.name(category, message.payload));
                timeline.start_range(lane, message.value, name);
            }
            Action::Stop => {
                let lane = timeline.name(category::TEXT, lane.as_bytes());
                timeline.stop_range(lane, message.value);
            }
            Action::Key => {
                let key = timeline.name(category::ARGUMENT, message.payload);
                self.arguments.entry(tid).or_default().push((key, Value::Unsigned(0)));
            }
            Action::Value => self.arguments.get_mut(&tid)?.last_mut()?.1 = value(message, timeline)?,
            Action::Mute => timeline.mute(message.value != 0),
        }
        Some(())
    }
}
