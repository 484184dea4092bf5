//! What a probe measures besides the time.

use crate::buffer::nanoseconds;
use crate::x86_64::system_calls::thread_usage;
use omnitrace_events::RegionMetric;
use omnitrace_events::plan::PAGE;
use rustix::fs::{Mode, OFlags, open};
use rustix::time::ClockId;

pub fn measure(metric: RegionMetric) -> u64 {
    match metric {
        RegionMetric::ProcessCpuTime => nanoseconds(ClockId::ProcessCPUTime),
        RegionMetric::ThreadCpuTime => nanoseconds(ClockId::ThreadCPUTime),
        RegionMetric::UserTime => thread_usage().user_ns,
        RegionMetric::SystemTime => thread_usage().system_ns,
        RegionMetric::PeakMemory => thread_usage().peak_bytes,
        RegionMetric::ResidentMemory => resident_pages().unwrap_or(0) * PAGE as u64,
        RegionMetric::PageFaults => {
            let usage = thread_usage();
            usage.minor_faults + usage.major_faults
        }
        RegionMetric::MinorFaults => thread_usage().minor_faults,
        RegionMetric::MajorFaults => thread_usage().major_faults,
        RegionMetric::ContextSwitches => thread_usage().context_switches,
    }
}

fn resident_pages() -> Option<u64> {
    let file = open(c"/proc/thread-self/statm", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut text = [0u8; 48];
    let len = rustix::io::read(file, &mut text).ok()?;
    core::str::from_utf8(&text[..len]).ok()?.split(' ').nth(1)?.parse().ok()
}
