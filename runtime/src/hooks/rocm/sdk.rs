//! Starts the back end for rocprofiler-sdk, which is in gpu/rocprofiler.
//!
//! ROCm's libraries look for `rocprofiler_configure` at their first call, and abort if they find it and no SDK. So that
//! is in a library of its own, which is only loaded once the SDK has been. It is loaded as late as can be, because
//! the SDK starts when it is found and then takes no further tools, such as a PyTorch that is still being loaded.

use super::LAST_CORRELATION;
use super::hip_calls::Plan;
use crate::binding::{Around, Call, interpose};
use crate::hooks::regions::text;
use crate::hooks::{is_on, note, pausing, send};
use crate::loader::{self, LinkMap};
use crate::x86_64::imports;
use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use omnitrace_apis::rocm::{SDK_HOST_SYMBOL, SDK_TOOL_FILE, SdkHost};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::NoteKind;

/// Of rocprofiler-register, through which the libraries reach the SDK.
pub const MARKER: &CStr = c"rocprofiler_register_library_api_table";
/// A tool calls this to start the SDK.
pub const SDK_MARKER: &CStr = c"rocprofiler_force_configure";
/// Python's wheels have the last.
const SDK_FILES: [&str; 3] = ["librocprofiler-sdk.so.1", "librocprofiler-sdk.so.0", "librocprofiler-sdk.so"];

static REGISTER: AtomicPtr<LinkMap> = AtomicPtr::new(null_mut());
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

static HOST: SdkHost = SdkHost {
    send: |phase, operation, value, payload| send(Api::Rocm, phase, operation, value, payload),
    begin_call,
    is_on,
    is_paused: pausing::is_paused,
    note: |kind, text| note(kind, format_args!("{text}")),
};

pub fn bind(register: &'static LinkMap) -> Option<()> {
    fn register_table(call: &Call) -> usize {
        // SAFETY: it has six arguments, of which the first is the table's name.
        unsafe {
            // That table is registered by the constructor of every library that has kernels.
            if text(call.arguments()[0] as *const c_char) != b"hip_compiler" {
                offer_tool();
            }
            call.forward(6)
        }
    }
    REGISTER.store(core::ptr::from_ref(register).cast_mut(), Release);
    interpose(register, [(MARKER, register_table as Around, 0)])
}

/// Another tool may have the SDK start sooner.
pub fn bind_sdk(sdk: &'static LinkMap) -> Option<()> {
    fn before_start(call: &Call) -> usize {
        offer_tool();
        // SAFETY: neither function has more than five arguments.
        unsafe { call.forward(5) }
    }
    interpose(sdk, [SDK_MARKER, c"rocprofiler_set_api_table"].map(|name| (name, before_start as Around, 0)))
}

pub fn has_started() -> bool {
    HAS_STARTED.load(Relaxed)
}

/// Says whether it has started, now or before.
pub fn start_if_chosen() -> bool {
    if is_on(Switch::WithRocprofiler)
        && let Err(reason) = start()
    {
        note(
            NoteKind::Skipped,
            format_args!("rocprofiler-sdk, as {reason}. The hooks of HIP and HSA stand in for it."),
        );
    }
    has_started()
}

/// The failure is the end of a sentence.
pub fn start() -> Result<(), &'static str> {
    if has_started() {
        return Ok(());
    }
    // SAFETY: the library that is starting needs that one, which keeps it loaded.
    let register =
        unsafe { REGISTER.load(Acquire).as_ref() }.ok_or("this ROCm was built without rocprofiler-register")?;
    let mut places = [folder(register), b""].into_iter().flat_map(|folder| SDK_FILES.map(|file| (folder, file)));
    places
        .find_map(|(folder, file)| open(folder, file))
        .ok_or("no librocprofiler-sdk of version 0 or 1 can be loaded")?;
    // Queues from before now are still ours to time, and the SDK counts from one.
    LAST_CORRELATION.fetch_add(1 << 40, Relaxed);
    HAS_STARTED.store(true, Relaxed);
    Ok(())
}

/// Puts our back end where the SDK looks for tools, if it is to be used.
fn offer_tool() {
    static IS_OFFERED: AtomicBool = AtomicBool::new(false);
    if !has_started() || IS_OFFERED.load(Acquire) {
        return;
    }
    let tool =
        loader::with_steady_files(loader::own_file).flatten().and_then(|runtime| open(folder(runtime), SDK_TOOL_FILE));
    // SAFETY: that is the signature of `dlsym`, and the type of the symbol.
    let host = unsafe {
        type Find = Option<extern "C" fn(usize, *const c_char) -> Option<&'static AtomicPtr<SdkHost>>>;
        core::mem::transmute::<usize, Find>(imports::find_symbol())
            .and_then(|find| find(tool?, SDK_HOST_SYMBOL.as_ptr()))
    };
    match host {
        Some(host) => host.store((&raw const HOST).cast_mut(), Release),
        None => note(
            NoteKind::Skipped,
            format_args!("HIP's calls and the GPU's work, as our library for rocprofiler-sdk cannot be loaded."),
        ),
    }
    IS_OFFERED.store(true, Release);
}

/// With its last slash.
fn folder(file: &LinkMap) -> &[u8] {
    let path = file.path();
    &path[..path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)]
}

/// Makes a library's symbols visible to all others.
fn open(folder: &[u8], file: &str) -> Option<usize> {
    const LAZY_AND_GLOBAL: c_int = 0x101;
    let mut path = [0u8; 4096];
    let (start, rest) = path.get_mut(..=folder.len() + file.len())?.split_at_mut(folder.len());
    start.copy_from_slice(folder);
    rest[..file.len()].copy_from_slice(file.as_bytes());
    // SAFETY: that is the signature of `dlopen`.
    let open = unsafe {
        core::mem::transmute::<usize, Option<extern "C" fn(*const u8, c_int) -> usize>>(imports::open_library())
    };
    Some(open?(path.as_ptr(), LAZY_AND_GLOBAL)).filter(|&handle| handle != 0)
}

unsafe fn begin_call(operation: u16, name: &dyn Fn() -> *const c_char, correlation: u64, arguments: *const u8) -> bool {
    // SAFETY: the back end passes what the SDK gave it.
    unsafe {
        let plan = Plan::of(operation, true, name);
        let is_traced = plan.is_wanted != 0 && !pausing::is_paused();
        if is_traced {
            plan.begin(operation, correlation * u64::from(plan.is_active), arguments);
        }
        is_traced
    }
}
