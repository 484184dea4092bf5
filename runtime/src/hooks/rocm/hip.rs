//! HIP's own hook for tracers. It is private, so it is only used in the releases whose layouts we know.

use super::hip_calls::Plan;
use super::{last_records, new_correlation, sdk, tell, tell_of};
use crate::binding::{Around, Call, Import, interpose, when_relocated};
use crate::hooks::regions::text;
use crate::hooks::{begin, end, is_on, news, note, pausing};
use crate::loader::LinkMap;
use core::ffi::{CStr, c_char, c_int};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use omnitrace_apis::rocm::operation::{FUNCTION_NAME, HIP_RECORD, RECORD_NAME};
use omnitrace_apis::rocm::{CALLS_IN_TABLE, COPIES_OF_HIP, Record, command};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::NoteKind;

pub const MARKER: &CStr = c"hipRegisterTracerCallback";
/// For a release from before the hook.
pub const OLD_MARKER: &CStr = c"hipInitActivityCallback";

/// What the hook's structures depend on only changes with HIP's functions, and each release that adds any has a
/// symbol version of its own. The releases from 7.3 to 7.13 add none, and so count as 7.2.
const KNOWN_VERSIONS: core::ops::RangeInclusive<(u32, u32)> = (6, 0)..=(7, 2);
const KNOWN_SONAMES: [&[u8]; 2] = [b"libamdhip64.so.6", b"libamdhip64.so.7"];

const WANTED: c_int = 0;
const UNWANTED: c_int = 1;
/// The correlation of what is launched during a pause.
const PAUSED: u64 = u64::MAX;

type Hook = unsafe extern "C" fn(u32, u32, *mut u8) -> c_int;
type CallPhase = Option<unsafe extern "C" fn(u32, *mut CallData)>;

/// `hip_api_trace_data_t`. The words between the arguments and the functions are the tracer's.
#[repr(C)]
struct CallData {
    correlation: u64,
    phase: u64,
    arguments: [MaybeUninit<u64>; 188],
    plan: Plan,
    operation: u16,
    unused: u64,
    enter: CallPhase,
    exit: CallPhase,
}

const _: () = assert!(core::mem::offset_of!(CallData, enter) == 1520 + 16);

/// `activity_record_t`
#[repr(C)]
struct Activity {
    domain: u32,
    kind: u32,
    operation: u32,
    correlation: u64,
    begin_ns: u64,
    end_ns: u64,
    node: u32,
    queue: u64,
    bytes_or_name: u64,
}

/// A copy of the library. A Python environment may well hold several.
struct Hip {
    register: Import<extern "C" fn(Option<Hook>)>,
    call_name: Import<extern "C" fn(u32) -> *const c_char>,
    /// As [`Plan::kernel`] counts, from 1.
    kernel_names: [Import<extern "C" fn(u64, usize) -> *const c_char>; 2],
    code_start: AtomicUsize,
    code_bytes: AtomicUsize,
    is_ours: AtomicBool,
    is_known: AtomicBool,
}

static COPIES: [Hip; COPIES_OF_HIP] = [const {
    // SAFETY: those are their signatures, but for an argument that one of them ignores.
    unsafe {
        Hip {
            register: Import::new(MARKER),
            call_name: Import::new(c"hipApiName"),
            kernel_names: [Import::new(c"hipKernelNameRefByPtr"), Import::new(c"hipKernelNameRef")],
            code_start: AtomicUsize::new(0),
            code_bytes: AtomicUsize::new(0),
            is_ours: AtomicBool::new(false),
            is_known: AtomicBool::new(false),
        }
    }
}; _];
const HOOKS: [Hook; COPIES_OF_HIP] = [hook::<0>, hook::<1>, hook::<2>, hook::<3>];

impl Hip {
    fn has_code_at(&self, address: usize) -> bool {
        address.wrapping_sub(self.code_start.load(Relaxed)) < self.code_bytes.load(Relaxed)
    }
}

