//! The kernel's clocks, in nanoseconds.

use omnitrace_events::Nanos;

fn read(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes the time.
    (unsafe { libc::clock_gettime(clock, &mut time) } == 0)
        .then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

pub fn now() -> Nanos {
    Nanos(read(libc::CLOCK_BOOTTIME).expect("Linux has had this clock since 2.6.39"))
}

/// How long it is until the time of day is next a multiple of `interval_ns`.
///
/// Ranks wait for each other, so a job loses the time that any one recorder takes from its rank's core. Recorders that
/// wake by this do so together, on every host, and the job loses that time only once.
pub fn until_shared_tick(interval_ns: u64) -> u64 {
    let (time, interval_ns) = (read(libc::CLOCK_REALTIME).unwrap_or(0), interval_ns.max(1));
    interval_ns - time % interval_ns
}

/// To the nanosecond, where /proc counts in hundredths of a second.
pub fn cpu_time_ns(pid: u32) -> Option<u64> {
    let mut clock = 0;
    // SAFETY: the call only writes the clock's id.
    (unsafe { libc::clock_getcpuclockid(pid as i32, &mut clock) } == 0).then(|| read(clock))?
}

/// That of the children that we have waited for, and of all that those have waited for.
pub fn children_cpu_time_ns() -> u64 {
    // SAFETY: zeroes are a valid `rusage`, and the call only writes it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000)
        .sum()
}

/// Reads two clocks at one moment, as nearly as can be.
pub fn read_together(first: impl Fn() -> u64, second: impl Fn() -> u64) -> (u64, u64) {
    let attempt = || {
        let (before, between, after) = (first(), second(), first());
        (after.wrapping_sub(before), (before.midpoint(after), between))
    };
    // An interrupt between the readings spoils one attempt, but hardly all.
    (0..4).map(|_| attempt()).min().expect("there are four").1
}

/// What turns the times in perf's records, which are `CLOCK_MONOTONIC` outside any time namespace, into those of [`now`].
pub(crate) fn perf_clock_offset_ns() -> i64 {
    let (ours, monotonic) = read_together(|| now().0, || read(libc::CLOCK_MONOTONIC).unwrap_or(0));
    ours as i64 - monotonic as i64 + namespace_offset_ns()
}

/// What our time namespace adds to `CLOCK_MONOTONIC`.
fn namespace_offset_ns() -> i64 {
    static OFFSET: std::sync::LazyLock<Option<i64>> = std::sync::LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
        let mut words = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
        Some(words.next()?.parse::<i64>().ok()? * 1_000_000_000 + words.next()?.parse::<i64>().ok()?)
    });
    OFFSET.unwrap_or(0)
}
