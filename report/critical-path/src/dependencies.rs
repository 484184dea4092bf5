//! Collects each track's waits, and the moments on other tracks that may have ended them.

use crate::cuts::Cut;
use crate::polls::{Doubt, OwnSamples, Series, Waiting};
use crate::releases::{Release, Releases};
use omnitrace_events::{
    Detail, Edge, Event, Fact, Name, NameTable, Nanos, Role, Sink, Task, Track, Turn, Value, category, detailed, key,
};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// What a wait and its releases have in common.
#[derive(Clone, Copy, Hash)]
pub enum Subject {
    Flow(u64),
    /// The return of the call that began the flow.
    FlowSent(u64),
    /// The start of the call that received it.
    FlowAwaited(u64),
    Object(u32, u64),
    /// One passage of a barrier: the hash of its [`Subject::Object`], and a count.
    Passage(u64, u64),
    Collective(u64, u64),
    /// The send of any message that the process went on to receive.
    Messages(u32),
    /// These two are for a wait that was cut. They have no releases.
    AnyThread,
    AnyRank,
    Tasks(u32),
    Gpu(u32),
    Queue(u32, Name),
}

impl Subject {
    pub fn hash(self) -> u64 {
        FxBuildHasher.hash_one(self)
    }
}

#[derive(Clone, Copy)]
pub struct Wait {
    pub begin: Nanos,
    pub end: Nanos,
    /// The hash of a [`Subject`]. On a lane it is the flow itself, from the launch of the work that starts at `end`.
    pub subject: u64,
}

#[derive(Clone, Copy)]
struct Open {
    begin: Nanos,
    role: Role,
    /// Of its `object`, or of its collective.
    subject: Option<u64>,
    flow_out: Option<u64>,
}

pub struct History {
    pub track: Track,
    pub label: String,
    /// In the order of their ends.
    pub waits: Vec<Wait>,
    pub first: Nanos,
    pub last: Nanos,
    /// When a slice of its own work last ended by returning, if one has.
    pub last_work: Option<Nanos>,
    /// The time for which samples found it running.
    pub running_ns: u64,
    pub own_samples: OwnSamples,
    pub cuts: Vec<Cut>,
    open: Vec<Open>,
    pub previous_edge: Nanos,
    /// If the latest edges are unfinished ends: the first one's role, and the time of the edge before it.
    unfinished: Option<(Role, Nanos)>,
    pub polls: Option<Series>,
}

impl History {
    /// Programs keep threads that sit in some system call until they are told to end.
    pub fn hardly_ran(&self) -> bool {
        let is_helper = matches!(self.track, Track::Calls(task) if !task.is_main_thread());
        is_helper && self.running_ns < self.last.since(self.first) / 10
    }
}

/// A wait at a barrier, by its indices into the tracks and that track's waits.
struct Arrival {
    subject: u64,
    begin: Nanos,
    track: u32,
    index: u32,
}

#[derive(Default)]
pub struct Dependencies {
    pub(crate) tracks: Vec<History>,
    pub(crate) releases: Releases,
    pub(crate) has_locks: bool,
    /// A process, and from when to when it was not recorded.
    pub(crate) pauses: Vec<(u32, Nanos, Nanos)>,
    indices: FxHashMap<Track, u32>,
    arrivals: Vec<Arrival>,
    pub(crate) doubts: Vec<Doubt>,
    probing_processes: FxHashSet<u32>,
    /// One of those, and a flow that it has received.
    probed_flows: Vec<(u32, u64)>,
    roles: NameTable<Option<(Role, bool)>>,
    in_mpi: NameTable<Option<bool>>,
    rank: Option<u32>,
    process_names: FxHashMap<u32, String>,
    thread_names: FxHashMap<Task, String>,
}

fn number(details: &[Detail], wanted: Name) -> Option<u64> {
    details.iter().find_map(|detail| match detail.fact {
        Fact::Argument(key, Value::Unsigned(value) | Value::Pointer(value)) if key == wanted => Some(value),
        Fact::Argument(key, Value::Integer(value)) if key == wanted => Some(value as u64),
        _ => None,
    })
}

