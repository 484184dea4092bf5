//! CUPTI's callbacks around the program's calls of the runtime and the driver.

use super::imports::{CALLBACK_NAME, ENABLE_CALLBACK};
use super::{devices, launches, report};
use crate::hooks::news::is_news;
use crate::hooks::regions::text;
use crate::hooks::{begin, end, is_on, note};
use crate::x86_64::probe::thread_state;
use core::ffi::c_char;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::cuda::{Function, Report, is_query, size_parameter};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::NoteKind;

pub type Callback = extern "C" fn(usize, u32, u32, *const ());

/// Each is a domain and an id.
const DRIVER_STARTED: (u32, u32) = (3, 5);
const FATAL_ERROR: (u32, u32) = (6, 1);

/// `CUpti_CallbackData`.
#[repr(C)]
struct CallData {
    is_exit: u32,
    name: *const c_char,
    parameters: *const u64,
    result: *const u32,
    symbol: usize,
    context: usize,
    context_id: u32,
    own_data: usize,
    correlation: u32,
}

/// `CUpti_StateData`.
#[repr(C)]
struct Failure {
    result: u32,
    message: *const c_char,
}

/// By function: its [`size_parameter`], or zero.
static SIZE_PARAMETERS: [AtomicU8; Function::COUNT] = [const { AtomicU8::new(0) }; _];

pub fn enable(subscriber: usize) -> Option<()> {
    let (name_of, enable) = (CALLBACK_NAME.get()?, ENABLE_CALLBACK.get()?);
    for domain in [Function::DRIVER_DOMAIN, Function::RUNTIME_DOMAIN] {
        for id in 1..Function::ID_LIMIT {
            let mut name = core::ptr::null();
            let is_known = name_of(domain, id, &mut name) == 0;
            // SAFETY: it is null or one of CUPTI's constants.
            let name = unsafe { text(name) };
            if is_known && (is_on(Switch::CudaQueries) || !is_query(name)) {
                let function = Function::new(domain, id)?;
                SIZE_PARAMETERS[usize::from(function.0)].store(size_parameter(name).unwrap_or(0), Relaxed);
                enable(1, subscriber, domain, id);
            }
        }
    }
    for (domain, id) in [DRIVER_STARTED, FATAL_ERROR] {
        enable(1, subscriber, domain, id);
    }
    Some(())
}

pub fn switch_off(subscriber: usize, domain: u32, id: u32) -> bool {
    ENABLE_CALLBACK.get().is_some_and(|enable| enable(0, subscriber, domain, id) == 0)
}

/// `name` is only asked for when the thread has yet to tell it.
#[inline]
pub fn begin_call<'a>(function: Function, correlation: u32, name: impl FnOnce() -> &'a [u8]) {
    let is_new = is_news(SIZE_PARAMETERS[usize::from(function.0)].as_ptr().addr() as u64);
    begin(Api::Cuda, function.0, correlation.into(), if is_new { name() } else { &[] });
}

fn on_call(function: Function, call: &CallData) {
    let runtime_call = &thread_state().hooks.cuda_call;
    if !function.is_in_driver() {
        runtime_call.set(call.correlation);
    } else if runtime_call.get() == call.correlation {
        // It is what the runtime does on the program's behalf, which would only repeat that slice.
        return;
    } else if call.is_exit == 0 && launches::claims(function, call.correlation) {
        return runtime_call.set(call.correlation);
    }
    // SAFETY: the pointers are null, or to the function's result and parameters.
    unsafe {
        if call.is_exit != 0 {
            // A few of the queries return no status.
            let result = call.result.as_ref().filter(|&&result| result < 1000);
            return end(Api::Cuda, function.0, result.map_or(0, |&result| result.into()), &[]);
        }
        let size = usize::from(SIZE_PARAMETERS[usize::from(function.0)].load(Relaxed));
        if size != 0 && !call.parameters.is_null() {
            report(Report::Bytes, *call.parameters.add(size), &[]);
        }
    }
    // SAFETY: CUPTI's names are constants.
    begin_call(function, call.correlation, || unsafe { text(call.name) });
}

pub extern "C" fn on_callback(_: usize, domain: u32, id: u32, data: *const ()) {
    if let Some(function) = Function::new(domain, id) {
        // SAFETY: in these domains that is what the data is.
        on_call(function, unsafe { &*data.cast() });
    } else if (domain, id) == DRIVER_STARTED {
        devices::look_up();
    } else if (domain, id) == FATAL_ERROR {
        // SAFETY: in this domain that is what the data is.
        let message = str::from_utf8(unsafe { text((*data.cast::<Failure>()).message) }).unwrap_or_default();
        note(NoteKind::Lost, format_args!("further CUDA calls and GPU work, as CUPTI gave up: {message}"));
    }
}
