//! Intel's ITT, with which programs annotate themselves for VTune. The part that they link in loads the collector that
//! a variable names, which is this library, and has it fill a table.

use super::kept::{Kept, by_id, keep};
use super::regions::{annotate, text};
use core::ffi::{CStr, c_char, c_int};
use omnitrace_apis::regions::{Action, Source};

/// The start of `__itt_global`.
#[repr(C)]
pub struct Global {
    pub magic: [u8; 8],
    pub versions_and_flags: [usize; 6],
    pub mutex: [usize; 5],
    pub library: usize,
    pub error_handler_and_path: [usize; 2],
    pub functions: *const Function,
}

/// `__itt_api_info`. A list of them ends with a null name.
#[repr(C)]
pub struct Function {
    pub name: *const c_char,
    pub pointer: *mut usize,
    pub initial: usize,
    pub when_absent: usize,
    pub group: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Id([u64; 3]);

impl Id {
    fn number(self) -> u64 {
        self.0.iter().fold(0u64, |mixed, word| (mixed ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29))
    }
}

/// The start of `__itt_domain`. The program's own part may have made it before we were loaded.
#[repr(C)]
struct Domain {
    flags: c_int,
    name: *const c_char,
}

type StringHandle<'a> = Option<&'a *const c_char>;

fn annotate_with(action: Action, range: u64, name: StringHandle<'_>) {
    // SAFETY: handles point to C strings, which last.
    annotate(Source::Itt, action, range, name.map_or(&[], |&name| unsafe { text(name) }));
}

unsafe extern "C" fn create_domain(name: *const c_char) -> Option<&'static Kept> {
    // SAFETY: the program passes a C string.
    keep(unsafe { text(name) })
}

unsafe extern "C" fn create_string_handle(name: *const c_char) -> StringHandle<'static> {
    // SAFETY: as above.
    unsafe { create_domain(name) }.map(|kept| &kept.text)
}

unsafe extern "C" fn create_event(name: *const c_char, len: c_int) -> u32 {
    // SAFETY: as above.
    let name = unsafe { text(name) };
    keep(name.get(..len as usize).unwrap_or(name)).map_or(0, |kept| kept.id)
}

extern "C" fn begin_task(_domain: usize, _: Id, _parent: Id, name: StringHandle<'_>) {
    annotate_with(Action::Push, 0, name);
}

extern "C" fn end_task(_domain: usize) {
    annotate_with(Action::Pop, 0, None);
}

extern "C" fn begin_overlapped_task(_domain: usize, id: Id, _parent: Id, name: StringHandle<'_>) {
    annotate_with(Action::Start, id.number(), name);
}

extern "C" fn end_overlapped_task(_domain: usize, id: Id) {
    annotate_with(Action::Stop, id.number(), None);
}

extern "C" fn mark(_domain: usize, _: Id, name: StringHandle<'_>) {
    annotate_with(Action::Mark, 0, name);
}

fn frame(action: Action, domain: &Domain, id: Option<&Id>) {
    annotate_with(action, id.map_or(0, |id| id.number()) ^ domain.name.addr() as u64, Some(&domain.name));
}

extern "C" fn begin_frame(domain: &Domain, id: Option<&Id>) {
    frame(Action::Start, domain, id);
}

extern "C" fn end_frame(domain: &Domain, id: Option<&Id>) {
    frame(Action::Stop, domain, id);
}

fn event(action: Action, id: u32) -> c_int {
    by_id(id).inspect(|kept| annotate(Source::Itt, action, 0, kept.name()));
    0
}

extern "C" fn start_event(id: u32) -> c_int {
    event(Action::Push, id)
}

extern "C" fn end_event(id: u32) -> c_int {
    event(Action::Pop, id)
}

fn ours(name: &[u8]) -> Option<*const ()> {
    Some(match name.strip_prefix(b"__itt_")? {
        b"domain_create" => create_domain as _,
        b"string_handle_create" => create_string_handle as _,
        b"event_create" => create_event as _,
        b"task_begin" => begin_task as _,
        b"task_end" => end_task as _,
        b"task_begin_overlapped" => begin_overlapped_task as _,
        b"task_end_overlapped" => end_overlapped_task as _,
        b"marker" => mark as _,
        b"frame_begin_v3" => begin_frame as _,
        b"frame_end_v3" => end_frame as _,
        b"event_start" => start_event as _,
        b"event_end" => end_event as _,
        _ => return None,
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __itt_api_init(global: &Global, _groups: c_int) {
    // SAFETY: the list is as `Function` says, and is there for us to fill.
    unsafe {
        for function in (0..).map(|index| &*global.functions.add(index)).take_while(|function| !function.name.is_null())
        {
            let ours = ours(CStr::from_ptr(function.name).to_bytes());
            *function.pointer = ours.map_or(function.when_absent, |ours| ours.expose_provenance());
        }
    }
}
