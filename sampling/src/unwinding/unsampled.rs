//! The time for which a thread gives no samples: off the CPU, and in the kernel if neither perf nor a timer sees that.
//!
//! /proc tells how much there has been of each. Samples are made up for it, in the pauses between real ones.

use super::walk::Stack;
use omnitrace_events::{Frame, Nanos};
use omnitrace_log::Schedule;

/// /proc counts in hundredths of a second, and spreads a thread's time by its ticks, so less than this says little.
const LEAST_KERNEL_NS: u64 = 20_000_000;

/// A sample, real or made up.
pub struct WeightedSample {
    pub time: Nanos,
    pub stack: Stack,
    pub is_waiting: bool,
}

/// The frames that made-up samples end in.
#[derive(Clone, Copy)]
pub struct Markers {
    pub kernel: Frame,
    pub queued: Frame,
    /// Nothing tells who made a system call that has no sample. The samples around it need not be of the same function.
    pub unknown_caller: Frame,
}

#[derive(Default)]
pub struct Unsampled {
    /// Of the latest sample, real or not.
    latest: Nanos,
    latest_stack: Vec<Frame>,
    /// The thread's whole time in the kernel, and how much of that has no samples yet.
    kernel_ns: Option<u64>,
    unsampled_kernel_ns: u64,
    /// Whether the thread's own timer has given a sample of the kernel, and so will give the others.
    pub is_kernel_sampled: bool,
    unsampled_queued_ns: u64,
    /// A running thread's figures lag, so this can be below zero for a while.
    unsampled_blocked_ns: i64,
    schedule: Option<(Nanos, Schedule)>,
    /// Where it was last found blocked.
    pub blocked_at: Option<Stack>,
}

impl Unsampled {
    /// For a thread that started at `time`.
    pub fn starting(time: Nanos) -> Self {
        Self { latest: time, kernel_ns: Some(0), schedule: Some((time, Schedule::default())), ..Self::default() }
    }

    /// For a thread whose past is not part of the run.
    pub fn joining(time: Nanos) -> Self {
        Self { latest: time, ..Self::default() }
    }

    pub fn since_latest(&self, time: Nanos) -> u64 {
        time.since(self.latest)
    }

    /// Nothing is made up until a timer with that period would surely have given a sample.
    pub fn note_kernel_time(&mut self, kernel_ns: u64, period_ns: u64) {
        let before_ns = *self.kernel_ns.get_or_insert(kernel_ns);
        if !self.is_kernel_sampled && kernel_ns > LEAST_KERNEL_NS + 3 * period_ns {
            self.unsampled_kernel_ns += kernel_ns.saturating_sub(before_ns);
            self.kernel_ns = Some(kernel_ns);
        }
    }

    pub fn note_schedule(&mut self, time: Nanos, now: Schedule) {
        if let Some((then, before)) = self.schedule.replace((time, now)) {
            let Schedule { running_ns, queued_ns, .. } = now.since(before);
            self.unsampled_queued_ns += queued_ns;
            self.unsampled_blocked_ns += time.since(then) as i64 - (running_ns + queued_ns) as i64;
        }
    }

    /// Returns the time of the sample before.
    pub fn note_sample(&mut self, time: Nanos, stack: &[Frame]) -> Nanos {
        stack.clone_into(&mut self.latest_stack);
        let latest = self.latest.max(time);
        std::mem::replace(&mut self.latest, latest)
    }

    /// Makes up samples for kernel and queued time, as far as it fits before `until`. A thread was queued somewhere
    /// between its latest stack and the `next`, so the frames that both have are taken. Without `until`, all of it is used.
    pub fn fill(
        &mut self,
        until: Option<Nanos>,
        next: Option<&[Frame]>,
        period_ns: u64,
        markers: Markers,
    ) -> Vec<WeightedSample> {
        let mut samples = Vec::new();
        let is_shared = |(before, after): &(&Frame, &Frame)| before.function() == after.function();
        let shared = next
            .map_or(self.latest_stack.len(), |next| self.latest_stack.iter().zip(next).take_while(is_shared).count());
        for (unsampled_ns, callers, marker) in [
            (&mut self.unsampled_kernel_ns, &[markers.unknown_caller][..], markers.kernel),
            (&mut self.unsampled_queued_ns, &self.latest_stack[..shared], markers.queued),
        ] {
            while *unsampled_ns >= period_ns && until.is_none_or(|until| until.since(self.latest) > period_ns * 3 / 2) {
                *unsampled_ns -= period_ns;
                self.latest.0 += if until.is_some() { period_ns } else { 0 };
                samples.push(WeightedSample {
                    time: self.latest,
                    stack: Stack { frames: [callers, &[marker]].concat(), is_inferred: true },
                    is_waiting: marker == markers.queued,
                });
            }
        }
        samples
    }

    /// Makes up samples for blocked time with `blocked_at`, in samples that end at `time`.
    pub fn fill_blocked(&mut self, time: Nanos, period_ns: u64) -> Vec<WeightedSample> {
        let Some(stack) = &self.blocked_at else { return Vec::new() };
        let count = (self.unsampled_blocked_ns.max(0) as u64) / period_ns;
        self.unsampled_blocked_ns -= (count * period_ns) as i64;
        let sample = |back: u64| WeightedSample {
            time: Nanos(time.0.saturating_sub(back * period_ns)).max(self.latest),
            stack: Stack { frames: stack.frames.clone(), ..*stack },
            is_waiting: true,
        };
        let samples: Vec<_> = (0..count).rev().map(sample).collect();
        self.latest = samples.last().map_or(self.latest, |sample| sample.time);
        samples
    }
}
