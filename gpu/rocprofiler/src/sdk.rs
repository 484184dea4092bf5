//! The part of rocprofiler-sdk's interface that we use. Only [`Callback`] differs between versions 0 and 1; the other
//! structures have at most grown at their ends. Zero is success.

use core::ffi::{c_char, c_int};

pub mod kind {
    pub const HIP_RUNTIME: u32 = 5;
    pub const HIP_COMPILER: u32 = 6;
    pub const CODE_OBJECT: u32 = 10;
    pub const KERNEL_DISPATCH: u32 = 12;
    pub const MEMORY_COPY: u32 = 13;
}

pub const ENTER: u32 = 1;
pub const EXIT: u32 = 2;
pub const KERNEL_SYMBOL: u32 = 2;
pub const ENQUEUE: u32 = 1;
pub const COMPLETE: u32 = 2;

/// `rocprofiler_callback_tracing_record_t`. Version 1 adds one word to the correlation.
#[repr(C)]
pub struct Callback<const ADDED_WORDS: usize> {
    context: u64,
    thread: u64,
    pub correlation: u64,
    external_correlation: u64,
    added: [u64; ADDED_WORDS],
    pub kind: u32,
    pub operation: u32,
    pub phase: u32,
    pub payload: *const u8,
}

/// Where a call's payload has its arguments, after its size.
pub const ARGUMENTS_AT: usize = 8;

/// `rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t`
#[repr(C)]
pub struct KernelSymbol {
    size: u64,
    pub id: u64,
    code_object: u64,
    name: *const c_char,
    pub object: u64,
}

/// `rocprofiler_callback_tracing_kernel_dispatch_data_t`
#[repr(C)]
pub struct Dispatch {
    size: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    info_size: u64,
    pub agent: u64,
    pub queue: u64,
    pub kernel: u64,
    id: u64,
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
    pub workgroup: [u32; 3],
    pub grid: [u32; 3],
}

/// `rocprofiler_callback_tracing_memory_copy_data_t`
#[repr(C)]
pub struct MemoryCopy {
    size: u64,
    pub begin_ns: u64,
    pub end_ns: u64,
    pub to_agent: u64,
    pub from_agent: u64,
    pub bytes: u64,
}

/// `rocprofiler_agent_v0_t`
#[repr(C)]
pub struct Agent {
    size: u64,
    pub handle: u64,
    pub kind: u32,
    others: [u32; 66],
    /// Its `logical_node_id`, which like HSA's number counts only the nodes that the process may use.
    pub node: u32,
}

impl Agent {
    pub const VERSION: u32 = 1;
    pub const GPU: u32 = 2;
}

/// `rocprofiler_tool_configure_result_t`
#[repr(C)]
pub struct Tool {
    pub size: usize,
    pub initialise: extern "C" fn(usize, usize) -> c_int,
    pub finalise: Option<extern "C" fn(usize)>,
    pub word: usize,
}

pub type AgentVisitor = unsafe extern "C" fn(u32, *const &Agent, usize, usize) -> u32;

unsafe extern "C" {
    pub safe fn rocprofiler_create_context(context: &mut u64) -> u32;
    pub safe fn rocprofiler_start_context(context: u64) -> u32;
    /// No operations stand for all of them.
    pub fn rocprofiler_configure_callback_tracing_service(
        context: u64,
        kind: u32,
        operations: *const u32,
        operation_count: usize,
        callback: *const (),
        word: usize,
    ) -> u32;
    pub safe fn rocprofiler_query_callback_tracing_kind_operation_name(
        kind: u32,
        operation: u32,
        name: &mut *const c_char,
        length: &mut u64,
    ) -> u32;
    pub safe fn rocprofiler_query_available_agents(version: u32, visit: AgentVisitor, bytes: usize, word: usize)
    -> u32;
}
