//! An event whose counts are put down to stacks. It may have to share the hardware with others.

use super::CpuEvent;
use super::open::{self, Attributes, Event};
use omnitrace_log::SampleCause;
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

pub struct Counter {
    name: String,
    pub attributes: Attributes,
    /// For each thread that it was opened on, one on each CPU.
    pub events: Vec<Vec<Event>>,
    /// What makes up for the time that other counters had the hardware.
    scale: f64,
}

impl Counter {
    pub fn new(event: &CpuEvent, attributes: Attributes) -> Self {
        Self { name: event.name.clone(), attributes, events: Vec::new(), scale: 1.0 }
    }

    pub fn update_scale(&mut self) {
        if self.attributes.0.type_ != PERF_TYPE_SOFTWARE {
            let times = |events: &Vec<Event>| events.iter().filter_map(|event| open::times(&event.0).ok()).collect();
            self.scale = scale(self.events.iter().map(times));
        }
    }

    /// For a sample that came after `period` occurrences.
    pub fn cause(&self, period: u64) -> SampleCause {
        SampleCause::Counter {
            name: self.name.clone().into(),
            amount: (period as f64 * self.scale) as u64,
            is_trigger: false,
        }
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
