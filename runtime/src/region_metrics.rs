//! What a probe measures besides the time.

use crate::buffer::nanoseconds;
use crate::x86_64::probe::thread_state;
use crate::x86_64::system_calls::{process_usage, thread_usage};
use core::cell::Cell;
use omnitrace_events::RegionMetric;
use omnitrace_events::plan::PAGE;
use rustix::fs::{Mode, OFlags, open};
use rustix::time::ClockId;

/// One thread's part in a size that the kernel knows only for the whole process.
pub struct MemoryShare {
    /// When the thread last looked: the size, and its own and the process's page faults and CPU time.
    seen: Cell<(u64, [[u64; 2]; 2])>,
    own_bytes: Cell<u64>,
}

impl MemoryShare {
    /// Threads share growth by their page faults, and shrinking by their CPU time. Returns this thread's part so far.
    fn follow(&self, bytes: u64) -> u64 {
        let faults = [thread_usage(), process_usage()].map(|usage| usage.minor_faults + usage.major_faults);
        let cpu_ns = [ClockId::ThreadCPUTime, ClockId::ProcessCPUTime].map(nanoseconds);
        let (bytes_before, before) = self.seen.replace((bytes, [faults, cpu_ns]));
        let (now, before) = if bytes > bytes_before { (faults, before[0]) } else { (cpu_ns, before[1]) };
        let [own, all] = [0, 1].map(|index| now[index].saturating_sub(before[index]));
        let change = bytes.wrapping_sub(bytes_before) as i64 as f64;
        // The two clocks are not read at one moment, so a thread that did nearly all is taken to have done all.
        let share = if own >= all - all / 8 { 1.0 } else { own as f64 / all as f64 };
        self.own_bytes.update(|bytes| bytes.wrapping_add_signed((change * share) as i64));
        self.own_bytes.get()
    }
}

pub fn measure(metric: RegionMetric) -> u64 {
    match metric {
        RegionMetric::ProcessCpuTime => nanoseconds(ClockId::ProcessCPUTime),
        RegionMetric::ThreadCpuTime => nanoseconds(ClockId::ThreadCPUTime),
        RegionMetric::UserTime => thread_usage().user_ns,
        RegionMetric::SystemTime => thread_usage().system_ns,
        RegionMetric::PeakMemory => thread_state().memory_shares[0].follow(thread_usage().peak_bytes),
        RegionMetric::ResidentMemory => {
            thread_state().memory_shares[1].follow(resident_pages().unwrap_or(0) * PAGE as u64)
        }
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
