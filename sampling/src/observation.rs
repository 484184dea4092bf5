//! What the observer is asked for, and what it reports.

use crate::DeviceOptions;
use crate::perf::Rings;
use omnitrace_events::{Frame, Name, Nanos, Reading, Task};
use std::ops::Range;

pub struct Options {
    /// The first process.
    pub pid: u32,
    /// Whether it was running before the rings were opened.
    pub is_attached: bool,
    /// `None` where perf cannot be used. There is then no news of threads either.
    pub rings: Option<Rings>,
    pub stacks: StackOptions,
    pub metrics_hz: Option<f64>,
    /// When the metrics and the devices cease to be read.
    pub metrics_end: Nanos,
    /// The CPUs whose frequency is among the metrics.
    pub cpus: Vec<u32>,
    pub devices: Option<DeviceOptions>,
}

#[derive(Clone)]
pub struct StackOptions {
    /// The time that one sample stands for; `None` if samples are not taken by time.
    pub period_ns: Option<u64>,
    /// The same for threads that are blocked; `None` if waiting is not sampled.
    pub blocked_period_ns: Option<u64>,
    /// Samples outside all of them are dropped.
    pub windows: Vec<Range<Nanos>>,
    /// Show inlined functions as frames, and read even compressed debug information for it.
    pub inlines: bool,
    /// That of the frames' names.
    pub category: &'static str,
}

pub enum Observation {
    Started {
        task: Task,
        parent: Task,
    },
    Renamed {
        task: Task,
        name: String,
    },
    /// The process is now another program. `name` may be cut short.
    Executed {
        pid: u32,
        name: String,
        time: Nanos,
    },
    /// The file name of the program that the process has just become.
    Loaded {
        pid: u32,
        file_name: String,
    },
    Ended {
        task: Task,
        time: Nanos,
    },
    Sample {
        task: Task,
        time: Nanos,
        weight_ns: u64,
        stack: Vec<Frame>,
        is_inferred: bool,
        /// Whether the thread was blocked, or ready to run without a CPU.
        is_waiting: bool,
    },
    /// A counter went up by `amount`, which is put down to `stack`.
    Counted {
        task: Task,
        time: Nanos,
        metric: Name,
        amount: u64,
        stack: Vec<Frame>,
    },
    Reading(Reading),
    /// The track's name is `Thread WHAT [N] (S)`, and only the recorder knows the thread's number.
    ThreadReading {
        task: Task,
        what: &'static str,
        unit: &'static str,
        time: Nanos,
        value: f64,
    },
    /// The kernel dropped this many records because a ring was full.
    Lost(u64),
    Note(&'static str),
}
