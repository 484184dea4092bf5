//! Each process's use of CPU and memory, as counter tracks.

use omnitrace_events::{Name, Nanos, Reading, category};
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustc_hash::FxHashMap;
use std::time::Duration;

const TRACKS: [(&str, &str); 7] = [
    ("CPU Utilization (S)", "%"),
    ("CPU Memory Usage (S)", "MB"),
    ("CPU Peak Memory (S)", "MB"),
    ("CPU Virtual Memory Usage (S)", "MB"),
    ("CPU Page Faults (S)", ""),
    ("CPU User Time (S)", "sec"),
    ("CPU Kernel Time (S)", "sec"),
];

#[derive(Default)]
struct Watched {
    /// When it was last read, and its CPU time then.
    last: Option<(Nanos, Duration)>,
    values: [Option<f64>; TRACKS.len()],
}

pub struct Metrics {
    names: [Name; TRACKS.len()],
    watched: FxHashMap<u32, Watched>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { names: TRACKS.map(|(name, _)| Name::new(category::METRIC, name)), watched: FxHashMap::default() }
    }
}

/// To the nanosecond, where /proc counts in hundredths of a second.
fn cpu_time(pid: u32) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls only write through the pointers that they are given.
    let failed =
        unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) != 0 || libc::clock_gettime(clock, &mut time) != 0 };
    (!failed).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

impl Metrics {
    pub fn watch(&mut self, pid: u32) {
        self.watched.entry(pid).or_default();
    }

    pub fn count(&self) -> usize {
        self.watched.len()
    }

    /// Reports the values that have changed, and stops watching the processes that are gone.
    pub fn read(&mut self, mut report: impl FnMut(Reading)) {
        self.watched.retain(|&pid, watched| {
            let Some(values) = watched.read(pid) else { return false };
            for (index, value) in values.into_iter().enumerate() {
                if let Some(value) = value.filter(|&value| watched.values[index].replace(value) != Some(value)) {
                    report(Reading {
                        pid: Some(pid),
                        name: self.names[index],
                        unit: TRACKS[index].1,
                        time: crate::now(),
                        value,
                    });
                }
            }
            true
        });
    }
}

impl Watched {
    fn read(&mut self, pid: u32) -> Option<[Option<f64>; TRACKS.len()]> {
        let stat =
            Stat::from_file(format!("/proc/{pid}/stat")).ok().filter(|stat| stat.vsize > 0 || stat.num_threads > 1)?;
        let (now, used) = (crate::now(), cpu_time(pid)?);
        let busy = |(then, before): (Nanos, Duration)| {
            (100.0 * used.saturating_sub(before).as_nanos() as f64 / now.since(then).max(1) as f64).round()
        };
        let megabytes = |bytes: u64| (bytes as f64 / 1e4).round() / 100.0;
        let seconds = |ticks: u64| ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        let resident = megabytes(stat.rss * rustix::param::page_size() as u64);
        Some([
            self.last.replace((now, used)).map(busy),
            Some(resident),
            Some(self.values[2].unwrap_or(0.0).max(resident)),
            Some(megabytes(stat.vsize)),
            Some((stat.minflt + stat.majflt) as f64),
            Some(seconds(stat.utime)),
            Some(seconds(stat.stime)),
        ])
    }
}
