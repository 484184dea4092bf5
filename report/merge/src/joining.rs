//! The rank files' events as one stream: one rank after the other, named, on one clock, and with ids of their own.

use crate::clocks::Correction;
use crate::ids::Ids;
use crate::notes::{Notes, describe_ranges};
use crate::run::{Job, RankFile};
use crate::survey::Timing;
use omnitrace_events::{
    Edge, Event, Name, Nanos, Note, NoteKind, Origin, Owner, PeerTraffic, Reading, RunningTotals, RunningTraffic,
    Sample, Sink, Task,
};
use omnitrace_perfetto::{Ending, Scope, read};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::RangeInclusive;

/// One of a host's machine-wide counters, which each of its ranks has recorded.
struct HostCounter {
    name: Name,
    /// The time for which earlier ranks have given its values.
    covered: RangeInclusive<Nanos>,
    /// The same with the present rank.
    covering: RangeInclusive<Nanos>,
}

/// What lasts from one rank to the next.
#[derive(Default)]
struct Joint {
    ids: Ids,
    notes: Notes,
    host_counters: FxHashMap<Name, FxHashMap<Name, HostCounter>>,
    edges: Vec<Edge>,
    latest: Nanos,
}

/// The filter for one file.
struct RankFilter<'a> {
    joint: &'a mut Joint,
    sink: &'a mut dyn Sink,
    rank: u32,
    host: Name,
    /// What goes before its processes' names.
    label: String,
    /// `None` if the times stay as they are.
    correction: Option<&'a Correction>,
    /// The instalments of a long run would make up most of the merged file.
    totals: RunningTotals,
    traffic: RunningTraffic,
    /// Those that have not ended, as in a file that is cut off.
    threads: BTreeSet<Task>,
    processes: BTreeSet<u32>,
}

impl RankFilter<'_> {
    fn time(&mut self, time: Nanos) -> Nanos {
        let time = self.correction.map_or(time, |correction| correction.apply(time));
        self.joint.latest = self.joint.latest.max(time);
        time
    }

    fn machine_reading(&mut self, reading: Reading) {
        let Reading { name, time, .. } = reading;
        let counter = self.joint.host_counters.entry(self.host).or_default().entry(name).or_insert_with(|| {
            let text = format!("{} on {}", name.text(), self.host.text());
            let name = Name::with_role(name.category(), &text, name.role());
            HostCounter { name, covered: Nanos(u64::MAX)..=Nanos(0), covering: time..=time }
        });
        if !counter.covered.contains(&time) {
            counter.covering = time.min(*counter.covering.start())..=time.max(*counter.covering.end());
            self.sink.accept(Event::Reading(Reading { name: counter.name, ..reading }));
        }
    }

    fn finish(self) {
        self.sink.accept(Event::Totals(self.totals.as_slice()));
        self.sink.accept(Event::Traffic(&self.traffic.to_vec()));
        self.threads.into_iter().for_each(|task| self.sink.accept(Event::ThreadEnd(task)));
        self.processes.into_iter().for_each(|pid| self.sink.accept(Event::ProcessEnd(pid)));
        for counter in self.joint.host_counters.entry(self.host).or_default().values_mut() {
            counter.covered = counter.covering.clone();
        }
        self.joint.ids.next_rank();
    }
}

impl Sink for RankFilter<'_> {
    fn accept(&mut self, event: Event<'_>) {
        let ids = &mut self.joint.ids;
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
                self.joint.edges.clear();
                self.joint.edges.extend(edges.iter().map(|&edge| Edge { time: correction.apply(edge.time), ..edge }));
                return self.sink.accept(Event::Slices { track, edges: &self.joint.edges, details });
            }
            Event::Sample(sample) => {
                Event::Sample(Sample { task: ids.task(sample.task), time: self.time(sample.time), ..sample })
            }
            Event::Reading(reading) => {
                let reading = Reading { owner: ids.owner(reading.owner), time: self.time(reading.time), ..reading };
                if reading.owner == Owner::Machine {
                    return self.machine_reading(reading);
                }
                Event::Reading(reading)
            }
            Event::Totals(totals) => {
                totals.iter().for_each(|total| self.totals.add(ids.task(total.task), total));
                return;
            }
            Event::Traffic(traffic) => {
                traffic.iter().for_each(|&peer| self.traffic.add(PeerTraffic { pid: ids.id(peer.pid), ..peer }));
                return;
            }
            Event::Throttled { name, time } => Event::Throttled { name, time: self.time(time) },
            Event::Note { time, note } => {
                let time = self.time(time);
                return self.joint.notes.add(note, time, self.rank);
            }
            // The job's stream has its own of the first two, and no file has the others.
            Event::Origin(_) | Event::End | Event::Flush | Event::Counted { .. } | Event::Measured { .. } => return,
        };
        self.sink.accept(event);
    }
}

