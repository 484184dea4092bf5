//! Keeps something for each counter track, for as long as its thread or process lives.
//!
//! A counter is read out only when it changes. So whoever leaves readings out has to remember the latest of each track.

use omnitrace_events::{Event, Name, Owner, Reading, Role, category};
use std::collections::{BTreeMap, btree_map::Entry};

/// The name of one of the counter tracks of a process's thread `number`.
pub fn thread_counter(what: &str, number: u32) -> Name {
    Name::with_role(category::METRIC, &format!("Thread {what} [{number}] (S)"), Role::SampledCounter)
}

/// An owner's pid and thread id, as far as it has them. In this order, a process's tracks are next to its threads'.
type Key = (Option<u32>, Option<u32>);

fn key(owner: Owner) -> Key {
    (owner.pid(), owner.thread().map(|task| task.tid))
}

pub struct CounterTracks<T> {
    tracks: BTreeMap<Key, BTreeMap<Name, T>>,
}

impl<T> Default for CounterTracks<T> {
    fn default() -> Self {
        Self { tracks: BTreeMap::new() }
    }
}

impl<T> CounterTracks<T> {
    pub fn entry(&mut self, reading: &Reading) -> Entry<'_, Name, T> {
        self.tracks.entry(key(reading.owner)).or_default().entry(reading.name)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.tracks.values_mut().flat_map(BTreeMap::values_mut)
    }

    pub fn take_all(&mut self) -> Vec<T> {
        std::mem::take(&mut self.tracks).into_values().flat_map(BTreeMap::into_values).collect()
    }

    /// Takes out the tracks that `event` ends.
    pub fn take_ended(&mut self, event: Event<'_>) -> Vec<T> {
        let owners = match event {
            Event::ThreadEnd(task) => key(Owner::Thread(task))..=key(Owner::Thread(task)),
            Event::ProcessEnd(pid) => (Some(pid), None)..=(Some(pid), Some(u32::MAX)),
            Event::End => return self.take_all(),
            _ => return Vec::new(),
        };
        self.tracks.extract_if(owners, |_, _| true).flat_map(|(_, tracks)| tracks.into_values()).collect()
    }
}
