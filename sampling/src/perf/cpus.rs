//! The CPUs that need rings.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that this thread may run on now.
pub fn own_cpus() -> Vec<u32> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu as u32).collect()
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
