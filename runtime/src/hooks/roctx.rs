//! ROCTx, from the old libroctx64 and from rocprofiler-sdk's library. Interposing serves both alike, and leaves their
//! hooks to other profilers.

use super::regions::{annotate, text};
use super::{is_on, pausing};
use crate::binding::{Around, Call, find, interpose};
use crate::loader::LinkMap;
use core::ffi::CStr;
use omnitrace_apis::Switch;
use omnitrace_apis::regions::{Action, Source};

pub const OLD_MARKER: &CStr = c"roctxRegisterTracerCallback";
pub const NEW_MARKER: &CStr = c"roctxProfilerPause";

/// Each library numbers its ranges by itself, and pauses are ranges too. The bits from here on tell which it is.
const RANGE_BITS: u32 = 46;
const PAUSES: u16 = 2;

pub fn bind(library: &'static LinkMap) -> Option<()> {
    if !is_on(Switch::Roctx) {
        return Some(());
    }
    let hooks: [(&CStr, Around); _] = [
        (c"roctxMarkA", |call| named(call, Action::Mark)),
        (c"roctxRangePushA", |call| named(call, Action::Push)),
        (c"roctxRangePop", pop),
        (c"roctxRangeStartA", start),
        (c"roctxRangeStop", stop),
        (c"roctxProfilerPause", |call| pause(call, true)),
        (c"roctxProfilerResume", |call| pause(call, false)),
    ];
    let is_new = find(library, NEW_MARKER).is_some();
    interpose(library, hooks.map(|(name, hook)| (name, hook, is_new.into())))
}

fn forward(call: &Call) -> usize {
    // SAFETY: none of them has more than one argument.
    unsafe { call.forward(1) }
}

fn name(call: &Call) -> &[u8] {
    // SAFETY: the program passes a C string.
    unsafe { text(call.arguments()[0] as *const _) }
}

fn range(numbering: u16, id: usize) -> u64 {
    u64::from(numbering) << RANGE_BITS | (id as u64 % (1 << RANGE_BITS))
}

fn named(call: &Call, action: Action) -> usize {
    annotate(Source::Roctx, action, 0, name(call));
    forward(call)
}

fn pop(call: &Call) -> usize {
    annotate(Source::Roctx, Action::Pop, 0, &[]);
    forward(call)
}

fn start(call: &Call) -> usize {
    let id = forward(call);
    annotate(Source::Roctx, Action::Start, range(call.row, id), name(call));
    id
}

fn stop(call: &Call) -> usize {
    annotate(Source::Roctx, Action::Stop, range(call.row, call.arguments()[0]), &[]);
    forward(call)
}

fn pause(call: &Call, is_paused: bool) -> usize {
    let tid = call.arguments()[0];
    if pausing::set_paused(tid as u32, is_paused) {
        let action = if is_paused { Action::Start } else { Action::Stop };
        annotate(
            Source::Roctx,
            action,
            range(PAUSES, tid),
            if tid == 0 { b"[paused]" } else { b"[a thread is paused]" },
        );
    }
    forward(call)
}
