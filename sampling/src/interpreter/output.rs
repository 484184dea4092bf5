//! Collects observations, and drops the samples that nobody asked for.

use crate::unsampled::Payment;
use crate::unwind::Stack;
use crate::{Observation, StackOptions};
use omnitrace_events::{Nanos, Task};

pub struct Output {
    pub observations: Vec<Observation>,
    pub options: StackOptions,
}

impl Output {
    pub fn is_wanted(&self, time: Nanos) -> bool {
        self.options.windows.iter().any(|window| window.contains(&time))
    }

    pub fn sample(&mut self, task: Task, payment: Payment, weight_ns: u64) {
        let Payment { time, stack: Stack { frames: stack, is_inferred }, is_waiting } = payment;
        if self.is_wanted(time) {
            self.observations.push(Observation::Sample { task, time, weight_ns, stack, is_inferred, is_waiting });
        }
    }

    pub fn payments(&mut self, task: Task, pay: impl FnOnce(u64) -> Vec<Payment>) {
        self.payments_each(self.options.period_ns, task, pay);
    }

    pub fn payments_each(&mut self, period_ns: Option<u64>, task: Task, pay: impl FnOnce(u64) -> Vec<Payment>) {
        if let Some(period_ns) = period_ns {
            pay(period_ns).into_iter().for_each(|payment| self.sample(task, payment, period_ns));
        }
    }
}
