//! The processors' own event names, from libpfm4 where that is installed.

use super::events::Encoding;
use libloading::Library;
use omnitrace_events::cpu_events::plain_spelling;
use perf_event_open_sys::bindings::{PERF_ATTR_SIZE_VER5, perf_event_attr};
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::LazyLock;

/// libpfm4's `pfm_perf_encode_arg_t`.
#[repr(C)]
struct EncodeArguments {
    attributes: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    /// The event's index, its CPU, flags and padding, which the library fills in.
    results: [c_int; 4],
}

/// The library's `PFM_PLM3`, and its `PFM_OS_PERF_EVENT`.
const USER_LEVEL: c_int = 8;
const FOR_PERF_EVENTS: c_int = 1;

/// How a family of processors counts floating-point operations: events, each with the operations in one occurrence.
type Sum = &'static [(&'static str, u64)];

const INTEL_DOUBLE: Sum = &[
    ("FP_ARITH_INST_RETIRED:SCALAR_DOUBLE", 1),
    ("FP_ARITH_INST_RETIRED:128B_PACKED_DOUBLE", 2),
    ("FP_ARITH_INST_RETIRED:256B_PACKED_DOUBLE", 4),
    ("FP_ARITH_INST_RETIRED:512B_PACKED_DOUBLE", 8),
];
const INTEL_SINGLE: Sum = &[
    ("FP_ARITH_INST_RETIRED:SCALAR_SINGLE", 1),
    ("FP_ARITH_INST_RETIRED:128B_PACKED_SINGLE", 4),
    ("FP_ARITH_INST_RETIRED:256B_PACKED_SINGLE", 8),
    ("FP_ARITH_INST_RETIRED:512B_PACKED_SINGLE", 16),
];
const ZEN_1_DOUBLE: Sum =
    &[("RETIRED_SSE_AVX_OPERATIONS:DP_ADD_SUB_FLOPS:DP_MULT_FLOPS:DP_MULT_ADD_FLOPS:DP_DIV_FLOPS", 1)];
const ZEN_1_SINGLE: Sum =
    &[("RETIRED_SSE_AVX_OPERATIONS:SP_ADD_SUB_FLOPS:SP_MULT_FLOPS:SP_MULT_ADD_FLOPS:SP_DIV_FLOPS", 1)];
const LATER_ZEN_EITHER: Sum = &[("RETIRED_SSE_AVX_FLOPS:ANY", 1)];

/// A processor knows the events of at most one family, and lacks those of vectors wider than its own.
const PRESETS: [(&str, &[Sum]); 3] = [
    ("papi-dp-ops", &[INTEL_DOUBLE, ZEN_1_DOUBLE]),
    ("papi-sp-ops", &[INTEL_SINGLE, ZEN_1_SINGLE]),
    ("papi-fp-ops", &[INTEL_DOUBLE, INTEL_SINGLE, ZEN_1_DOUBLE, ZEN_1_SINGLE, LATER_ZEN_EITHER]),
];

fn load() -> Option<Library> {
    // SAFETY: the library's constructors only set up its own tables, and its header gives the function this type.
    unsafe {
        let library = Library::new("libpfm.so.4").ok()?;
        let status = library.get::<unsafe extern "C" fn() -> c_int>(b"pfm_initialize").ok()?();
        (status == 0).then_some(library)
    }
}

fn encode(library: &Library, name: &str) -> Option<Encoding> {
    type Encode = unsafe extern "C" fn(*const c_char, c_int, c_int, *mut c_void) -> c_int;
    let (name, mut it) =
        (CString::new(name).ok()?, perf_event_attr { size: PERF_ATTR_SIZE_VER5, ..Default::default() });
    let size = size_of::<EncodeArguments>();
    let mut arguments =
        EncodeArguments { attributes: &raw mut it, full_name: std::ptr::null_mut(), size, results: [0; 4] };
    // SAFETY: the header gives the function this type, and it writes only to the two structures, which state their sizes.
    let status = unsafe {
        let encode = library.get::<Encode>(b"pfm_get_os_event_encoding").ok()?;
        encode(name.as_ptr(), USER_LEVEL, FOR_PERF_EVENTS, (&raw mut arguments).cast())
    };
    (status == 0).then(|| Encoding {
        kind: it.type_,
        config: it.config,
        extensions: [it.config1, it.config2],
        accesses: 0,
    })
}

/// The weighted events that `name` is the sum of, or why there are none.
pub fn terms(name: &str) -> Result<Vec<(Encoding, u64)>, &'static str> {
    static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(load);
    let library = LIBRARY.as_ref().ok_or("the processor's own names take libpfm4, which is not installed")?;
    let Some((_, sums)) = PRESETS.iter().find(|(preset, _)| *preset == plain_spelling(name)) else {
        return encode(library, name)
            .map(|encoding| vec![(encoding, 1)])
            .ok_or("libpfm4 knows none for this processor");
    };
    let known = sums.iter().copied().flatten().filter_map(|&(name, weight)| Some((encode(library, name)?, weight)));
    Some(Vec::from_iter(known)).filter(|terms| !terms.is_empty()).ok_or_else(|| {
        match encode(library, LATER_ZEN_EITHER[0].0) {
            Some(_) => "this processor does not count the precisions apart, but PAPI_FP_OPS has both",
            None => "libpfm4 knows no count of floating-point operations for this processor",
        }
    })
}
