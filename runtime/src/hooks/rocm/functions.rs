//! The functions of HSA's that the hooks call. Handles and statuses are plain numbers, and zero is success.

use crate::binding::Import;
use crate::loader::LinkMap;
use core::ffi::c_void;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// For each of several things. It gets the thing, after its owner if it has one, and the caller's own word.
pub type AgentVisitor = extern "C" fn(u64, usize) -> u32;
pub type SymbolVisitor = extern "C" fn(u64, u64, usize) -> u32;
pub type SignalHandler = extern "C" fn(i64, usize) -> bool;

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty = $symbol:literal;)*) => {
        pub struct Functions {
            $($name: Import<unsafe extern "C" fn($($type),*) -> $result>,)*
        }

        impl Functions {
            const fn new() -> Self {
                // SAFETY: those are their signatures.
                unsafe { Self { $($name: Import::new($symbol),)* } }
            }

            /// `None` if the library lacks any.
            fn bind(&self, library: &LinkMap) -> Option<()> {
                $(self.$name.bind(library); self.$name.get()?;)*
                Some(())
            }

            $(
                /// # Safety
                /// As for HSA's function, of a library that has been bound.
                pub unsafe fn $name(&self, $($parameter: $type),*) -> $result {
                    // SAFETY: by the caller's word.
                    unsafe { self.$name.get().unwrap_unchecked()($($parameter),*) }
                }
            )*
        }
    };
}

functions! {
    system_info(attribute: u32, answer: *mut u64) -> u32 = c"hsa_system_get_info";
    extension_table(extension: u16, version: u16, bytes: usize, table: *mut c_void) -> u32 =
        c"hsa_system_get_major_extension_table";
    visit_agents(visit: AgentVisitor, word: usize) -> u32 = c"hsa_iterate_agents";
    agent_info(agent: u64, attribute: u32, answer: *mut c_void) -> u32 = c"hsa_agent_get_info";
    visit_symbols(executable: u64, visit: SymbolVisitor, word: usize) -> u32 = c"hsa_executable_iterate_symbols";
    symbol_info(symbol: u64, attribute: u32, answer: *mut c_void) -> u32 = c"hsa_executable_symbol_get_info";
    create_signal(value: i64, consumers: u32, list: usize, signal: *mut u64) -> u32 = c"hsa_signal_create";
    destroy_signal(signal: u64) -> u32 = c"hsa_signal_destroy";
    load_signal(signal: u64) -> i64 = c"hsa_signal_load_scacquire";
    store_signal(signal: u64, value: i64) -> () = c"hsa_signal_store_screlease";
    reset_signal(signal: u64, value: i64) -> () = c"hsa_signal_silent_store_relaxed";
    subtract_from_signal(signal: u64, value: i64) -> () = c"hsa_signal_subtract_screlease";
    watch_signal(signal: u64, condition: u32, value: i64, handler: SignalHandler, word: usize) -> u32 =
        c"hsa_amd_signal_async_handler";
    enable_timing(queue: usize, is_on: i32) -> u32 = c"hsa_amd_profiling_set_profiler_enabled";
    dispatch_time(agent: u64, signal: u64, times: *mut [u64; 2]) -> u32 = c"hsa_amd_profiling_get_dispatch_time";
}

/// A process may hold several copies of the library, though the driver lets only one of them work.
static COPIES: [Functions; 4] = [const { Functions::new() }; _];
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Gives the copy's number.
pub fn bind(library: &LinkMap) -> Option<u16> {
    static BOUND: AtomicUsize = AtomicUsize::new(0);
    let copy = BOUND.fetch_add(1, Relaxed) % COPIES.len();
    COPIES[copy].bind(library).map(|()| copy as u16)
}

pub fn choose(copy: u16) {
    IN_USE.store(copy.into(), Relaxed);
}

/// Those of the copy that was last initialised.
pub fn hsa() -> &'static Functions {
    &COPIES[IN_USE.load(Relaxed) % COPIES.len()]
}

/// HSA's number for a GPU. `None` for other agents.
///
/// # Safety
/// HSA has been initialised.
pub unsafe fn gpu_node(agent: u64) -> Option<u32> {
    const DEVICE: u32 = 17;
    const GPU: u32 = 1;
    const DRIVER_NODE: u32 = 0xa004;
    let [kind, node] = [DEVICE, DRIVER_NODE].map(|attribute| {
        let mut answer = 0u32;
        // SAFETY: both answers have 32 bits.
        (unsafe { hsa().agent_info(agent, attribute, (&raw mut answer).cast()) } == 0).then_some(answer)
    });
    node.filter(|_| kind == Some(GPU))
}

/// `hsa_queue_t`
#[repr(C)]
pub struct QueueHeader {
    kind_and_features: u64,
    pub packets: *const WholePacket,
    pub doorbell: u64,
    pub size: u32,
    pub id: u64,
}

/// Any packet of a queue, under the names that a kernel's has.
#[repr(C, align(64))]
#[derive(Clone, Copy, Default)]
pub struct WholePacket {
    pub start: omnitrace_apis::rocm::Packet,
    pub arguments: u64,
    /// HIP puts the correlation here.
    pub reserved: u64,
    pub completion_signal: u64,
}

impl WholePacket {
    pub const INVALID: u8 = 1;
    pub const KERNEL: u8 = 2;
    pub const BARRIER: u8 = 3;

    pub fn kind(&self) -> u8 {
        self.start.header as u8
    }
}
