//! The values that say what is sampled.

use crate::value::{Arity, Frequency, Seconds, TimerKind, Value, list_words};
use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;

fn starts_with_digit(word: &OsStr) -> bool {
    word.as_encoded_bytes().first().is_some_and(u8::is_ascii_digit)
}

/// Some threads or CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Numbers(Vec<RangeInclusive<u32>>);

impl Numbers {
    pub fn contains(&self, number: u32) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }
}

impl Value for Numbers {
    const ARITY: Arity = Arity::Fitting(|word| starts_with_digit(word) || word == "all" || word == "none");
    const SHAPE: &'static str = "0,2-5|all|none";

    fn parse(word: &OsStr) -> Result<Self, String> {
        let mut items = list_words(word);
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

fn threads_after_two(words: &[OsString]) -> Result<Option<Numbers>, String> {
    (words.len() > 2).then(|| Numbers::parse_all(&words[2..])).transpose()
}

/// Sampling by one of the clocks.
#[derive(Clone, Debug, Default)]
pub struct Timer {
    pub is_on: bool,
    pub frequency: Option<Frequency>,
    pub delay: Option<Seconds>,
    pub threads: Option<Numbers>,
}

impl Value for Timer {
    const ARITY: Arity = Arity::Fitting(starts_with_digit);
    const SHAPE: &'static str = "HZ DELAY THREADS";

    fn parse(word: &OsStr) -> Result<Self, String> {
        Self::parse_all(&[word.into()])
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Ok(Self {
            is_on: !words.is_empty(),
            frequency: nth(words, 0)?,
            delay: nth(words, 1)?,
            threads: threads_after_two(words)?,
        })
    }

    fn split(text: OsString) -> Vec<OsString> {
        switch_words(text)
    }
}

/// Sampling by the count of an event.
#[derive(Clone, Debug, Default)]
pub struct Overflow {
    pub is_on: bool,
    pub event: Option<String>,
    pub period: Option<u32>,
    pub threads: Option<Numbers>,
}

impl Value for Overflow {
    const ARITY: Arity = Arity::Many;
    const SHAPE: &'static str = "EVENT PERIOD THREADS";

    fn parse(word: &OsStr) -> Result<Self, String> {
        Self::parse_all(&[word.into()])
    }

    fn parse_all(words: &[OsString]) -> Result<Self, String> {
        Ok(Self {
            is_on: !words.is_empty(),
            event: nth(words, 0)?,
            period: nth(words, 1)?,
            threads: threads_after_two(words)?,
        })
    }

    fn split(text: OsString) -> Vec<OsString> {
        switch_words(text)
    }
}