/// Whether the code at `address` is that of a HIP that reports its kernels to us, or would if we wanted them.
#[inline]
pub fn is_traced_hip(address: usize) -> bool {
    COPIES.iter().any(|hip| hip.has_code_at(address) && hip.is_ours.load(Relaxed))
}

/// The same, or it will once another profiler has given its hook back.
pub fn is_known_hip(address: usize) -> bool {
    COPIES.iter().any(|hip| hip.has_code_at(address) && hip.is_known.load(Relaxed))
}

pub fn is_work_wanted() -> bool {
    is_on(Switch::HipKernels) || is_on(Switch::HipCopies)
}

pub fn is_wanted() -> bool {
    is_on(Switch::HipCalls) || is_work_wanted()
}

pub fn bind(library: &'static LinkMap) -> Option<()> {
    static BOUND: AtomicUsize = AtomicUsize::new(0);
    if !is_wanted() {
        return Some(());
    }
    let copy = BOUND.fetch_add(1, Relaxed) % COPIES_OF_HIP;
    let hip = &COPIES[copy];
    hip.register.bind(library);
    hip.call_name.bind(library);
    hip.kernel_names.iter().for_each(|function| function.bind(library));
    hip.is_ours.store(false, Relaxed);
    hip.is_known.store(is_known(library), Relaxed);
    // Code comes before the dynamic section. An unloaded copy may have been in the same place.
    COPIES.iter().filter(|old| old.has_code_at(library.bias)).for_each(|old| old.code_bytes.store(0, Relaxed));
    hip.code_start.store(library.bias, Relaxed);
    hip.code_bytes.store(library.dynamic.addr() - library.bias, Relaxed);
    news::forget_all();
    interpose(library, [(MARKER, give_way as Around, copy as u16)])?;
    when_relocated(library, start)
}

/// No function of HIP's may be asked, as the first call is the last chance for rocprofiler-sdk to start.
fn is_known(library: &LinkMap) -> bool {
    let number = |name: &[u8]| {
        let (major, rest) = str::from_utf8(name).ok()?.strip_prefix("hip_")?.split_once('.')?;
        Some((major.parse().ok()?, rest.split('.').next()?.parse().ok()?))
    };
    library.versions().any(|name| KNOWN_SONAMES.contains(&name))
        && library.versions().filter_map(number).max().is_some_and(|newest| KNOWN_VERSIONS.contains(&newest))
}

fn start(library: &'static LinkMap) {
    let Some(copy) = COPIES.iter().position(|hip| hip.has_code_at(library.bias)) else { return };
    let is_known = COPIES[copy].is_known.load(Relaxed);
    if sdk::start_if_chosen() {
        return;
    }
    if is_known {
        return take_hook(copy);
    }
    let started = if is_on(Switch::WithoutRocprofiler) { Err("--rocm-backend rules it out") } else { sdk::start() };
    if let Err(reason) = started {
        note(
            NoteKind::Skipped,
            format_args!(
                "HIP's calls and copies, as this HIP is not one from ROCm 6.0 to 7.13 and rocprofiler-sdk cannot \
             stand in: {reason}. Its kernels are recorded as HSA's."
            ),
        );
    }
}

fn take_hook(copy: usize) {
    if let Some(register) = COPIES[copy].register.get() {
        register(Some(HOOKS[copy]));
        COPIES[copy].is_ours.store(true, Relaxed);
    }
}

/// Another profiler takes the hook's one place, or gives it back.
fn give_way(call: &Call) -> usize {
    let (copy, is_leaving) = (usize::from(call.row), call.arguments()[0] == 0);
    if !is_leaving {
        last_records::wait_for_them();
    }
    // SAFETY: it has one argument.
    let result = unsafe { call.forward(1) };
    if !is_leaving && COPIES[copy].is_ours.swap(false, Relaxed) {
        note(
            NoteKind::Skipped,
            format_args!(
                "HIP's calls, kernels and copies while another profiler in the program, such as roctracer or \
             PyTorch's, had HIP's only hook. Turn that profiler off to record them."
            ),
        );
    } else if is_leaving && COPIES[copy].is_known.load(Relaxed) && !sdk::has_started() {
        take_hook(copy);
    }
    result
}

