//! Passes the user API's regions on to other tools, on request.

use super::itt::{Function, Global, Id};
use super::kept::keep;
use super::{is_on, note};
use crate::x86_64::imports;
use crate::x86_64::probe::thread_state;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use omnitrace_apis::{Switch, Switches};
use omnitrace_events::NoteKind;

/// What a tool's two functions take.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// The name. An end that takes nothing ignores it.
    Named,
    /// The same, between LIKWID's start-up and its report.
    Likwid,
    /// A small number, and at the begin the name.
    Numbered,
    IttTask,
    IttFrame,
}

impl Style {
    fn is_itt(self) -> bool {
        matches!(self, Self::IttTask | Self::IttFrame)
    }
}

struct Tool {
    switch: Switch,
    /// Unless the program has the functions already, the first that loads.
    libraries: &'static [&'static CStr],
    functions: [&'static CStr; 2],
    style: Style,
}

#[rustfmt::skip]
const TOOLS: [Tool; 8] = [
    Tool { switch: Switch::ToRoctx, style: Style::Named, functions: [c"roctxRangePushA", c"roctxRangePop"],
        libraries: &[c"librocprofiler-sdk-roctx.so.1", c"librocprofiler-sdk-roctx.so.0", c"libroctx64.so.4"] },
    Tool { switch: Switch::ToNvtx, style: Style::Named, functions: [c"nvtxRangePushA", c"nvtxRangePop"],
        libraries: &[c"libnvtx3interop.so.1", c"libnvToolsExt.so.1"] },
    Tool { switch: Switch::ToLikwid, style: Style::Likwid, functions: [c"likwid_markerStartRegion", c"likwid_markerStopRegion"],
        libraries: &[c"liblikwid.so.5"] },
    Tool { switch: Switch::ToCaliper, style: Style::Named, functions: [c"cali_begin_region", c"cali_end_region"],
        libraries: &[c"libcaliper.so.2"] },
    Tool { switch: Switch::ToTau, style: Style::Named, functions: [c"Tau_start", c"Tau_stop"], libraries: &[c"libTAU.so"] },
    Tool { switch: Switch::ToCrayPat, style: Style::Numbered, functions: [c"PAT_region_begin", c"PAT_region_end"], libraries: &[] },
    Tool { switch: Switch::ToIttTasks, style: Style::IttTask, functions: [c"__itt_task_begin", c"__itt_task_end"], libraries: &[] },
    Tool { switch: Switch::ToIttFrames, style: Style::IttFrame, functions: [c"__itt_frame_begin_v3", c"__itt_frame_end_v3"],
        libraries: &[] },
];

const ALL_TOOLS: Switches = {
    let (mut switches, mut index) = (Switches::NONE, 0);
    while index < TOOLS.len() {
        (switches, index) = (switches.with(TOOLS[index].switch), index + 1);
    }
    switches
};

/// By tool. They stay zero for one that is not wanted or not there.
static FUNCTIONS: [[AtomicUsize; 2]; TOOLS.len()] = [const { [const { AtomicUsize::new(0) }; _] }; _];
static CREATE_DOMAIN: AtomicUsize = AtomicUsize::new(0);
static CREATE_STRING: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `function` is null, or a function that these integers and pointers suit.
unsafe fn call(function: usize, [a, b, c]: [usize; 3]) -> usize {
    // SAFETY: by the caller's word. A function ignores further arguments.
    let function: Option<extern "C" fn(usize, usize, usize) -> usize> = unsafe { core::mem::transmute(function) };
    function.map_or(0, |function| function(a, b, c))
}

fn address(text: &CStr) -> usize {
    text.as_ptr().expose_provenance()
}

fn open(path: usize) -> usize {
    const RTLD_LAZY: usize = 1;
    // SAFETY: callers pass a C string.
    unsafe { call(imports::open_library(), [path, RTLD_LAZY, 0]) }
}

/// A null library stands for the whole program.
fn symbol(library: usize, name: &CStr) -> usize {
    // SAFETY: those are the arguments of `dlsym`.
    unsafe { call(imports::find_symbol(), [library, address(name), 0]) }
}

