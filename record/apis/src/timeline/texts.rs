//! Names that the program makes up as it runs.

use omnitrace_events::{Name, Note, Role};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Names are never freed, and a program can put a counter in them.
const MOST_NAMES: usize = 1 << 18;

type NamesByBytes = FxHashMap<Box<[u8]>, Name>;

#[derive(Default)]
pub struct Texts(FxHashMap<(&'static str, Role), NamesByBytes>);

impl Texts {
    pub fn name(
        &mut self,
        category: &'static str,
        role: Role,
        text: &[u8],
        spell: fn(&[u8]) -> String,
        notes: &mut Vec<Note>,
    ) -> Name {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let names = self.0.entry((category, role)).or_default();
        if let Some(&name) = names.get(text) {
            return name;
        }
        let spelt = spell(text);
        let name = Name::find(category, &spelt, role).or_else(|| {
            let made = MADE.fetch_add(1, Relaxed);
            if made == MOST_NAMES {
                notes.push(Note::remark(format!(
                    "Renamed: the program made up more than {MOST_NAMES} names, so further ones are all \"[other]\"."
                )));
            }
            (made < MOST_NAMES).then(|| Name::with_role(category, &spelt, role))
        });
        names.extend(name.map(|name| (text.into(), name)));
        name.unwrap_or_else(|| Name::with_role(category, "[other]", role))
    }
}