fn is_mpi_or_hook(function: &str) -> bool {
    ["MPI_", "PMPI_", "[omnitrace]"].iter().any(|start| function.starts_with(start))
}

impl Dependencies {
    fn label(&self, track: Track) -> String {
        let task = track.task();
        let process = match self.rank {
            Some(rank) => format!("rank {rank}"),
            None => format!("{} {}", self.process_names.get(&task.pid).map_or("process", |name| name), task.pid),
        };
        match (track, self.thread_names.get(&task)) {
            (Track::Lane { name, .. }, _) => format!("{process}, {}", name.text()),
            (_, Some(name)) if !task.is_main_thread() => format!("{process}, {name}"),
            _ => process,
        }
    }

    fn index(&mut self, track: Track, time: Nanos) -> usize {
        let index = *self.indices.entry(track).or_insert(self.tracks.len() as u32) as usize;
        if index == self.tracks.len() {
            let (label, waits, open) = Default::default();
            self.tracks.push(History {
                track,
                label,
                waits,
                first: time,
                last: time,
                last_work: None,
                running_ns: 0,
                own_samples: OwnSamples::default(),
                cuts: Vec::new(),
                open,
                previous_edge: Nanos(0),
                unfinished: None,
                polls: None,
            });
        }
        self.tracks[index].first = self.tracks[index].first.min(time);
        index
    }

    /// Names are known by the time that a rank ends.
    fn label_tracks(&mut self) {
        for (track, index) in std::mem::take(&mut self.indices) {
            self.tracks[index as usize].label = self.label(track);
        }
    }

    /// With whether it is the program's own work.
    fn role(&mut self, name: Name) -> (Role, bool) {
        *self
            .roles
            .entry(name)
            .get_or_insert_with(|| (name.role(), !["pthread", category::TRACER].contains(&name.category())))
    }

    pub(crate) fn release(&mut self, subject: u64, time: Nanos, track: usize) {
        self.releases.all.push(Release { subject, time, track: track as u32 });
    }

    pub(crate) fn wait(&mut self, subject: u64, begin: Nanos, end: Nanos, track: usize) {
        self.tracks[track].waits.push(Wait { begin, end, subject });
    }

    fn begin(&mut self, index: usize, edge: Edge, details: &[Detail]) {
        let pid = self.tracks[index].track.task().pid;
        let mut open = Open { begin: edge.time, role: self.role(edge.name).0, subject: None, flow_out: None };
        if !details.is_empty() {
            let collective = number(details, key!("communicator")).zip(number(details, key!("sequence")));
            let collective = collective.map(|(communicator, sequence)| Subject::Collective(communicator, sequence));
            let object = number(details, key!("object")).map(|object| Subject::Object(pid, object));
            open.subject = collective.or(object).map(Subject::hash);
            self.has_locks = self.has_locks || open.role == Role::AcquireMutex;
        }
        if let (Role::ReleaseAtBegin | Role::Mpi | Role::MpiStart, Some(subject)) = (open.role, open.subject) {
            self.release(subject, edge.time, index);
        }
        if open.role == Role::Task {
            // Those that it depends on are not in the trace, but it starts when the last of them ends.
            self.wait(Subject::Tasks(pid).hash(), self.tracks[index].previous_edge, edge.time, index);
        }
        for detail in details {
            let history = &self.tracks[index];
            // A thread that has nothing open is not working, however recently it ended a slice.
            let is_idle =
                history.open.iter().all(|open| open.role == Role::Life) && !history.track.task().is_main_thread();
            let idle_since = if is_idle { Nanos(0) } else { history.previous_edge };
            match detail.fact {
                Fact::FlowOut(flow) => {
                    self.release(Subject::Flow(flow).hash(), edge.time, index);
                    open.flow_out = Some(flow);
                }
                Fact::FlowIn(flow) => self.wait(Subject::Flow(flow).hash(), idle_since, edge.time, index),
                Fact::Resumed if history.unfinished.is_some() && history.open.is_empty() => {
                    self.pauses.push((pid, history.previous_edge, edge.time))
                }
                _ => {}
            }
        }
        self.tracks[index].open.push(open);
        self.tracks[index].unfinished = None;
    }