/// Does for VTune's collector what the part of ITT that programs link in would do.
fn connect_to_collector() -> Option<()> {
    const MAGIC: [u8; 8] = [0xed, 0xab, 0xab, 0xec, 0x0d, 0xee, 0xda, 0x30];
    const STRUCTURE_GROUP: u32 = 1 << 12;
    /// The collector may keep pointers to both, and use the lists that follow the start of the first.
    #[repr(C)]
    struct Shared(Global, [usize; 16], [Function; 7]);
    // SAFETY: all zeroes are null pointers and an unlocked mutex.
    static mut SHARED: Shared = unsafe { core::mem::zeroed() };

    let tools = TOOLS.iter().zip(&FUNCTIONS).filter(|(tool, _)| tool.style.is_itt());
    let pairs = tools.flat_map(|(tool, pointers)| tool.functions.into_iter().zip(pointers));
    let wanted =
        pairs.chain([(c"__itt_domain_create", &CREATE_DOMAIN), (c"__itt_string_handle_create", &CREATE_STRING)]);
    // SAFETY: only one thread ever comes here, once. `getenv` and `__itt_api_init` take those arguments.
    unsafe {
        let path = call(imports::get_variable(), [address(c"INTEL_LIBITTNOTIFY64"), 0, 0]);
        let library = (path != 0).then(|| open(path)).filter(|&library| library != 0)?;
        // Unless VTune has set the variable, it names us.
        (symbol(library, omnitrace_events::attach::FUNCTION) == 0).then_some(())?;
        let shared = &raw mut SHARED;
        let Shared(global, _, list) = &mut *shared;
        for (entry, (name, pointer)) in list.iter_mut().zip(wanted) {
            *entry = Function {
                name: name.as_ptr(),
                pointer: pointer.as_ptr(),
                initial: 0,
                when_absent: 0,
                group: STRUCTURE_GROUP,
            };
        }
        // Version 3.0, with its mutex ready.
        (global.magic, global.versions_and_flags) = (MAGIC, [3, 0, 0, 0, 1, 0]);
        (global.library, global.functions) = (library, list.as_ptr());
        call(symbol(library, c"__itt_api_init"), [shared.expose_provenance(), u32::MAX as usize, 0]);
    }
    Some(())
}

fn connect(tool: &Tool, functions: &[AtomicUsize; 2]) -> Option<()> {
    if tool.style.is_itt() {
        return (CREATE_DOMAIN.load(Relaxed) != 0).then_some(()).or_else(connect_to_collector);
    }
    let opened = tool.libraries.iter().map(|name| open(address(name))).filter(|&library| library != 0);
    let library = [0].into_iter().chain(opened).find(|&library| symbol(library, tool.functions[0]) != 0)?;
    functions.iter().zip(tool.functions).for_each(|(function, name)| function.store(symbol(library, name), Relaxed));
    if tool.style == Style::Likwid {
        // SAFETY: both take nothing, and the second is what `__cxa_atexit` takes.
        unsafe {
            call(symbol(library, c"likwid_markerInit"), [0; 3]);
            call(imports::call_at_exit(), [symbol(library, c"likwid_markerClose"), 0, 0]);
        }
    }
    Some(())
}

fn wanted_tools() -> impl Iterator<Item = (&'static Tool, &'static [AtomicUsize; 2])> {
    TOOLS.iter().zip(&FUNCTIONS).filter(|(tool, _)| is_on(tool.switch))
}

fn connect_once() {
    const CONNECTING: u32 = 1;
    const CONNECTED: u32 = 2;
    static STATE: AtomicU32 = AtomicU32::new(0);
    if STATE.load(Acquire) != CONNECTED && STATE.fetch_max(CONNECTING, Acquire) == 0 {
        for (tool, _) in wanted_tools().filter(|(tool, functions)| connect(tool, functions).is_none()) {
            let function = tool.functions[0].to_str().unwrap_or_default();
            note(
                NoteKind::Skipped,
                format_args!(
                    "forwarding regions to {function}, which no library has. Run under that tool, or add its folder to LD_LIBRARY_PATH."
                ),
            );
        }
        STATE.store(CONNECTED, Release);
    }
    while STATE.load(Acquire) != CONNECTED {
        rustix::thread::sched_yield();
    }
}

#[inline]
pub fn forward(name: &CStr, is_begin: bool) {
    if super::switches().has_any_of(ALL_TOOLS) {
        forward_to_each(name, is_begin);
    }
}

#[inline(never)]
fn forward_to_each(name: &CStr, is_begin: bool) {
    if thread_state().hooks.is_forwarding.replace(true) {
        return;
    }
    connect_once();
    for (tool, functions) in wanted_tools() {
        let function = functions[usize::from(!is_begin)].load(Relaxed);
        // SAFETY: the style says what each function takes.
        unsafe {
            let create = |creator: &AtomicUsize, name| call(creator.load(Relaxed), [address(name), 0, 0]);
            let arguments = match tool.style {
                _ if function == 0 => continue,
                Style::Named | Style::Likwid => [address(name), 0, 0],
                Style::Numbered => [keep(name.to_bytes()).map_or(0, |kept| kept.ordinal as usize), address(name), 0],
                Style::IttFrame => [create(&CREATE_DOMAIN, name), 0, 0],
                Style::IttTask if is_begin => {
                    let begin: extern "C" fn(usize, Id, Id, *const c_char) = core::mem::transmute(function);
                    let handle = create(&CREATE_STRING, name) as *const c_char;
                    begin(create(&CREATE_DOMAIN, c"omnitrace"), Id::default(), Id::default(), handle);
                    continue;
                }
                Style::IttTask => [create(&CREATE_DOMAIN, c"omnitrace"), 0, 0],
            };
            call(function, arguments);
        }
    }
    thread_state().hooks.is_forwarding.set(false);
}
