//! Sends HIP's calls, whichever back end has seen them.

use super::tell;
use crate::hooks::regions::text;
use crate::hooks::{begin, is_on, news};
use core::ffi::c_char;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::rocm::call_flag;
use omnitrace_apis::rocm::hip_calls::{self, Parameter};
use omnitrace_apis::rocm::operation::{CALL_NAME, HSA_CALL};
use omnitrace_apis::{Api, Switch};

/// What to do about one kind of call.
#[repr(C)]
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Plan {
    pub argument_bytes: u8,
    /// 1 if it is to be sent at all.
    pub is_wanted: u8,
    /// 1 if it may give the GPU work.
    pub is_active: u8,
    /// 1 if its first argument is a kernel's stub, and 2 if that is a `hipFunction_t`.
    pub kernel: u8,
}

/// By operation.
static PLANS: [AtomicU32; HSA_CALL as usize] = [const { AtomicU32::new(0) }; _];

impl Plan {
    /// # Safety
    /// `name` gives null or a C string.
    #[inline(always)]
    pub unsafe fn of(operation: u16, is_from_sdk: bool, name: impl FnOnce() -> *const c_char) -> Self {
        let plan = &PLANS[usize::from(operation % HSA_CALL)];
        if news::is_news(operation.into()) {
            // SAFETY: by the caller's word.
            plan.store(bytemuck::cast(Self::introduce(operation, is_from_sdk, unsafe { text(name()) })), Relaxed);
        }
        bytemuck::cast(plan.load(Relaxed))
    }

    #[cold]
    fn introduce(operation: u16, is_from_sdk: bool, name: &[u8]) -> Self {
        let (is_shown, is_active) = (is_on(Switch::HipCalls), !hip_calls::is_passive(name));
        let parameters = hip_calls::parameters(name);
        let flags = u64::from(is_from_sdk) * call_flag::FROM_SDK + u64::from(!is_shown) * call_flag::HIDDEN;
        tell(CALL_NAME, flags | u64::from(operation), name);
        Self {
            argument_bytes: hip_calls::layout(parameters, is_from_sdk).last().map_or(0, |(_, place)| place.end as u8),
            is_wanted: u8::from(is_shown || is_active),
            is_active: is_active.into(),
            kernel: match parameters {
                [Parameter::Stub, ..] => 1,
                [Parameter::Function, ..] => 2,
                _ => 0,
            },
        }
    }

    /// # Safety
    /// `arguments` are those of such a call.
    #[inline(always)]
    pub unsafe fn begin(self, operation: u16, correlation: u64, arguments: *const u8) {
        // SAFETY: by the caller's word.
        let arguments = unsafe { core::slice::from_raw_parts(arguments, self.argument_bytes.into()) };
        begin(Api::Rocm, operation, correlation, arguments);
    }
}
