use super::{Action, Source};
use crate::{Decoder, Message, Timeline};
use omnitrace_events::{NameTable, category};

#[derive(Default)]
pub struct RegionDecoder {
    /// The source of each name that was pushed.
    sources: NameTable<Option<u8>>,
    has_noted_stray_pop: bool,
}

impl Decoder for RegionDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let [action, source] = message.operation.to_le_bytes();
        let (action, &(category, lane)) =
            (*Action::ALL.get(usize::from(action))?, Source::LABELS.get(usize::from(source))?);
        let is_named = !(message.payload.is_empty() && matches!(action, Action::Pop | Action::Stop));
        let name = is_named.then(|| timeline.name(category, message.payload));
        match action {
            Action::Push => {
                *self.sources.entry(name?) = Some(source);
                timeline.push_region(name?);
            }
            Action::Pop => {
                let sources = self.sources.as_slice();
                let is_meant = |open| {
                    name.map_or(sources.get(omnitrace_events::Name::index(open)) == Some(&Some(source)), |name| {
                        name == open
                    })
                };
                if timeline.pop_region(is_meant).is_none() && !std::mem::replace(&mut self.has_noted_stray_pop, true) {
                    let which = name.map(|name| format!(" \"{}\"", name.text())).unwrap_or_default();
                    timeline.note(format!("Skipped: the end of a {category} region{which} that its thread had not begun, and any more like it."));
                }
            }
            Action::Mark => {
                timeline.push_region(name?);
                timeline.pop_region(|_| true);
            }
            Action::Start => {
                let lane = timeline.name(category::TEXT, lane.as_bytes());
                timeline.start_range(lane, message.value, name?);
            }
            Action::Stop => {
                let lane = timeline.name(category::TEXT, lane.as_bytes());
                timeline.stop_range(lane, message.value);
            }
        }
        Some(())
    }
}
