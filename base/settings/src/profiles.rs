//! The values that the settings of profiles and reports take.

use crate::value::Value;
use std::ffi::OsStr;

/// Its name, and how many nanoseconds or bytes it is.
type Unit = (&'static str, f64);

/// Each unit comes with its other spellings.
fn unit(word: &OsStr, units: &[(Unit, &str)]) -> Result<Unit, String> {
    let word = word.to_string_lossy();
    let is_it = |spelling: &str| word.trim().eq_ignore_ascii_case(spelling);
    let found = units.iter().find(|((name, _), others)| is_it(name) || others.split_whitespace().any(is_it));
    let names = || units.iter().map(|((name, _), _)| *name).collect::<Vec<_>>().join(", ");
    found.map(|(unit, _)| *unit).ok_or_else(|| format!("one of {}", names()))
}

#[derive(Clone, Copy, Debug)]
pub struct TimeUnit(pub Unit);

impl Value for TimeUnit {
    const SHAPE: &'static str = "UNIT";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let units = [
            (("psec", 1e-3), "ps"),
            (("nsec", 1.0), "ns nanosecond nanoseconds"),
            (("usec", 1e3), "us microsecond microseconds"),
            (("msec", 1e6), "ms millisecond milliseconds"),
            (("csec", 1e7), "cs"),
            (("dsec", 1e8), "ds"),
            (("sec", 1e9), "s second seconds"),
            (("min", 6e10), "minute minutes"),
            (("hr", 3.6e12), "hour hours"),
        ];
        unit(word, &units).map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryUnit(pub Unit);

impl Value for MemoryUnit {
    const SHAPE: &'static str = "UNIT";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let decimal = [("B", 1.0), ("KB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)];
        let binary = ["KiB", "MiB", "GiB", "TiB"].into_iter().zip((1..).map(|power| 1024f64.powi(power)));
        unit(word, &decimal.into_iter().chain(binary).map(|unit| (unit, "")).collect::<Vec<_>>()).map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Percent(pub f64);

impl Value for Percent {
    const SHAPE: &'static str = "PERCENT";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let percent = word.to_string_lossy().trim_end_matches('%').parse().ok();
        percent.filter(|percent| (0.0..1e9).contains(percent)).map(Self).ok_or_else(|| "a percentage from 0 up".into())
    }
}
