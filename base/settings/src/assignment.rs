//! One value that the user gave for one name, and where.

use crate::foreign::{self, Fate};
use crate::table::{Entry, TABLE, VARIABLE_PREFIX};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

/// The environment's variables.
pub type Environment = BTreeMap<OsString, OsString>;

/// The later one wins.
pub const PREFIXES: [&str; 2] = ["ROCPROFSYS_", VARIABLE_PREFIX];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// In upper case, without a prefix, and today's name in place of an old one.
    pub name: String,
    pub value: OsString,
    /// The name as it was written.
    pub spelling: String,
    /// Such as `FILE:LINE`. Empty for flags and the environment, whose spelling says it all.
    pub place: String,
}

impl Assignment {
    pub fn new(spelling: &str, value: impl Into<OsString>, place: impl Into<String>) -> Self {
        Self { name: plain_name(spelling), value: value.into(), spelling: spelling.into(), place: place.into() }
    }

    /// The start of a message about it.
    pub fn subject(&self) -> String {
        let separator = if self.place.is_empty() { "" } else { ": " };
        format!("{}{separator}{}", self.place, self.spelling.escape_debug())
    }

    /// Whether it says "as the more general setting says", for which Omnitrace writes -1.
    pub fn inherits(&self) -> bool {
        let number = self.value.to_string_lossy().trim().parse::<f64>();
        number == Ok(-1.0) && ["_FREQ", "_DELAY", "_DURATION"].iter().any(|end| self.name.ends_with(end))
            || number == Ok(0.0) && self.name == "PROCESS_SAMPLING_FREQ"
    }
}

pub fn has_prefix(name: &str) -> bool {
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// `USE_PID` for `OMNITRACE_USE_PID`, `use_pid` and `--use-pid`.
pub fn plain_name(spelling: &str) -> String {
    let name = spelling.trim_start_matches('-').replace('-', "_").to_ascii_uppercase();
    let name = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
    (if entry_of(name).is_some() { name } else { foreign::todays_name(name) }).to_owned()
}

pub fn entry_of(name: &str) -> Option<&'static Entry> {
    TABLE.iter().find(|entry| entry.variables.contains(&name))
}

pub fn is_known(name: &str) -> bool {
    entry_of(name).is_some() || foreign::setting(name).is_some()
}

/// Every name that a user may have meant.
pub fn known_names() -> impl Iterator<Item = &'static str> {
    let foreign = foreign::settings().filter(|setting| setting.fate != Fate::NoSetting).map(|setting| setting.name);
    TABLE.iter().flat_map(|entry| entry.variables.iter().copied()).chain(foreign.filter(|name| !name.contains('*')))
}

pub fn nearest<T: AsRef<str>>(name: &str, known: impl Iterator<Item = T>) -> Option<T> {
    // No name is this long, and comparing takes time in proportion.
    let name: String = name.chars().take(64).collect();
    let likeness = |known: &T| (strsim::normalized_damerau_levenshtein(&name, known.as_ref()) * 1e6) as i32;
    known.min_by_key(|known| -likeness(known))
}

/// What to say about an assignment to a name that nothing knows.
pub fn describe_unknown(assignment: &Assignment) -> String {
    let name = nearest(&assignment.name, known_names()).unwrap_or_default();
    let spelling = assignment.spelling.to_ascii_uppercase();
    let prefix = PREFIXES.into_iter().find(|prefix| spelling.starts_with(prefix)).unwrap_or(VARIABLE_PREFIX);
    format!("{} is not a setting; the nearest name is {prefix}{name}", assignment.subject())
}

/// Whether two values say the same, as `ON` and `true` do, or `0` and `0.0`.
pub fn means_the_same(value: &OsStr, other: &str) -> bool {
    use crate::value::Value;
    let text = value.to_string_lossy();
    text.trim().eq_ignore_ascii_case(other)
        || ["on", "off"].contains(&other) && bool::parse(value) == bool::parse(other.as_ref())
        || text.trim().parse::<f64>().is_ok_and(|number| Ok(number) == other.parse())
}
