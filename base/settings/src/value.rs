//! The types that settings have, and how their text is read.

use regex::Regex;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

/// How many words a flag takes.
#[derive(Clone, Copy)]
pub enum Arity {
    /// None, or a word for on or off.
    Switch,
    /// None or one.
    Optional,
    One,
    /// Up to the next flag, and more each time that the flag is repeated.
    Many,
    /// As many as pass the test.
    Fitting(fn(&OsStr) -> bool),
}

pub trait Value: Sized {
    const ARITY: Arity = Arity::One;
    /// What the word looks like, for the help.
    const SHAPE: &'static str;

    /// An error says what was expected. A flag without a word gives an empty one.
    fn parse(word: &OsStr) -> Result<Self, String>;

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Self::parse(words.last().map_or(OsStr::new(""), |word| word))
    }

    /// The words that a variable's value stands for.
    fn split(text: OsString) -> Vec<OsString> {
        vec![text]
    }
}

/// Without the space around it, and in lower case.
pub fn text(word: &OsStr) -> String {
    word.to_string_lossy().trim().to_ascii_lowercase()
}

pub fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || ",;".contains(letter)
}

pub fn list_words(text: &OsStr) -> Vec<String> {
    text.to_string_lossy().split(is_separator).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// [`Value::split`] for the values that have no separator in them.
pub fn split_list(text: &OsStr) -> Vec<OsString> {
    list_words(text).into_iter().map(OsString::from).collect()
}

impl Value for bool {
    const ARITY: Arity = Arity::Switch;
    const SHAPE: &'static str = "on|off";

    fn parse(word: &OsStr) -> Result<Self, String> {
        match &*text(word) {
            "" | "on" | "true" | "yes" | "y" | "t" => Ok(true),
            "off" | "false" | "no" | "n" | "f" => Ok(false),
            other => other.parse::<u64>().map(|number| number != 0).map_err(|_| "on or off".to_owned()),
        }
    }
}

impl Value for u32 {
    const SHAPE: &'static str = "N";

    fn parse(word: &OsStr) -> Result<Self, String> {
        // Omnitrace keeps some counts as floating-point numbers, and writes them so.
        let number = text(word).parse::<f64>().ok().filter(|&number| f64::from(number as u32) == number);
        number.map(|number| number as u32).ok_or_else(|| format!("a whole number from 0 to {}", u32::MAX))
    }
}

impl Value for String {
    const SHAPE: &'static str = "TEXT";

    fn parse(word: &OsStr) -> Result<Self, String> {
        word.to_str().map(str::to_owned).ok_or_else(|| "text in UTF-8".to_owned())
    }
}

impl Value for PathBuf {
    const SHAPE: &'static str = "PATH";

    fn parse(word: &OsStr) -> Result<Self, String> {
        if word.is_empty() { Err("a path".to_owned()) } else { Ok(word.into()) }
    }
}

impl Value for Regex {
    const SHAPE: &'static str = "REGEX";

    fn parse(word: &OsStr) -> Result<Self, String> {
        Regex::new(&String::parse(word)?).map_err(|error| format!("a regular expression\n{error}"))
    }
}

impl<T: Value> Value for Option<T> {
    const ARITY: Arity = T::ARITY;
    const SHAPE: &'static str = T::SHAPE;

    fn parse(word: &OsStr) -> Result<Self, String> {
        T::parse(word).map(Some)
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        T::parse_all(words).map(Some)
    }
}

impl<T: Value> Value for Vec<T> {
    const ARITY: Arity = Arity::Many;
    const SHAPE: &'static str = T::SHAPE;

    fn parse(word: &OsStr) -> Result<Self, String> {
        T::parse(word).map(|value| vec![value])
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        words.iter().cloned().flat_map(T::split).filter(|word| !word.is_empty()).map(|word| T::parse(&word)).collect()
    }

    fn split(text: OsString) -> Vec<OsString> {
        T::split(text)
    }
}

/// Times a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frequency(pub f64);

impl Value for Frequency {
    const SHAPE: &'static str = "HZ";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let hz = text(word).parse().ok().filter(|hz| (0.01..=50_000.0).contains(hz));
        hz.map(Self).ok_or_else(|| "a frequency from 0.01 to 50000".to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seconds(pub Duration);

impl Value for Seconds {
    const SHAPE: &'static str = "SECONDS";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let seconds = text(word).parse().ok().filter(|seconds| (0.0..1e9).contains(seconds));
        seconds.map(|seconds| Self(Duration::from_secs_f64(seconds))).ok_or_else(|| "a number of seconds".to_owned())
    }
}

/// How much is said. A flag without a word gives 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level(pub i32);

impl Value for Level {
    const ARITY: Arity = Arity::Fitting(|word| text(word).parse::<i32>().is_ok());
    const SHAPE: &'static str = "LEVEL";

    fn parse(word: &OsStr) -> Result<Self, String> {
        if word.is_empty() {
            Ok(Self(1))
        } else {
            text(word).parse().map(Self).map_err(|_| "a whole number".to_owned())
        }
    }
}

/// The start of some paths, which may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prefix(pub PathBuf);

impl Value for Prefix {
    const SHAPE: &'static str = "PREFIX";

    fn parse(word: &OsStr) -> Result<Self, String> {
        Ok(Self(word.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TimeFormat(String);

impl TimeFormat {
    pub(crate) fn apply(&self, time: &jiff::ZonedDateTime) -> Result<String, jiff::Error> {
        jiff::fmt::strtime::format(&self.0, time)
    }
}

impl Value for TimeFormat {
    const SHAPE: &'static str = "FORMAT";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let format = Self(String::parse(word)?);
        match format.apply(&jiff::ZonedDateTime::default()) {
            Ok(text) if text.trim_matches(['/', '.']).is_empty() => Err("a format that gives a folder's name".into()),
            Ok(_) => Ok(format),
            Err(error) => Err(format!("a format for strftime: {error}")),
        }
    }
}

/// Where a rewritten file goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// Under a name made from the input's.
    Default,
    Path(PathBuf),
}

impl Value for Output {
    const ARITY: Arity = Arity::Optional;
    const SHAPE: &'static str = "FILE";

    fn parse(word: &OsStr) -> Result<Self, String> {
        Ok(if word.is_empty() { Self::Default } else { Self::Path(word.into()) })
    }
}
