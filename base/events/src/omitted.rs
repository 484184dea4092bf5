//! Calls that are in the profile but were never recorded one by one.
//!
//! They travel as a slice of no length, in the place in its thread's calls where they were made. So they get their
//! callers, and pass through filters and pauses, as any other call does. The slice itself is never drawn.

use crate::{Detail, Fact, Facts, Spread};
use serde::{Deserialize, Serialize};

/// What the calls of one name under one caller add up to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OmittedCalls {
    pub calls: u64,
    /// How many of them were polls that found nothing, like the one before.
    pub repeated_polls: u64,
    pub durations: Spread,
    /// How many of them would have had the argument `bytes`, and its sum.
    pub bytes: (u64, u64),
}

/// A part of an [`OmittedCalls`]. It is no larger than an argument's value, so that it makes no [`Fact`] any larger.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OmittedFigure {
    Calls(u64),
    RepeatedPolls(u64),
    Sum(i64),
    Squares(f64),
    Min(i64),
    Max(i64),
    Bucket(u16, u64),
    CallsWithBytes(u64),
    Bytes(u64),
}

impl OmittedCalls {
    /// Makes the slice with this begin stand for them.
    pub fn add_to(&self, begin: &mut Facts<'_>) {
        let &Self { calls, repeated_polls, durations: Spread { sum, squares, min, max, ref histogram }, bytes } = self;
        let figures = [
            OmittedFigure::Calls(calls),
            OmittedFigure::RepeatedPolls(repeated_polls),
            OmittedFigure::Sum(sum),
            OmittedFigure::Squares(squares),
            OmittedFigure::Min(min),
            OmittedFigure::Max(max),
            OmittedFigure::CallsWithBytes(bytes.0),
            OmittedFigure::Bytes(bytes.1),
        ];
        let buckets = histogram.iter().map(|&(bucket, count)| OmittedFigure::Bucket(bucket, count));
        figures.into_iter().chain(buckets).for_each(|figure| _ = begin.add(Fact::Omitted(figure)));
    }

    /// From the details of one begin.
    pub fn of(details: &[Detail]) -> Self {
        let mut all = Self::default();
        for detail in details {
            let (Fact::Omitted(figure), durations) = (detail.fact, &mut all.durations) else { continue };
            match figure {
                OmittedFigure::Calls(calls) => all.calls = calls,
                OmittedFigure::RepeatedPolls(polls) => all.repeated_polls = polls,
                OmittedFigure::Sum(sum) => durations.sum = sum,
                OmittedFigure::Squares(squares) => durations.squares = squares,
                OmittedFigure::Min(min) => durations.min = min,
                OmittedFigure::Max(max) => durations.max = max,
                OmittedFigure::Bucket(bucket, count) => {
                    durations.histogram.push((bucket.min(Spread::BUCKETS as u16 - 1), count));
                }
                OmittedFigure::CallsWithBytes(calls) => all.bytes.0 = calls,
                OmittedFigure::Bytes(bytes) => all.bytes.1 = bytes,
            }
        }
        all
    }
}
