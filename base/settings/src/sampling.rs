//! The values that say what is sampled.

use crate::Settings;
use crate::choices::{Mode, TimerKind};
use crate::value::{Arity, Frequency, Seconds, Value, list_words};
use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;

fn starts_with_digit(word: &OsStr) -> bool {
    word.as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
}

/// Some threads or CPUs.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Numbers(Vec<RangeInclusive<u32>>);

impl Numbers {
    pub fn contains(&self, number: u32) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }
}

impl Value for Numbers {
    const ARITY: Arity = Arity::Fitting(|word| {
        starts_with_digit(word) || word.eq_ignore_ascii_case("all") || word.eq_ignore_ascii_case("none")
    });
    const SHAPE: &'static str = "0,2-5|all|none";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let mut items = list_words(&word.to_ascii_lowercase());
        items.extend(items.is_empty().then(|| "all".to_owned()));
        let range = |item: &String| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            if item == "all" {
                Some(0..=u32::MAX)
            } else {
                Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
            }
        };
        let ranges = items.iter().filter(|item| *item != "none").map(range).collect::<Option<_>>();
        ranges.map(Self).ok_or_else(|| "numbers and ranges such as 0,2-5, or all, or none".to_owned())
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Self::parse(&words.join(",".as_ref()))
    }
}

/// Names, set apart by commas or spaces.
#[derive(Clone, Debug, Default)]
pub struct Names(pub Vec<String>);

impl Value for Names {
    const ARITY: Arity = Arity::Many;
    const SHAPE: &'static str = "NAME";

    fn parse(word: &OsStr) -> Result<Self, String> {
        Ok(Self(list_words(word)))
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Self::parse(&words.join(",".as_ref()))
    }
}

#[derive(Clone, Debug, Default)]
pub struct TimerKinds(pub Vec<TimerKind>);

impl Value for TimerKinds {
    const ARITY: Arity = Arity::Fitting(|word| TimerKind::parse(word).is_ok());
    const SHAPE: &'static str = TimerKind::SHAPE;

    fn parse(word: &OsStr) -> Result<Self, String> {
        Vec::parse(word).map(Self)
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Vec::parse_all(words).map(Self)
    }
}

/// A variable only turns a way of sampling on, which is a flag without words, or off, which is no word at all.
fn switch_words(text: OsString) -> Vec<OsString> {
    match bool::parse(&text) {
        Ok(is_on) => is_on.then(OsString::new).into_iter().collect(),
        Err(_) => vec![text],
    }
}

fn nth<T: Value>(words: &[OsString], index: usize) -> Result<Option<T>, String> {
    words.get(index).filter(|word| !word.is_empty()).map(|word| T::parse(word)).transpose()
}

/// A way of sampling, whose flag takes up to two values and then the threads.
#[derive(Clone, Debug)]
pub struct Way<First, Second> {
    pub is_on: bool,
    pub values: (Option<First>, Option<Second>),
    pub threads: Option<Numbers>,
}

/// Sampling by one of the clocks: a frequency and a delay.
pub type Timer = Way<Frequency, Seconds>;
/// Sampling by the count of an event: its name and the period.
pub type Overflow = Way<String, u32>;

/// How the words of a [`Way`]'s flag are found and shown.
pub trait Words {
    const FOUND: Arity;
    const SHOWN: &'static str;
}

impl Words for Timer {
    const FOUND: Arity = Arity::Fitting(starts_with_digit);
    const SHOWN: &'static str = "HZ DELAY THREADS";
}

impl Words for Overflow {
    const FOUND: Arity = Arity::Many;
    const SHOWN: &'static str = "EVENT PERIOD THREADS";
}

impl<First, Second> Default for Way<First, Second> {
    fn default() -> Self {
        Self { is_on: false, values: (None, None), threads: None }
    }
}

impl<First: Value, Second: Value> Value for Way<First, Second>
where
    Self: Words,
{
    const ARITY: Arity = Self::FOUND;
    const SHAPE: &'static str = Self::SHOWN;

    fn parse(word: &OsStr) -> Result<Self, String> {
        Self::parse_all(&[word.into()])
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Ok(Self {
            is_on: !words.is_empty(),
            values: (nth(words, 0)?, nth(words, 1)?),
            threads: (words.len() > 2).then(|| Numbers::parse_all(&words[2..])).transpose()?,
        })
    }

    fn split(text: OsString) -> Vec<OsString> {
        switch_words(text)
    }
}

impl Settings {
    pub fn takes_samples(&self) -> bool {
        self.use_sampling && self.mode != Mode::Coverage
    }

    pub fn samples_by_wall_clock(&self) -> bool {
        self.realtime.is_on || self.sample.0.contains(&TimerKind::Real)
    }

    /// That is also the way if none is chosen.
    pub fn samples_by_cpu_time(&self) -> bool {
        let is_chosen = self.cputime.is_on || self.sample.0.contains(&TimerKind::Cpu);
        is_chosen || !self.samples_by_wall_clock() && !self.overflow.is_on
    }

    /// The samples a second that a whole job may take. `None` if the user has said how often each thread is sampled.
    pub fn sample_budget_hz(&self) -> Option<f64> {
        let own = [self.cputime.values.0, self.realtime.values.0, self.cputime_freq, self.realtime_freq];
        let is_given = own.iter().any(Option::is_some) || self.given("sampling_freq").is_some();
        (!is_given && self.sample_budget > 0).then_some(self.sample_budget.into())
    }

    pub fn is_metrics_rate_given(&self) -> bool {
        self.given("process_sampling_freq").is_some()
    }

    pub fn reads_devices(&self) -> bool {
        self.use_device_sampling.unwrap_or(self.use_process_sampling)
    }
}
