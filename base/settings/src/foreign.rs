//! What becomes of Omnitrace's names and flags that have no row in the table. A row always comes first.

use crate::Tool::{self, Instrument, Run, Sample};
use crate::assignment::entry_of;
use crate::sources::Given;
use crate::table::VARIABLE_PREFIX;
use crate::value::Arity::{self, Many, One, Switch};
use crate::value::list_words;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// There is nothing here for it to tune. One note names all such.
    Internal,
    /// The run is still of use without it, so a note says that it is not supported yet.
    NotYet,
    /// The run would be of no use without this feature, so there is none.
    Refused(&'static str),
    /// A variable that only shares our prefix.
    NoSetting,
}

pub const CAUSAL: &str = "causal profiling is not supported yet";
const GPU_COUNTERS: &str = "GPU hardware counters are not supported yet";

/// `NAME=VALUE` gives the value that asks for nothing new, as generated config files have it. `*` stands for any text.
const SETTINGS: &[(Fate, &str)] = &[
    (Fate::Refused(CAUSAL), "USE_CAUSAL=off"),
    (Fate::Refused(GPU_COUNTERS), "ROCM_EVENTS GPU_PERF_COUNTERS"),
    (
        Fate::NotYet,
        "SELECTED_REGIONS PERFETTO_BACKEND=inprocess
         PROCESS_SAMPLING_DELAY=0 NETWORK_INTERFACE
         USE_UCX=off USE_SHMEM=off USE_ROCPD=off
         ROCM_*_OPERATIONS ROCM_*_OPERATIONS_EXCLUDE
         ROCM_*_OPERATIONS_ANNOTATE_BACKTRACE ROCM_GROUP_BY_QUEUE=off RANK_FILTER_OUTPUT PYTHON_*",
    ),
    (
        Fate::Internal,
        "CI=off CI_TIMEOUT* DL_VERBOSE DL_DEBUG=off DEBUG_* VERBOSE_* LOG_LEVEL LOG_FILE LOG_COUNT THREAD_POOL_SIZE
         NUM_THREADS NUM_THREADS_HINT RECYCLE_TIDS=on USE_TEMPORARY_FILES=on TMPDIR INSTRUMENTATION_INTERVAL
         CPU_AFFINITY=off NODE_COUNT ENABLE_SIGNAL_HANDLER=on ADD_SECONDARY=on IGNORE_DYNINST_TRAMPOLINE=off
         SUPPRESS_CONFIG=off SUPPRESS_PARSING=off INPUT_EXTENSIONS USE_CODE_COVERAGE=off
         USE_ROCPROFILER=on TRACE_LEGACY=off CPU_FREQ_ENABLED=off CAUSAL_* KOKKOSP_KERNEL_LOGGER=off
         SAMPLING_ALLOCATOR_SIZE SAMPLING_KEEP_INTERNAL=on SAMPLING_KEEP_DYNINST_SUFFIX=off SAMPLING_CPUTIME_SIGNAL
         SAMPLING_REALTIME_SIGNAL SAMPLING_OVERFLOW_SIGNAL PAPI_FAIL_ON_ERROR=off PAPI_MULTIPLEXING=off PAPI_OVERFLOW
         PAPI_QUIET=off PAPI_THREADING=on PERFETTO_SHMEM_SIZE_HINT_KB PERFETTO_ROCTRACER_PER_STREAM=on
         PERFETTO_COMPACT_ROCTRACER_ANNOTATIONS=off ROCTRACER_HIP_API_BACKTRACE=off ROCTRACER_HSA_API_TYPES
         ROCTRACER_DISCARD_BARRIERS=off ROCTRACER_DISCARD_INVALID RCCLP_COMM_DATA=on RCCLP_PERMIT_LIST RCCLP_REJECT_LIST
         MPI_INIT=off MPI_FINALIZE=off MPI_MAX_COMM_UPDATES REGEX_INTERNAL_INCLUDE REGEX_MODULE_INTERNAL_INCLUDE
         WIDTH PRECISION SCIENTIFIC=off TIMING_WIDTH TIMING_SCIENTIFIC=off MEMORY_WIDTH MEMORY_PRECISION
         MEMORY_SCIENTIFIC=off CRITICAL_TRACE=off CRITICAL_TRACE_* COMMAND_LINE ENVIRONMENT CRAYPAT SETTINGS_DESC*",
    ),
    // Environment modules set most of these, and the recorder the last.
    (Fate::NoSetting, "ROOT DIR HOME PATH BIN LIB INC VERSION INSTALL_DIR ROCM_PATH SCRIPT_PATH RECORDER"),
];

