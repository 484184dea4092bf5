//! The starts of CUPTI's activity records. From CUDA 12.0 to 13.5, releases have only added to their ends.

use bytemuck::{Pod, Zeroable};

pub const COPY: u32 = 1;
pub const FILL: u32 = 2;
pub const KERNEL: u32 = 10;
pub const PEER_COPY: u32 = 22;

/// The kinds that we ask for, and how much of each is sent.
pub const KINDS: [(u32, usize); 4] = [
    (KERNEL, size_of::<Kernel>()),
    (COPY, size_of::<Transfer>()),
    (FILL, size_of::<Transfer>()),
    (PEER_COPY, size_of::<Transfer>()),
];

/// How they all start. The times are zero if the work had not ended.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    pub kind: u32,
    /// For a copy, a `CUpti_ActivityMemcpyKind`.
    pub direction: u8,
    unused: u8,
    /// For a kernel.
    pub registers: u16,
    /// For all but kernels.
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
}

impl Head {
    pub fn has_times(&self) -> bool {
        self.start != 0 && self.end >= self.start
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    pub device: u32,
    pub context: u32,
    pub stream: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Kernel {
    pub head: Head,
    completed: u64,
    pub place: Place,
    /// In blocks.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Static, then dynamic.
    pub shared_bytes: [u32; 2],
    pub local_bytes_per_thread: u32,
    local_bytes: u32,
    pub correlation: u32,
    grid_id: u64,
    /// The address of its symbol.
    pub name: u64,
}

/// A copy or a fill.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Transfer {
    pub head: Head,
    pub place: Place,
    rest: [u32; 5],
}

impl Transfer {
    pub fn correlation(&self) -> u32 {
        // Between peers, the two devices and contexts come first.
        self.rest[if self.head.kind == PEER_COPY { 4 } else { 0 }]
    }
}
