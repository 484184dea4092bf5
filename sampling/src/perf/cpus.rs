//! The CPUs that need rings, and what kind each is.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::fs::read_to_string;
use std::sync::LazyLock;

/// The CPUs that the thread `tid` may run on now, or with 0 the calling one.
pub fn cpus_of(tid: u32) -> Vec<u32> {
    let allowed = sched_getaffinity(Pid::from_raw(tid as i32)).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u32).collect()
}

pub fn own_cpus() -> Vec<u32> {
    cpus_of(0)
}

/// From a file of the kernel's that says, say, `0-3,8`.
fn read_list(path: &str) -> Vec<u32> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    read_to_string(path).unwrap_or_default().trim().split(',').filter_map(range).flatten().collect()
}

/// Those of the whole machine, to which a process in another control group may get.
pub fn online_cpus() -> Vec<u32> {
    Some(read_list("/sys/devices/system/cpu/online")).filter(|cpus| !cpus.is_empty()).unwrap_or_else(reachable_cpus)
}

/// The type of the unit that has the CPU's counters, if the processor has several kinds of core.
pub fn hybrid_pmu_of(cpu: u32) -> Option<u32> {
    static UNITS: LazyLock<Vec<(u32, Vec<u32>)>> = LazyLock::new(|| {
        let unit = |name: &str| {
            let folder = format!("/sys/bus/event_source/devices/{name}");
            let kind = read_to_string(format!("{folder}/type")).ok()?.trim().parse().ok()?;
            Some((kind, read_list(&format!("{folder}/cpus"))))
        };
        ["cpu_core", "cpu_atom", "cpu_lowpower"].into_iter().filter_map(unit).collect()
    });
    UNITS.iter().find(|(_, cpus)| cpus.contains(&cpu)).map(|&(kind, _)| kind)
}

/// Those that the program could move itself to, as the kernel cuts a wish for all of them down to that.
pub fn reachable_cpus() -> Vec<u32> {
    let widen = || {
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        let _ = sched_setaffinity(None, &all);
        own_cpus()
    };
    std::thread::spawn(widen).join().expect("it does not panic")
}
