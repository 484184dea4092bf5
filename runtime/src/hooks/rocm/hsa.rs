//! HSA's calls, and the devices and kernels that appear through them.

use super::functions::{self, gpu_node, hsa};
use super::{doorbells, hip, last_records, queues, sdk, tell, tell_of};
use crate::binding::{Around, Call, interpose};
use crate::hooks::{begin, end, is_on, news, pausing, present_variable};
use crate::loader::LinkMap;
use bytemuck::Zeroable;
use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::rocm::operation::{AGENT, HSA_CALL, KERNEL, VISIBLE_DEVICES};
use omnitrace_apis::rocm::{Agent, Descriptor, hsa_calls};
use omnitrace_apis::{Api, Switch};
use rustix::mm::{self, MapFlags, ProtFlags};

pub const MARKER: &CStr = c"hsa_amd_profiling_get_dispatch_time";

/// A [`Call::row`] has the library's copy from this bit on, and below it the function.
const COPY_AT: u16 = 12;

/// HSA runs until it has been shut down as often as it was initialised.
static USERS: AtomicU32 = AtomicU32::new(0);

pub fn bind(library: &'static LinkMap) -> Option<()> {
    let [are_calls_on, are_hip_kernels_on, are_kernels_on] =
        [Switch::HsaCalls, Switch::HipKernels, Switch::HsaKernels].map(is_on);
    if !(are_calls_on || are_kernels_on || hip::is_wanted()) {
        return Some(());
    }
    let copy = functions::bind(library)?;
    if are_kernels_on {
        queues::offer_as_tool()?;
    }
    let hook = |name: &CStr| -> Option<Around> {
        Some(match name.to_bytes() {
            b"hsa_init" => initialise,
            b"hsa_shut_down" => shut_down,
            b"hsa_executable_freeze" => freeze,
            b"hsa_executable_destroy" => unload,
            b"hsa_queue_add_write_index_screlease" if are_hip_kernels_on => doorbells::reserve,
            b"hsa_signal_store_relaxed" | b"hsa_signal_store_screlease" if are_hip_kernels_on => doorbells::ring,
            b"hsa_queue_create" if are_kernels_on => queues::create,
            b"hsa_queue_destroy" if are_kernels_on => queues::destroy,
            b"hsa_amd_profiling_set_profiler_enabled" if are_kernels_on => queues::set_timing,
            b"hsa_signal_wait_relaxed" | b"hsa_signal_wait_scacquire" if are_kernels_on => queues::wait,
            _ if are_calls_on => forward::<{ hsa_calls::MOST_ARGUMENTS }>,
            _ => return None,
        })
    };
    let rows = hsa_calls::names().zip(copy << COPY_AT..);
    interpose(library, rows.filter_map(|(name, row)| Some((name, hook(name)?, row))))
}

/// Does `work` as the call, which has a slice if HSA's calls are traced.
#[inline(always)]
pub fn as_call(call: &Call, work: impl FnOnce() -> usize) -> usize {
    let operation = HSA_CALL + call.row % (1 << COPY_AT);
    let is_traced = is_on(Switch::HsaCalls) && !pausing::is_paused();
    if is_traced {
        begin(Api::Rocm, operation, 0, &[]);
    }
    let result = work();
    if is_traced {
        end(Api::Rocm, operation, 0, &[]);
    }
    result
}

/// For a function with at most that many arguments.
#[inline(always)]
pub fn forward<const ARGUMENTS: usize>(call: &Call) -> usize {
    // SAFETY: any words beyond its arguments are the caller's own stack, which the function ignores.
    as_call(call, || unsafe { call.forward(ARGUMENTS) })
}

fn initialise(call: &Call) -> usize {
    sdk::start_if_chosen();
    let status = forward::<0>(call);
    if status as u32 == 0 {
        USERS.fetch_add(1, Relaxed);
        functions::choose(call.row >> COPY_AT);
        if hip::is_traced_hip(call.return_address()) || sdk::has_started() {
            last_records::prepare();
        }
        let mut count = 0u64;
        // SAFETY: the visitor takes that counter.
        unsafe { hsa().visit_agents(tell_of_agent, (&raw mut count).expose_provenance()) };
        let mut lists = [c"HIP_VISIBLE_DEVICES", c"CUDA_VISIBLE_DEVICES"].into_iter().map(present_variable);
        tell(VISIBLE_DEVICES, 0, lists.find(|list| !list.is_empty()).unwrap_or_default());
    }
    status
}