unsafe extern "C" fn hook<const COPY: usize>(domain: u32, operation: u32, data: *mut u8) -> c_int {
    const WORK: u32 = 2;
    const CALLS: u32 = 3;
    // SAFETY: HIP passes what goes with the domain.
    unsafe {
        match domain {
            CALLS if operation < CALLS_IN_TABLE.into() => on_call(COPY, operation, data.cast()),
            // Null asks whether we want work, and 1 tells that a record will follow.
            WORK if data.addr() <= 1 => c_int::from(!is_work_wanted()),
            WORK => on_work(&*data.cast()),
            _ => UNWANTED,
        }
    }
}

/// # Safety
/// `data` is writable, though not initialised.
unsafe fn on_call(copy: usize, number: u32, data: *mut CallData) -> c_int {
    let operation = copy as u16 * CALLS_IN_TABLE + number as u16;
    let name = || COPIES[copy % COPIES_OF_HIP].call_name.get().map_or(core::ptr::null(), |name| name(number));
    // SAFETY: HIP has a name for every number, and the rest is by the caller's word.
    unsafe {
        let plan = Plan::of(operation, false, name);
        if plan.is_wanted == 0 {
            return UNWANTED;
        }
        if pausing::is_paused() {
            ((*data).correlation, (*data).enter, (*data).exit) = (PAUSED, None, None);
            return WANTED;
        }
        let correlation = if plan.is_active == 0 { 0 } else { new_correlation() };
        ((*data).correlation, (*data).plan, (*data).operation) = (correlation, plan, operation);
        (*data).enter = Some(enter);
        (*data).exit = Some(exit);
        if plan.argument_bytes == 0 {
            // Without that function HIP collects no arguments, of which it would leak those that are text.
            (*data).enter = None;
            begin(Api::Rocm, operation, correlation, &[]);
        }
    }
    WANTED
}

unsafe extern "C" fn enter(_: u32, data: *mut CallData) {
    // SAFETY: HIP has added the arguments to what `on_call` wrote.
    unsafe {
        let (plan, operation, arguments) =
            ((*data).plan, (*data).operation, (&raw const (*data).arguments).cast::<u64>());
        let hip = &COPIES[usize::from(operation / CALLS_IN_TABLE) % COPIES_OF_HIP];
        if let Some(name) = hip.kernel_names.get(usize::from(plan.kernel).wrapping_sub(1)).and_then(Import::get)
            && news::is_news(*arguments)
            && let symbol @ [_, ..] = text(name(*arguments, 0))
        {
            tell(FUNCTION_NAME, *arguments, symbol);
        }
        plan.begin(operation, (*data).correlation, arguments.cast());
    }
}

unsafe extern "C" fn exit(_: u32, data: *mut CallData) {
    // SAFETY: `on_call` wrote it.
    end(Api::Rocm, unsafe { (*data).operation }, 0, &[]);
}

fn on_work(activity: &Activity) -> c_int {
    const COPY: u32 = 1;
    let &Activity { kind, correlation, begin_ns, end_ns, node, queue, bytes_or_name, .. } = activity;
    let switch = if activity.operation == COPY { Switch::HipCopies } else { Switch::HipKernels };
    if correlation != PAUSED && is_on(switch) {
        if [command::KERNEL, command::GRAPH_KERNEL].contains(&kind) {
            // SAFETY: a kernel's record has its name.
            tell(RECORD_NAME, 0, unsafe { text(bytes_or_name as *const c_char) });
        }
        tell_of(HIP_RECORD, correlation, &Record { begin_ns, end_ns, queue, subject: bytes_or_name, node, kind });
    }
    WANTED
}
