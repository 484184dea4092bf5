//! The one stream between sources and sinks. Sources know no output format and sinks know no source.

use crate::{Detail, Frame, Name, Nanos, Note, PeerTraffic, Task, Total};

/// Why a slice starts or ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Begin,
    End,
    /// Ended by us: an exception, `longjmp` or a switch of stacks left the frame without returning.
    Unwound,
    /// Ended by us: the thread, or the recording, ended first.
    Unfinished,
}

/// One end of a slice. On a track, edges are in time order and nest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub time: Nanos,
    pub name: Name,
    pub turn: Turn,
}

/// A row of nested slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Track {
    /// What a thread called.
    Calls(Task),
    /// A thread's stack samples, drawn as slices.
    Samples(Task),
    /// The regions that a thread pushed and popped. They need not nest with its calls.
    Regions(Task),
    /// What belongs to a process but to none of its threads, such as a GPU's queue. Slices that overlap without
    /// nesting go in further rows of the same name. [`crate::gpu::Queue::of_lane`] tells which queue it is, if any.
    Lane { pid: u32, name: Name, row: u32 },
}

impl Track {
    /// The tracks that end with a thread.
    pub fn of_thread(task: Task) -> [Self; 3] {
        [Self::Calls(task), Self::Samples(task), Self::Regions(task)]
    }

    /// Whether it ends with the process.
    pub fn is_lane_of(self, process: u32) -> bool {
        matches!(self, Self::Lane { pid, .. } if pid == process)
    }

    /// A lane has the thread id 0.
    pub fn task(self) -> Task {
        match self {
            Self::Calls(task) | Self::Samples(task) | Self::Regions(task) => task,
            Self::Lane { pid, .. } => Task { pid, tid: 0 },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample<'a> {
    pub task: Task,
    pub time: Nanos,
    /// How much time, ending at `time`, the sample stands for.
    pub weight_ns: u64,
    /// `None` if the thread was not running, or the trace does not say where it was.
    pub cpu: Option<u32>,
    /// Outermost frame first.
    pub stack: &'a [Frame],
    /// Some of the stack was not in the sample, but worked out from other evidence.
    pub is_inferred: bool,
}

/// What a counter measures. The counter's track ends with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Owner {
    Machine,
    Process(u32),
    Thread(Task),
}

impl Owner {
    /// The process that it is, or is a thread of.
    pub fn pid(self) -> Option<u32> {
        match self {
            Self::Machine => None,
            Self::Process(pid) | Self::Thread(Task { pid, .. }) => Some(pid),
        }
    }

    pub fn thread(self) -> Option<Task> {
        if let Self::Thread(task) = self { Some(task) } else { None }
    }
}

/// A counter's value from `time` on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub owner: Owner,
    pub name: Name,
    pub unit: &'static str,
    pub time: Nanos,
    pub value: f64,
}

/// A process's place in a parallel job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Rank {
    /// Equal in the ranks of one job.
    pub job: u64,
    pub number: u32,
    /// How many ranks the job has, if its launcher says.
    pub count: Option<u32>,
}

/// Where a recording was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub host: &'static str,
    /// Equal where times can be compared as they are.
    pub clock: u64,
    /// A time plus this is the host's wall clock, in nanoseconds since 1970.
    pub wall_offset_ns: i64,
    pub rank: Option<Rank>,
    /// What each probe adds to the time between two edges there. Profiles leave it out, and timelines keep it.
    pub probe_cost_ns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    /// All that follows, up to the next of these, is from there. It is the first event of a recording. A job's stream
    /// has one without a rank for the notes about the whole job, and then each rank's events in turn, in which no two
    /// ranks have the same pid or thread id. Traces of format 1 have none.
    Origin(Origin),
    /// Introduces a process before any of its threads, or renames it after `exec`.
    Process {
        pid: u32,
        parent: u32,
        name: &'a str,
    },
    /// Introduces a thread before any of its events, or renames it. `number` counts a process's threads from 0.
    Thread {
        task: Task,
        number: u32,
        name: &'a str,
    },
    /// Nothing more comes for this thread; its slices have all ended.
    ThreadEnd(Task),
    /// Nothing more comes for this process, whose pid may be used again.
    ProcessEnd(u32),
    Slices {
        track: Track,
        edges: &'a [Edge],
        details: &'a [Detail],
    },
    Sample(Sample<'a>),
    /// A counter went up by `amount` with this stack.
    Counted {
        task: Task,
        time: Nanos,
        metric: Name,
        amount: u64,
        stack: &'a [Frame],
    },
    /// The edges of a `Slices` again, and the metric's value at each.
    Measured {
        track: Track,
        metric: Name,
        edges: &'a [Edge],
        values: &'a [u64],
    },
    Reading(Reading),
    /// The profile, in instalments. It counts every call, including those thinned out of the timeline.
    Totals(&'a [Total]),
    /// MPI's point-to-point messages by peer, in instalments. They count every message, like the profile.
    Traffic(&'a [PeerTraffic]),
    /// The function's probes were switched off at this time, for a while or for good, so its totals are lower bounds.
    Throttled {
        name: Name,
        time: Nanos,
    },
    /// Something that the user must know about the trace, such as what was skipped or lost.
    Note {
        time: Nanos,
        note: &'a Note,
    },
    /// Whatever came before should now reach the disk.
    Flush,
    /// The recording ended in good order.
    End,
}

pub trait Sink {
    fn accept(&mut self, event: Event<'_>);
}

impl<F: FnMut(Event<'_>)> Sink for F {
    fn accept(&mut self, event: Event<'_>) {
        self(event);
    }
}
