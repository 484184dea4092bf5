//! A cheaper way to see `cudaLaunchKernel`, where the CUDA runtime is a shared library.
//!
//! CUPTI's callback for it costs a fifth as much as the kernel's record does, and that for the driver's
//! `cuLaunchKernel` next to nothing. So we wrap the former ourselves, and begin its slice from the latter's callback,
//! which knows the correlation.

use super::calls::{begin_call, switch_off};
use crate::binding::{Around, Call, interpose};
use crate::hooks::{end, is_on};
use crate::loader::LinkMap;
use crate::x86_64::probe::thread_state;
use core::ffi::CStr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::cuda::Function;
use omnitrace_apis::{Api, Switch};

pub const RUNTIME_MARKER: &CStr = c"cudaRuntimeGetVersion";

const NAME: &CStr = c"cudaLaunchKernel";
const RUNTIME_ID: u32 = 211;
const IN_RUNTIME: Function = Function::new(Function::RUNTIME_DOMAIN, RUNTIME_ID).unwrap();
const IN_DRIVER: Function = Function::new(Function::DRIVER_DOMAIN, 307).unwrap();

/// Where a thread is in the wrapped function. It starts as zero.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Launch {
    #[expect(dead_code, reason = "the loader writes it")]
    Outside,
    Entered,
    Begun,
}

static IS_WRAPPED: AtomicBool = AtomicBool::new(false);
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

pub fn bind_runtime(runtime: &'static LinkMap) -> Option<()> {
    if is_on(Switch::Cuda) {
        // The second is what `<<<>>>` calls in CUDA 13.
        interpose(runtime, [NAME, c"__cudaLaunchKernel"].map(|name| (name, launch as Around, 0)))?;
        IS_WRAPPED.store(true, Relaxed);
    }
    Some(())
}

/// Follows the enabling of the callbacks.
pub fn start(subscriber: usize) {
    IS_IN_USE.store(IS_WRAPPED.load(Relaxed) && switch_off(subscriber, Function::RUNTIME_DOMAIN, RUNTIME_ID), Relaxed);
}

pub fn stop() {
    IS_IN_USE.store(false, Relaxed);
}

fn launch(call: &Call) -> usize {
    let state = &thread_state().hooks.cuda_launch;
    let outer = state.replace(Launch::Entered);
    // SAFETY: each of its two `dim3`s takes two registers, so its six arguments are eight words.
    let result = unsafe { call.forward(8) };
    let has_begun = state.replace(outer) == Launch::Begun;
    if has_begun || IS_IN_USE.load(Relaxed) {
        if !has_begun {
            // It failed before it got to the driver.
            begin_call(IN_RUNTIME, 0, || NAME.to_bytes());
        }
        end(Api::Cuda, IN_RUNTIME.0, (result as u32).into(), &[]);
    }
    result
}

/// For each call that the driver enters. Says whether that is the wrapped function's launch, which has then begun.
#[inline]
pub fn claims(function: Function, correlation: u32) -> bool {
    let state = &thread_state().hooks.cuda_launch;
    let is_ours = function == IN_DRIVER && state.get() == Launch::Entered && IS_IN_USE.load(Relaxed);
    if is_ours {
        state.set(Launch::Begun);
        begin_call(IN_RUNTIME, correlation, || NAME.to_bytes());
    }
    is_ours
}
