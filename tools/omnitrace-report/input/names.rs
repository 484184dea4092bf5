//! `--name`, `--exclude` and `--category`.

use omnitrace_events::{Batch, Event, Name, NameTable, Sample, Sink, detailed};
use omnitrace_settings::Settings;

pub struct NameFilter<'a> {
    settings: &'a Settings,
    known: NameTable<Option<bool>>,
    kept: Batch,
}

impl<'a> NameFilter<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, known: NameTable::default(), kept: Batch::default() }
    }

    pub fn keeps_all(&self) -> bool {
        let Settings { names, excluded_names, categories, .. } = self.settings;
        names.is_empty() && excluded_names.is_empty() && categories.0.is_empty()
    }

    pub fn keeps(&mut self, name: Name) -> bool {
        let Settings { names, excluded_names, categories, .. } = self.settings;
        *self.known.entry(name).get_or_insert_with(|| {
            let matches = |pattern: &regex::Regex| pattern.is_match(name.text());
            (names.is_empty() || names.iter().any(matches))
                && !excluded_names.iter().any(matches)
                && (categories.0.is_empty() || categories.0.iter().any(|it| it.eq_ignore_ascii_case(name.category())))
        })
    }

    /// What was inside a slice or a frame that is left out moves up.
    pub fn filter(&mut self, event: Event<'_>, sink: &mut dyn Sink) {
        match event {
            _ if self.keeps_all() => sink.accept(event),
            Event::Slices { track, edges, details } => {
                for (edge, details) in detailed(edges, details) {
                    if self.keeps(edge.name) {
                        self.kept.push(edge).copy(details);
                    }
                }
                self.kept.send(track, sink);
            }
            Event::Sample(sample) => {
                let stack: Vec<_> = sample.stack.iter().copied().filter(|frame| self.keeps(frame.function())).collect();
                if !stack.is_empty() {
                    sink.accept(Event::Sample(Sample { stack: &stack, ..sample }));
                }
            }
            Event::Totals(totals) => {
                let totals: Vec<_> = totals.iter().filter(|total| self.keeps(total.name)).cloned().collect();
                sink.accept(Event::Totals(&totals));
            }
            Event::Reading(reading) if !self.keeps(reading.name) => {}
            _ => sink.accept(event),
        }
    }
}
