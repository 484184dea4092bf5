//! OpenMP, from LLVM's tool interface and from the entry points of GCC's libgomp alike.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
mod names;
#[cfg(feature = "std")]
mod nesting;
#[cfg(feature = "std")]
mod untraceable;
#[cfg(feature = "std")]
pub use untraceable::note_on_untraceable_runtime;
#[cfg(feature = "std")]
pub(crate) use {
    decoder::OpenMpDecoder,
    names::Names,
    nesting::{Nesting, SharedRegionEnds, bytes_moved, ends_region, site},
};

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::record::Record;

macro_rules! constructs {
    ($($(#[$comment:meta])* $construct:ident $title:literal,)+) => {
        /// A message's operation. The payload of a begin, if it has one, is an address in the construct's code.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Construct {
            $($(#[$comment])* $construct,)+
        }

        impl Construct {
            /// Each with the start of its slices' names.
            pub const ALL: &[(Self, &str)] = &[$((Self::$construct, $title),)+];
        }
    };
}

constructs! {
    /// The value is the region's number. Its end also ends the thread's share.
    Parallel "omp parallel",
    Teams "omp teams",
    /// One thread's part in the region with that number. A worker ends it when it next wakes, with the region's time.
    Share "omp implicit task",
    /// Worksharing also ends at the next barrier or worksharing, as GCC's code does not always tell.
    Loop "omp for",
    Sections "omp sections",
    Single "omp single",
    Workshare "omp workshare",
    /// The value is the number that all its tasks have, or zero if their creation is told.
    Taskloop "omp taskloop",
    /// It has no end. The value is the task's number.
    CreateTask "omp create task",
    /// A begin whose payload is a [`TaskSwitch`] may be a return to that task, or with zero to the thread's share.
    Task "omp task",
    Barrier "omp barrier",
    Taskwait "omp taskwait",
    Taskgroup "omp taskgroup wait",
    /// From here to `Ordered`, the value is the lock's address, or zero where the runtime does not show it.
    SetLock "omp set lock",
    /// It has no end.
    UnsetLock "omp unset lock",
    /// The begin of what it waits for ends it.
    CriticalWait "omp critical wait",
    OrderedWait "omp ordered wait",
    Critical "omp critical",
    Ordered "omp ordered",
    /// From here to `TargetUpdate`, the value is the device's number as an `i32`.
    Target "omp target",
    TargetEnterData "omp target enter data",
    TargetExitData "omp target exit data",
    TargetUpdate "omp target update",
    TargetSubmit "omp target submit",
    /// From here on, the value is a number of bytes.
    TargetAllocate "omp target alloc",
    TargetToDevice "omp target copy to device",
    TargetFromDevice "omp target copy from device",
    TargetDelete "omp target delete",
}

/// LLVM's runtime reports the start of a task and the return from an untied one in the same way.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct TaskSwitch {
    /// An address in the code that created the next task.
    pub site: u64,
    /// The number of the task that was running, and [`Self::HAS_STARTED`] if the next has run before.
    pub prior: u64,
}

impl TaskSwitch {
    pub const HAS_STARTED: u64 = 1 << 48;
}

pub const REMEMBERED_REGIONS: usize = 1 << 16;

/// When the latest regions ended, in [`REMEMBERED_REGIONS`] entries. Above the low bits of the time, an entry has enough
/// of the region's number to tell that it was not overwritten.
pub struct RegionEnds<Entries>(pub Entries);

impl<Entries: AsRef<[AtomicU64]>> RegionEnds<Entries> {
    const TIME_MASK: u64 = (1 << Record::TICK_BITS) - 1;

    #[inline(always)]
    fn entry(&self, region: u64) -> (&AtomicU64, u64) {
        let count = REMEMBERED_REGIONS as u64;
        (&self.0.as_ref()[(region % count) as usize], (region / count + 1) << Record::TICK_BITS)
    }

    #[inline(always)]
    pub fn set(&self, region: u64, time: u64) {
        let (entry, mark) = self.entry(region);
        entry.store(mark | time & Self::TIME_MASK, Relaxed);
    }

    /// Only the low [`Record::TICK_BITS`] bits mean anything.
    #[inline(always)]
    pub fn get(&self, region: u64) -> Option<u64> {
        let (entry, mark) = self.entry(region);
        Some(entry.load(Relaxed)).filter(|end| end & !Self::TIME_MASK == mark)
    }
}
