//! Tells a thread that polls for a message as it waits from one that polls now and then as it works.

use crate::dependencies::{Dependencies, History, Subject};
use omnitrace_events::{Nanos, Role};

/// Polls that are this close on average leave no room for work.
const SPINNING_NS: u64 = 50_000;
/// Longer pauses between polls are not taken for naps.
const LONGEST_NAP_NS: u64 = 25_000_000;
/// The samples of at least and at most this long a time say whether a thread was running at its end.
const JUDGED_NS: [u64; 2] = [20_000_000, 100_000_000];

/// The polls since the last that found a message. The timeline has only some of those that failed.
#[derive(Clone, Copy)]
pub struct Series {
    /// Little timed work has come between the polls since then.
    idle_since: Nanos,
    counted_since: Nanos,
    /// It lacks the failures since the latest success, which the next one tells.
    count: u64,
    latest_end: Nanos,
    has_latest_failed: bool,
    /// Since `latest_end`.
    timed_ns: u64,
}

/// Since when a thread has been waiting.
#[derive(Clone, Copy)]
pub struct Waiting {
    pub surely: Nanos,
    /// Unless the samples find it running.
    pub perhaps: Nanos,
}

impl Waiting {
    pub fn since(time: Nanos) -> Self {
        Self { surely: time, perhaps: time }
    }
}

impl Series {
    pub fn starting(time: Nanos) -> Self {
        Self { idle_since: time, counted_since: time, count: 0, latest_end: time, has_latest_failed: true, timed_ns: 0 }
    }

    /// A slice that is no poll has ended. Of those between two polls, the outermost count.
    pub fn add_work(&mut self, begin: Nanos, end: Nanos, parent_begin: Option<Nanos>) {
        if begin >= self.latest_end && parent_begin.is_none_or(|parent| parent < self.latest_end) {
            self.timed_ns += end.since(begin);
        }
    }

    fn has_worked_until(&self, time: Nanos) -> bool {
        self.timed_ns > time.since(self.latest_end) / 2
    }

    /// `failures_before` is `None` if it failed itself. A success may be that of a send, or of an empty request.
    pub fn add_poll(&mut self, begin: Nanos, end: Nanos, failures_before: Option<u64>) -> Waiting {
        // No poll after a success is left out, so this gap is a true one.
        let gap_ns = if self.has_latest_failed { 0 } else { begin.since(self.latest_end) };
        if gap_ns > SPINNING_NS {
            (self.counted_since, self.count) = (begin, 0);
        }
        if gap_ns > LONGEST_NAP_NS || self.has_worked_until(begin) {
            self.idle_since = begin;
        }
        (self.latest_end, self.has_latest_failed, self.timed_ns) = (end, failures_before.is_none(), 0);
        let Some(failures) = failures_before else { return Waiting::since(begin) };
        let earlier = self.count.saturating_add(failures);
        self.count = earlier.saturating_add(1);
        let spacing_ns = begin.since(self.counted_since) / earlier.max(1);
        self.idle_since = if spacing_ns > LONGEST_NAP_NS { begin } else { self.idle_since };
        Waiting { surely: if spacing_ns <= SPINNING_NS { self.counted_since } else { begin }, perhaps: self.idle_since }
    }

    /// If it is still going on when the recording stops.
    pub fn at_cut(&self, time: Nanos) -> Option<Waiting> {
        let goes_on = self.has_latest_failed && time.since(self.latest_end) <= LONGEST_NAP_NS;
        (goes_on && !self.has_worked_until(time)).then_some(Waiting { surely: time, perhaps: self.idle_since })
    }
}

/// The times and weights of the samples that found a thread running, and not in MPI.
#[derive(Default)]
pub struct OwnSamples(pub Vec<(Nanos, u64)>);

impl OwnSamples {
    /// Whether it ran for much of the last part of that time. The samples must have been sorted.
    pub fn show_running(&self, begin: Nanos, end: Nanos) -> bool {
        let judged_ns = end.since(begin).clamp(JUDGED_NS[0], JUDGED_NS[1]);
        let [first, after] =
            [Nanos(end.0.saturating_sub(judged_ns)), end].map(|edge| self.0.partition_point(|&(time, _)| time <= edge));
        self.0[first..after].iter().fold(0u64, |sum, &(_, weight_ns)| sum.saturating_add(weight_ns)) > judged_ns / 3
    }
}

/// A wait that began at `since`, unless the samples say otherwise. The rest are indices.
pub struct Doubt {
    since: Nanos,
    track: u32,
    wait: u32,
    /// The one that marks the wait's begin.
    release: Option<u32>,
}

impl Dependencies {
    /// `awaited` is released when the wait begins.
    pub(crate) fn wait_from(
        &mut self,
        subject: Subject,
        waiting: Waiting,
        end: Nanos,
        track: usize,
        awaited: Option<Subject>,
    ) {
        if waiting.perhaps < waiting.surely {
            let (wait, release) =
                (self.tracks[track].waits.len() as u32, awaited.map(|_| self.releases.all.len() as u32));
            self.doubts.push(Doubt { since: waiting.perhaps, track: track as u32, wait, release });
        }
        self.wait(subject.hash(), waiting.surely, end, track);
        awaited.into_iter().for_each(|awaited| self.release(awaited.hash(), waiting.surely, track));
    }

    pub(crate) fn settle_polls(&mut self) {
        for index in 0..self.tracks.len() {
            let history = &mut self.tracks[index];
            history.own_samples.0.sort_unstable();
            // A main thread that polls outside any slice has no unfinished one.
            let (last, previous_edge) = (history.last, history.previous_edge);
            if history.track.task().is_main_thread() && history.polls.is_some_and(|polls| polls.at_cut(last).is_some())
            {
                self.cut(index, (Role::Life, previous_edge), last);
            }
        }
        for Doubt { since, track, wait, release } in std::mem::take(&mut self.doubts) {
            let History { waits, own_samples, .. } = &mut self.tracks[track as usize];
            let wait = &mut waits[wait as usize];
            if !own_samples.show_running(since, wait.end) {
                wait.begin = since;
                release.into_iter().for_each(|release| self.releases.all[release as usize].time = since);
            }
        }
    }
}