/// Words that Omnitrace takes in a row's list, and that are left out of it with a note.
const UNSUPPORTED_WORDS: &[(&str, &str)] = &[
    (
        "components",
        "monotonic_clock monotonic_raw_clock process_cpu_clock process_cpu_util user_mode_time kernel_mode_time
         current_peak_rss virtual_memory num_io_in num_io_out num_major_page_faults num_minor_page_faults
         priority_context_switch voluntary_context_switch read_bytes read_char written_bytes written_char network_stats
         papi_vector likwid_nvmarker roctracer rocprofiler timestamp user_global_bundle",
    ),
    ("gpu_metrics", "vcn_activity jpeg_activity xgmi pcie sdma_usage"),
    ("include", "rocprofiler"),
    ("linkage", "unknown"),
    ("visibility", "unknown"),
];

/// Flags that are other names for a row's.
const OTHER_SPELLINGS: &[(&str, &str)] = &[("--periods", "--trace-periods")];

const OLD_NAMES: &[(&str, &str)] = &[
    ("USE_PERFETTO", "TRACE"),
    ("USE_TIMEMORY", "PROFILE"),
    ("USE_THREAD_SAMPLING", "USE_PROCESS_SAMPLING"),
    ("ROCM_SMI_DEVICES", "SAMPLING_GPUS"),
    ("OUTPUT_FILE", "PERFETTO_FILE"),
];

const LAUNCHERS: &[Tool] = &[Run, Sample];

/// Each flag is `long`, or `long/short`.
const FLAGS: &[(&[Tool], Fate, Arity, &str)] = &[
    (LAUNCHERS, Fate::Refused(GPU_COUNTERS), Many, "gpu-events/G"),
    (LAUNCHERS, Fate::NotYet, One, "process-wait"),
    (LAUNCHERS, Fate::Internal, Switch, "fork trace-legacy/L"),
    (
        &[Instrument],
        Fate::Internal,
        Switch,
        "force/f mpi all-functions traps loop-traps allow-overlapping parse-all-modules internal-library-deps dump-info",
    ),
    (&[Instrument], Fate::Internal, One, "batch-size/b prefer log log-file"),
    (
        &[Instrument],
        Fate::Internal,
        Many,
        "library/L load load-instr init-functions fini-functions dyninst-rt dyninst-options internal-function-include
         internal-module-include internal-library-append internal-library-remove",
    ),
];

#[derive(Clone, Copy)]
pub struct Setting {
    pub name: &'static str,
    pub fate: Fate,
    /// Empty if it has none.
    pub default: &'static str,
}

#[derive(Clone, Copy)]
pub struct Flag {
    pub long: &'static str,
    pub short: &'static str,
    pub fate: Fate,
    pub arity: Arity,
}

pub fn settings() -> impl Iterator<Item = Setting> {
    SETTINGS.iter().flat_map(|&(fate, items)| {
        let items = items.split_ascii_whitespace().map(|item| item.split_once('=').unwrap_or((item, "")));
        items.map(move |(name, default)| Setting { name, fate, default })
    })
}

pub fn setting(name: &str) -> Option<Setting> {
    settings().find(|known| match known.name.split_once('*') {
        Some((start, end)) => name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => known.name == name,
    })
}

/// The variables that are accepted but have no row, each with the reason.
pub fn settings_without_effect() -> impl Iterator<Item = (String, &'static str)> {
    settings().filter(|setting| entry_of(setting.name).is_none()).filter_map(|setting| {
        let why = match setting.fate {
            Fate::Internal => "it tunes a part of Omnitrace that is not here",
            Fate::NotYet => "not supported yet",
            Fate::Refused(why) => why,
            Fate::NoSetting => return None,
        };
        Some((format!("{VARIABLE_PREFIX}{}", setting.name), why))
    })
}

pub fn flags(tool: Tool) -> impl Iterator<Item = Flag> {
    FLAGS.iter().filter(move |(tools, ..)| tools.contains(&tool)).flat_map(|&(_, fate, arity, items)| {
        let items = items.split_ascii_whitespace().map(|item| item.split_once('/').unwrap_or((item, "")));
        items.map(move |(long, short)| Flag { long, short, fate, arity })
    })
}

pub fn todays_name(name: &str) -> &str {
    OLD_NAMES.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new)
}

pub fn usual_spelling(flag: &str) -> &str {
    OTHER_SPELLINGS.iter().find(|(other, _)| *other == flag).map_or(flag, |(_, usual)| usual)
}

/// Says which it took, if any.
pub fn take_unsupported_words(given: &mut Given) -> Option<String> {
    let (_, known) = UNSUPPORTED_WORDS.iter().find(|(row, _)| *row == given.name)?;
    let is_unsupported = |word: &String| known.split_ascii_whitespace().any(|known| known.eq_ignore_ascii_case(word));
    let (taken, kept): (Vec<_>, Vec<_>) =
        given.words.iter().flat_map(|word| list_words(word)).partition(is_unsupported);
    given.words = kept.into_iter().map(Into::into).collect();
    (!taken.is_empty()).then(|| format!("{} in {}", taken.join(" "), given.origin))
}
