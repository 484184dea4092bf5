//! Hears of calls through `sys.monitoring`, from 3.12 on. A function that is of no further interest then costs nothing.

use super::calls::{self, Interest};
use super::library::*;
use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// Debuggers, coverage, profilers and optimisers have claimed the others by convention.
const TOOL: c_int = 4;

type Callback = extern "C" fn(Object, &Object, isize) -> Object;

/// `PyMethodDef`
#[repr(C)]
struct Method {
    name: *const c_char,
    callback: Callback,
    flags: c_int,
    description: usize,
}

// SAFETY: nobody changes it, or the text that it points at.
unsafe impl Sync for Method {}

const fn method(callback: Callback) -> Method {
    const FAST_CALL: c_int = 0x80;
    Method { name: c"omnitrace".as_ptr(), callback, flags: FAST_CALL, description: 0 }
}

/// By the names in `sys.monitoring.events`, whose bits differ between versions.
static CALLBACKS: [(&CStr, Method); 6] = [
    (c"PY_START", method(on_event::<true, false>)),
    (c"PY_RESUME", method(on_event::<true, false>)),
    (c"PY_THROW", method(on_event::<true, true>)),
    (c"PY_RETURN", method(on_event::<false, false>)),
    (c"PY_YIELD", method(on_event::<false, false>)),
    (c"PY_UNWIND", method(on_event::<false, true>)),
];

/// The bits of all of those.
static EVENTS: AtomicUsize = AtomicUsize::new(0);
/// `sys.monitoring.DISABLE`. It is immortal, as `None` is, so a callback returns either without counting the reference.
static DISABLE: AtomicUsize = AtomicUsize::new(0);

/// The first argument is the code object. The events of exceptions cannot be disabled.
extern "C" fn on_event<const IS_ENTRY: bool, const IS_EXCEPTION: bool>(_: Object, &code: &Object, _: isize) -> Object {
    let interest = if IS_ENTRY { calls::enter(code, !IS_EXCEPTION) } else { calls::leave(code) };
    (if interest == Interest::Over && !IS_EXCEPTION { &DISABLE } else { &NONE }).load(Relaxed)
}

fn module() -> Option<Object> {
    Some(FROM_SYS.get()?(c"monitoring".as_ptr())).filter(|&module| module != 0)
}

/// Calls a function of the module with our tool's id and the arguments that `format` describes.
///
/// # Safety
/// After the id, the format takes as many of the arguments as it names, each as its own type.
unsafe fn call(name: &CStr, format: &CStr, [first, second]: [usize; 2]) -> Option<()> {
    // SAFETY: by the caller's word.
    let result = unsafe { CALL_METHOD.get()?(module()?, name.as_ptr(), format.as_ptr(), TOOL, first, second) };
    (result != 0).then_some(()).or_else(|| CLEAR_ERROR.get().map(|clear| clear()).and(None))
}

/// `None` if another tool has our id.
pub fn prepare() -> Option<()> {
    let attribute = |object, name: &CStr| Some(ATTRIBUTE.get()?(object, name.as_ptr())).filter(|&found| found != 0);
    let events = attribute(module()?, c"events")?;
    DISABLE.store(attribute(module()?, c"DISABLE")?, Relaxed);
    // SAFETY: `s` takes a C string, `i` an integer and `O` an object.
    unsafe {
        call(c"use_tool_id", c"is", [c"omnitrace".as_ptr().expose_provenance(), 0])?;
        CALLBACKS.iter().try_for_each(|(name, method)| {
            let event = TO_INTEGER.get()?(attribute(events, name)?);
            EVENTS.fetch_or(event, Relaxed);
            let function = NEW_FUNCTION.get()?(core::ptr::from_ref(method).expose_provenance(), 0, 0, 0);
            call(c"register_callback", c"iiO", [event, function])
        })
    }
}

pub fn switch(is_on: bool) -> Option<()> {
    let events = if is_on { EVENTS.load(Relaxed) } else { 0 };
    // SAFETY: `i` takes an integer.
    unsafe { call(c"set_events", c"ii", [events, 0]) }
}
