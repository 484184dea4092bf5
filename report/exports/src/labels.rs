//! What the formats call tracks and names.

use omnitrace_events::{Event, Name, NameTable, Nanos, Task, Track};
use rustc_hash::FxHashMap;

/// Each name as one format spells it, worked out once.
pub struct Spellings {
    known: NameTable<Option<Box<str>>>,
    spell: fn(Name) -> String,
}

impl Spellings {
    pub fn new(spell: fn(Name) -> String) -> Self {
        Self { known: NameTable::default(), spell }
    }

    #[inline]
    pub fn of(&mut self, name: Name) -> &str {
        self.known.entry(name).get_or_insert_with(|| (self.spell)(name).into())
    }
}

/// Names tracks as the Perfetto trace does.
#[derive(Default)]
pub struct TrackNames {
    thread_numbers: FxHashMap<Task, u32>,
    first_sampled: FxHashMap<Task, Name>,
}

impl TrackNames {
    pub fn learn(&mut self, event: Event<'_>) {
        match event {
            Event::Thread { task, number, .. } => _ = self.thread_numbers.insert(task, number),
            Event::Slices { track: Track::Samples(task), edges: [first, ..], .. } => {
                self.first_sampled.entry(task).or_insert(first.name);
            }
            _ => {}
        }
    }

    pub fn of(&self, track: Track) -> String {
        let number = self.thread_numbers.get(&track.task()).copied().unwrap_or(0);
        omnitrace_perfetto::track_name(track, number, self.first_sampled.get(&track.task()).copied())
    }
}

/// What a timeline shows of a note or of a function's throttling.
pub fn mark(event: Event<'_>) -> Option<(Nanos, String)> {
    match event {
        Event::Note { time, note } => Some((time, note.to_string())),
        Event::Throttled { name, time } => Some((time, format!("throttled: {}", name.text()))),
        _ => None,
    }
}