    fn end(&mut self, index: usize, Edge { time, turn, .. }: Edge, details: &[Detail]) {
        let Some(Open { begin, role, subject, flow_out }) = self.tracks[index].open.pop() else { return };
        let history = &mut self.tracks[index];
        let first = history.unfinished.filter(|_| history.previous_edge == time);
        history.unfinished = (turn == Turn::Unfinished).then(|| first.unwrap_or((role, history.previous_edge)));
        // Until its last inner slice ended, the thread was running tasks.
        let (pid, idle_since) = (history.track.task().pid, history.previous_edge);
        let (mut waiting, mut has_message) = (Waiting::since(begin), role == Role::Probe && turn == Turn::End);
        if role.is_poll() && turn == Turn::End {
            let has_found = number(details, key!("found")) != Some(0);
            let failures = has_found.then(|| number(details, key!("failed_polls_before")).unwrap_or(0));
            waiting = history.polls.get_or_insert(Series::starting(begin)).add_poll(begin, time, failures);
            has_message = has_found && role == Role::ProbePoll;
        } else if let Some(polls) = history.polls.as_mut().filter(|_| role != Role::Sleep && !role.is_poll()) {
            polls.add_work(begin, time, history.open.last().map(|parent| parent.begin));
        }
        if has_message {
            self.probing_processes.insert(pid);
            self.wait_from(Subject::Messages(pid), waiting, time, index, None);
        }
        for detail in details {
            match detail.fact {
                Fact::FlowOut(flow) => self.release(Subject::Flow(flow).hash(), time, index),
                Fact::FlowIn(flow) => {
                    self.wait_from(Subject::Flow(flow), waiting, time, index, Some(Subject::FlowAwaited(flow)));
                    self.probed_flows.extend(self.probing_processes.contains(&pid).then_some((pid, flow)));
                    has_message = true;
                }
                _ => {}
            }
        }
        if has_message && role.is_poll() {
            self.tracks[index].polls = None;
        }
        match (role, flow_out) {
            (Role::Mpi, Some(flow)) => self.wait(Subject::FlowAwaited(flow).hash(), begin, time, index),
            (Role::MpiStart, _) => {}
            (_, Some(flow)) => self.release(Subject::FlowSent(flow).hash(), time, index),
            _ => {}
        }
        match (role, subject) {
            (Role::Acquire | Role::AcquireMutex | Role::Mpi, Some(subject)) => self.wait(subject, begin, time, index),
            (Role::ReleaseAtEnd, Some(subject)) => self.release(subject, time, index),
            (Role::Barrier, Some(subject)) => {
                let (track, wait) = (index as u32, self.tracks[index].waits.len() as u32);
                self.arrivals.push(Arrival { subject, begin: idle_since, track, index: wait });
                self.wait(subject, idle_since, time, index);
            }
            (Role::Task, _) => self.release(Subject::Tasks(pid).hash(), time, index),
            (Role::TaskWait, _) => self.wait(Subject::Tasks(pid).hash(), idle_since, time, index),
            (Role::GpuWait, _) => self.wait(Subject::Gpu(pid).hash(), begin, time, index),
            _ => {}
        }
        // A throttled function is left unfinished too, but its callers go on.
        if let Some(innermost) = self.tracks[index].unfinished.filter(|_| self.tracks[index].open.is_empty()) {
            self.cut(index, innermost, time);
        }
    }

    fn add_calls(&mut self, index: usize, edges: &[Edge], details: &[Detail]) {
        for (edge, details) in detailed(edges, details) {
            if edge.turn == Turn::Begin {
                self.begin(index, edge, details)
            } else {
                self.end(index, edge, details)
            }
            let is_work = edge.turn == Turn::End && self.role(edge.name).1;
            let history = &mut self.tracks[index];
            (history.previous_edge, history.last) = (edge.time, history.last.max(edge.time));
            history.last_work = if is_work { Some(edge.time) } else { history.last_work };
        }
    }

