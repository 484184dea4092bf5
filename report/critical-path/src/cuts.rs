//! Where a recording stops, at a window's edge or because the program dies, waits are left that nothing has ended.
//! They lead to a thread that was still working.

use crate::dependencies::{Dependencies, History, Subject, Wait};
use crate::polls::Waiting;
use crate::releases::Release;
use crate::walk::Step;
use omnitrace_events::{Nanos, Role, Track};

/// What a thread was doing when its slices were cut.
#[derive(Clone, Copy)]
pub struct Cut {
    pub time: Nanos,
    pub previous_edge: Nanos,
    pub is_in_timed_work: bool,
    /// An index into its waits.
    pub wait: Option<usize>,
}

impl Wait {
    pub(crate) fn is_cut(&self) -> bool {
        self.is_for_ranks() || self.subject == Subject::AnyThread.hash()
    }

    fn is_for_ranks(&self) -> bool {
        self.subject == Subject::AnyRank.hash()
    }
}

impl History {
    /// Until when it could have held up `wait`, and whether it was in a timed function then.
    fn worked_until(&self, wait: Wait) -> Option<(Nanos, bool)> {
        // Each rank has its own windows, so its cut may be a little earlier or later.
        let cut = self.cuts.get(self.cuts.partition_point(|cut| cut.time <= wait.begin));
        let end = cut.map_or(self.last, |cut| cut.time).min(wait.end);
        let own_wait = cut.and_then(|cut| self.waits.get(cut.wait?)).filter(|own| own.begin < own.end);
        let (time, is_timed) = match (cut, own_wait) {
            // The walk goes on among that rank's threads.
            (_, Some(own)) if wait.is_for_ranks() && !own.is_for_ranks() && self.track.task().is_main_thread() => {
                (end, false)
            }
            (_, Some(own)) => (own.begin, false),
            (Some(cut), _) if cut.is_in_timed_work => (end, true),
            _ if self.own_samples.show_running(wait.begin, end) => (end, false),
            (Some(cut), _) => (cut.previous_edge, false),
            (None, _) => (self.last_work?, false),
        };
        Some((time.min(end), is_timed))
    }
}

impl Dependencies {
    /// The recording of a thread stops, while its innermost slice has this role.
    pub(crate) fn cut(&mut self, index: usize, (role, previous_edge): (Role, Nanos), time: Nanos) {
        let History { polls, ref waits, .. } = self.tracks[index];
        let (blocked, next_wait) = (Waiting::since(previous_edge), waits.len());
        let wait = match role {
            Role::Barrier | Role::Acquire | Role::AcquireMutex | Role::Join | Role::TaskWait => {
                Some((Subject::AnyThread, blocked))
            }
            Role::Mpi | Role::Probe => Some((Subject::AnyRank, blocked)),
            _ => polls.and_then(|polls| polls.at_cut(time)).map(|waiting| (Subject::AnyRank, waiting)),
        };
        let is_in_timed_work = role != Role::Life;
        self.tracks[index].cuts.push(Cut { time, previous_edge, is_in_timed_work, wait: wait.map(|_| next_wait) });
        self.tracks[index].polls = None;
        wait.into_iter().for_each(|(subject, waiting)| self.wait_from(subject, waiting, time, index, None));
    }

    pub(crate) fn still_working(&self, wait: Wait, waiter: Track) -> Option<Release> {
        let others = self.tracks.iter().enumerate().filter(|(_, other)| {
            let is_in_reach = (other.track.task().pid != waiter.task().pid) == wait.is_for_ranks();
            matches!(other.track, Track::Calls(_)) && other.track != waiter && other.first < wait.end && is_in_reach
        });
        let ((time, _), track) = others.filter_map(|(index, other)| Some((other.worked_until(wait)?, index))).max()?;
        (time > wait.begin).then_some(Release { subject: wait.subject, time, track: track as u32 })
    }

    /// What is left of the step without the times at which its process was not being recorded.
    pub(crate) fn without_pauses(&self, mut step: Step, steps: &mut Vec<Step>) {
        let (pid, until) = (step.track.task().pid, step.end);
        let first = self.pauses.partition_point(|&(of, _, end)| (of, end) <= (pid, step.begin));
        for &(_, begin, end) in self.pauses[first..].iter().take_while(|pause| (pause.0, pause.1) < (pid, until)) {
            steps.extend((step.begin < begin).then_some(Step { end: begin, ..step }));
            step.begin = step.begin.max(end);
        }
        steps.extend((step.begin < step.end).then_some(step));
    }
}
