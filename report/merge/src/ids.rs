//! Keeps apart the processes and threads of different ranks that have the same id, as those of different hosts may.

use omnitrace_events::{Owner, Task, Track};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Mutex;

/// Linux gives out no id above 4,194,304.
const FIRST_MADE_UP: u32 = 10_000_000;

#[derive(Default)]
struct Taken {
    ids: FxHashSet<u32>,
    made_up: u32,
}

/// The first rank that asks for an id keeps it.
#[derive(Default)]
pub struct Ids(Mutex<Taken>);

impl Ids {
    /// For the next rank. It takes those that it is known to have now, and any others when it meets them.
    pub fn for_rank(&self, known: &[u32]) -> RankIds<'_> {
        let mut ids = RankIds { job: self, replacements: FxHashMap::default() };
        known.iter().for_each(|&id| _ = ids.id(id));
        ids
    }
}

#[derive(Clone)]
pub struct RankIds<'a> {
    job: &'a Ids,
    replacements: FxHashMap<u32, u32>,
}

impl RankIds<'_> {
    pub fn changes_nothing(&self) -> bool {
        self.replacements.iter().all(|(id, replacement)| id == replacement)
    }

    /// Zero stands for none.
    pub fn id(&mut self, id: u32) -> u32 {
        *self.replacements.entry(id).or_insert_with(|| {
            let mut taken = self.job.0.lock().unwrap();
            if id == 0 || id < FIRST_MADE_UP && taken.ids.insert(id) {
                return id;
            }
            taken.made_up += 1;
            FIRST_MADE_UP + taken.made_up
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
