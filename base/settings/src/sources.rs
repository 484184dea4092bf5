//! Where the settings came from, and what they all are in the end.

use crate::assignment::Environment;
use crate::table::{Entry, TABLE, VARIABLE_PREFIX};
use crate::value::{Arity, Value};
use crate::{Settings, TimerKind};
use std::ffi::OsString;
use std::sync::OnceLock;

/// The words that won for one row of the table.
#[derive(Clone, Debug)]
pub(crate) struct Given {
    pub name: &'static str,
    pub words: Vec<OsString>,
    /// Such as `--freq`, or `my.cfg:3: sampling_freq`.
    pub origin: String,
    pub is_flag: bool,
}

#[derive(Clone, Default)]
pub struct Sources {
    /// What the user must be told: which settings have no effect, and why.
    pub notes: Vec<String>,
    /// Variables to add to the program's environment.
    pub exports: Vec<(OsString, OsString)>,
    /// What a rewritten file is to carry: `NAME=VALUE`s, each ended by a zero byte.
    pub baked: Vec<u8>,
    /// The flags as they were typed, without `--launcher`.
    pub flags: Vec<OsString>,
    pub(crate) given: Vec<Given>,
    pub(crate) command: Vec<OsString>,
    pub(crate) environment: Environment,
    pub(crate) launch_time: OnceLock<String>,
}

/// Without the environment, which holds secrets.
impl std::fmt::Debug for Sources {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Sources").finish_non_exhaustive()
    }
}

/// A variable, with the value that would repeat this run.
#[derive(Clone, Debug)]
pub struct Effective {
    /// With its prefix.
    pub name: String,
    pub value: String,
    /// `None` for the default.
    pub origin: Option<String>,
    pub default: &'static str,
    pub shape: &'static str,
    pub help: &'static str,
    pub section: &'static str,
}

/// The variables that the words of a flag such as `--realtime 50 0.5 0 2` stand for. The last takes the rest.
const PARTS: [(&str, [&str; 3]); 3] = [
    ("cputime", ["SAMPLING_CPUTIME_FREQ", "SAMPLING_CPUTIME_DELAY", "SAMPLING_CPUTIME_TIDS"]),
    ("realtime", ["SAMPLING_REALTIME_FREQ", "SAMPLING_REALTIME_DELAY", "SAMPLING_REALTIME_TIDS"]),
    ("overflow", ["SAMPLING_OVERFLOW_EVENT", "SAMPLING_OVERFLOW_FREQ", "SAMPLING_OVERFLOW_TIDS"]),
];

fn text_of(entry: &Entry, words: &[OsString]) -> String {
    let switch = |is_on| if is_on { "on" } else { "off" }.to_owned();
    match entry.arity {
        Arity::Switch if bool::parse_all(words).is_ok() => switch(bool::parse_all(words) == Ok(true)),
        _ if entry.has_switch_variable() && !matches!(entry.arity, Arity::Switch) => switch(!words.is_empty()),
        Arity::Many | Arity::Fitting(_) => words.join(entry.separator().as_ref()).to_string_lossy().into_owned(),
        _ => words.last().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default(),
    }
}

impl Settings {
    pub(crate) fn given(&self, field: &str) -> Option<&Given> {
        self.sources.given.iter().find(|given| given.name == field)
    }

    /// What flags that have no variable of their own amount to.
    fn implied(&self) -> Vec<(&'static str, String, &Given)> {
        let mut implied = Vec::new();
        for (given, variables) in PARTS.iter().filter_map(|(field, variables)| Some((self.given(field)?, variables))) {
            let words: Vec<_> =
                given.words.iter().filter(|word| !word.is_empty()).map(|word| word.to_string_lossy()).collect();
            let (single, threads) = words.split_at(words.len().min(2));
            let values =
                single.iter().map(|word| word.to_string()).chain((!threads.is_empty()).then(|| threads.join(",")));
            implied.extend(variables.iter().zip(values).map(|(variable, value)| (*variable, value, given)));
        }
        let kinds = [(TimerKind::Cpu, "SAMPLING_CPUTIME"), (TimerKind::Real, "SAMPLING_REALTIME")];
        let chosen = kinds.into_iter().filter(|(kind, _)| self.sample.0.contains(kind));
        implied.extend(chosen.filter_map(|(_, variable)| Some((variable, "on".into(), self.given("sample")?))));
        implied.extend(self.given("verbose").map(|given| ("VERBOSE", self.verbose.0.to_string(), given)));
        implied
    }

    /// Every variable, in the table's order. As a config file they give these settings again.
    pub fn effective(&self) -> Vec<Effective> {
        let implied = self.implied();
        let describe = |entry: &Entry| {
            let variable = entry.variable()?;
            let implied =
                implied.iter().find(|(name, ..)| *name == variable).map(|(_, value, given)| (value.clone(), *given));
            let own = || self.given(entry.name).map(|given| (text_of(entry, &given.words), given));
            let (value, given) = implied.or_else(own).unzip();
            Some(Effective {
                name: format!("{VARIABLE_PREFIX}{variable}"),
                value: value.unwrap_or_else(|| entry.default.into()),
                origin: given.map(|given| given.origin.clone()),
                default: entry.default,
                shape: if entry.has_switch_variable() { bool::SHAPE } else { entry.shape },
                help: entry.help,
                section: entry.section,
            })
        };
        TABLE.iter().filter_map(describe).collect()
    }

    /// The names and values of [`Self::effective`].
    pub fn pairs(&self) -> Vec<(String, String)> {
        self.effective().into_iter().map(|setting| (setting.name, setting.value)).collect()
    }
}
