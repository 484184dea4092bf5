//! The flags that stand for several variables, such as `--include` and `--profile-format`.

use crate::assignment::Assignment;
use crate::resolve::Flags;
use crate::table::VARIABLE_PREFIX;
use crate::value::{Arity, Value, list_words};
use std::ffi::{OsStr, OsString};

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

/// What is included comes last, so that it wins.
fn of_backends(flags: &Flags) -> Vec<Assignment> {
    let of = |(field, value): (&'static str, &'static str)| {
        let backends = flags.words(field).unwrap_or_default().iter().filter_map(|word| Backend::parse(word).ok());
        let assign = move |name| Assignment::new(&format!("{VARIABLE_PREFIX}{name}"), value, format!("--{field}"));
        backends.flat_map(|backend| backend.0).map(assign)
    };
    [("exclude", "off"), ("include", "on")].into_iter().flat_map(of).collect()
}

const FORMATS: [(&str, &[&str]); 3] =
    [("text", &["TEXT_OUTPUT"]), ("json", &["JSON_OUTPUT", "TREE_OUTPUT"]), ("console", &["COUT_OUTPUT"])];

/// The words of `--profile-format`.
#[derive(Clone, Debug, Default)]
pub struct ProfileFormats(Vec<String>);

impl Value for ProfileFormats {
    const ARITY: Arity = Arity::Fitting(|word| Self::parse(word).is_ok());
    const SHAPE: &'static str = "text|json|console";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let words = list_words(&word.to_ascii_lowercase());
        let are_known = !words.is_empty() && words.iter().all(|word| FORMATS.iter().any(|(known, _)| known == word));
        are_known.then_some(Self(words)).ok_or_else(|| "some of text, json, console".to_owned())
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Self::parse(&words.join(",".as_ref()))
    }
}

fn of_profiles(flags: &Flags) -> Vec<Assignment> {
    let mut all = Vec::new();
    let mut assign = |flag: &str, name: &str, value: &OsStr| {
        all.push(Assignment::new(&format!("{VARIABLE_PREFIX}{name}"), value, flag));
    };
    if flags.words("flat_profile").is_some_and(|words| bool::parse_all(words) == Ok(true)) {
        assign("--flat-profile", "PROFILE", "on".as_ref());
    }
    if let Some(Ok(ProfileFormats(chosen))) = flags.words("profile_formats").map(ProfileFormats::parse_all) {
        for (word, names) in FORMATS {
            let value = if chosen.iter().any(|it| it == word) { "on" } else { "off" };
            names.iter().for_each(|name| assign("--profile-format", name, value.as_ref()));
        }
    }
    if let Some(words) = flags.words("profile_diff") {
        assign("--profile-diff", "DIFF_OUTPUT", "on".as_ref());
        ["INPUT_PATH", "INPUT_PREFIX"].iter().zip(words).for_each(|(name, word)| assign("--profile-diff", name, word));
    }
    all
}

/// A word that names nothing is reported with its row.
pub fn assignments(flags: &Flags) -> Vec<Assignment> {
    [of_backends(flags), of_profiles(flags)].concat()
}
