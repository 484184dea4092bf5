//! The hooks' configuration, which the recorder leaves in the arena's header.

use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::arena::Header;

/// What the user can turn on and off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    Mpi,
    OpenMp,
    Kokkos,
    KokkosDeepCopies,
    Threads,
    Joins,
    Barriers,
    ConditionWaits,
    MutexLocks,
    ReadWriteLocks,
    SpinLocks,
    /// Those of ITT, LIKWID and Caliper.
    Markers,
    StartMuted,
    /// With neither, it depends on whether the program both starts and stops the trace.
    StartUnmuted,
    ToRoctx,
    ToNvtx,
    ToIttTasks,
    ToIttFrames,
    ToLikwid,
    ToCaliper,
    ToTau,
    ToCrayPat,
    /// RCCL and NCCL.
    Collectives,
    Roctx,
    Cuda,
    CudaQueries,
    Nvtx,
    HipCalls,
    /// And barriers.
    HipKernels,
    /// And fills.
    HipCopies,
    HsaCalls,
    HsaKernels,
    WithRocprofiler,
    /// With neither, rocprofiler-sdk only stands in for hooks of an unknown version.
    WithoutRocprofiler,
    /// Without it, Python's calls are timed only where the program asks for that.
    PythonCalls,
}

impl Switch {
    const fn bit(self) -> u64 {
        1 << self as u32
    }
}

/// The switches that are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switches(u64);

impl Switches {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn load(header: &Header) -> Self {
        Self(header.switches.load(Relaxed))
    }

    pub fn store(self, header: &Header) {
        header.switches.store(self.0, Relaxed);
    }

    pub const fn with(self, switch: Switch) -> Self {
        Self(self.0 | switch.bit())
    }

    #[inline]
    pub const fn has(self, switch: Switch) -> bool {
        self.0 & switch.bit() != 0
    }

    #[inline]
    pub const fn has_any_of(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }
}

impl FromIterator<Switch> for Switches {
    fn from_iter<I: IntoIterator<Item = Switch>>(switches: I) -> Self {
        switches.into_iter().fold(Self::NONE, Self::with)
    }
}
