//! What the hooks of every annotation API come down to.

use super::send;
use crate::x86_64::probe::thread_state;
use core::ffi::{CStr, c_char};
use omnitrace_apis::Api;
use omnitrace_apis::regions::{Action, Source};
use omnitrace_events::message::Phase;

/// `range` is the id of a range that starts or stops, or the scope of a push or a pop.
#[inline(always)]
pub fn annotate(source: Source, action: Action, range: u64, name: &[u8]) {
    if thread_state().hooks.is_forwarding.get() {
        return;
    }
    let phase = match action {
        Action::Push => Phase::Begin,
        Action::Pop => Phase::End,
        _ => Phase::Other,
    };
    send(Api::Regions, phase, action.operation(source), range, name);
}

/// # Safety
/// `text` is null or a C string that outlives the result.
pub unsafe fn text<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: by the caller's word.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}
