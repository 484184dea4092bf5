//! Keeps apart the processes and threads of different ranks that have the same id, as those of different hosts may.

use omnitrace_events::{Owner, Task, Track};
use rustc_hash::{FxHashMap, FxHashSet};

/// Linux gives out no id above 4,194,304.
const FIRST_MADE_UP: u32 = 10_000_000;

/// The first rank that has an id keeps it.
#[derive(Default)]
pub struct Ids {
    taken: FxHashSet<u32>,
    made_up: u32,
    of_rank: FxHashMap<u32, u32>,
}

impl Ids {
    pub fn next_rank(&mut self) {
        self.of_rank.clear();
    }

    /// Zero stands for none.
    pub fn id(&mut self, id: u32) -> u32 {
        *self.of_rank.entry(id).or_insert_with(|| {
            if id == 0 || id < FIRST_MADE_UP && self.taken.insert(id) {
                return id;
            }
            self.made_up += 1;
            FIRST_MADE_UP + self.made_up
        })
    }

    pub fn task(&mut self, Task { pid, tid }: Task) -> Task {
        Task { pid: self.id(pid), tid: self.id(tid) }
    }

    pub fn owner(&mut self, owner: Owner) -> Owner {
        match owner {
            Owner::Machine => Owner::Machine,
            Owner::Process(pid) => Owner::Process(self.id(pid)),
            Owner::Thread(task) => Owner::Thread(self.task(task)),
        }
    }

    pub fn track(&mut self, track: Track) -> Track {
        match track {
            Track::Calls(task) => Track::Calls(self.task(task)),
            Track::Samples(task) => Track::Samples(self.task(task)),
            Track::Regions(task) => Track::Regions(self.task(task)),
            Track::Lane { pid, name, row } => Track::Lane { pid: self.id(pid), name, row },
        }
    }
}
