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
    PageFaults,
    MinorFaults,
    MajorFaults,
    ContextSwitches,
}

impl RegionMetric {
    pub const ALL: [Self; 10] = [
        Self::ProcessCpuTime,
        Self::ThreadCpuTime,
        Self::UserTime,
        Self::SystemTime,
        Self::PeakMemory,
        Self::ResidentMemory,
        Self::PageFaults,
        Self::MinorFaults,
        Self::MajorFaults,
        Self::ContextSwitches,
    ];

    /// Omnitrace's name for it, and its unit. A counter's differs from its event's, which the estimates go by.
    pub fn name(self) -> &'static str {
        match self {
            Self::ProcessCpuTime => "cpu_clock_ns",
            Self::ThreadCpuTime => "thread_cpu_clock_ns",
            Self::UserTime => "user_clock_ns",
            Self::SystemTime => "system_clock_ns",
            Self::PeakMemory => "peak_rss_bytes",
            Self::ResidentMemory => "page_rss_bytes",
            Self::PageFaults => "exact_page_faults",
            Self::MinorFaults => "exact_minor_faults",
            Self::MajorFaults => "exact_major_faults",
            Self::ContextSwitches => "exact_context_switches",
        }
    }

    /// Those whose bits are set.
    pub fn among(bits: u32) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |metric| bits & metric.bit() != 0)
    }

    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}
