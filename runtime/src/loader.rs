//! Learns from the dynamic loader of every file that it maps or unmaps, before that file's constructors run.
//!
//! The loader calls an empty function at those moments, for debuggers to break on. We put a jump there. Wrapping
//! `dlopen` instead would change whose `RUNPATH` is searched, and before glibc 2.35 `LD_AUDIT` slows every call
//! between libraries.

use crate::binding::write_code;
use crate::connection::{self, Connection};
use crate::shared_memory;
use crate::x86_64::{self, imports};
use crate::{chained, handover, hooks, modules, process, python, signals};
use core::ffi::{CStr, c_char};
use core::iter::successors;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::handshake;

/// The public start of glibc's `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    pub bias: usize,
    pub name: *const c_char,
    pub dynamic: *const [u64; 2],
    next: Option<&'static LinkMap>,
}

impl LinkMap {
    /// The one by which the file was found. It is empty for the program.
    pub fn path(&self) -> &[u8] {
        // SAFETY: the loader keeps it as long as the file.
        unsafe { CStr::from_ptr(self.name) }.to_bytes()
    }
}

/// glibc's `struct r_debug_extended`.
#[repr(C)]
struct Namespace {
    version: i32,
    first: Option<&'static LinkMap>,
    breakpoint: usize,
    state: i32,
    loader_base: usize,
    /// Only there from version 2.
    next: *const Namespace,
}

const CONSISTENT: i32 = 0;

pub static HOOKED: AtomicBool = AtomicBool::new(false);
static IS_CONSTRUCTED: AtomicBool = AtomicBool::new(false);
static STARTED: AtomicBool = AtomicBool::new(false);

/// The loader's lists. They hold still while it is calling us.
fn namespaces() -> impl Iterator<Item = *const Namespace> + Clone {
    let valid = |namespace: *const Namespace| (!namespace.is_null()).then_some(namespace);
    // SAFETY: the pointers are the loader's, and `next` is read only in the versions that have it.
    let next =
        move |&namespace: &*const Namespace| unsafe { valid(((*namespace).version >= 2).then(|| (*namespace).next)?) };
    successors(valid(first_namespace()), next)
}

/// A program that refers to `_r_debug` has a copy of it that is never brought up to date. That copy does lead to the
/// program's own dynamic section, where the loader has left the address of the real one.
fn first_namespace() -> *const Namespace {
    const DT_DEBUG: u64 = 21;
    let imported = imports::loader_state() as *const Namespace;
    // SAFETY: a copy has the structure's first fields, which are all that is read here.
    let program = (!imported.is_null()).then(|| unsafe { (*imported).first }).flatten();
    let real = program.filter(|program| !program.dynamic.is_null()).and_then(|program| program.number(DT_DEBUG));
    real.filter(|&address| address != 0).map_or(imported, |address| address as *const _)
}

pub fn loaded_files() -> impl Iterator<Item = &'static LinkMap> + Clone {
    // SAFETY: see `namespaces`.
    let files = namespaces().flat_map(|namespace| successors(unsafe { (*namespace).first }, |file| file.next));
    files.filter(|file| !file.dynamic.is_null())
}

/// Runs `work` while no thread can change [`loaded_files`], for callers other than the loader. It must load nothing.
pub fn with_steady_files<T>(work: impl FnOnce() -> T) -> Option<T> {
    type Work<'a> = &'a mut dyn FnMut();
    type Iterate = Option<extern "C" fn(extern "C" fn(usize, usize, &mut Work<'_>) -> i32, &mut Work<'_>) -> i32>;
    extern "C" fn visit_first(_: usize, _: usize, work: &mut Work<'_>) -> i32 {
        work();
        1
    }
    let (mut work, mut result) = (Some(work), None);
    // SAFETY: that is the signature of `dl_iterate_phdr`, which holds the lists' lock while it calls back.
    let iterate = unsafe { core::mem::transmute::<usize, Iterate>(imports::iterate_files()) }?;
    iterate(visit_first, &mut (&mut (|| result = work.take().map(|work| work())) as Work<'_>));
    result
}

/// The runtime's.
pub fn own_file() -> Option<&'static LinkMap> {
    loaded_files().find(|file| file.dynamic.addr() == imports::own_dynamic_section())
}

/// Runs during relocation, under the loader's lock. There is no thread-local storage yet.
pub extern "C" fn hook() {
    process::initialise();
    let at = imports::loader_breakpoint();
    let Some(jump) = x86_64::jump(at, on_change as *const () as usize).filter(|_| at != 0) else { return };
    // SAFETY: `at` is a function in the loader's code, and we overwrite only its `ret` and its padding.
    let is_hooked = unsafe { x86_64::is_empty_function(&*(at as *const _)) && write_code(at, jump).is_some() };
    HOOKED.store(is_hooked, Relaxed);
}

/// Our constructor. Without the hook, this is our first and only look at what is loaded.
pub extern "C" fn construct() {
    if !STARTED.load(Relaxed) {
        on_change();
    }
    if shared_memory::arena().is_some() {
        process::join_after_fork();
        python::start_with_interpreter();
    }
    IS_CONSTRUCTED.store(true, Relaxed);
}

/// If so, any file that is mapped now comes from `dlopen`.
pub fn is_constructed() -> bool {
    IS_CONSTRUCTED.load(Relaxed)
}

/// The loader calls this, under its lock, before and after it changes its lists.
pub extern "C" fn on_change() {
    // SAFETY: see `namespaces`.
    if namespaces().any(|namespace| unsafe { (*namespace).state } != CONSISTENT) {
        // Files are about to be unmapped, perhaps: keep throttling out of them.
        return modules::hold();
    }
    modules::hold();
    chained::update(loaded_files());
    let is_new_image = !STARTED.swap(true, Relaxed);
    if is_new_image && handover::hand_over_if_rank().is_none() {
        connection::set_recorder(variable(handshake::VARIABLE).unwrap_or_default());
    }
    if modules::update(loaded_files()) && (is_new_image || process::is_recording()) {
        Connection::open(is_new_image).and_then(|connection| connection.probe_new_files(loaded_files()));
        if process::is_recording() {
            hooks::bind(modules::new_among(loaded_files()));
            if modules::has_new_probes() {
                signals::actions::install_for_faults();
            }
        }
    }
    modules::release();
}

/// The arguments that the process started with.
pub fn argument_pointers() -> Option<&'static [*const c_char]> {
    // SAFETY: the first stack holds `argc`, and then the arguments.
    unsafe {
        let count = *(imports::stack_end_variable() as *const *const usize).as_ref()?;
        Some(core::slice::from_raw_parts(count.add(1).cast(), *count))
    }
}

/// Those arguments, or with `is_environment` its variables.
fn first_words(is_environment: bool) -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: after the arguments come a null, the environment and a null.
    unsafe {
        argument_pointers().into_iter().flat_map(move |arguments| {
            let first = arguments.as_ptr().add(if is_environment { arguments.len() + 1 } else { 0 });
            let entries = (0..).map(move |index| *first.add(index)).take_while(|entry| !entry.is_null());
            entries.map(|entry| CStr::from_ptr(entry).to_bytes())
        })
    }
}

pub fn arguments() -> impl Iterator<Item = &'static [u8]> {
    first_words(false)
}

/// A variable of the environment that the process started with. `getenv` does not work this early.
pub fn variable(name: &str) -> Option<&'static [u8]> {
    first_words(true).find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}
