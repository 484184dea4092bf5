//! Accounts for everything that was given and has no effect, so that nothing is ignored in silence.

use crate::assignment::{Assignment, entry_of, means_the_same};
use crate::foreign::{self, Fate};
use crate::sources::Given;
use crate::table::{Entry, TABLE};
use crate::value::{Arity, Value};
use crate::{FillPolicy, Mode, PeriodClock, Settings, Tool};

/// The sections whose settings bear on a rewriting as well as on a run.
const FOR_REWRITING_TOO: [&str; 4] = ["Configuration", "Messages", "Output", "Selection"];

/// When some rows, given by their names or their sections, have nothing to act on. The first that applies is said.
type Mootness = (fn(&Settings) -> bool, &'static str, &'static [&'static str]);

const MOOT: &[Mootness] = &[
    (
        |it| it.pid.is_some(),
        "--pid is too late for them",
        &["hsa_interrupt", "MPI", "OpenMP and Kokkos", "Threads", "Annotations", "GPU tracing"],
    ),
    (|it| !it.takes_samples() && it.cpu_events.0.is_empty(), "sampling is off", &["Sampling"]),
    (|it| !it.overflow.is_on, "sampling on overflow is off", &["overflow_event", "overflow_period", "overflow_tids"]),
    (|it| !it.samples_by_cpu_time(), "sampling by CPU time is off", &["cputime_freq", "cputime_delay", "cputime_tids"]),
    (
        |it| !it.samples_by_wall_clock(),
        "sampling by the wall clock is off",
        &["realtime_freq", "realtime_delay", "realtime_tids"],
    ),
    (|it| it.overflow.is_on && it.cpu_events.0.is_empty(), "samples are taken on overflow", &["sampling_freq"]),
    (|it| !it.use_process_sampling, "--host is off", &["cpus"]),
    (|it| !it.reads_devices(), "--device is off", &["gpus", "gpu_metrics"]),
    (
        |it| !it.use_process_sampling && !it.reads_devices(),
        "--host is off",
        &["process_sampling_freq", "process_sampling_duration"],
    ),
    (|it| !it.profile, "--profile is off", &["Profile files"]),
    (|it| !it.diff_output, "--diff-output is off", &["input_path", "input_prefix"]),
    (
        |it| it.trace_clock == PeriodClock::Cpu && it.periods().is_empty(),
        "there is no delay or period",
        &["trace_clock"],
    ),
    (|it| it.fill_policy != FillPolicy::Ring, "only a ring_buffer has a size", &["buffer_size_kb"]),
    (|it| it.exact, "--exact keeps every slice", &["slice_budget"]),
    (|it| !it.combine_traces, "--combine-traces is off", &["merge_timeout"]),
    (|it| !it.use_kokkosp, "Kokkos is not traced", &["kokkosp_prefix", "kokkosp_name_length_max"]),
    (|it| !it.use_rocm, "ROCm is not traced", &["hsa_api", "rocm_backend"]),
    (|it| !it.use_cuda, "CUDA is not traced", &["cuda_queries"]),
    (|it| it.mode != Mode::Sampling, "--mode is not sampling", &["main_function"]),
    (
        is_restricted,
        "-R, -MR or --mode sampling decides alone",
        &[
            "min_instructions",
            "min_address_range",
            "min_instructions_loop",
            "min_address_range_loop",
            "function_include",
            "caller_include",
            "linkage",
            "visibility",
        ],
    ),
    (
        |it| it.mode == Mode::Sampling,
        "--mode sampling times only the main function",
        &["function_restrict", "module_include", "module_restrict", "dynamic_callsites"],
    ),
];

fn is_restricted(settings: &Settings) -> bool {
    !settings.function_restrict.is_empty() || !settings.module_restrict.is_empty() || settings.mode == Mode::Sampling
}

/// Turning something off asks for nothing, and nor does a default. A preset is for any run.
fn asks_for_something(entry: &Entry, given: &Given) -> bool {
    let is_off =
        given.words.is_empty() || matches!(entry.arity, Arity::Switch) && bool::parse_all(&given.words) == Ok(false);
    let is_default = match entry.arity {
        Arity::Switch => entry.default == "on",
        _ => !entry.default.is_empty() && means_the_same(&given.words.join(",".as_ref()), entry.default),
    };
    !is_off && !is_default && !given.origin.starts_with("preset ")
}

/// The names as the user wrote them, by the reason.
#[derive(Default)]
pub struct Idle {
    internal: Vec<String>,
    pub not_yet: Vec<String>,
    pub for_other_tools: Vec<String>,
}

impl Idle {
    pub fn add(&mut self, spelling: &str, subject: &str, fate: Fate) -> Result<(), String> {
        match fate {
            Fate::Internal => self.internal.push(spelling.into()),
            Fate::NotYet => self.not_yet.push(spelling.into()),
            Fate::Refused(why) => return Err(format!("{subject}: {why}")),
            Fate::NoSetting => {}
        }
        Ok(())
    }

    /// For the assignment that has won its name.
    pub fn add_if_foreign(&mut self, assignment: &Assignment) -> Result<(), String> {
        let foreign = entry_of(&assignment.name).is_none().then(|| foreign::setting(&assignment.name));
        let Some(setting) = foreign.flatten() else { return Ok(()) };
        let value = &assignment.value;
        let asks = !value.is_empty() && !assignment.inherits() && !means_the_same(value, setting.default);
        let fate = if asks || setting.fate == Fate::NoSetting { setting.fate } else { Fate::Internal };
        self.add(&assignment.spelling, &assignment.subject(), fate)
    }

    pub fn notes(self, tool: Tool, settings: &Settings) -> impl Iterator<Item = String> + use<> {
        let mut groups = vec![
            ("not supported yet, so ignored".to_owned(), self.not_yet),
            (format!("ignored, as {} has no use for them", tool.name()), self.for_other_tools),
        ];
        for (entry, given) in TABLE.iter().filter_map(|entry| Some((entry, settings.given(entry.name)?))) {
            let Some(why) = why_moot(entry, given, settings).map(|why| format!("ignored, as {why}")) else { continue };
            match groups.iter_mut().find(|(known, _)| *known == why) {
                Some((_, names)) => names.push(given.origin.clone()),
                None => groups.push((why, vec![given.origin.clone()])),
            }
        }
        if settings.verbose.0 >= 0 {
            groups.push(("accepted for Omnitrace's sake, with nothing to do here".into(), self.internal));
        }
        let groups = groups.into_iter().filter(|(_, names)| !names.is_empty());
        groups.map(|(why, names)| format!("{why}: {}", names.join(", ").escape_debug()))
    }
}

fn why_moot(entry: &Entry, given: &Given, settings: &Settings) -> Option<&'static str> {
    let bears_on_lists =
        FOR_REWRITING_TOO.contains(&entry.section) && !["use_pid", "time_output", "trace_file"].contains(&entry.name);
    if settings.rewritten.is_some() && entry.flag(Tool::Run).is_some() && !bears_on_lists {
        // The environment and the files may be there for the run that follows.
        return given.is_flag.then_some("-o runs nothing; give them to omnitrace-run, or bake them in with --env");
    }
    let applies =
        |(is_so, _, rows): &&Mootness| (rows.contains(&entry.name) || rows.contains(&entry.section)) && is_so(settings);
    MOOT.iter().find(applies).filter(|_| asks_for_something(entry, given)).map(|(_, why, _)| *why)
}

#[test]
fn the_rules_name_real_rows() {
    for name in MOOT.iter().flat_map(|(.., rows)| *rows) {
        assert!(TABLE.iter().any(|entry| [entry.name, entry.section].contains(name)), "{name}");
    }
}
