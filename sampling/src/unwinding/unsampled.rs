//! The time for which a thread gives no samples: in the kernel, where we may not sample, and off the CPU.
//!
//! /proc tells how much there has been of each. Samples are made up for it, in the pauses between real ones.

use super::walk::Stack;
use omnitrace_events::{Frame, Nanos};
use omnitrace_log::Schedule;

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
}

#[derive(Default)]
pub struct Unsampled {
    /// Of the latest sample, real or not.
    latest: Nanos,
    latest_stack: Vec<Frame>,
    /// The thread's whole time in the kernel, and how much of that has no samples yet.
    kernel_ns: Option<u64>,
    unsampled_kernel_ns: u64,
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

    pub fn note_kernel_time(&mut self, kernel_ns: u64) {
        self.unsampled_kernel_ns += kernel_ns.saturating_sub(self.kernel_ns.replace(kernel_ns).unwrap_or(kernel_ns));
    }

    pub fn note_schedule(&mut self, time: Nanos, now: Schedule) {
        if let Some((then, before)) = self.schedule.replace((time, now)) {
            let Schedule { running_ns, queued_ns, .. } = now.since(before);
            self.unsampled_queued_ns += queued_ns;
            self.unsampled_blocked_ns += time.since(then) as i64 - (running_ns + queued_ns) as i64;
        }
    }

    pub fn note_sample(&mut self, time: Nanos, stack: &[Frame]) {
        self.latest = self.latest.max(time);
        stack.clone_into(&mut self.latest_stack);
    }

    /// Makes up samples for kernel and queued time, as far as it fits before `until`. The thread was somewhere between its latest
    /// stack and the `next`, so the frames that both have are taken. Without `until`, all of it is used.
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
        for (unsampled_ns, marker) in
            [(&mut self.unsampled_kernel_ns, markers.kernel), (&mut self.unsampled_queued_ns, markers.queued)]
        {
            while *unsampled_ns >= period_ns && until.is_none_or(|until| until.since(self.latest) > period_ns * 3 / 2) {
                *unsampled_ns -= period_ns;
                self.latest.0 += if until.is_some() { period_ns } else { 0 };
                samples.push(WeightedSample {
                    time: self.latest,
                    stack: Stack { frames: [&self.latest_stack[..shared], &[marker]].concat(), is_inferred: true },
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
