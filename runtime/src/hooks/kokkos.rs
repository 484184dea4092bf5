//! The functions that Kokkos looks for in its tool.

use super::regions::text;
use super::{is_on, send};
use core::ffi::{CStr, c_char};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::kokkos::Operation::{self, *};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::message::Phase;

pub const EXPORTS: &[&CStr] = &[
    c"kokkosp_init_library",
    c"kokkosp_request_tool_settings",
    c"kokkosp_begin_parallel_for",
    c"kokkosp_end_parallel_for",
    c"kokkosp_begin_parallel_reduce",
    c"kokkosp_end_parallel_reduce",
    c"kokkosp_begin_parallel_scan",
    c"kokkosp_end_parallel_scan",
    c"kokkosp_begin_fence",
    c"kokkosp_end_fence",
    c"kokkosp_begin_deep_copy",
    c"kokkosp_end_deep_copy",
    c"kokkosp_push_profile_region",
    c"kokkosp_pop_profile_region",
    c"kokkosp_profile_event",
    c"kokkosp_create_profile_section",
    c"kokkosp_start_profile_section",
    c"kokkosp_stop_profile_section",
];

/// A label from Kokkos: null, or a C string that lasts for the call.
#[repr(transparent)]
struct Label(*const c_char);

impl Label {
    fn bytes(&self) -> &[u8] {
        // SAFETY: see the type.
        unsafe { text(self.0) }
    }
}

/// `Kokkos_Profiling_SpaceHandle`, which is passed by value.
#[repr(C)]
struct Space([u8; 64]);

#[inline(always)]
pub fn tell(phase: Phase, operation: Operation, value: u64, label: &[u8]) {
    if is_on(Switch::Kokkos) && (operation != DeepCopy || is_on(Switch::KokkosDeepCopies)) {
        send(Api::Kokkos, phase, operation as u16, value, label);
    }
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_init_library() {
    tell(Phase::End, Search, 0, &[]);
}

/// Unless a tool says otherwise, Kokkos fences every device before and after each kernel.
#[unsafe(no_mangle)]
extern "C" fn kokkosp_request_tool_settings(_count: u32, requires_global_fencing: &mut bool) {
    *requires_global_fencing = false;
}

macro_rules! on_devices {
    ($($operation:ident $begin:ident $end:ident,)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $begin(label: Label, device: u32, handle: Option<&mut u64>) {
            handle.into_iter().for_each(|handle| *handle = 0);
            tell(Phase::Begin, $operation, device.into(), label.bytes());
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end() {
            tell(Phase::End, $operation, 0, &[]);
        }
    )+};
}

on_devices! {
    For kokkosp_begin_parallel_for kokkosp_end_parallel_for,
    Reduce kokkosp_begin_parallel_reduce kokkosp_end_parallel_reduce,
    Scan kokkosp_begin_parallel_scan kokkosp_end_parallel_scan,
    Fence kokkosp_begin_fence kokkosp_end_fence,
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_begin_deep_copy(_: Space, to: Label, _: usize, _: Space, from: Label, _: usize, bytes: u64) {
    const LONGEST: usize = 255;
    let [to, from] = [&to, &from].map(|label| label.bytes().iter().take(LONGEST));
    let mut labels = [0; 2 * LONGEST + 1];
    let len = labels.iter_mut().zip(to.chain(&[0]).chain(from)).map(|(place, &byte)| *place = byte).count();
    tell(Phase::Begin, DeepCopy, bytes, &labels[..len]);
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_end_deep_copy() {
    tell(Phase::End, DeepCopy, 0, &[]);
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_push_profile_region(label: Label) {
    tell(Phase::Begin, Region, 0, label.bytes());
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_pop_profile_region() {
    tell(Phase::End, Region, 0, &[]);
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_profile_event(label: Label) {
    tell(Phase::Other, Mark, 0, label.bytes());
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_create_profile_section(label: Label, section: &mut u32) {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    *section = NEXT.fetch_add(1, Relaxed);
    tell(Phase::Other, Section, (*section).into(), label.bytes());
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_start_profile_section(section: u32) {
    tell(Phase::Begin, Section, section.into(), &[]);
}

#[unsafe(no_mangle)]
extern "C" fn kokkosp_stop_profile_section(section: u32) {
    tell(Phase::End, Section, section.into(), &[]);
}
