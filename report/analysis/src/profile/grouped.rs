//! A profile for each rank or thread, or one for all.

use omnitrace_events::{Event, Name, Note, Sink, Task, Total};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Grouping {
    pub by_rank: bool,
    /// Without `by_rank`, the threads that have one number are one.
    pub by_thread: bool,
}

/// What a grouping does not tell apart is `None`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// A run that is no job counts as rank 0.
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    /// Its number in its process, or [`Self::LANES`], or [`Self::UNKNOWN`].
    pub thread: Option<u32>,
}

impl Place {
    /// A thread whose start has left the ring buffer.
    pub const UNKNOWN: u32 = u32::MAX - 1;
    /// What belongs to no thread, such as a GPU's queues.
    pub const LANES: u32 = u32::MAX;
}

/// What is gathered for each place.
pub trait Part: Default {
    fn add(&mut self, total: &Total, rank: Option<u32>);
}

pub struct Grouped<P> {
    grouping: Grouping,
    rank: Option<u32>,
    has_ranks: bool,
    numbers: FxHashMap<Task, u32>,
    thread_names: FxHashMap<(u32, u32), String>,
    process_names: FxHashMap<u32, String>,
    pub parts: BTreeMap<Place, P>,
    pub throttled: FxHashSet<Name>,
    pub notes: Vec<Note>,
}

impl<P: Part> Grouped<P> {
    pub fn new(grouping: Grouping) -> Self {
        let (rank, has_ranks, numbers, thread_names, process_names, parts, throttled, notes) = Default::default();
        let mut new = Self { grouping, rank, has_ranks, numbers, thread_names, process_names, parts, throttled, notes };
        if grouping == Grouping::default() {
            new.parts.insert(new.place(Task::default()), P::default());
        }
        new
    }

    pub fn place(&self, task: Task) -> Place {
        let Grouping { by_rank, by_thread } = self.grouping;
        let number = || if task.tid == 0 { Place::LANES } else { *self.numbers.get(&task).unwrap_or(&Place::UNKNOWN) };
        Place {
            rank: by_rank.then_some(self.rank.unwrap_or(0)),
            pid: (by_rank && by_thread).then_some(task.pid),
            thread: by_thread.then(number),
        }
    }

    /// Such as `rank 2, thread 1 (worker)`. It names only what sets the place apart.
    pub fn describe(&self, Place { rank, pid, thread }: Place) -> String {
        let named = |what: String, name: Option<&String>| match name.filter(|name| !name.eq_ignore_ascii_case(&what)) {
            Some(name) if !name.is_empty() => format!("{what} ({name})"),
            _ => what,
        };
        let of_rank =
            Place { rank, pid: None, thread: None }..=Place { rank, pid: Some(u32::MAX), thread: Some(u32::MAX) };
        let mut of_rank = self.parts.range(of_rank).map(|(place, _)| place.pid);
        let has_several = [of_rank.next(), of_rank.next_back()].into_iter().flatten().any(|other| other != pid);
        let process =
            pid.filter(|_| has_several).map(|pid| named(format!("process {pid}"), self.process_names.get(&pid)));
        let rank = rank.filter(|_| self.has_ranks || thread.is_none()).map(|rank| format!("rank {rank}"));
        let thread = thread.map(|number| match number {
            Place::LANES => "no thread".to_owned(),
            Place::UNKNOWN => "forgotten threads".to_owned(),
            0 => "thread 0".to_owned(),
            _ => named(format!("thread {number}"), pid.and_then(|pid| self.thread_names.get(&(pid, number)))),
        });
        [rank, process, thread].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl<P: Part> Sink for Grouped<P> {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Origin(origin) => {
                self.rank = origin.rank.map(|rank| rank.number);
                self.has_ranks |= self.rank.is_some();
                // A rank that did nothing counts in a mean.
                if self.rank.is_some() && !self.grouping.by_thread {
                    self.parts.entry(self.place(Task::default())).or_default();
                }
            }
            Event::Process { pid, name, .. } => _ = self.process_names.insert(pid, name.to_owned()),
            Event::Thread { task, number, name } => {
                self.numbers.insert(task, number);
                self.thread_names.insert((task.pid, number), name.to_owned());
            }
            Event::Totals(totals) => {
                for totals in totals.chunk_by(|a, b| a.task == b.task) {
                    let part = self.parts.entry(self.place(totals[0].task)).or_default();
                    totals.iter().for_each(|total| part.add(total, self.rank));
                }
            }
            Event::Throttled { name, .. } => _ = self.throttled.insert(name),
            Event::Note { note, .. } => self.notes.push(note.clone()),
            _ => {}
        }
    }
}
