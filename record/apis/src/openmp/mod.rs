//! OpenMP, from LLVM's tool interface and from the entry points of GCC's libgomp alike.

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
mod names;
#[cfg(feature = "std")]
mod untraceable;
#[cfg(feature = "std")]
pub(crate) use decoder::OpenMpDecoder;
#[cfg(feature = "std")]
pub use untraceable::note_on_untraceable_runtime;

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
