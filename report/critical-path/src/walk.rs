//! Goes back from the end of the run, to whatever ended each wait.

use crate::dependencies::{Dependencies, History, Subject, Wait};
use crate::releases::Release;
use omnitrace_events::{Name, Nanos, Track};
use rustc_hash::FxHashMap;

/// GPU work that starts later than this after its launch and its queue's previous work was held up by another queue.
const START_LATENCY_NS: u64 = 100_000;

/// The category of the slice around each step.
pub const STEP: &str = "critical_path";

/// A stretch of the path on one track.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub track: Track,
    /// The rank or process, and the thread or queue.
    pub label: Name,
    pub begin: Nanos,
    pub end: Nanos,
}

impl Step {
    pub fn length_ns(&self) -> u64 {
        self.end.since(self.begin)
    }
}

pub struct Path {
    /// Each begins where the one before it ends, unless the recording was paused, and none is empty.
    pub steps: Vec<Step>,
    /// The run has threads whose waits for mutexes are not in the trace.
    pub lacks_locks: bool,
}

impl Dependencies {
    /// What the GPU work that starts at the wait's end had to wait for last.
    fn before_gpu_work(&self, wait: Wait, track: Track) -> Option<Release> {
        let Track::Lane { pid, name, .. } = track else { return None };
        let sent = self.releases.latest(Subject::FlowSent(wait.subject).hash(), Nanos(u64::MAX));
        let launch = sent.map(|sent| Release { time: sent.time.min(wait.end), ..sent });
        let own = launch
            .into_iter()
            .chain(self.releases.latest(Subject::Queue(pid, name).hash(), wait.end))
            .max_by_key(|release| release.time);
        let is_prompt = own.is_some_and(|own| wait.end.since(own.time) <= START_LATENCY_NS);
        let other = if is_prompt { None } else { self.releases.latest(Subject::Gpu(pid).hash(), wait.end) };
        other.into_iter().chain(own).max_by_key(|release| release.time)
    }

    /// `None` if the wait was over before it began, or what ended it is not in the trace.
    fn cause(&self, wait: Wait, track: Track) -> Option<Release> {
        match track {
            Track::Lane { .. } => self.before_gpu_work(wait, track),
            _ if wait.is_cut() => self.still_working(wait, track),
            _ => self.releases.latest(wait.subject, wait.end).filter(|&Release { time, .. }| time > wait.begin),
        }
    }

    /// The thread that finished last, and when. A process with slices of its own work is preferred to a launcher.
    fn finish(&self) -> Option<(usize, Nanos)> {
        let threads = || self.tracks.iter().enumerate().filter(|(_, history)| matches!(history.track, Track::Calls(_)));
        let mut processes = FxHashMap::<u32, (bool, Nanos)>::default();
        for (_, history) in threads() {
            let (is_working, end) = processes.entry(history.track.task().pid).or_default();
            let is_cut_at_work = history.cuts.iter().any(|cut| cut.is_in_timed_work && cut.wait.is_none());
            (*is_working, *end) =
                (*is_working || history.last_work.is_some() || is_cut_at_work, history.last.max(*end));
        }
        let (pid, (_, end)) = processes.into_iter().max_by_key(|&(pid, state)| (state, pid))?;
        // The other threads end with the process, unless they have outworked the main one.
        let own = threads().filter(|(_, history)| history.track.task().pid == pid);
        let worked_until = |history: &History| {
            if history.track.task().is_main_thread() { Some(history.last) } else { history.last_work }
        };
        Some((own.max_by_key(|(_, history)| worked_until(history))?.0, end))
    }

    pub fn walk(mut self) -> Path {
        self.complete();
        let mut steps: Vec<Step> = Vec::new();
        // No wait is looked at twice, so the walk ends even where times are equal.
        let mut unseen: Vec<_> = self.tracks.iter().map(|history| history.waits.len()).collect();
        let has_samples = self.tracks.iter().any(|history| history.running_ns > 0);
        let labels: Vec<_> = self.tracks.iter().map(|history| Name::new(STEP, &history.label)).collect();
        let (mut place, mut waiter) = (self.finish(), None);
        while let Some((index, end)) = place {
            let history = &self.tracks[index];
            let waits = &history.waits[..history.waits[..unseen[index]].partition_point(|wait| wait.end <= end)];
            unseen[index] = waits.len();
            // One call may wait for many things, and returns when the last has come.
            let found = waits.chunk_by(|a, b| a.end == b.end).rev().find_map(|together| {
                unseen[index] -= together.len();
                let causes = together.iter().filter_map(|&wait| Some((self.cause(wait, history.track)?, wait)));
                causes.max_by_key(|(release, _)| release.time)
            });
            let begin = found.map_or(history.first.min(end), |(release, _)| release.time);
            // What woke an idle thread is not in the trace, and most likely it was the one that then waited for it.
            // One that slept in timed functions is taken for idle only if it held that one up for next to no time.
            let is_idle = |since| {
                let is_brief = end.since(since) < end.since(begin) / 100;
                history.hardly_ran() && (history.last_work.is_none() || has_samples && is_brief)
            };
            let back = waiter.take().filter(|&(_, since)| begin < since && since <= end && is_idle(since));
            let begin = back.map_or(begin, |(_, since)| since);
            if back.is_some() {
                // The path has followed none of this thread's waits, and may come back to it sooner.
                unseen[index] = waits.len();
            }
            place = back.or(found.map(|(release, _)| (release.track as usize, release.time)));
            waiter = found.filter(|(_, wait)| back.is_none() && !wait.is_cut()).map(|(_, wait)| (index, wait.begin));
            match steps.last_mut() {
                Some(later) if later.track == history.track => later.begin = begin,
                _ if begin < end => steps.push(Step { track: history.track, label: labels[index], begin, end }),
                _ => {}
            }
        }
        steps.reverse();
        if !self.pauses.is_empty() {
            std::mem::take(&mut steps).into_iter().for_each(|step| self.without_pauses(step, &mut steps));
        }
        let has_threads = steps.iter().any(|step| matches!(step.track, Track::Calls(task) if !task.is_main_thread()));
        Path { steps, lacks_locks: has_threads && !self.has_locks }
    }
}
