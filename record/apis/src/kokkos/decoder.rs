use super::Operation::{self, *};
use crate::timeline::Meant;
use crate::{Decoder, Message, Timeline};
use omnitrace_events::message::Phase;
use omnitrace_events::{Name, Note, NoteKind, category, key};
use rustc_hash::FxHashMap;

const CATEGORY: &str = "kokkos";
/// A program can put a counter in its labels.
const MOST_KNOWN_LABELS: usize = 1 << 16;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Naming {
    pub prefix: String,
    /// In characters. Zero stands for any length.
    pub longest_label: usize,
}

impl Naming {
    fn label(&self, label: &[u8]) -> String {
        // A kernel without a label has the name of its functor's type, which older versions leave mangled.
        let is_mangled = matches!(label, [b'Z', ..] | [b'N', .., b'E']);
        let demangled = is_mangled.then(|| omnitrace_elf::demangle(&[b"_ZTS", label].concat()));
        let type_name = demangled.as_deref().and_then(|text| text.strip_prefix("typeinfo name for "));
        let text = type_name.map_or_else(|| String::from_utf8_lossy(label), Into::into);
        match text.char_indices().nth(self.longest_label).filter(|_| self.longest_label != 0) {
            Some((end, _)) => format!("{}...", &text[..end]),
            None => text.into_owned(),
        }
    }

    fn spell(&self, labels: &[u8], suffix: &str) -> String {
        let labels: Vec<_> = labels.split(|&byte| byte == 0).map(|label| self.label(label)).collect();
        let gap = if self.prefix.is_empty() { "" } else { " " };
        format!("{}{gap}{}{suffix}", self.prefix, labels.join(" <- "))
    }
}

#[derive(Default)]
pub struct KokkosDecoder {
    naming: Naming,
    names: [FxHashMap<Box<[u8]>, Name>; Operation::ALL.len()],
    /// By thread id, outermost first.
    open: FxHashMap<u32, Vec<(Operation, Name)>>,
    sections: FxHashMap<u64, Name>,
    /// The thread on which Kokkos has looked for a tool and not started ours.
    searcher: Option<u32>,
}

impl KokkosDecoder {
    pub fn new(naming: Naming) -> Self {
        Self { naming, ..Self::default() }
    }

    fn name(&mut self, operation: Operation, labels: &[u8], timeline: &mut Timeline) -> Name {
        let known = &mut self.names[operation as usize];
        known.get(labels).copied().unwrap_or_else(|| {
            let text = self.naming.spell(labels, Operation::ALL[operation as usize].1);
            let name = timeline.name(CATEGORY, text.as_bytes());
            known.extend((known.len() < MOST_KNOWN_LABELS).then(|| (labels.into(), name)));
            name
        })
    }
}

impl Decoder for KokkosDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let Message { phase, value, payload, .. } = message;
        let (&(operation, _), tid) = (Operation::ALL.get(usize::from(message.operation))?, timeline.task().tid);
        match (operation, phase) {
            (Search, _) => self.searcher = (phase != Phase::End).then_some(tid),
            (Section, Phase::Other) => {
                let name = self.name(Section, payload, timeline);
                self.sections.insert(value, name);
            }
            (Section, _) => {
                let lane = timeline.name(category::TEXT, b"Kokkos sections");
                if phase == Phase::End {
                    timeline.stop_range(lane, value);
                } else {
                    let known = self.sections.get(&value).copied();
                    let name = known.unwrap_or_else(|| self.name(Section, b"section", timeline));
                    timeline.start_range(lane, value, name);
                }
            }
            (Mark, _) => {
                let name = self.name(Mark, payload, timeline);
                timeline.push_region(name, None);
                timeline.pop_region(Meant::Named(name));
            }
            (_, Phase::Begin) => {
                let name = self.name(operation, payload, timeline);
                self.open.entry(tid).or_default().push((operation, name));
                match (operation, timeline.push_region(name, None)) {
                    (DeepCopy, mut facts) => _ = facts.unsigned(key!("bytes"), value),
                    (For | Reduce | Scan | Fence, mut facts) => _ = facts.unsigned(key!("device"), value),
                    _ => {}
                }
            }
            _ => {
                let open = self.open.entry(tid).or_default();
                if let Some(depth) = open.iter().rposition(|open| open.0 == operation) {
                    let (_, name) = open.remove(depth);
                    timeline.pop_region(Meant::Named(name));
                }
            }
        }
        Some(())
    }

    fn end_thread(&mut self, tid: u32, timeline: &mut Timeline) {
        self.open.remove(&tid);
        if self.searcher.take_if(|searcher| *searcher == tid).is_some() {
            let why = "as it takes one tool and was given another, or was built without libdl";
            timeline.note(Note::new(
                NoteKind::Skipped,
                format!("Kokkos, {why}; see KOKKOS_TOOLS_LIBS and KOKKOS_PROFILE_LIBRARY."),
            ));
        }
    }
}
