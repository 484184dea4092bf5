//! The markers of LIKWID and Caliper. Their libraries still get every call.

use super::is_on;
use super::regions::{annotate, text};
use crate::binding::{Around, Call, interpose};
use crate::loader::LinkMap;
use core::ffi::CStr;
use omnitrace_apis::Switch;
use omnitrace_apis::regions::Action::{Pop, Push};
use omnitrace_apis::regions::Source::{Caliper, Likwid};
use omnitrace_apis::regions::{Action, Source};

/// Each function, with the argument that names its region. A destructor has none, and ends the innermost.
const FUNCTIONS: &[(&CStr, Source, Action, Option<usize>)] = &[
    (c"likwid_markerStartRegion", Likwid, Push, Some(0)),
    (c"likwid_markerStopRegion", Likwid, Pop, Some(0)),
    (c"cali_begin_region", Caliper, Push, Some(0)),
    (c"cali_end_region", Caliper, Pop, Some(0)),
    (c"cali_begin_phase", Caliper, Push, Some(0)),
    (c"cali_end_phase", Caliper, Pop, Some(0)),
    (c"cali_begin_comm_region", Caliper, Push, Some(0)),
    (c"cali_end_comm_region", Caliper, Pop, Some(0)),
    (c"_ZN4cali8FunctionC1EPKc", Caliper, Push, Some(1)),
    (c"_ZN4cali8FunctionD1Ev", Caliper, Pop, None),
    (c"_ZN4cali15ScopeAnnotationC1EPKc", Caliper, Push, Some(1)),
    (c"_ZN4cali15ScopeAnnotationD1Ev", Caliper, Pop, None),
];

pub fn bind(library: &'static LinkMap) -> Option<()> {
    if !is_on(Switch::Markers) {
        return Some(());
    }
    interpose(library, (0..).zip(FUNCTIONS).map(|(row, function)| (function.0, marker as Around, row)))
}

fn marker(call: &Call) -> usize {
    let (_, source, action, name) = FUNCTIONS[usize::from(call.row)];
    // SAFETY: none has more than two arguments, and the table says which is a C string.
    unsafe {
        annotate(source, action, 0, name.map_or(&[], |index| text(call.argument(index) as *const _)));
        call.forward(2)
    }
}
