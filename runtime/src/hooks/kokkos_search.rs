//! Answers Kokkos when it asks the environment for its tool.
//!
//! No setting of the variables is right for every program. Kokkos before 3.7 reads only the older one. Later versions
//! warn of that one, and abort if the two differ, as they would once a job script has set either for a tool of its own.
//! Kokkos is mostly linked statically, so `getenv` is the one place where this can be put right.

use super::is_on;
use super::kokkos::{EXPORTS, tell};
use super::regions::text;
use crate::binding::{Around, Call, Import, Segment, hide, interpose};
use crate::chained::is_ours;
use crate::loader::{LinkMap, arguments, loaded_files, variable};
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::kokkos::Operation::Search;
use omnitrace_apis::{Switch, names_another_tool};
use omnitrace_events::message::Phase;

const NEWER: &CStr = c"KOKKOS_TOOLS_LIBS";
const OLDER: &CStr = c"KOKKOS_PROFILE_LIBRARY";

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct File {
    bias: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

type Visitor = extern "C" fn(&File, usize, usize) -> i32;

// SAFETY: that is its signature.
static VISIT_FILES: Import<extern "C" fn(Visitor, usize) -> i32> = unsafe { Import::new(c"dl_iterate_phdr") };
static OURS: AtomicPtr<LinkMap> = AtomicPtr::new(core::ptr::null_mut());

pub fn bind(library: &'static LinkMap) -> Option<()> {
    // Even when Kokkos is not traced, it must not look for a library of Omnitrace's that a job script names.
    let is_set = |name: &CStr| name.to_str().ok().and_then(variable).is_some();
    // A namespace of `dlmopen` has a C library of its own, in which Kokkos would load a second copy of us.
    if !(is_on(Switch::Kokkos) || is_set(NEWER) || is_set(OLDER)) || VISIT_FILES.get().is_some() {
        return Some(());
    }
    VISIT_FILES.bind(library);
    OURS.store(core::ptr::from_ref(loaded_files().find(|file| is_ours(file))?).cast_mut(), Relaxed);
    interpose(library, [(c"getenv", get_variable as Around, 0)])
}

fn get_variable(call: &Call) -> usize {
    // SAFETY: its one argument is a C string, of which this reads no more than `getenv` does.
    unsafe {
        let name = call.arguments()[0] as *const c_char;
        match (*name as u8 == b'K').then(|| CStr::from_ptr(name)) {
            Some(name) if name == NEWER || name == OLDER => answer(call, name),
            _ => call.forward(1),
        }
    }
}

#[cold]
fn answer(call: &Call, name: &CStr) -> usize {
    // SAFETY: it takes a C string, and returns one or null.
    let [value, newer, older] = [name, NEWER, OLDER].map(|name| unsafe { call.forward_with([name.as_ptr().addr()]) });
    // A shell or an interpreter may well ask for a variable of that name.
    if !is_beside(name, b"kokkosp_init_library\0") && !is_beside(name, b"Kokkos::initialize") {
        return value;
    }
    tell(Phase::Other, Search, 0, &[]);
    // SAFETY: as above.
    let is_theirs = |value: usize| names_another_tool(unsafe { text(value as *const c_char) }, b';');
    // SAFETY: `bind` has set it, and we are never unloaded.
    let ours = unsafe { &*OURS.load(Relaxed) };
    let has_flag = arguments().any(|word| word.starts_with(b"--kokkos-tools-lib"));
    if is_theirs(newer) || is_theirs(older) || has_flag || !is_on(Switch::Kokkos) {
        // A tool's calls of its own functions would come to ours, which are preloaded.
        hide(ours, EXPORTS);
        return if is_theirs(value) { value } else { 0 };
    }
    if name == OLDER && is_beside(name, NEWER.to_bytes_with_nul()) { 0 } else { ours.name.expose_provenance() }
}

/// Whether `wanted` is among the constants of the file that `constant` belongs to.
fn is_beside(constant: &CStr, wanted: &[u8]) -> bool {
    extern "C" fn visit(file: &File, _: usize, search: usize) -> i32 {
        const PT_LOAD: u32 = 1;
        const ABSENT: i32 = -1;
        // SAFETY: `search` is what is passed below, and the loader has mapped the segments as they say.
        unsafe {
            let (constant, wanted) = *(search as *const (&CStr, &[u8]));
            let offset = |segment: &Segment| constant.as_ptr().addr().wrapping_sub(file.bias + segment.address);
            let mut segments = core::slice::from_raw_parts(file.segments, file.segment_count.into()).iter();
            segments.find(|segment| segment.kind == PT_LOAD && offset(segment) < segment.bytes).map_or(0, |segment| {
                let bytes = core::slice::from_raw_parts((file.bias + segment.address) as *const u8, segment.bytes);
                // Linkers keep the constants of one object together, more or less.
                let (before, after) = bytes.split_at(offset(segment).saturating_sub(1 << 16));
                let has = |bytes: &[u8]| bytes.windows(wanted.len()).any(|here| here[0] == wanted[0] && here == wanted);
                if has(after) || has(&bytes[..bytes.len().min(before.len() + wanted.len())]) { 1 } else { ABSENT }
            })
        }
    }
    let search = (constant, wanted);
    VISIT_FILES.get().is_some_and(|visit_files| visit_files(visit, (&raw const search).expose_provenance()) == 1)
}
