//! HIP, HSA, and the work that they give AMD's GPUs. The runtimes' own hooks and rocprofiler-sdk send the same messages.
//!
//! A call that may give the GPU work has a correlation, a number that comes back in the [`Record`] of that work. What
//! a kernel was launched with is taken from its [`Packet`], and its registers from its [`Descriptor`].

pub mod hip_calls;
pub mod hsa_calls;

#[cfg(feature = "std")]
mod decoder;
#[cfg(feature = "std")]
mod devices;
#[cfg(feature = "std")]
mod hip_arguments;
#[cfg(feature = "std")]
mod kernels;
#[cfg(feature = "std")]
pub(crate) use decoder::RocmDecoder;

use bytemuck::{Pod, Zeroable};
use core::ffi::{CStr, c_char};
use omnitrace_events::message::Phase;

/// The operations below [`operation::HSA_CALL`] are HIP's calls, whose value is their correlation or zero, and whose
/// payload is their arguments. Each copy of HIP, and each of the SDK's tables, numbers its own, up to this many.
pub const CALLS_IN_TABLE: u16 = 1 << 11;
pub const COPIES_OF_HIP: usize = 4;

pub mod operation {
    /// Plus an index into [`super::hsa_calls::names`].
    pub const HSA_CALL: u16 = 1 << 14;
    /// The handing of packets to a queue. The value is the correlation.
    pub const DISPATCH: u16 = 1 << 15;
    /// The payload is the name of the HIP call in the value's low 16 bits, above which are [`super::call_flag`]s.
    pub const CALL_NAME: u16 = DISPATCH + 1;
    /// The payload is the symbol of the kernel that calls know by the value.
    pub const FUNCTION_NAME: u16 = DISPATCH + 2;
    /// The payload is an [`super::Agent`], and the value its place among HSA's GPUs.
    pub const AGENT: u16 = DISPATCH + 3;
    /// The payload is the list by which HIP chooses among them.
    pub const VISIBLE_DEVICES: u16 = DISPATCH + 4;
    /// The value is a kernel's object, and the payload its [`super::Descriptor`] and its symbol.
    pub const KERNEL: u16 = DISPATCH + 5;
    /// The value is the SDK's id for the kernel whose object is the payload.
    pub const KERNEL_ID: u16 = DISPATCH + 6;
    /// Those that say what a number stands for.
    pub const DEFINITIONS: core::ops::RangeInclusive<u16> = CALL_NAME..=KERNEL_ID;
    /// It belongs to the call that the thread is in, or else to the correlation in the value.
    pub const PACKET: u16 = DISPATCH + 7;
    /// The payload is the symbol of the kernel in the thread's next record.
    pub const RECORD_NAME: u16 = DISPATCH + 8;
    /// A record whose kind is one of HIP's commands, and whose subject is its bytes. The value is the correlation.
    pub const HIP_RECORD: u16 = DISPATCH + 9;
    /// The same for a kernel, whose subject is as in its packet.
    pub const DISPATCH_RECORD: u16 = DISPATCH + 10;
    /// The same for a copy, whose kind is the SDK's direction.
    pub const COPY_RECORD: u16 = DISPATCH + 11;
}

pub mod call_flag {
    /// Its arguments are laid out as the SDK has them.
    pub const FROM_SDK: u64 = 1 << 16;
    /// It gets no slice, and is only sent for its correlation.
    pub const HIDDEN: u64 = 1 << 17;
}

/// Some of HIP's commands, which have OpenCL's numbers.
pub mod command {
    pub const KERNEL: u32 = 0x11f0;
    pub const GRAPH_KERNEL: u32 = 0x11f1;
    pub const MARKER: u32 = 0x11fe;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Agent {
    /// HSA's number for it, which counts only the nodes that the process may use.
    pub node: u32,
    /// Where it is on the PCI bus.
    pub domain: u32,
    pub location: u32,
    /// Such as `gfx90a`. Both texts end with a zero.
    pub processor: [u8; 64],
    pub uuid: [u8; 64],
}

/// The bytes from [`Descriptor::OFFSET`] on of a kernel's descriptor.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Descriptor {
    pub resources_3: u32,
    pub resources_1: u32,
    pub resources_2: u32,
    pub properties: u32,
}

impl Descriptor {
    pub const OFFSET: usize = 44;
}

/// The start of `hsa_kernel_dispatch_packet_t`.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Packet {
    pub header: u16,
    pub setup: u16,
    pub workgroup: [u16; 3],
    /// HSA reserves these bits. In a message about one of HIP's packets, they are the lowest of its queue's id.
    pub queue: u16,
    pub grid: [u32; 3],
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
    /// The kernel's object, or the SDK's id for it.
    pub kernel: u64,
}

/// Work that has ended.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Record {
    pub begin_ns: u64,
    pub end_ns: u64,
    pub queue: u64,
    pub subject: u64,
    pub node: u32,
    pub kind: u32,
}

/// The file of the SDK's back end, which lies beside the runtime.
pub const SDK_TOOL_FILE: &str = "libomnitrace-rocprofiler.so";
/// Its `AtomicPtr<SdkHost>`.
pub const SDK_HOST_SYMBOL: &CStr = c"omnitrace_rocprofiler_host";

/// What the runtime does for that back end. The two are built together, so they agree on Rust's layouts.
pub struct SdkHost {
    pub send: fn(Phase, u16, u64, &[u8]),
    /// Takes a HIP call's operation, its name, its correlation and its arguments. Says whether to send its end.
    pub begin_call: unsafe fn(u16, &dyn Fn() -> *const c_char, u64, *const u8) -> bool,
    pub is_on: fn(crate::Switch) -> bool,
    pub is_paused: fn() -> bool,
    pub note: fn(omnitrace_events::NoteKind, &str),
}
