//! `--include` and `--exclude`, which stand for the variables of the APIs that they name.

use crate::assignment::Assignment;
use crate::resolve::Flags;
use crate::table::VARIABLE_PREFIX;
use crate::value::{Value, list_words};
use std::ffi::OsStr;

const BACKENDS: [(&str, &str); 14] = [
    ("mpip", "USE_MPIP"),
    ("ompt", "USE_OMPT"),
    ("kokkosp", "USE_KOKKOSP"),
    ("roctracer", "USE_ROCTRACER"),
    ("rocm", "USE_ROCTRACER"),
    ("roctx", "USE_ROCTX"),
    ("rcclp", "USE_RCCLP"),
    ("rocm-smi", "USE_AMD_SMI"),
    ("amd-smi", "USE_AMD_SMI"),
    ("cuda", "USE_CUDA"),
    ("nvtx", "USE_NVTX"),
    ("mutex-locks", "TRACE_THREAD_LOCKS"),
    ("rw-locks", "TRACE_THREAD_RW_LOCKS"),
    ("spin-locks", "TRACE_THREAD_SPIN_LOCKS"),
];

/// The variables that one word stands for.
#[derive(Clone, Debug)]
pub struct Backend(Vec<&'static str>);

impl Value for Backend {
    const SHAPE: &'static str = "API";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let names = list_words(&word.to_ascii_lowercase());
        let variables = |name: &str| {
            let named: Vec<_> =
                BACKENDS.iter().filter(|known| name == known.0 || name == "all").map(|known| known.1).collect();
            // That one only ever meant hardware counters, which have a flag of their own.
            (!named.is_empty() || name == "rocprofiler").then_some(named)
        };
        let all: Option<Vec<_>> = names.iter().map(|name| variables(name)).collect();
        all.map(|all| Self(all.concat()))
            .ok_or_else(|| format!("all, or some of {}", BACKENDS.map(|known| known.0).join(", ")))
    }
}

/// What is included comes last, so that it wins. A word that names nothing is reported with its row.
pub fn assignments(flags: &Flags) -> Vec<Assignment> {
    let of = |(field, value): (&'static str, &'static str)| {
        let backends = flags.words(field).unwrap_or_default().iter().filter_map(|word| Backend::parse(word).ok());
        let assign = move |name| Assignment::new(&format!("{VARIABLE_PREFIX}{name}"), value, format!("--{field}"));
        backends.flat_map(|backend| backend.0).map(assign)
    };
    [("exclude", "off"), ("include", "on")].into_iter().flat_map(of).collect()
}
