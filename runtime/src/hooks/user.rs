//! The user API. Our library and Omnitrace's own both call through a table, which we fill.

use super::regions::{annotate, text};
use super::{forwarding, is_on, note};
use crate::binding::{find, refers_to, when_relocated};
use crate::loader::{self, LinkMap};
use crate::x86_64::probe::thread_state;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::Switch;
use omnitrace_apis::regions::user::{Callbacks, Kind, REPLACE, annotation_type};
use omnitrace_apis::regions::{Action, Source};
use omnitrace_events::NoteKind;

/// Under each of the product's two names.
pub const CONFIGURE: [&CStr; 2] = [c"omnitrace_user_configure", c"rocprofsys_user_configure"];
const STARTS: [&CStr; 4] = [
    c"omnitrace_user_start_trace",
    c"omnitrace_user_start_thread_trace",
    c"rocprofsys_user_start_trace",
    c"rocprofsys_user_start_thread_trace",
];
const STOPS: [&CStr; 4] = [
    c"omnitrace_user_stop_trace",
    c"omnitrace_user_stop_thread_trace",
    c"rocprofsys_user_stop_trace",
    c"rocprofsys_user_stop_thread_trace",
];

/// For threads that have yet to record anything.
static ARE_NEW_THREADS_MUTED: AtomicBool = AtomicBool::new(false);

/// A thread's state starts as zeroes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Muting {
    Undecided = 0,
    Off,
    On,
}

fn set_muted(is_muted: bool) {
    thread_state().hooks.muting.set(if is_muted { Muting::On } else { Muting::Off });
}

/// Whether the recorder is to ignore this thread's functions. The first answer stands until the thread changes it.
pub fn is_muted() -> bool {
    if thread_state().hooks.muting.get() == Muting::Undecided {
        set_muted(ARE_NEW_THREADS_MUTED.load(Relaxed));
    }
    thread_state().hooks.muting.get() == Muting::On
}

#[repr(C)]
struct Annotation {
    name: *const c_char,
    kind: u64,
    value: *const u8,
}

pub fn bind(library: &'static LinkMap) -> Option<()> {
    let calls_any = |names: [&CStr; 4]| loader::loaded_files().any(|file| refers_to(file, &names));
    if is_on(Switch::StartMuted) {
        mute::<true, true>();
    } else if !is_on(Switch::StartUnmuted) && calls_any(STARTS) && calls_any(STOPS) {
        note(
            NoteKind::Skipped,
            format_args!(
                "calls before the program's first start_trace, as it starts and stops the trace itself. --init-enabled on keeps them."
            ),
        );
        mute::<true, true>();
    }
    when_relocated(library, fill_table)
}

fn fill_table(library: &'static LinkMap) {
    let callbacks = [
        mute::<false, true> as *const (),
        mute::<true, true> as _,
        mute::<false, false> as _,
        mute::<true, false> as _,
        plain::<PUSH> as _,
        plain::<POP> as _,
        plain::<MARK> as _,
        annotated::<PUSH> as _,
        annotated::<POP> as _,
        annotated::<MARK> as _,
    ];
    for address in CONFIGURE.iter().filter_map(|name| find(library, name)) {
        // SAFETY: that is its signature.
        let configure: extern "C" fn(c_int, Callbacks, usize) -> c_int = unsafe { core::mem::transmute(address) };
        configure(REPLACE, Callbacks(callbacks.map(<*const ()>::expose_provenance)), 0);
    }
}

/// Calls the function that has this place in the table, among the first six. `name` is for those that take one.
///
/// # Safety
/// It is null or a C string.
pub unsafe fn call_user_api(place: usize, name: *const c_char) -> c_int {
    match place {
        0 => mute::<false, true>(),
        1 => mute::<true, true>(),
        2 => mute::<false, false>(),
        3 => mute::<true, false>(),
        // SAFETY: by the caller's word.
        4 => unsafe { plain::<PUSH>(name) },
        // SAFETY: by the caller's word.
        _ => unsafe { plain::<POP>(name) },
    }
}

extern "C" fn mute<const IS_MUTED: bool, const ALSO_NEW_THREADS: bool>() -> c_int {
    if ALSO_NEW_THREADS {
        ARE_NEW_THREADS_MUTED.store(IS_MUTED, Relaxed);
    }
    annotate(Source::User, Action::Mute, IS_MUTED.into(), &[]);
    set_muted(IS_MUTED);
    0
}

const PUSH: usize = Action::Push as usize;
const POP: usize = Action::Pop as usize;
const MARK: usize = Action::Mark as usize;

unsafe extern "C" fn plain<const ACTION: usize>(name: *const c_char) -> c_int {
    if name.is_null() {
        return 1;
    }
    // SAFETY: the program passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    annotate(Source::User, Action::ALL[ACTION], 0, name.to_bytes());
    if ACTION != MARK {
        forwarding::forward(name, ACTION == PUSH);
    }
    0
}

unsafe extern "C" fn annotated<const ACTION: usize>(
    name: *const c_char,
    first: *const Annotation,
    count: usize,
) -> c_int {
    // SAFETY: the program passes that many, each as the header describes.
    unsafe {
        for annotation in (0..count).filter(|_| !first.is_null() && !name.is_null()).map(|index| &*first.add(index)) {
            let pointer = annotation.value.addr().to_le_bytes();
            let value = match annotation_type(annotation.kind) {
                Some((Kind::Pointer, _)) => &pointer,
                Some((Kind::Text, _)) => text(annotation.value.cast()),
                Some((_, len)) if !annotation.value.is_null() => core::slice::from_raw_parts(annotation.value, len),
                _ => continue,
            };
            annotate(Source::User, Action::Key, 0, text(annotation.name));
            annotate(Source::User, Action::Value, annotation.kind, value);
        }
        plain::<ACTION>(name)
    }
}