extern "C" fn tell_of_agent(handle: u64, count: usize) -> u32 {
    const NAME: u32 = 0;
    const LOCATION: u32 = 0xa006;
    const DOMAIN: u32 = 0xa00f;
    const UUID: u32 = 0xa011;
    // SAFETY: no answer is longer than its field, and `count` is what `initialise` passed.
    unsafe {
        if let Some(node) = gpu_node(handle) {
            let (mut agent, count) = (Agent { node, ..Agent::zeroed() }, &mut *(count as *mut u64));
            hsa().agent_info(handle, NAME, agent.processor.as_mut_ptr().cast());
            hsa().agent_info(handle, UUID, agent.uuid.as_mut_ptr().cast());
            hsa().agent_info(handle, DOMAIN, (&raw mut agent.domain).cast());
            hsa().agent_info(handle, LOCATION, (&raw mut agent.location).cast());
            tell_of(AGENT, *count, &agent);
            *count += 1;
        }
    }
    0
}

fn shut_down(call: &Call) -> usize {
    if USERS.try_update(Relaxed, Relaxed, |users| users.checked_sub(1)) == Ok(1) {
        last_records::finish();
        queues::forget_all();
    }
    forward::<0>(call)
}

fn unload(call: &Call) -> usize {
    // Other kernels may get the handles and addresses of these.
    news::forget_all();
    forward::<1>(call)
}

const LONGEST_SYMBOL: usize = 1 << 20;

/// Too large for a stack.
#[repr(C)]
struct Workspace {
    /// The first function of the loader's extension. The host has a copy of the code that it gave the device.
    host_address: Option<extern "C" fn(u64, &mut *const u8) -> u32>,
    message: [u8; size_of::<Descriptor>() + LONGEST_SYMBOL],
}

fn freeze(call: &Call) -> usize {
    const LOADER: u16 = 0x201;
    let status = forward::<2>(call);
    let (bytes, access) = (size_of::<Workspace>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: zeroes are a valid workspace, which is ours until it is unmapped. HSA fills no more than it is told to.
    unsafe {
        if status as u32 == 0
            && let Ok(workspace) = mm::mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE)
        {
            hsa().extension_table(LOADER, 1, size_of::<usize>(), workspace);
            hsa().visit_symbols(call.arguments()[0] as u64, tell_of_symbol, workspace.expose_provenance());
            let _ = mm::munmap(workspace, bytes);
        }
    }
    status
}

extern "C" fn tell_of_symbol(_executable: u64, symbol: u64, workspace: usize) -> u32 {
    const KIND: u32 = 0;
    const NAME_LENGTH: u32 = 1;
    const NAME: u32 = 2;
    const OBJECT: u32 = 22;
    const KERNEL_KIND: u64 = 1;
    // SAFETY: `freeze` passed the workspace. The numbers fit a word, the name is seen to fit, and the address is that of
    // a whole descriptor.
    unsafe {
        let Workspace { host_address, message } = &mut *(workspace as *mut Workspace);
        let number = |attribute| {
            let mut answer = 0u64;
            (hsa().symbol_info(symbol, attribute, (&raw mut answer).cast()) == 0).then_some(answer)
        };
        let mut on_host = core::ptr::null();
        if number(KIND) == Some(KERNEL_KIND)
            && let (Some(object), Some(length)) = (number(OBJECT), number(NAME_LENGTH))
            && let Some(message) = message.get_mut(..size_of::<Descriptor>() + length as usize)
            && host_address.is_some_and(|find| find(object, &mut on_host) == 0)
        {
            let (descriptor, name) = message.split_at_mut(size_of::<Descriptor>());
            descriptor.copy_from_slice(core::slice::from_raw_parts(on_host.add(Descriptor::OFFSET), descriptor.len()));
            hsa().symbol_info(symbol, NAME, name.as_mut_ptr().cast());
            tell(KERNEL, object, message);
        }
    }
    0
}
