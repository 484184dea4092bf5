//! What belongs to no one process: the CPUs' frequencies, and network traffic, which the kernel counts by interface.

use super::{Latest, megabytes, reading};
use crate::{now, procfs};
use omnitrace_events::{Nanos, Owner};
use omnitrace_log::Record;

/// These files are slow to read, and slow to change.
const INTERVAL_NS: u64 = 200_000_000;
const INTERVAL_PER_CPU_NS: u64 = 4_000_000;

pub struct Machine {
    cpus: Vec<(u32, Latest<1>)>,
    due: Nanos,
    /// The bytes received and sent before the run.
    traffic_before: Option<[u64; 2]>,
    traffic: Latest<2>,
}

/// Over all interfaces, loopback included.
fn traffic() -> Option<[u64; 2]> {
    let table = std::fs::read_to_string("/proc/net/dev").ok()?;
    let column = |index: usize| {
        table
            .lines()
            .filter_map(|line| line.split_once(':')?.1.split_whitespace().nth(index)?.parse::<u64>().ok())
            .sum()
    };
    Some([column(0), column(8)])
}

/// Virtual machines have no `cpufreq`, but they have this.
fn megahertz_from_cpuinfo(cpuinfo: &str, cpu: u32) -> Option<f64> {
    let value = |block: &str, name: &str| {
        block.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().parse::<f64>().ok()
    };
    cpuinfo
        .split("\n\n")
        .find(|block| value(block, "processor") == Some(cpu.into()))
        .and_then(|block| value(block, "cpu MHz"))
}

impl Machine {
    pub fn new(cpus: &[u32]) -> Self {
        Self {
            cpus: cpus.iter().map(|&cpu| (cpu, Latest::default())).collect(),
            due: Nanos(0),
            traffic_before: None,
            traffic: Latest::default(),
        }
    }

    pub fn read(&mut self, is_last: bool, output: &mut Vec<Record>) {
        let time = now();
        if time < self.due && !is_last {
            return;
        }
        self.due = Nanos(time.0 + INTERVAL_NS.max(self.cpus.len() as u64 * INTERVAL_PER_CPU_NS));
        let cpuinfo = std::cell::LazyCell::new(|| std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
        for (cpu, latest) in self.cpus.iter_mut().filter(|_| !is_last) {
            let kilohertz = procfs::read(&format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq")).ok();
            let megahertz = kilohertz
                .and_then(|text| Some(text.trim().parse::<f64>().ok()? / 1000.0))
                .or_else(|| megahertz_from_cpuinfo(&cpuinfo, *cpu));
            let changes = latest.changes([("", "MHz", megahertz.map(f64::round))]);
            output.extend(changes.map(|(_, unit, value)| {
                reading(Owner::Machine, time, (format!("CPU Frequency [{cpu}] (S)"), unit, value))
            }));
        }
        let Some(total) = traffic() else { return };
        let before = *self.traffic_before.get_or_insert(total);
        let [received, sent] = [0, 1].map(|way| Some(megabytes(total[way].saturating_sub(before[way]))));
        let changes =
            self.traffic.changes([("Network Received (S)", "MB", received), ("Network Sent (S)", "MB", sent)]);
        output.extend(changes.map(|change| reading(Owner::Machine, time, change)));
    }
}
