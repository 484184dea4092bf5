//! The back end for rocprofiler-sdk, which the runtime loads into the traced process when it is wanted.
//!
//! It takes callbacks and not buffers, so that each record is with the recorder at once and outlives a crash.

#![no_std]

mod sdk;

use bytemuck::bytes_of;
use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use omnitrace_apis::Switch;
use omnitrace_apis::rocm::operation::{COPY_RECORD, DISPATCH, DISPATCH_RECORD, KERNEL_ID, PACKET};
use omnitrace_apis::rocm::{CALLS_IN_TABLE, COPIES_OF_HIP, Packet, Record, SdkHost};
use omnitrace_events::NoteKind;
use omnitrace_events::message::Phase;
use sdk::*;

#[unsafe(export_name = "omnitrace_rocprofiler_host")]
static HOST: AtomicPtr<SdkHost> = AtomicPtr::new(core::ptr::null_mut());

static IS_VERSION_0: AtomicBool = AtomicBool::new(false);
/// The GPUs' handles, and HSA's numbers for them.
static GPUS: [(AtomicU64, AtomicU32); 256] = [const { (AtomicU64::new(0), AtomicU32::new(0)) }; _];
static GPU_COUNT: AtomicUsize = AtomicUsize::new(0);

fn host() -> Option<&'static SdkHost> {
    // SAFETY: the runtime stores nothing there but a static of its own.
    unsafe { HOST.load(Acquire).as_ref() }
}

#[unsafe(no_mangle)]
extern "C" fn rocprofiler_configure(
    version: u32,
    _text: usize,
    _priority: u32,
    _client: usize,
) -> Option<&'static Tool> {
    static TOOL: Tool = Tool { size: size_of::<Tool>(), initialise, finalise: None, word: 0 };
    let (host, major) = (host()?, version / 10_000);
    if major > 1 {
        (host.note)(
            NoteKind::Skipped,
            "HIP's calls and the GPU's work, as this rocprofiler-sdk is newer than version 1.",
        );
        return None;
    }
    IS_VERSION_0.store(major == 0, Relaxed);
    Some(&TOOL)
}

extern "C" fn initialise(_finalise: usize, _word: usize) -> c_int {
    let Some(host) = host() else { return -1 };
    let [calls, hip_kernels, hsa_kernels, copies] =
        [Switch::HipCalls, Switch::HipKernels, Switch::HsaKernels, Switch::HipCopies].map(host.is_on);
    let kinds = [
        (kind::HIP_RUNTIME, true),
        (kind::HIP_COMPILER, calls),
        (kind::CODE_OBJECT, hip_kernels || hsa_kernels),
        (kind::KERNEL_DISPATCH, hip_kernels || hsa_kernels),
        (kind::MEMORY_COPY, copies),
    ];
    let callback = if IS_VERSION_0.load(Relaxed) { on_event::<0> as *const () } else { on_event::<1> as *const () };
    let mut context = 0;
    let is_started = rocprofiler_query_available_agents(Agent::VERSION, keep_gpus, size_of::<Agent>(), 0) == 0
        && rocprofiler_create_context(&mut context) == 0
        && kinds.into_iter().filter(|&(_, is_wanted)| is_wanted).all(|(kind, _)| {
            // SAFETY: the callback is the one for this version.
            unsafe {
                rocprofiler_configure_callback_tracing_service(context, kind, core::ptr::null(), 0, callback, 0) == 0
            }
        })
        && rocprofiler_start_context(context) == 0;
    if !is_started {
        (host.note)(NoteKind::Skipped, "HIP's calls and the GPU's work, as rocprofiler-sdk refused to trace them.");
    }
    c_int::from(is_started) - 1
}

unsafe extern "C" fn keep_gpus(_version: u32, agents: *const &Agent, count: usize, _word: usize) -> u32 {
    // SAFETY: the SDK passes that many.
    let gpus = (0..count).map(|index| unsafe { *agents.add(index) }).filter(|agent| agent.kind == Agent::GPU);
    for (agent, (handle, node)) in gpus.zip(&GPUS) {
        handle.store(agent.handle, Relaxed);
        node.store(agent.node, Relaxed);
        GPU_COUNT.fetch_add(1, Relaxed);
    }
    0
}