impl Job {
    /// Each file's host. Of two that have one name but not one clock, the second is `NAME#2`.
    fn hosts(&self) -> Vec<Name> {
        let mut clocks_by_name = BTreeMap::<_, Vec<_>>::new();
        let host = |&RankFile { origin: Origin { host, clock, .. }, .. }: &RankFile| {
            let clocks = clocks_by_name.entry(host).or_default();
            let index = clocks.iter().position(|&known| known == clock).unwrap_or_else(|| {
                clocks.push(clock);
                clocks.len() - 1
            });
            let text = if index == 0 { host.to_owned() } else { format!("{host}#{}", index + 1) };
            Name::new(omnitrace_events::category::TEXT, &text)
        };
        self.files.iter().map(host).collect()
    }

    pub fn host_count(&self) -> usize {
        self.hosts().into_iter().collect::<FxHashSet<_>>().len()
    }

    fn missing_ranks(&self) -> Vec<RangeInclusive<u32>> {
        let numbers = || self.files.iter().map(|file| file.rank.number);
        let starts = [0].into_iter().chain(numbers().map(|number| number.saturating_add(1)));
        let gaps = starts.zip(numbers().chain([self.rank_count()])).filter(|(start, end)| start < end);
        gaps.map(|(start, end)| start..=end - 1).collect()
    }

    /// Whatever is missing from the files, or wrong with them, becomes a note. Only then is the ending not whole.
    pub fn read(&self, scope: Scope, sink: &mut dyn Sink) -> Ending {
        match scope {
            Scope::Profile => self.join(scope, &self.timing_by_wall_clocks(), sink),
            _ => self.join(scope, self.timing(), sink),
        }
    }

    fn join(&self, scope: Scope, timing: &Timing, sink: &mut dyn Sink) -> Ending {
        let (mut joint, mut ending, has_several_hosts) = (Joint::default(), Ending::Whole, self.host_count() > 1);
        let whole_job = Origin { rank: None, ..self.files[0].origin };
        sink.accept(Event::Origin(whole_job));
        for (index, (RankFile { path, rank, .. }, host)) in self.files.iter().zip(self.hosts()).enumerate() {
            sink.accept(Event::Origin(Origin { host: host.text(), rank: Some(*rank), ..whole_job }));
            let place = if has_several_hosts { format!(" on {}", host.text()) } else { String::new() };
            let (rank, label) = (rank.number, format!("rank {}{place}", rank.number));
            let correction = Some(timing.correction(index)).filter(|correction| !correction.changes_nothing());
            let (totals, traffic, threads, processes) = Default::default();
            let mut filter = RankFilter {
                joint: &mut joint,
                sink,
                rank,
                host,
                label,
                correction,
                totals,
                traffic,
                threads,
                processes,
            };
            let outcome = File::open(path).map_err(Into::into).and_then(|file| read(file, scope, &mut filter));
            filter.finish();
            let fault = match outcome {
                Ok(Ending::Whole) => continue,
                Ok(Ending::CutOff) => Note::new(
                    NoteKind::CutOff,
                    "the recorder was killed or is still running, so the trace lacks its end.",
                ),
                Err(error) => Note::new(NoteKind::Lost, format!("the rest of {}, as {error:#}.", path.display())),
            };
            joint.notes.add(&fault, joint.latest, rank);
            ending = Ending::CutOff;
        }
        sink.accept(Event::Origin(whole_job));
        joint.notes.send(self.files.len(), sink);
        let missing = Some(self.missing_ranks()).filter(|missing| !missing.is_empty()).map(|missing| {
            Note::new(
                NoteKind::Missing,
                format!("{} of {} left no trace in this folder.", describe_ranges(missing), self.rank_count()),
            )
        });
        timing.notes.iter().chain(&missing).for_each(|note| sink.accept(Event::Note { time: joint.latest, note }));
        sink.accept(Event::End);
        ending
    }
}
