//! What a process and the recorder say to each other whenever the loader has mapped new files.
//!
//! One connection to an abstract `SOCK_SEQPACKET` socket carries, in order:
//!
//! 1. a [`Hello`]; if it says that the image is new, the recorder answers with an [`ArenaOffer`] and a descriptor,
//!    and gets an [`Outcome`];
//! 2. a [`Module`] for each new file, then [`Module::END`];
//! 3. for each file that gets probes, a [`PlanOffer`] and a descriptor, answered by an [`Outcome`].

use bytemuck::{Pod, Zeroable};

/// Its value is `PID:SOCKET:TOKEN`: the recorder's pid, its socket's name, and a secret in decimal.
pub const VARIABLE: &str = "OMNITRACE_RECORDER";

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Hello {
    pub token: u64,
    pub is_new_image: u32,
    /// Zero if the runtime could not hook the loader, and so will miss `dlopen`.
    pub sees_dlopen: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ArenaOffer {
    pub chunks: u32,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Module {
    /// Where its dynamic section is, which the recorder looks up in the process's mappings.
    pub dynamic: u64,
}

impl Module {
    pub const END: Self = Self { dynamic: 0 };
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PlanOffer {
    pub module: Module,
    pub bytes: u64,
    /// The id of the plan's first function. The tags in the offered code already count from it.
    pub first_id: u64,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Outcome(pub u32);

impl Outcome {
    pub const APPLIED: Self = Self(0);
    /// The code in memory is not the code that was planned for.
    pub const CODE_DIFFERS: Self = Self(1);
    /// No address range is free, or none within reach of the file's code.
    pub const NO_ROOM: Self = Self(2);
    /// The system does not let the process change or add code.
    pub const DENIED: Self = Self(3);
    /// The process has too many files open to receive the offered one.
    pub const NO_DESCRIPTOR: Self = Self(4);
}