fn gpu_node(agent: u64) -> Option<u32> {
    let mut gpus = GPUS.iter().take(GPU_COUNT.load(Relaxed));
    gpus.find(|(handle, _)| handle.load(Relaxed) == agent).map(|(_, node)| node.load(Relaxed))
}

/// `is_traced` is a word that the SDK keeps for us from an event's entry to its exit.
unsafe extern "C" fn on_event<const ADDED_WORDS: usize>(
    event: Callback<ADDED_WORDS>,
    is_traced: *mut u64,
    _word: usize,
) {
    let (Some(host), Callback { correlation, kind, operation, phase, payload, .. }) = (host(), event) else { return };
    let tell = |operation, value, payload: &[u8]| (host.send)(Phase::Other, operation, value, payload);
    let call = || (COPIES_OF_HIP as u16 + (kind - kind::HIP_RUNTIME) as u16) * CALLS_IN_TABLE + operation as u16;
    // SAFETY: the SDK passes the payload that goes with the kind and the operation.
    unsafe {
        match (kind, operation, phase) {
            (kind::HIP_RUNTIME | kind::HIP_COMPILER, _, ENTER) if operation < CALLS_IN_TABLE.into() => {
                let name = || {
                    let mut name = core::ptr::null();
                    rocprofiler_query_callback_tracing_kind_operation_name(kind, operation, &mut name, &mut 0);
                    name
                };
                *is_traced = (host.begin_call)(call(), &name, correlation, payload.add(ARGUMENTS_AT)).into();
            }
            (kind::HIP_RUNTIME | kind::HIP_COMPILER, _, EXIT) if *is_traced == 1 => {
                (host.send)(Phase::End, call(), 0, &[])
            }
            (kind::CODE_OBJECT, KERNEL_SYMBOL, ENTER) => {
                let symbol = &*payload.cast::<KernelSymbol>();
                tell(KERNEL_ID, symbol.id, bytes_of(&symbol.object));
            }
            (kind::KERNEL_DISPATCH, ENQUEUE, ENTER) => {
                *is_traced = u64::from(!(host.is_paused)());
                if *is_traced == 1 {
                    let &Dispatch { kernel, scratch_bytes, lds_bytes, workgroup, grid, .. } = &*payload.cast();
                    let workgroup = workgroup.map(|size| size as u16);
                    let packet = Packet { workgroup, grid, scratch_bytes, lds_bytes, kernel, ..Packet::default() };
                    (host.send)(Phase::Begin, DISPATCH, correlation, &[]);
                    tell(PACKET, correlation, bytes_of(&packet));
                }
            }
            (kind::KERNEL_DISPATCH, ENQUEUE, EXIT) if *is_traced == 1 => (host.send)(Phase::End, DISPATCH, 0, &[]),
            (kind::KERNEL_DISPATCH, COMPLETE, _) => {
                let &Dispatch { begin_ns, end_ns, agent, queue, kernel, .. } = &*payload.cast();
                if let Some(node) = gpu_node(agent) {
                    let record = Record { begin_ns, end_ns, queue, subject: kernel, node, kind: 0 };
                    tell(DISPATCH_RECORD, correlation, bytes_of(&record));
                }
            }
            (kind::MEMORY_COPY, _, ENTER) => *is_traced = u64::from(!(host.is_paused)()),
            (kind::MEMORY_COPY, _, EXIT) if *is_traced == 1 => {
                let &MemoryCopy { begin_ns, end_ns, to_agent, from_agent, bytes, .. } = &*payload.cast();
                if let Some(node) = gpu_node(to_agent).or_else(|| gpu_node(from_agent)) {
                    let record = Record { begin_ns, end_ns, queue: 0, subject: bytes, node, kind: operation };
                    tell(COPY_RECORD, correlation, bytes_of(&record));
                }
            }
            _ => {}
        }
    }
}

// Only the preload profile aborts. In the others this crate is checked but never linked.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
