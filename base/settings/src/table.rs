//! Every setting, once.

use crate::Tool::{self, Instrument, Report, Run, Sample};
use crate::choices::*;
use crate::control::*;
use crate::profiles::*;
use crate::sampling::*;
use crate::shorthands::{Backend, ProfileFormats};
use crate::sources::Sources;
use crate::value::*;
use regex::Regex;
use std::ffi::OsString;
use std::path::PathBuf;

pub const VARIABLE_PREFIX: &str = "OMNITRACE_";

pub struct Flag {
    pub tools: &'static [Tool],
    pub long: &'static str,
    /// Without its dash. It may have two letters, or none.
    pub short: &'static str,
}

pub struct Entry {
    pub name: &'static str,
    pub section: &'static str,
    pub help: &'static str,
    /// Without the prefix. The first that is set counts.
    pub variables: &'static [&'static str],
    pub flags: &'static [Flag],
    /// Empty if it has none.
    pub default: &'static str,
    pub arity: Arity,
    pub shape: &'static str,
    pub split: fn(OsString) -> Vec<OsString>,
    pub set: fn(&mut Settings, &[OsString]) -> Result<(), String>,
}

impl Entry {
    pub fn flag(&self, tool: Tool) -> Option<&'static Flag> {
        self.flags.iter().find(|flag| flag.tools.contains(&tool))
    }

    /// The most general of its variables.
    pub fn variable(&self) -> Option<&'static str> {
        self.variables.iter().copied().min_by_key(|name| name.len())
    }

    /// Whether its variable is on or off, whatever its flag takes.
    pub fn has_switch_variable(&self) -> bool {
        matches!(self.arity, Arity::Switch) || (self.split)("off".into()).is_empty()
    }

    /// What joins a flag's words into its variable's value.
    pub fn separator(&self) -> &'static str {
        match self.shape {
            Regex::SHAPE => "|",
            PathBuf::SHAPE => ":",
            _ => ",",
        }
    }
}

