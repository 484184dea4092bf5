//! Counter tracks from /proc, /sys and the GPUs. Only the traced processes' own files are read, so the cost does
//! not grow with what else is on the machine.

mod devices;
mod machine;
mod process;

pub use devices::{DeviceMetrics, DeviceOptions};
pub use machine::Machine;
pub use process::{ProcessMetrics, ThreadMetrics};

use omnitrace_events::{Nanos, Owner, category};
use omnitrace_log::{CounterValue, Record};
use std::borrow::Cow;

/// The latest value of each of a group of tracks, so that only changes are reported.
struct Latest<const N: usize>([Option<f64>; N]);

impl<const N: usize> Default for Latest<N> {
    fn default() -> Self {
        Self([None; N])
    }
}

impl<const N: usize> Latest<N> {
    /// Each entry is a track's name, its unit, and its value if there is one.
    fn changes(
        &mut self,
        entries: [(&'static str, &'static str, Option<f64>); N],
    ) -> impl Iterator<Item = (&'static str, &'static str, f64)> {
        let change = |((name, unit, value), latest): ((_, _, Option<f64>), &mut Option<f64>)| {
            value.filter(|&value| latest.replace(value) != Some(value)).map(|value| (name, unit, value))
        };
        entries.into_iter().zip(&mut self.0).filter_map(change)
    }
}

fn reading(
    owner: Owner,
    time: Nanos,
    (name, unit, value): (impl Into<Cow<'static, str>>, &'static str, f64),
) -> Record {
    Record::Reading(CounterValue {
        owner,
        category: category::METRIC.into(),
        name: name.into(),
        unit: unit.into(),
        time,
        value,
    })
}

fn megabytes(bytes: u64) -> f64 {
    (bytes as f64 / 1e4).round() / 100.0
}

fn seconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e6
}