    fn add_gpu_work(&mut self, index: usize, (pid, lane): (u32, Name), edges: &[Edge], details: &[Detail]) {
        for (edge, details) in detailed(edges, details) {
            if edge.turn == Turn::Begin {
                let launch = details
                    .iter()
                    .find_map(|detail| if let Fact::FlowIn(flow) = detail.fact { Some(flow) } else { None });
                self.wait(launch.unwrap_or(0), Nanos(0), edge.time, index);
            } else {
                self.release(Subject::Gpu(pid).hash(), edge.time, index);
                self.release(Subject::Queue(pid, lane).hash(), edge.time, index);
            }
        }
    }

    /// A passage of a barrier is over once its first thread has left, as none can before all have come.
    fn tell_passages_apart(&mut self) {
        self.arrivals.sort_unstable_by_key(|arrival| (arrival.subject, arrival.begin));
        let (mut passage, mut barrier, mut first_end) = (0, None, Nanos(0));
        for Arrival { track, index, .. } in std::mem::take(&mut self.arrivals) {
            let wait = self.tracks[track as usize].waits[index as usize];
            if barrier.replace(wait.subject) != Some(wait.subject) || wait.begin >= first_end {
                (passage, first_end) = (passage + 1, wait.end);
            }
            first_end = first_end.min(wait.end);
            let subject = Subject::Passage(wait.subject, passage).hash();
            self.tracks[track as usize].waits[index as usize].subject = subject;
            self.release(subject, wait.begin, track as usize);
        }
    }

    pub(crate) fn complete(&mut self) {
        self.label_tracks();
        self.tell_passages_apart();
        self.settle_polls();
        self.pauses.sort_unstable();
        self.pauses.dedup();
        self.releases.sort();
        let send = |&(pid, flow): &(u32, u64)| {
            let send = self.releases.latest(Subject::Flow(flow).hash(), Nanos(u64::MAX))?;
            Some(Release { subject: Subject::Messages(pid).hash(), ..send })
        };
        let sends: Vec<_> = self.probed_flows.iter().filter_map(send).collect();
        if !sends.is_empty() {
            self.releases.all.extend(sends);
            self.releases.sort();
        }
    }
}

impl Sink for Dependencies {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Origin(origin) => {
                self.label_tracks();
                self.rank = origin.rank.map(|rank| rank.number);
            }
            Event::Process { pid, name, .. } => _ = self.process_names.insert(pid, name.to_owned()),
            Event::Thread { task, name, .. } => _ = self.thread_names.insert(task, name.to_owned()),
            Event::Sample(sample) => {
                // A thread that waits has a frame in brackets on top, which says for what.
                let top = sample.stack.last().map(|frame| frame.function().text());
                let is_running = top.is_some_and(|top| !top.starts_with("[waiting"));
                let index = self.index(Track::Calls(sample.task), sample.time);
                let history = &mut self.tracks[index];
                history.running_ns += if is_running { sample.weight_ns } else { 0 };
                let mut is_in_mpi =
                    |name: Name| *self.in_mpi.entry(name).get_or_insert_with(|| is_mpi_or_hook(name.text()));
                if is_running && !sample.stack.iter().any(|frame| is_in_mpi(frame.function())) {
                    history.own_samples.0.push((sample.time, sample.weight_ns));
                }
            }
            Event::Slices { track, edges: edges @ [first, ..], details } => match track {
                Track::Calls(_) => {
                    let index = self.index(track, first.time);
                    self.add_calls(index, edges, details);
                }
                Track::Lane { pid, name, .. } if first.name.role().is_on_gpu() => {
                    let index = self.index(track, first.time);
                    self.add_gpu_work(index, (pid, name), edges, details);
                }
                // They show how long a main thread went on without any calls to time.
                Track::Samples(task) | Track::Regions(task) if task.is_main_thread() => {
                    let index = self.index(Track::Calls(task), first.time);
                    self.tracks[index].last = self.tracks[index].last.max(edges[edges.len() - 1].time);
                }
                _ => {}
            },
            _ => {}
        }
    }
}
