//! Adds slices and samples up into a call tree for each track, whose size is bounded.

mod gpu_usage;
mod nodes;
mod probe_cost;
mod sparse_names;
mod tally;
#[cfg(test)]
mod tests;
mod track;

use gpu_usage::GpuUsage;
use omnitrace_events::{
    Detail, Edge, Event, Fact, Frame, Name, Nanos, OmittedCalls, Sink, Task, Total, Track, Value, category, key,
};
use probe_cost::ProbeCost;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;
use track::TrackProfile;

/// The profiles by their track, and by what they add up if not time.
#[derive(Default)]
struct Tracks {
    profiles: FxHashMap<(Track, Option<Name>), TrackProfile>,
    metrics: Vec<Option<Name>>,
}

impl Tracks {
    fn changing(&mut self, track: Track, metric: Option<Name>) -> &mut TrackProfile {
        if !self.metrics.contains(&metric) {
            self.metrics.push(metric);
        }
        let new = || TrackProfile::new(matches!(track, Track::Samples(_)));
        let profile = self.profiles.entry((track, metric)).or_insert_with(new);
        profile.has_changed = true;
        profile
    }
}

#[derive(Default)]
pub struct Profiler {
    tracks: Tracks,
    gpus: GpuUsage,
    probe_cost: ProbeCost,
    of_ended_threads: Vec<Total>,
    /// Room for the edges that stand for a sample or for measurements, or that are without the probes' cost.
    edges: Vec<Edge>,
    /// Room for the bytes of a batch: a name, how many of its calls have some, and their sum.
    amounts: Vec<(Name, u64, u64)>,
}

impl Profiler {
    /// An empty one for other threads of the same recording.
    pub fn branch(&self) -> Self {
        let mut branch = Self::default();
        branch.probe_cost.nanoseconds = self.probe_cost.nanoseconds;
        branch
    }

    /// What has been added since the last call.
    pub fn take_totals(&mut self) -> Vec<Total> {
        let mut totals = self.take_totals_of_ended();
        for (&(track, metric), profile) in &mut self.tracks.profiles {
            profile.take_totals(track.task(), metric, &mut totals);
        }
        self.gpus.take_totals(&mut totals);
        totals
    }

    /// Only the part of that which is from threads and processes that have ended.
    pub fn take_totals_of_ended(&mut self) -> Vec<Total> {
        std::mem::take(&mut self.of_ended_threads)
    }

    fn add_slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        static BYTES: LazyLock<Name> = LazyLock::new(|| Name::new(category::METRIC, "bytes"));
        let (mut done, bytes_key, mut index) = (0, key!("bytes"), 0);
        self.gpus.add_edges(track, edges);
        let profile = self.tracks.changing(track, None);
        let edges = if self.probe_cost.nanoseconds > 0 && matches!(track, Track::Calls(_)) {
            self.probe_cost.take_out(&mut profile.net_clock, edges, &mut self.edges);
            &self.edges
        } else {
            edges
        };
        while let Some(&Detail { edge, fact }) = details.get(index) {
            let edge = edge as usize;
            match fact {
                Fact::Argument(key, Value::Unsigned(bytes)) if key == bytes_key => {
                    self.amounts.push((edges[edge].name, 1, bytes))
                }
                Fact::Resumed => {
                    profile.add_edges(&edges[std::mem::replace(&mut done, edge + 1)..done]);
                    profile.uncount_innermost();
                }
                Fact::Omitted(_) => {
                    let own = details[index..].iter().take_while(|detail| detail.edge as usize == edge).count();
                    let calls = OmittedCalls::of(&details[index..][..own]);
                    profile.add_edges(&edges[std::mem::replace(&mut done, edge + 1)..done]);
                    profile.stand_in_for(&calls);
                    self.amounts.extend((calls.bytes.0 > 0).then_some((
                        edges[edge].name,
                        calls.bytes.0,
                        calls.bytes.1,
                    )));
                    index += own - 1;
                }
                _ => {}
            }
            index += 1;
        }
        profile.add_edges(&edges[done..]);
        if !self.amounts.is_empty() {
            let profile = self.tracks.changing(track, Some(*BYTES));
            self.amounts.drain(..).for_each(|(name, calls, bytes)| profile.add_amount(name, calls, bytes));
        }
    }

    fn add_sample(&mut self, task: Task, metric: Option<Name>, stack: &[Frame], weight: u64) {
        self.tracks.changing(Track::Samples(task), metric).add_sample(stack, weight, &mut self.edges);
    }
}

impl Sink for Profiler {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Origin(origin) => self.probe_cost.nanoseconds = origin.probe_cost_ns,
            Event::Slices { track: Track::Samples(_), .. } => {}
            Event::Slices { track, edges, details } => self.add_slices(track, edges, details),
            Event::Measured { track, metric, edges, values } => {
                let by_value = edges.iter().zip(values).map(|(&edge, &value)| Edge { time: Nanos(value), ..edge });
                self.edges.clear();
                self.edges.extend(by_value);
                self.tracks.changing(track, Some(metric)).add_edges(&self.edges);
            }
            Event::Sample(sample) => {
                self.gpus.saw(sample.task.pid, sample.time..sample.time);
                self.add_sample(sample.task, None, sample.stack, sample.weight_ns);
            }
            Event::Counted { task, metric, amount, stack, .. } => self.add_sample(task, Some(metric), stack, amount),
            Event::Reading(reading) => {
                reading.owner.pid().into_iter().for_each(|pid| self.gpus.saw(pid, reading.time..reading.time))
            }
            Event::ThreadEnd(task) => {
                let Tracks { profiles, metrics } = &mut self.tracks;
                for key in metrics.iter().flat_map(|&metric| Track::of_thread(task).map(|track| (track, metric))) {
                    if let Some(mut profile) = profiles.remove(&key) {
                        profile.take_totals(task, key.1, &mut self.of_ended_threads);
                    }
                }
            }
            Event::ProcessEnd(pid) => {
                for ((track, metric), mut lane) in
                    self.tracks.profiles.extract_if(|(track, _), _| track.is_lane_of(pid))
                {
                    lane.take_totals(track.task(), metric, &mut self.of_ended_threads);
                }
                self.gpus.end_process(pid, &mut self.of_ended_threads);
            }
            _ => {}
        }
    }
}
