//! `libomnitrace-user.so`, whose functions only pass through a table. The runtime fills that if the program is traced.

#![no_std]

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::regions::user::{CALLBACKS, Callbacks, INTERSECT, REPLACE, UNION};

const SUCCESS: c_int = 0;
const NO_BINDING: c_int = 1;
const BAD_VALUE: c_int = 2;
const INVALID_CATEGORY: c_int = 3;
const INTERNAL: c_int = 4;

static TABLE: [AtomicUsize; CALLBACKS] = [const { AtomicUsize::new(0) }; _];

macro_rules! dispatched {
    ($($slot:literal $name:ident($($parameter:ident),*);)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: usize),*) -> c_int {
            type Callback = Option<extern "C" fn($($parameter: usize),*) -> c_int>;
            // SAFETY: the header gives that slot this type.
            match unsafe { core::mem::transmute::<usize, Callback>(TABLE[$slot].load(Relaxed)) } {
                None => NO_BINDING,
                Some(callback) if callback($($parameter),*) == 0 => SUCCESS,
                Some(_) => INTERNAL,
            }
        }
    )+};
}

dispatched! {
    0 omnitrace_user_start_trace();
    1 omnitrace_user_stop_trace();
    2 omnitrace_user_start_thread_trace();
    3 omnitrace_user_stop_thread_trace();
    4 omnitrace_user_push_region(name);
    5 omnitrace_user_pop_region(name);
    6 omnitrace_user_progress(name);
    7 omnitrace_user_push_annotated_region(name, annotations, count);
    8 omnitrace_user_pop_annotated_region(name, annotations, count);
    9 omnitrace_user_annotated_progress(name, annotations, count);
}

#[unsafe(no_mangle)]
extern "C" fn omnitrace_user_get_callbacks(current: Option<&mut Callbacks>) -> c_int {
    let Some(current) = current else { return BAD_VALUE };
    current.0.iter_mut().zip(&TABLE).for_each(|(copy, slot)| *copy = slot.load(Relaxed));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn omnitrace_user_configure(mode: c_int, given: Callbacks, former: Option<&mut Callbacks>) -> c_int {
    omnitrace_user_get_callbacks(former);
    for (slot, new) in TABLE.iter().zip(given.0) {
        let old = slot.load(Relaxed);
        let callback = match mode {
            UNION if new == 0 => old,
            INTERSECT if new != old => 0,
            UNION | INTERSECT | REPLACE => new,
            _ => return INVALID_CATEGORY,
        };
        slot.store(callback, Relaxed);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn omnitrace_user_error_string(result: c_int) -> *const c_char {
    let text = match result {
        SUCCESS => c"no error",
        NO_BINDING => c"the program is not being traced",
        BAD_VALUE => c"an argument is null",
        INVALID_CATEGORY => c"there is no such mode",
        INTERNAL => c"the callback failed",
        _ => c"there is no such result",
    };
    text.as_ptr()
}

/// The runtime has the loader call it in place of this.
#[unsafe(no_mangle)]
extern "C" fn _init() {}

// Only the preload profile aborts. In the others this crate is checked but never linked.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}
