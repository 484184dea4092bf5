//! The time for which a thread gives no samples: in the kernel, where we may not sample, and off the CPU.
//!
//! /proc tells how much there has been of each. That is *owed*, and is paid in made-up samples in the pauses between
//! real ones.

use crate::procfs::Schedule;
use crate::unwind::Stack;
use omnitrace_events::{Frame, Nanos};

/// A sample, real or made up.
pub struct Payment {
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
pub struct Ledger {
    /// Of the latest sample, real or not.
    latest: Nanos,
    latest_stack: Vec<Frame>,
    /// The thread's whole time in the kernel, and how much of that is still owed.
    kernel_ns: u64,
    owed_kernel_ns: u64,
    owed_queued_ns: u64,
    /// A running thread's figures lag, so this can be below zero for a while.
    owed_blocked_ns: i64,
    schedule: Option<(Nanos, Schedule)>,
    /// Where it was last found blocked, after how many turns.
    pub blocked_at: Option<(u64, Stack)>,
}

impl Ledger {
    /// For a thread that started at `time`.
    pub fn starting(time: Nanos) -> Self {
        Self { latest: time, schedule: Some((time, Schedule::default())), ..Self::default() }
    }

    /// For a thread of whose past nothing is owed.
    pub fn joining(time: Nanos, kernel_ns: u64) -> Self {
        Self { latest: time, kernel_ns, ..Self::default() }
    }

    pub fn since_latest(&self, time: Nanos) -> u64 {
        time.since(self.latest)
    }

    pub fn note_kernel_time(&mut self, kernel_ns: u64) {
        self.owed_kernel_ns += kernel_ns.saturating_sub(std::mem::replace(&mut self.kernel_ns, kernel_ns));
    }

    pub fn note_schedule(&mut self, time: Nanos, now: Schedule) {
        if let Some((then, before)) = self.schedule.replace((time, now)) {
            let [running_ns, queued_ns] =
                [now.running_ns.saturating_sub(before.running_ns), now.queued_ns.saturating_sub(before.queued_ns)];
            self.owed_queued_ns += queued_ns;
            self.owed_blocked_ns += time.since(then) as i64 - (running_ns + queued_ns) as i64;
        }
    }

    pub fn note_sample(&mut self, time: Nanos, stack: &[Frame]) {
        self.latest = self.latest.max(time);
        stack.clone_into(&mut self.latest_stack);
    }

    /// Pays for kernel and queued time, as far as it fits before `until`. The thread was somewhere between its latest
    /// stack and the `next`, so the frames that both have are taken. Without `until`, everything is paid.
    pub fn pay(
        &mut self,
        until: Option<Nanos>,
        next: Option<&[Frame]>,
        period_ns: u64,
        markers: Markers,
    ) -> Vec<Payment> {
        let mut payments = Vec::new();
        let is_shared = |(before, after): &(&Frame, &Frame)| before.function() == after.function();
        let shared = next
            .map_or(self.latest_stack.len(), |next| self.latest_stack.iter().zip(next).take_while(is_shared).count());
        for (owed_ns, marker) in
            [(&mut self.owed_kernel_ns, markers.kernel), (&mut self.owed_queued_ns, markers.queued)]
        {
            while *owed_ns >= period_ns && until.is_none_or(|until| until.since(self.latest) > period_ns * 3 / 2) {
                *owed_ns -= period_ns;
                self.latest.0 += if until.is_some() { period_ns } else { 0 };
                payments.push(Payment {
                    time: self.latest,
                    stack: Stack { frames: [&self.latest_stack[..shared], &[marker]].concat(), is_inferred: true },
                    is_waiting: marker == markers.queued,
                });
            }
        }
        payments
    }

    /// Pays for blocked time with `blocked_at`, in samples that end at `time`.
    pub fn pay_blocked(&mut self, time: Nanos, period_ns: u64) -> Vec<Payment> {
        let Some((_, stack)) = &self.blocked_at else { return Vec::new() };
        let count = (self.owed_blocked_ns.max(0) as u64) / period_ns;
        self.owed_blocked_ns -= (count * period_ns) as i64;
        let payment = |back: u64| Payment {
            time: Nanos(time.0.saturating_sub(back * period_ns)).max(self.latest),
            stack: Stack { frames: stack.frames.clone(), ..*stack },
            is_waiting: true,
        };
        let payments: Vec<_> = (0..count).rev().map(payment).collect();
        self.latest = payments.last().map_or(self.latest, |payment| payment.time);
        payments
    }
}
