//! What a probe can measure besides the time, if it is asked to.

/// Its number is the id in a [`crate::record::Tag::MEASURE`] record, and its bit in the arena's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionMetric {
    ProcessCpuTime,
    ThreadCpuTime,
    UserTime,
    SystemTime,
    PeakMemory,
    ResidentMemory,
}

impl RegionMetric {
    pub const ALL: [Self; 6] = [
        Self::ProcessCpuTime,
        Self::ThreadCpuTime,
        Self::UserTime,
        Self::SystemTime,
        Self::PeakMemory,
        Self::ResidentMemory,
    ];

    /// Omnitrace's name for it, and its unit.
    pub fn name(self) -> &'static str {
        ["cpu_clock_ns", "thread_cpu_clock_ns", "user_clock_ns", "system_clock_ns", "peak_rss_bytes", "page_rss_bytes"]
            [self as usize]
    }

    /// Those whose bits are set.
    pub fn among(bits: u32) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |metric| bits & metric.bit() != 0)
    }

    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}
