//! An event whose counts are put down to stacks. It may have to share the hardware with others.

use super::open::{self, Attributes, Event};
use omnitrace_log::SampleCause;
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

pub struct Counter {
    pub name: String,
    pub attributes: Attributes,
    /// For each thread that it was opened on, one on each CPU that can count it.
    pub events: Vec<Vec<Event>>,
    /// What one occurrence adds to the sum that has this name.
    weight: u64,
    /// Whether its samples are the run's stack samples, which come after a fixed number of occurrences.
    pub is_trigger: bool,
    /// What makes up for the time that other counters had the hardware.
    scale: f64,
}

impl Counter {
    pub fn new(name: &str, attributes: Attributes, weight: u64) -> Self {
        let is_trigger = attributes.0.freq() == 0;
        Self { name: name.to_owned(), attributes, events: Vec::new(), weight, is_trigger, scale: 1.0 }
    }

    pub fn update_scale(&mut self) {
        if self.attributes.0.type_ != PERF_TYPE_SOFTWARE {
            let times = |events: &Vec<Event>| events.iter().filter_map(|event| open::times(&event.0).ok()).collect();
            self.scale = scale(self.events.iter().map(times));
        }
    }

    /// For a sample, which tells by `read_period` after how many occurrences it came, unless that is fixed.
    pub fn cause(&self, read_period: impl FnOnce() -> Option<u64>) -> Option<SampleCause> {
        let period = if self.is_trigger { self.attributes.0.sample_period } else { read_period()? };
        let amount = (period as f64 * self.weight as f64 * self.scale) as u64;
        Some(SampleCause::Counter { name: self.name.clone().into(), amount, is_trigger: self.is_trigger })
    }
}

/// From each thread's [`open::times`] on each CPU. The time enabled is the same on all, as it counts wherever the
/// thread ran; the time running counts only on the event's own CPU, and only while it had the hardware.
fn scale(threads: impl Iterator<Item = Vec<[u64; 2]>>) -> f64 {
    let add = |(enabled, running): (u64, u64), cpus: Vec<[u64; 2]>| {
        (
            enabled + cpus.iter().map(|times| times[0]).max().unwrap_or(0),
            running + cpus.iter().map(|times| times[1]).sum::<u64>(),
        )
    };
    let (enabled, running) = threads.fold((0, 0), add);
    if running == 0 { 1.0 } else { (enabled as f64 / running as f64).max(1.0) }
}

#[test]
fn a_counter_that_had_the_hardware_for_half_of_the_time_counts_double() {
    assert_eq!(scale([vec![[100, 30], [100, 20]], vec![[60, 0], [60, 30]]].into_iter()), 2.0);
    assert_eq!(scale([vec![[100, 70], [100, 30]]].into_iter()), 1.0);
}
