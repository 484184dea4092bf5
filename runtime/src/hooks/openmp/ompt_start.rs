//! How LLVM's runtime comes to use us as its tool. It takes only one, so any other that the user has goes first.

use super::super::{is_on, note, present_variable};
use super::{ompt, this_thread};
use crate::binding::{Around, Call, find, interpose};
use crate::chained::{START_OMPT_TOOL, is_ours};
use crate::loader::{LinkMap, loaded_files, variable};
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use omnitrace_apis::{Switch, names_another_tool};
use omnitrace_events::NoteKind;

type Lookup = extern "C" fn(*const c_char) -> Option<extern "C" fn(u32, usize) -> u32>;
type StartTool = Option<extern "C" fn(u32, *const c_char) -> *const Tool>;

/// `ompt_start_tool_result_t`.
#[repr(C)]
struct Tool {
    initialise: extern "C" fn(Lookup) -> i32,
    finalise: extern "C" fn(),
    data: AtomicUsize,
}

static TOOL: Tool = Tool { initialise, finalise, data: AtomicUsize::new(0) };
static IS_STARTED: AtomicBool = AtomicBool::new(false);
/// The runtime loads Archer by itself where ThreadSanitizer is, if it finds no other tool.
static WANTS_ARCHER: AtomicBool = AtomicBool::new(false);
/// libomptarget reports through the runtime only if it finds that under the name `libomp.so`.
static HAS_OFFLOADING: AtomicBool = AtomicBool::new(false);
static HEARS_OFFLOADING: AtomicBool = AtomicBool::new(false);
/// The addresses between which the runtime's code is.
static CODE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

pub fn bind(library: &'static LinkMap) -> Option<()> {
    if !is_on(Switch::OpenMp) {
        return Some(());
    }
    // SAFETY: the loader names each file with a C string, and the program with an empty one.
    let path = unsafe { CStr::from_ptr(library.name) }.to_str().unwrap_or_default();
    let Some(name) = path.rsplit('/').next().filter(|name| !name.is_empty()) else { return Some(()) };
    let is_tool = |file| find(file, c"ompt_start_tool").is_some() && find(file, c"__kmpc_fork_call").is_none();
    if find(library, c"ompt_start_tool").is_none() {
        note(NoteKind::Skipped, format_args!("OpenMP in {name}, which was built without OMPT."));
    } else if variable("OMP_TOOL").is_some_and(|value| value.eq_ignore_ascii_case(b"disabled")) {
        note(NoteKind::Skipped, format_args!("OpenMP in {name}, as OMP_TOOL=disabled."));
    } else if loaded_files().take_while(|file| !is_ours(file)).any(is_tool) {
        note(
            NoteKind::Skipped,
            format_args!("OpenMP in {name}, unless the tool that is linked in or preloaded declines it."),
        );
    }
    WANTS_ARCHER.store(loaded_files().any(|file| find(file, c"__tsan_init").is_some()), Relaxed);
    CODE[0].store(library.bias, Relaxed);
    CODE[1].store(library.dynamic.addr(), Relaxed);
    let tests = [c"omp_test_lock", c"omp_test_lock_", c"omp_test_nest_lock", c"omp_test_nest_lock_"];
    let tests = tests.map(|name| (name, test_lock as Around, 0));
    interpose(library, tests.into_iter().chain([(c"ompt_libomp_connect", connect_offloading as Around, 0)]))
}

pub fn bind_offloading(_: &'static LinkMap) -> Option<()> {
    HAS_OFFLOADING.store(true, Relaxed);
    Some(())
}

fn connect_offloading(call: &Call) -> usize {
    HEARS_OFFLOADING.store(true, Relaxed);
    // SAFETY: it has one argument.
    unsafe { call.forward(1) }
}

/// Older runtimes report the test of a lock as a wait for it, which never ends if the test fails.
fn test_lock(call: &Call) -> usize {
    this_thread().is_testing_lock.set(true);
    // SAFETY: it has one argument.
    let result = unsafe { call.forward(1) };
    this_thread().is_testing_lock.set(false);
    result
}

/// Whether a call that returns there is part of a wait that is traced already. A worker's sleep outlasts its region.
#[inline]
pub fn is_runtimes_own_call(return_address: usize) -> bool {
    IS_STARTED.load(Relaxed) && (CODE[0].load(Relaxed)..CODE[1].load(Relaxed)).contains(&return_address)
}

/// The program may have set the variable itself.
fn lists_another_tool() -> bool {
    names_another_tool(present_variable(c"OMP_TOOL_LIBRARIES"), b':')
}

#[unsafe(no_mangle)]
extern "C" fn ompt_start_tool(version: u32, runtime: *const c_char) -> *const Tool {
    // The next definition may pass the question on in such a way that it comes back here.
    static IS_ASKING: AtomicBool = AtomicBool::new(false);
    if IS_ASKING.swap(true, Relaxed) {
        return core::ptr::null();
    }
    // SAFETY: the address is null or another definition of this function.
    let next = unsafe { core::mem::transmute::<usize, StartTool>(START_OMPT_TOOL.address()) };
    let other = next.map_or(core::ptr::null(), |next| next(version, runtime));
    IS_ASKING.store(false, Relaxed);
    if !is_on(Switch::OpenMp) {
        return other;
    }
    let why = if !other.is_null() {
        "one is linked in or preloaded"
    } else if lists_another_tool() {
        "OMP_TOOL_LIBRARIES names another"
    } else if WANTS_ARCHER.load(Relaxed) {
        "ThreadSanitizer needs Archer"
    } else {
        return &TOOL;
    };
    note(NoteKind::Skipped, format_args!("OpenMP, as its runtime takes one tool and {why}."));
    other
}

extern "C" fn initialise(lookup: Lookup) -> i32 {
    let Some(set_callback) = lookup(c"ompt_set_callback".as_ptr()) else { return 0 };
    for (event, callback) in ompt::callbacks() {
        set_callback(event, callback.addr());
    }
    IS_STARTED.store(true, Relaxed);
    1
}

extern "C" fn finalise() {
    if HAS_OFFLOADING.load(Relaxed) && !HEARS_OFFLOADING.load(Relaxed) {
        note(
            NoteKind::Skipped,
            format_args!(
                "OpenMP's target regions, as libomptarget reported none. It takes LLVM 17 or later, \
             and the folder of libomp.so on LD_LIBRARY_PATH."
            ),
        );
    }
}
