//! Keeps the samples that were asked for.
//!
//! Two clocks can each have their own rate, window and threads. A running thread is sampled only once, at the highest
//! rate of all, so that no time counts twice. Here that is thinned to the highest rate among the clocks that want it.

use omnitrace_events::{Nanos, Sample, Task};
use omnitrace_settings::Numbers;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::time::Duration;

/// The samples that one way of sampling asks for.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Wish {
    /// `None` on overflow.
    pub period_ns: Option<u64>,
    pub includes_waiting: bool,
    pub threads: Numbers,
    pub delay: Duration,
    pub duration: Option<Duration>,
}

impl Wish {
    pub fn window(&self, start: Nanos) -> Range<Nanos> {
        let from = start.0.saturating_add(self.delay.as_nanos() as u64);
        Nanos(from)..Nanos(self.duration.map_or(u64::MAX, |duration| from.saturating_add(duration.as_nanos() as u64)))
    }
}

pub struct SampleFilter {
    wishes: Vec<Wish>,
    start: Nanos,
    /// The running and the waiting time that no kept sample stands for yet.
    unspent_ns: FxHashMap<Task, [u64; 2]>,
}

impl SampleFilter {
    pub fn new(wishes: Vec<Wish>, start: Nanos) -> Self {
        Self { wishes, start, unspent_ns: FxHashMap::default() }
    }

    /// Whether any way of sampling is on at that time.
    pub fn covers(&self, time: Nanos) -> bool {
        self.wishes.iter().any(|wish| wish.window(self.start).contains(&time))
    }

    /// `number` is that of the sample's thread. A sample that is kept may stand for more time than it did.
    pub fn keep<'a>(&mut self, sample: Sample<'a>, number: u32, is_waiting: bool) -> Option<Sample<'a>> {
        let wants_it = |wish: &&Wish| {
            (wish.includes_waiting || !is_waiting)
                && wish.threads.contains(number)
                && wish.window(self.start).contains(&sample.time)
        };
        let period_ns = self.wishes.iter().filter(wants_it).map(|wish| wish.period_ns.unwrap_or(0)).min()?;
        if period_ns <= sample.weight_ns {
            return Some(sample);
        }
        let unspent_ns = &mut self.unspent_ns.entry(sample.task).or_default()[usize::from(is_waiting)];
        *unspent_ns += sample.weight_ns;
        *unspent_ns = unspent_ns.checked_sub(period_ns)?;
        Some(Sample { weight_ns: period_ns, ..sample })
    }

    pub fn end_thread(&mut self, task: Task) {
        self.unspent_ns.remove(&task);
    }
}
