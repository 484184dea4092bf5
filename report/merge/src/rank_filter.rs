//! Makes one rank's events fit for the job's stream: named, on the job's clock, and with ids of their own.

use crate::clocks::Correction;
use crate::held_events::ProfileSums;
use crate::ids::RankIds;
use omnitrace_events::{Edge, Event, Nanos, Note, NoteKind, PeerTraffic, Reading, Sample, Sink, Task};
use omnitrace_perfetto::Ending;
use std::collections::BTreeSet;
use std::path::Path;

pub struct RankFilter<'a> {
    sink: &'a mut dyn Sink,
    ids: RankIds<'a>,
    /// What goes before its processes' names.
    label: String,
    /// `None` if the times stay as they are.
    correction: Option<&'a Correction>,
    edges: Vec<Edge>,
    latest: Nanos,
    sums: ProfileSums,
    /// Those that have not ended, as in a file that is cut off.
    threads: BTreeSet<Task>,
    processes: BTreeSet<u32>,
}

/// How the reading of a rank's file went.
pub struct RankEnding {
    pub latest: Nanos,
    /// Unless the file was whole.
    pub fault: Option<Note>,
}

impl<'a> RankFilter<'a> {
    pub fn new(label: String, ids: RankIds<'a>, correction: &'a Correction, sink: &'a mut dyn Sink) -> Self {
        let correction = Some(correction).filter(|correction| !correction.changes_nothing());
        let (edges, latest, sums, threads, processes) = Default::default();
        Self { sink, ids, label, correction, edges, latest, sums, threads, processes }
    }

    fn time(&mut self, time: Nanos) -> Nanos {
        let time = self.correction.map_or(time, |correction| correction.apply(time));
        self.latest = self.latest.max(time);
        time
    }

    /// `outcome` is that of reading the file at `path`.
    pub fn finish(self, path: &Path, outcome: anyhow::Result<Ending>) -> RankEnding {
        self.sums.send(self.sink);
        self.threads.into_iter().for_each(|task| self.sink.accept(Event::ThreadEnd(task)));
        self.processes.into_iter().for_each(|pid| self.sink.accept(Event::ProcessEnd(pid)));
        let fault = match outcome {
            Ok(Ending::Whole) => None,
            Ok(Ending::CutOff) => Some(Note::new(
                NoteKind::CutOff,
                "the recorder was killed or is still running, so the trace lacks its end.",
            )),
            Err(error) => Some(Note::new(NoteKind::Lost, format!("the rest of {}, as {error:#}.", path.display()))),
        };
        RankEnding { latest: self.latest, fault }
    }
}

impl Sink for RankFilter<'_> {
    fn accept(&mut self, event: Event<'_>) {
        let ids = &mut self.ids;
        let event = match event {
            Event::Process { pid, parent, name } => {
                let (pid, parent, name) = (ids.id(pid), ids.id(parent), &format!("{}: {name}", self.label));
                self.processes.insert(pid);
                return self.sink.accept(Event::Process { pid, parent, name });
            }
            Event::Thread { task, number, name } => {
                let task = ids.task(task);
                self.threads.insert(task);
                Event::Thread { task, number, name }
            }
            Event::ThreadEnd(task) => {
                let task = ids.task(task);
                self.threads.remove(&task);
                Event::ThreadEnd(task)
            }
            Event::ProcessEnd(pid) => {
                let pid = ids.id(pid);
                self.processes.remove(&pid);
                Event::ProcessEnd(pid)
            }
            Event::Slices { track, edges, details } => {
                let track = ids.track(track);
                edges.last().map(|last| self.time(last.time));
                let Some(correction) = self.correction else {
                    return self.sink.accept(Event::Slices { track, edges, details });
                };
                self.edges.clear();
                self.edges.extend(edges.iter().map(|&edge| Edge { time: correction.apply(edge.time), ..edge }));
                return self.sink.accept(Event::Slices { track, edges: &self.edges, details });
            }
            Event::Sample(sample) => {
                Event::Sample(Sample { task: ids.task(sample.task), time: self.time(sample.time), ..sample })
            }
            Event::Reading(reading) => {
                Event::Reading(Reading { owner: ids.owner(reading.owner), time: self.time(reading.time), ..reading })
            }
            Event::Totals(totals) => {
                totals.iter().for_each(|total| self.sums.totals.add(ids.task(total.task), total));
                return;
            }
            Event::Traffic(traffic) => {
                traffic.iter().for_each(|&peer| self.sums.traffic.add(PeerTraffic { pid: ids.id(peer.pid), ..peer }));
                return;
            }
            Event::Throttled { name, time } => Event::Throttled { name, time: self.time(time) },
            Event::Note { time, note } => Event::Note { time: self.time(time), note },
            // The job's stream has its own of the first two, and no file has the others.
            Event::Origin(_) | Event::End | Event::Flush | Event::Counted { .. } | Event::Measured { .. } => return,
        };
        self.sink.accept(event);
    }
}
