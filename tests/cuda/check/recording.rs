//! A whole trace in memory, through our own reader.

use omnitrace_events::{Event, Fact, Name, Reading, Role, Track, Turn, Value, detailed};
use omnitrace_perfetto::Scope;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

pub struct Slice {
    pub track: Track,
    pub name: &'static str,
    pub category: &'static str,
    pub role: Role,
    pub begin: i64,
    pub end: i64,
    facts: Vec<Fact>,
}

impl Slice {
    pub fn argument(&self, key: &str) -> Option<Value> {
        self.facts.iter().find_map(|fact| match fact {
            Fact::Argument(name, value) if name.text() == key => Some(*value),
            _ => None,
        })
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        self.argument(key).and_then(|value| if let Value::Unsigned(number) = value { Some(number) } else { None })
    }
}

#[derive(Default)]
pub struct Recording {
    pub bytes: u64,
    /// In the order of their begins, without those of samples.
    pub slices: Vec<Slice>,
    pub readings: Vec<Reading>,
    pub sampled_processes: BTreeSet<u32>,
    pub notes: Vec<String>,
    /// Indices into `slices`.
    flow_starts: HashMap<u64, usize>,
}

impl Recording {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut recording = Self { bytes: path.metadata()?.len(), ..Self::default() };
        let mut open = HashMap::<Track, Vec<usize>>::new();
        let mut take = |event: Event<'_>| match event {
            Event::Slices { track, edges, details } if !matches!(track, Track::Samples(_)) => {
                let (slices, open) = (&mut recording.slices, open.entry(track).or_default());
                for (edge, details) in detailed(edges, details) {
                    let (time, facts) = (edge.time.0 as i64, details.iter().map(|detail| detail.fact));
                    if edge.turn == Turn::Begin {
                        let (name, category, role) = (Name::text(edge.name), edge.name.category(), edge.name.role());
                        open.push(slices.len());
                        slices.push(Slice {
                            track,
                            name,
                            category,
                            role,
                            begin: time,
                            end: time,
                            facts: facts.collect(),
                        });
                    } else if let Some(index) = open.pop() {
                        slices[index].end = time;
                        slices[index].facts.extend(facts);
                    }
                }
            }
            Event::Reading(reading) => recording.readings.push(reading),
            Event::Sample(sample) => _ = recording.sampled_processes.insert(sample.task.pid),
            Event::Note { note, .. } => recording.notes.push(note.to_string()),
            _ => {}
        };
        omnitrace_perfetto::read(std::fs::File::open(path)?, Scope::Everything, &mut take)?;
        recording.slices.sort_by_key(|slice| slice.begin);
        for (index, slice) in recording.slices.iter().enumerate() {
            let flows =
                slice.facts.iter().filter_map(|fact| if let Fact::FlowOut(id) = fact { Some(*id) } else { None });
            recording.flow_starts.extend(flows.map(|id| (id, index)));
        }
        Ok(recording)
    }

    pub fn of(&self, category: &'static str) -> impl Iterator<Item = &Slice> + Clone {
        self.slices.iter().filter(move |slice| slice.category == category)
    }

    pub fn work(&self) -> impl Iterator<Item = &Slice> + Clone {
        self.of("device_cuda")
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Slice> + Clone {
        self.work().filter(|slice| slice.role == Role::GpuKernel)
    }

    pub fn kernels_called(&self, start: &str) -> Vec<&Slice> {
        self.kernels().filter(|kernel| kernel.name.starts_with(start)).collect()
    }

    /// Where the arrow that ends at `work` starts.
    pub fn launch_of(&self, work: &Slice) -> Option<&Slice> {
        let id = work.facts.iter().find_map(|fact| if let Fact::FlowIn(id) = fact { Some(id) } else { None })?;
        Some(&self.slices[*self.flow_starts.get(id)?])
    }

    pub fn has_note(&self, words: &str) -> bool {
        self.notes.iter().any(|note| note.contains(words))
    }
}

pub fn tally<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