macro_rules! settings {
    ($([$section:literal] $(
        $(#[doc = $help:literal])+
        $name:ident: $type:ty $(= $default:literal)?, [$($variable:literal),*], $($tools:tt $long:literal $short:literal),+;
    )+)+) => {
        #[derive(Clone, Debug)]
        pub struct Settings {
            $($($(#[doc = $help])+ pub $name: $type,)+)+
            pub sources: Sources,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($($name: settings!(@default $($default)?),)+)+ sources: Sources::default() }
            }
        }

        pub static TABLE: &[Entry] = &[$($(Entry {
            name: stringify!($name),
            section: $section,
            help: concat!($($help),+).trim_ascii(),
            variables: &[$($variable),*],
            flags: &[$(Flag { tools: &$tools, long: $long, short: $short }),+],
            default: concat!($($default)?),
            arity: <$type>::ARITY,
            shape: <$type>::SHAPE,
            split: <$type as Value>::split,
            set: |settings, words| <$type>::parse_all(words).map(|value| settings.$name = value),
        },)+)+];
    };
    (@default) => { Default::default() };
    (@default $default:literal) => { Value::parse($default.as_ref()).expect("defaults are valid") };
}

const RECORDERS: [Tool; 3] = [Run, Sample, Instrument];

settings! {
    ["Configuration"]
    /// Read these config files, in place of those in the home folder. The later one wins.
    config_files: Vec<PathBuf>, ["CONFIG_FILE"], [Run, Sample] "config" "c", [Instrument] "config-file" "";
    /// Start from these built-in config files: balanced, detailed, profile-only, waits or fixed-names.
    presets: Names, ["PRESET"], RECORDERS "preset" "";
    /// Stop at a name in a config file that is not a setting. Otherwise it gets a note.
    strict_config: bool = "on", ["STRICT_CONFIG"], RECORDERS "strict-config" "";
    /// Read these config files, and with `-o` bake their values into the copy.
    baked_files: Vec<PathBuf>, [], [Instrument] "config" "C";
    /// Settings or other variables, as `NAME=VALUE`, for the run or with `-o` for the copy's runs.
    baked_variables: Vec<String>, [], [Instrument] "env" "";

    ["Launching"]
    /// When off, run the program and record nothing.
    enabled: bool = "on", ["ENABLED"], RECORDERS "enabled" "";
    /// The program is a launcher such as `mpirun`: put this command before the first of its arguments that matches.
    launcher: Option<Regex>, [], [Run, Sample] "launcher" "l", [Instrument] "launcher" "";
    /// The program and its arguments as one word, in place of those after `--`.
    command: Option<String>, [], [Instrument] "command" "c";
    /// Set `HSA_ENABLE_INTERRUPT` for the program. When off, ROCm polls for the GPU's signals.
    hsa_interrupt: Option<bool>, [], RECORDERS "hsa-interrupt" "";

    ["Messages"]
    /// 1 also lists the settings that were given, each with its source, and 2 all of them. -1 leaves only losses and
    /// errors.
    verbose: Level = "0", ["VERBOSE"], RECORDERS "verbose" "v";
    /// The same as `--verbose 2`.
    debug: bool = "off", ["DEBUG"], RECORDERS "debug" "";
    /// No colour in the help and in errors.
    monochrome: bool = "off", ["MONOCHROME"], RECORDERS "monochrome" "";

    ["Rewriting"]
    /// Write a copy of the file with the probes in it, and run nothing. Without FILE: `./NAME`, or `NAME.inst` for a
    /// program in this folder and `instrumented/NAME` for a library.
    rewritten: Option<Output>, [], [Instrument] "output" "o";

    ["Attaching"]
    /// Record this running process, and leave it running.
    pid: Option<u32>, [], [Sample, Instrument] "pid" "p";
    /// With `--pid`, stop recording after this long and not at Ctrl-C. Otherwise, the same as `--trace-duration`.
    duration: Option<Seconds>, [], RECORDERS "duration" "d";

    ["Output"]
    /// The folder for the results, with keys such as `%tag%`, the program's name. A second word after `-o` is the prefix.
    output_path: PathBuf = "omnitrace-%tag%-output", ["OUTPUT_PATH"], [Run, Sample] "output" "o", [Instrument] "output-path" "";
    /// The start of each file's name, with the same keys. Up to its last `/` it names a subfolder.
    output_prefix: Prefix, ["OUTPUT_PREFIX"], RECORDERS "output-prefix" "";
    /// The trace's name. With a folder in it, the trace goes there.
    trace_file: PathBuf = "perfetto-trace.proto", ["PERFETTO_FILE"], RECORDERS "trace-file" "";
    /// Put each run in a subfolder named after its start.
    time_output: bool = "on", ["TIME_OUTPUT"], RECORDERS "time-output" "";
    /// How that name is written, as for `strftime`.
    time_format: TimeFormat = "%F_%H.%M", ["TIME_FORMAT"], RECORDERS "time-format" "";
    /// Put the process id in the trace's name.
    use_pid: bool = "on", ["USE_PID"], RECORDERS "use-pid" "";

    ["Recording"]
    /// Record the timeline. When off, the trace holds only the profile.
    trace: bool = "on", ["TRACE"], [Run, Sample] "trace" "T", [Instrument] "trace" "";
    /// Record only these categories, such as `host`, `timer_sampling` or `process_sampling`.
    enable_categories: Names, ["ENABLE_CATEGORIES"], RECORDERS "enable-categories" "";
    /// Leave these categories out of the timeline and the profile.
    disable_categories: Names, ["DISABLE_CATEGORIES"], RECORDERS "disable-categories" "";
    /// Give slices their arguments.
    annotations: bool = "on", ["PERFETTO_ANNOTATIONS"], RECORDERS "perfetto-annotations" "";
    /// Record every call: no throttling, no thinning and no overview, whatever that costs. A merge keeps every slice.
    exact: bool = "off", ["EXACT"], RECORDERS "exact" "", [Report] "exact" "";
    /// The most slices that the file to open should have. A larger trace gets an `overview.proto` beside it.
    slice_budget: u32 = "5000000", ["SLICE_BUDGET"], RECORDERS "slice-budget" "", [Report] "slice-budget" "";
    /// The probes' clock. `auto` takes the TSC unless the kernel does not trust it.
    clock: Clock = "auto", ["CLOCK"], [Run, Instrument] "clock" "";
    /// Trace these: mpip, ompt, kokkosp, roctracer, roctx, rcclp, rocm-smi, cuda, nvtx, mutex-locks, rw-locks, spin-locks or all.
    /// All but the locks are traced anyway.
    include: Vec<Backend>, [], [Run, Sample] "include" "I";
    /// Do not trace these, unless they are included too.
    exclude: Vec<Backend>, [], [Run, Sample] "exclude" "E";

    ["Profile files"]
    /// Write `wall_clock.txt`, `wall_clock.json` and their kin beside the trace.
    profile: bool = "on", ["PROFILE"], [Run, Sample] "profile" "P", [Instrument] "profile" "";
    /// Give them a row for each name, and not for each call path.
    flat_profile: bool = "off", ["FLAT_PROFILE"], [Run, Sample] "flat-profile" "F", [Instrument] "flat-profile" "";
    /// Give them a row for each timed call that the timeline has.
    timeline_profile: bool = "off", ["TIMELINE_PROFILE"], RECORDERS "timeline-profile" "";
    /// Give rows to this many of each thread's call paths, the longest; 0 means all.
    profile_rows: u32 = "1000", ["PROFILE_ROWS"], RECORDERS "profile-rows" "";
    /// Add the threads up.
    collapse_threads: bool = "off", ["COLLAPSE_THREADS"], RECORDERS "collapse-threads" "";
    /// Add the processes and ranks up.
    collapse_processes: bool = "off", ["COLLAPSE_PROCESSES"], RECORDERS "collapse-processes" "";
    /// Write them in these ways and no others.
    profile_formats: ProfileFormats, [], RECORDERS "profile-format" "";
    /// Write the `.txt` files.
    text_output: bool = "on", ["TEXT_OUTPUT"], RECORDERS "text-output" "";
    /// Put the list of rows in the `.json` files.
    json_output: bool = "on", ["JSON_OUTPUT"], RECORDERS "json-output" "";
    /// Put the tree, which Hatchet reads, in the `.json` files.
    tree_output: bool = "on", ["TREE_OUTPUT"], RECORDERS "tree-output" "";
    /// When off, write none of these files, nor `metadata.json`.
    file_output: bool = "on", ["FILE_OUTPUT"], RECORDERS "file-output" "";
    /// Print the tables to the standard output.
    console_output: bool = "off", ["COUT_OUTPUT"], RECORDERS "cout-output" "";
    /// The unit of times, from `psec` and `nsec` to `min` and `hr`.
    timing_unit: TimeUnit = "sec", ["TIMING_UNITS"], RECORDERS "timing-units" "";
    /// The decimals in the tables.
    timing_precision: u32 = "6", ["TIMING_PRECISION"], RECORDERS "timing-precision" "";
    /// The unit of memory, such as `KB` or `GiB`.
    memory_unit: MemoryUnit = "MB", ["MEMORY_UNITS"], RECORDERS "memory-units" "";
    /// Shorten the tables' labels to this many characters; 0 keeps them whole.
    max_width: u32 = "120", ["MAX_WIDTH"], RECORDERS "max-width" "";
    /// Leave out the rows of a call tree that are deeper. The outermost have depth 0.
    max_depth: u32 = "65535", ["MAX_DEPTH"], [Run, Sample, Instrument, Report] "max-depth" "";
    /// Turns on the next setting, and gives the two after it.
    profile_diff: Vec<PathBuf>, [], RECORDERS "profile-diff" "";
    /// Also write `wall_clock.diff.txt` and so on: this run less an earlier one.
    diff_output: bool = "off", ["DIFF_OUTPUT"], RECORDERS "diff-output" "";
    /// The folder whose newest run is that earlier one. Unless given, the output folder.
    input_path: Option<PathBuf>, ["INPUT_PATH"], RECORDERS "input-path" "";
    /// The start of its files' names.
    input_prefix: Prefix, ["INPUT_PREFIX"], RECORDERS "input-prefix" "";

    ["When to record"]
    /// Record nothing for this long after the start.
    trace_delay: Seconds = "0", ["TRACE_DELAY"], RECORDERS "trace-wait" "";
    /// The same.
    wait: Option<Seconds>, [], [Run, Sample] "wait" "w";
    /// Then record for this long; 0 means to the end.
    trace_duration: Seconds = "0", ["TRACE_DURATION"], RECORDERS "trace-duration" "";
    /// Then wait and record by each of these in turn. 0 repeats means for ever.
    trace_periods: Vec<Period>, ["TRACE_PERIODS"], RECORDERS "trace-periods" "";
    /// Whether those times go by the wall clock or by the program's CPU time.
    trace_clock: PeriodClock = "realtime", ["TRACE_PERIOD_CLOCK_ID"], RECORDERS "trace-clock-id" "";
    /// After the delay, record at the start of every interval. All three are milliseconds.
    trace_period: Option<Cycle>, ["TRACE_PERIOD"], RECORDERS "trace-period" "";
    /// Start paused, and record when `omnitrace-session NAME start` says so.
    session: Option<String>, ["SESSION"], RECORDERS "session" "";
    /// `ring_buffer` keeps only the last part of the timeline, in full detail.
    fill_policy: FillPolicy = "discard", ["PERFETTO_FILL_POLICY"], RECORDERS "trace-fill-policy" "";
    /// The most kilobytes that such a timeline takes. It also keeps to `--slice-budget`.
    buffer_size_kb: u32 = "1024000", ["PERFETTO_BUFFER_SIZE_KB"], RECORDERS "trace-buffer-size" "";
    /// What has been recorded reaches the disk, in the trace or in its log, after this many milliseconds.
    flush_interval_ms: u32 = "500", ["PERFETTO_FLUSH_PERIOD_MS"], RECORDERS "flush-interval" "";

    ["Jobs"]
    /// At the end of a job, merge the ranks' traces into `merged.proto`.
    combine_traces: bool = "on", ["PERFETTO_COMBINE_TRACES"], RECORDERS "combine-traces" "";
    /// Give that up after this long; 0 means never.
    merge_timeout: Seconds = "60", ["MERGE_TIMEOUT"], RECORDERS "merge-timeout" "";
    /// Write `merged.proto` from whatever the ranks of the newest job have left, and print no profile.
    merge: bool = "off", [], [Report] "merge" "";

    ["Sampling"]
    /// Take stack samples.
    use_sampling: bool = "on", ["USE_SAMPLING"], RECORDERS "use-sampling" "";
    /// Stack samples for each second of a thread's CPU time.
    sampling_freq: Frequency = "300", ["SAMPLING_FREQ"],
        [Run] "sampling-freq" "f", [Sample] "freq" "f", [Instrument] "sampling-freq" "";
    /// Unless a frequency is given, the busy threads and ranks of a job share about this many samples a second. 0 means no limit.
    sample_budget: u32 = "600", ["SAMPLING_BUDGET"], RECORDERS "sampling-budget" "";
    /// Sample by each thread's CPU time, which is the default, optionally with its own frequency, delay and threads.
    cputime: Timer, ["SAMPLING_CPUTIME"], [Run, Instrument] "sample-cputime" "", [Sample] "cputime" "";
    /// Sample by the wall clock, which also shows where threads wait.
    realtime: Timer, ["SAMPLING_REALTIME"], [Run, Instrument] "sample-realtime" "", [Sample] "realtime" "";
    /// Another way to choose between those two.
    sample: TimerKinds, [], [Run] "sample" "S";
    /// Sample whenever an event has happened so many times, and not by a clock.
    overflow: Overflow, ["SAMPLING_OVERFLOW"], RECORDERS "sample-overflow" "";
    /// That event, if the flag names none.
    overflow_event: String = "cache-references", ["SAMPLING_OVERFLOW_EVENT"], RECORDERS "sampling-overflow-event" "";
    /// That number of times, if the flag gives none.
    overflow_period: u32 = "100000", ["SAMPLING_OVERFLOW_FREQ"], RECORDERS "sampling-overflow-freq" "";
    /// Take no samples for this long after the start.
    sampling_delay: Seconds = "0", ["SAMPLING_DELAY"], RECORDERS "sampling-wait" "";
    /// Then take them for this long; 0 means to the end.
    sampling_duration: Seconds = "0", ["SAMPLING_DURATION"], RECORDERS "sampling-duration" "";
    /// The threads to sample, numbered as they start; each process's main thread is 0.
    sampling_tids: Numbers = "all", ["SAMPLING_TIDS"],
        [Run, Sample] "tids" "t", [Instrument] "tids" "";
    /// The frequency for sampling by CPU time alone.
    cputime_freq: Option<Frequency>, ["SAMPLING_CPUTIME_FREQ"], RECORDERS "sampling-cputime-freq" "";
    /// The delay for sampling by CPU time alone.
    cputime_delay: Option<Seconds>, ["SAMPLING_CPUTIME_DELAY"], RECORDERS "sampling-cputime-delay" "";
    /// The threads for sampling by CPU time alone.
    cputime_tids: Option<Numbers>, ["SAMPLING_CPUTIME_TIDS"], RECORDERS "sampling-cputime-tids" "";
    /// The frequency for sampling by the wall clock alone.
    realtime_freq: Option<Frequency>, ["SAMPLING_REALTIME_FREQ"], RECORDERS "sampling-realtime-freq" "";
    /// The delay for sampling by the wall clock alone.
    realtime_delay: Option<Seconds>, ["SAMPLING_REALTIME_DELAY"], RECORDERS "sampling-realtime-delay" "";
    /// The threads for sampling by the wall clock alone.
    realtime_tids: Option<Numbers>, ["SAMPLING_REALTIME_TIDS"], RECORDERS "sampling-realtime-tids" "";
    /// The threads for sampling on overflow alone.
    overflow_tids: Option<Numbers>, ["SAMPLING_OVERFLOW_TIDS"], RECORDERS "sampling-overflow-tids" "";
    /// Show inlined functions as frames of their own.
    inlines: bool = "off", ["SAMPLING_INCLUDE_INLINES"], [Run, Sample] "inlines" "i", [Instrument] "inlines" "";

    ["Metrics"]
    /// Record the use of CPU, memory, files and network.
    use_process_sampling: bool = "on", ["USE_PROCESS_SAMPLING"], [Run, Sample] "host" "H", [Instrument] "host" "";
    /// How often that is read.
    process_sampling_freq: Frequency = "25", ["PROCESS_SAMPLING_FREQ"], RECORDERS "process-freq" "";
    /// For how long after the start; 0 means to the end.
    process_sampling_duration: Seconds = "0", ["PROCESS_SAMPLING_DURATION"], RECORDERS "process-duration" "";
    /// The CPUs whose frequency is recorded, among those that the program starts on.
    cpus: Numbers = "all", ["SAMPLING_CPUS"], RECORDERS "cpus" "";
    /// Record the GPUs' sensors too, just as often. Unless given, it goes with `--host`.
    use_device_sampling: Option<bool>, ["USE_AMD_SMI", "USE_ROCM_SMI"], [Run, Sample] "device" "D", [Instrument] "device" "";
    /// The GPUs whose sensors are recorded, numbered by PCI address whatever the program may see of them.
    gpus: Numbers = "all", ["SAMPLING_GPUS"], RECORDERS "gpus" "";
    /// Which of their sensors.
    gpu_metrics: Vec<GpuMetric> = "all", ["AMD_SMI_METRICS", "ROCM_SMI_METRICS"], RECORDERS "gpu-metrics" "";
    /// Count these events, by their names in perf or PAPI, for each thread and function.
    cpu_events: Names, ["PAPI_EVENTS"], [Run, Sample] "cpu-events" "C", [Instrument] "cpu-events" "";
    /// What to measure in each timed call and region, for the profile, and the tools to forward regions to.
    components: Vec<Component>, ["TIMEMORY_COMPONENTS"], RECORDERS "timemory-components" "";

    ["MPI"]
    /// Trace the calls of MPI.
    use_mpi: bool = "on", ["USE_MPIP"], RECORDERS "use-mpip" "";

    ["OpenMP and Kokkos"]
    /// Trace OpenMP, on LLVM's runtime and on GCC's.
    use_ompt: bool = "on", ["USE_OMPT"], RECORDERS "use-ompt" "";
    /// Trace Kokkos.
    use_kokkosp: bool = "on", ["USE_KOKKOSP"], RECORDERS "use-kokkosp" "";
    /// Trace its deep copies.
    kokkosp_deep_copy: bool = "on", ["KOKKOSP_DEEP_COPY"], RECORDERS "kokkosp-deep-copy" "";
    /// A word to put in front of its slices' names.
    kokkosp_prefix: Option<String>, ["KOKKOSP_PREFIX"], RECORDERS "kokkosp-prefix" "";
    /// Cut its labels to this many characters; 0 leaves them whole.
    kokkosp_name_length_max: u32 = "0", ["KOKKOSP_NAME_LENGTH_MAX"], RECORDERS "kokkosp-name-length-max" "";

    ["Python"]
    /// Time the calls of Python functions. Unless this is given, `omnitrace-instrument` does that in place of probing
    /// the interpreter, and the other commands do not.
    python_calls: Option<bool>, ["PYTHON_CALLS"], RECORDERS "python-calls" "";

    ["Threads"]
    /// Trace the creation of threads, and their lives.
    trace_threads: bool = "on", ["TRACE_THREADS"], RECORDERS "trace-threads" "";
    /// Trace joins.
    trace_thread_join: bool = "on", ["TRACE_THREAD_JOIN"], RECORDERS "trace-thread-join" "";
    /// Trace waits at barriers.
    trace_thread_barriers: bool = "on", ["TRACE_THREAD_BARRIERS"], RECORDERS "trace-thread-barriers" "";
    /// Trace waits for condition variables.
    trace_thread_condition_waits: bool = "on", ["TRACE_THREAD_CONDITION_WAITS"], RECORDERS "trace-thread-condition-waits" "";
    /// Trace mutexes.
    trace_thread_locks: bool = "off", ["TRACE_THREAD_LOCKS"], RECORDERS "trace-thread-locks" "";
    /// Trace read-write locks.
    trace_thread_rw_locks: bool = "off", ["TRACE_THREAD_RW_LOCKS"], RECORDERS "trace-thread-rw-locks" "";
    /// Trace spin locks.
    trace_thread_spin_locks: bool = "off", ["TRACE_THREAD_SPIN_LOCKS"], RECORDERS "trace-thread-spin-locks" "";

    ["Annotations"]
    /// Record the ranges of ITT and the markers of LIKWID and Caliper.
    use_markers: bool = "on", ["USE_MARKERS"], RECORDERS "use-markers" "";
    /// Record functions before the program's first `start_trace`. Unless this is given, that is so if the program does
    /// not call both a start and a stop function.
    init_enabled: Option<bool>, ["INIT_ENABLED"], RECORDERS "init-enabled" "";

    ["GPU tracing"]
    /// Trace HIP and HSA, on a machine with an AMD GPU.
    use_rocm: bool = "on", ["USE_ROCTRACER", "USE_ROCM"], RECORDERS "use-roctracer" "";
    /// Trace HIP's calls.
    hip_api: bool = "on", ["ROCTRACER_HIP_API"], RECORDERS "roctracer-hip-api" "";
    /// Record the kernels, copies, fills and barriers that HIP gives the GPU.
    hip_activity: bool = "on", ["ROCTRACER_HIP_ACTIVITY"], RECORDERS "roctracer-hip-activity" "";
    /// Trace HSA's calls, of which there are many.
    hsa_api: bool = "off", ["ROCTRACER_HSA_API"], RECORDERS "roctracer-hsa-api" "";
    /// Record the kernels that are dispatched straight through HSA, as by OpenMP offload.
    hsa_activity: bool = "on", ["ROCTRACER_HSA_ACTIVITY"], RECORDERS "roctracer-hsa-activity" "";
    /// Trace only these parts of ROCm, by rocprofiler-systems' names such as `hip_api`, `hsa_api`, `roctx`,
    /// `kernel_dispatch` and `memory_copy`.
    rocm_domains: Vec<RocmDomain>, ["ROCM_DOMAINS"], RECORDERS "rocm-domains" "";
    /// Where that comes from: the hooks of HIP and HSA, or rocprofiler-sdk. `auto` takes the hooks if it knows their version.
    rocm_backend: RocmBackend = "auto", ["ROCM_BACKEND"], RECORDERS "rocm-backend" "";
    /// Trace the calls of RCCL and NCCL.
    use_rcclp: bool = "on", ["USE_RCCLP"], RECORDERS "use-rcclp" "";
    /// Record ROCTx marks and ranges, and obey its pauses.
    use_roctx: bool = "on", ["USE_ROCTX"], RECORDERS "use-roctx" "";
    /// Trace CUDA's calls, and the kernels, copies and fills that they start.
    use_cuda: bool = "on", ["USE_CUDA"], RECORDERS "use-cuda" "";
    /// Also trace the calls that only ask, such as `cudaGetDevice` and `cudaEventQuery`.
    cuda_queries: bool = "off", ["CUDA_QUERIES"], RECORDERS "cuda-queries" "";
    /// Trace NVTX ranges and marks.
    use_nvtx: bool = "on", ["USE_NVTX"], RECORDERS "use-nvtx" "";

    ["Selection"]
    /// Leave out functions with fewer instructions; 0 takes every function. Without a limit, only those with fewer
    /// than 64 instructions, no loop and no call are left out.
    min_instructions: Option<u32>, ["MIN_INSTRUCTIONS", "DEFAULT_MIN_INSTRUCTIONS"], [Instrument] "min-instructions" "i";
    /// Leave out functions with fewer bytes.
    min_address_range: Option<u32>, [], [Instrument] "min-address-range" "r";
    /// The limit on instructions for functions with a loop, if it differs.
    min_instructions_loop: Option<u32>, [], [Instrument] "min-instructions-loop" "";
    /// The limit on bytes for functions with a loop, if it differs.
    min_address_range_loop: Option<u32>, [], [Instrument] "min-address-range-loop" "";
    /// Take these functions whatever their size, and never throttle them.
    function_include: Vec<Regex>, ["REGEX_INCLUDE"], [Instrument] "function-include" "I";
    /// Leave out these functions.
    function_exclude: Vec<Regex>, ["REGEX_EXCLUDE"], [Instrument] "function-exclude" "E";
    /// Take these functions and no others, and never throttle them.
    function_restrict: Vec<Regex>, ["REGEX_RESTRICT"], [Instrument] "function-restrict" "R";
    /// Also take these libraries, and every function of these source files.
    module_include: Vec<Regex>, ["REGEX_MODULE_INCLUDE"], [Instrument] "module-include" "MI";
    /// Leave out these libraries or source files.
    module_exclude: Vec<Regex>, ["REGEX_MODULE_EXCLUDE"], [Instrument] "module-exclude" "ME";
    /// Take these libraries or source files and no others.
    module_restrict: Vec<Regex>, ["REGEX_MODULE_RESTRICT"], [Instrument] "module-restrict" "MR";
    /// Take the functions that call one of these.
    caller_include: Vec<Regex>, ["REGEX_CALLER_INCLUDE"], [Instrument] "caller-include" "";
    /// Leave out functions with such an instruction, in Intel syntax.
    instruction_exclude: Vec<Regex>, ["REGEX_INSTRUCTION_EXCLUDE"], [Instrument] "instruction-exclude" "";
    /// Take the functions that call through a pointer, whatever their size.
    dynamic_callsites: bool = "off", [], [Instrument] "dynamic-callsites" "";
    /// Take only functions with one of these linkages.
    linkage: Vec<Linkage>, [], [Instrument] "linkage" "";
    /// Take only functions with one of these visibilities.
    visibility: Vec<Visibility>, [], [Instrument] "visibility" "";
    /// `sampling` times only the main function; `coverage` times nothing and counts what ran.
    mode: Mode = "trace", ["MODE"], [Instrument] "mode" "M", [Run, Sample] "mode" "";
    /// The function that `--mode sampling` times.
    main_function: String = "main", [], [Instrument] "main-function" "m";
    /// Also time the outermost loops of the chosen functions.
    instrument_loops: bool = "off", [], [Instrument] "instrument-loops" "l";
    /// Count which functions or basic blocks ran, into `coverage.txt` and `coverage.json`.
    coverage: Coverage = "none", [], [Instrument] "coverage" "";
    /// Fail if a chosen function cannot be patched safely.
    fatal_skips: bool = "off", [], [Instrument] "error" "e";
    /// What to add to the functions' names.
    label: Vec<LabelPart>, [], [Instrument] "label" "";

    ["Listing the selection"]
    /// Only choose the functions and write the lists under `instrumentation/`.
    simulate: bool = "off", [], [Instrument] "simulate" "";
    /// Print every function.
    print_available: Option<Listing>, [], [Instrument] "print-available" "";
    /// Print the functions that get probes.
    print_instrumented: Option<Listing>, [], [Instrument] "print-instrumented" "";
    /// Print the functions that get none, each with the reason.
    print_excluded: Option<Listing>, [], [Instrument] "print-excluded" "";
    /// Print the functions whose code overlaps.
    print_overlapping: Option<Listing>, [], [Instrument] "print-overlapping" "";
    /// Print the functions that are counted for coverage.
    print_coverage: Option<Listing>, [], [Instrument] "print-coverage" "";
    /// The formats of the lists under `instrumentation/`; txt and json unless given.
    print_format: Vec<Format>, [], [Instrument] "print-format" "";
    /// Another folder to put `instrumentation/` in.
    print_dir: Option<PathBuf>, [], [Instrument] "print-dir" "";
    /// Put each function's instructions in those lists.
    print_instructions: bool = "off", [], [Instrument] "print-instructions" "";

    ["Reports"]
    /// What to write. `text` is tables to read, `csv` the profile with every figure, and the rest are for other tools.
    format: ReportFormat = "text", [], [Report] "format" "";
    /// Write there, and not to the standard output.
    report_path: Option<PathBuf>, [], [Report] "output" "o";
    /// Print the chain of work that set the run's length, and write a trace with it as a track of its own.
    critical_path: bool = "off", [], [Report] "critical-path" "";
    /// Show the trace in Perfetto's UI, which fetches it from a server on this machine's loopback address.
    open: bool = "off", [], [Report] "open" "";
    /// Where that UI is, for a site that has its own copy.
    ui: String = "https://ui.perfetto.dev", [], [Report] "ui" "";

    ["Profiles in reports"]
    /// A row for each call path, and not for each name.
    tree: bool = "off", [], [Report] "tree" "t";
    /// Who called the functions that match.
    callers: Option<Regex>, [], [Report] "callers" "";
    /// Add the calls' mean, median, minimum, maximum and standard deviation.
    statistics: bool = "off", [], [Report] "stats" "s";
    /// A profile for each thread or rank.
    split: Option<Split>, [], [Report] "by" "";
    /// How unevenly the time falls on the ranks, or with `--by thread` on the threads.
    imbalance: bool = "off", [], [Report] "imbalance" "";
    /// How many point-to-point MPI messages and bytes each rank sent to each other.
    messages: bool = "off", [], [Report] "messages" "";
    /// At most this many rows in each table.
    top: Option<u32>, [], [Report] "top" "";
    /// Shorten no name.
    full_names: bool = "off", [], [Report] "full-names" "";
    /// The tables' width. Unless given, the terminal's, or else 80.
    width: Option<u32>, [], [Report] "width" "";

    ["Comparing runs"]
    /// Say what has changed since this earlier run, and end with status 3 if anything is slower.
    baseline: Option<PathBuf>, [], [Report] "diff" "";
    /// A total time counts as changed if it differs by more than this share of the earlier one.
    threshold: Percent = "10", [], [Report] "threshold" "";
    /// It must also differ by this much. Unless given, 1% of the earlier run's longest total.
    least_change: Option<Seconds>, [], [Report] "min-change" "";

    ["Filtering reports"]
    /// Keep only the names that match.
    names: Vec<Regex>, [], [Report] "name" "n";
    /// Leave out the names that match.
    excluded_names: Vec<Regex>, [], [Report] "exclude" "x";
    /// Keep only these categories, such as `host`, `timer_sampling` or `mpi`.
    categories: Names, [], [Report] "category" "";
    /// Keep only what happened this long after the start of the run, or later.
    window_start: Option<Seconds>, [], [Report] "from" "";
    /// Keep only what happened until this long after the start of the run.
    window_end: Option<Seconds>, [], [Report] "to" "";
    /// Keep only these ranks.
    ranks: Option<Numbers>, [], [Report] "ranks" "";
    /// Keep only these threads, numbered as they start; each process's main thread is 0.
    threads: Option<Numbers>, [], [Report] "threads" "";
}
