//! What a name stands for, where an analysis has to know: a wait, the end of a wait, a GPU's work or a kind of counter.
//!
//! Whoever makes a name declares its role. The role is interned with the name, so it costs nothing for each slice.

macro_rules! roles {
    ($($(#[$comment:meta])* $role:ident = $code:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Role {
            $($(#[$comment])* $role = $code,)+
        }

        impl Role {
            pub const ALL: &[Self] = &[$(Self::$role,)+];
        }
    };
}

// Traces store the codes, so a code never changes its meaning.
roles! {
    /// Nothing is declared. A slice with this role is work, unless an arrow shows that it waited.
    Plain = 0,
    /// The slice is a thread's whole life, outside which the thread has nothing to do.
    Life = 1,
    /// The call waits for the last thread to arrive at its `object`, which may be used again and again.
    Barrier = 2,
    /// The call waits for a release of its `object`.
    Acquire = 3,
    /// Like `Acquire`, for a POSIX mutex. Those are only traced on request.
    AcquireMutex = 4,
    /// The call waits for the end of a thread, and its arrow says of which.
    Join = 5,
    /// The call waits for time to pass.
    Sleep = 6,
    /// The call releases its `object` when it begins.
    ReleaseAtBegin = 7,
    /// The slice holds its `object` until it ends.
    ReleaseAtEnd = 8,
    /// The slice is an OpenMP task.
    Task = 9,
    /// The slice waits for OpenMP tasks.
    TaskWait = 10,
    /// The call may wait for other ranks: a send for its receive, and a collective for its members.
    Mpi = 11,
    /// The call only starts a transfer or a collective, and waits for nobody.
    MpiStart = 12,
    /// The call waits for a message, whose arrow leads to a later call.
    Probe = 13,
    /// The call looks for such a message, and waits only by being repeated.
    ProbePoll = 14,
    /// The call completes the requests that need no waiting for.
    TestPoll = 15,
    /// The call waits for a GPU.
    GpuWait = 16,
    /// A GPU runs a kernel.
    GpuKernel = 17,
    /// A GPU copies memory.
    GpuCopy = 18,
    /// A GPU fills memory.
    GpuFill = 19,
    /// A GPU's queue waits for other work.
    GpuBarrier = 20,
    /// The name is that of a counter which is read at intervals in the background, whatever the program does.
    SampledCounter = 21,
    /// The sampled function is written in Python, and belongs to the user's program and not to a library.
    OwnPython = 22,
}

/// The functions of the C, C++ and Rust libraries that do nothing but sleep.
const SLEEPS: [&str; 11] = [
    "sleep",
    "usleep",
    "nanosleep",
    "clock_nanosleep",
    "thrd_sleep",
    "std::this_thread::sleep_for",
    "std::this_thread::sleep_until",
    "std::__1::this_thread::sleep_for",
    "std::__1::this_thread::sleep_until",
    "std::thread::sleep",
    "std::thread::sleep_until",
];

impl Role {
    /// The number that stands for this role in traces.
    pub const fn code(self) -> u32 {
        self as u32
    }

    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|role| role.code() == code)
    }

    /// The role of a function that has probes, by its demangled name.
    pub fn of_function(name: &str) -> Self {
        let without_arguments = name.split(['<', '(']).next().unwrap_or(name);
        let without_result = without_arguments.strip_prefix("void ").unwrap_or(without_arguments);
        if SLEEPS.contains(&without_result) { Self::Sleep } else { Self::Plain }
    }

    pub fn is_poll(self) -> bool {
        matches!(self, Self::ProbePoll | Self::TestPoll)
    }

    /// Whether a GPU does it by itself, without a kernel of the program's.
    pub fn is_built_in_gpu_operation(self) -> bool {
        matches!(self, Self::GpuCopy | Self::GpuFill | Self::GpuBarrier)
    }

    pub fn is_on_gpu(self) -> bool {
        self == Self::GpuKernel || self.is_built_in_gpu_operation()
    }
}

#[test]
fn only_the_libraries_own_functions_sleep() {
    for name in ["usleep", "std::this_thread::sleep_for<long, std::ratio<1l, 1000l> >", "std::thread::sleep"] {
        assert_eq!(Role::of_function(name), Role::Sleep, "{name}");
    }
    for name in ["count_sleepers", "sleep_stage", "Patient::sleep", "apply<usleep>"] {
        assert_eq!(Role::of_function(name), Role::Plain, "{name}");
    }
}
