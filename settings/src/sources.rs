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
    /// Whether the user set the field of this name, if only to its default.
    pub fn is_given(&self, field: &str) -> bool {
        debug_assert!(TABLE.iter().any(|entry| entry.name == field), "there is no setting {field}");
        self.given(field).is_some()
    }

    fn given(&self, field: &str) -> Option<&Given> {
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
        let is_realtime = self.sample.0.contains(&TimerKind::Real);
        implied.extend(
            self.given("sample").filter(|_| is_realtime).map(|given| ("SAMPLING_REALTIME", "on".into(), given)),
        );
        implied
    }

    /// Every variable, in the table's order. As a config file they give these settings again.
    pub fn effective(&self) -> Vec<Effective> {
        let describe = |entry: &Entry, variable: &str, value: String, given: Option<&Given>| Effective {
            name: format!("{VARIABLE_PREFIX}{variable}"),
            value,
            origin: given.map(|given| given.origin.clone()),
            default: entry.default,
            shape: if entry.has_switch_variable() { bool::SHAPE } else { entry.shape },
            help: entry.help,
            section: entry.section,
        };
        let (mut all, implied) = (Vec::new(), self.implied());
        for (entry, main) in TABLE.iter().filter_map(|entry| Some((entry, entry.variable()?))) {
            let given = self.given(entry.name);
            for &variable in entry.variables {
                all.extend(match implied.iter().find(|(name, ..)| *name == variable) {
                    Some((_, value, given)) => Some(describe(entry, variable, value.clone(), Some(given))),
                    None => (variable == main).then(|| {
                        let value = given.map_or(entry.default.to_owned(), |given| text_of(entry, &given.words));
                        describe(entry, variable, value, given)
                    }),
                });
            }
        }
        all
    }

    /// The names and values of [`Self::effective`].
    pub fn pairs(&self) -> Vec<(String, String)> {
        self.effective().into_iter().map(|setting| (setting.name, setting.value)).collect()
    }
}
