//! Keeps something for each counter track, for as long as its thread or process lives.
//!
//! A counter is read out only when it changes. So whoever leaves readings out has to remember the latest of each track.

use omnitrace_events::{Event, Name, Reading, Task, category};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, btree_map::Entry};

/// The name of one of the counter tracks of a process's thread `number`.
pub fn thread_counter(what: &str, number: u32) -> Name {
    Name::new(category::METRIC, &format!("Thread {what} [{number}] (S)"))
}

fn thread_of(counter: Name) -> Option<u32> {
    counter.text().strip_prefix("Thread ")?.strip_suffix("] (S)")?.rsplit_once('[')?.1.parse().ok()
}

/// A pid, unless it is the machine, and the number of a thread, unless it is the whole process.
type Owner = (Option<u32>, Option<u32>);

pub struct CounterTracks<T> {
    thread_numbers: FxHashMap<Task, u32>,
    tracks: BTreeMap<Owner, BTreeMap<Name, T>>,
}

impl<T> Default for CounterTracks<T> {
    fn default() -> Self {
        Self { thread_numbers: FxHashMap::default(), tracks: BTreeMap::new() }
    }
}

impl<T> CounterTracks<T> {
    pub fn entry(&mut self, reading: &Reading) -> Entry<'_, Name, T> {
        self.tracks.entry((reading.pid, thread_of(reading.name))).or_default().entry(reading.name)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.tracks.values_mut().flat_map(BTreeMap::values_mut)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        std::mem::take(&mut self.tracks).into_values().flat_map(BTreeMap::into_values).collect()
    }

    /// Follows the threads and processes, and takes out the tracks that `event` ends.
    pub fn take_ended(&mut self, event: Event<'_>) -> Vec<T> {
        let owners = match event {
            Event::Thread { task, number, .. } => {
                self.thread_numbers.insert(task, number);
                None
            }
            Event::ThreadEnd(task) => {
                let owner = self.thread_numbers.remove(&task).map(|number| (Some(task.pid), Some(number)));
                owner.map(|owner| owner..=owner)
            }
            Event::ProcessEnd(pid) => Some((Some(pid), None)..=(Some(pid), Some(u32::MAX))),
            Event::End => return self.take_all(),
            _ => None,
        };
        let Some(owners) = owners else { return Vec::new() };
        self.tracks.extract_if(owners, |_, _| true).flat_map(|(_, tracks)| tracks.into_values()).collect()
    }
}
