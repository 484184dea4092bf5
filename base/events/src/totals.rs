//! The profile as it travels: instalments that can be added up in any order.

use crate::{CallPath, Name, Task};
use rustc_hash::FxHashMap;

/// What a name added up to under one caller on one thread since its previous `Total`.
#[derive(Clone, Debug, PartialEq)]
pub struct Total {
    pub task: Task,
    pub caller: CallPath,
    pub name: Name,
    /// What the sums count, if not time. A metric that can fall has sums that are to be read as signed.
    pub metric: Option<Name>,
    pub sums: Sums,
    pub spread: Spread,
}

/// They include the calls that are still open. An instalment may take some of that back, by wrapping around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    /// Calls, or for a sampled function the samples that had it on the stack.
    pub calls: u64,
    /// Time with the function anywhere on the stack: recursion counts once, at its outermost call.
    pub total_ns: u64,
    /// Time with the function on top of the stack.
    pub self_ns: u64,
    /// The calls' durations, recursive or not.
    pub inclusive_ns: u64,
}

impl Sums {
    pub fn negated(self) -> Self {
        let [calls, total_ns, self_ns, inclusive_ns] =
            [self.calls, self.total_ns, self.self_ns, self.inclusive_ns].map(u64::wrapping_neg);
        Self { calls, total_ns, self_ns, inclusive_ns }
    }
}

impl std::ops::AddAssign for Sums {
    #[inline]
    fn add_assign(&mut self, more: Self) {
        self.calls = self.calls.wrapping_add(more.calls);
        self.total_ns = self.total_ns.wrapping_add(more.total_ns);
        self.self_ns = self.self_ns.wrapping_add(more.self_ns);
        self.inclusive_ns = self.inclusive_ns.wrapping_add(more.inclusive_ns);
    }
}

/// How the durations of the calls that have ended are spread. Without a histogram the rest means nothing.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Spread {
    pub sum: i64,
    pub squares: f64,
    pub min: i64,
    pub max: i64,
    /// The count in each [`Self::bucket`] that has any, in order.
    pub histogram: Vec<(u16, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Statistics {
    pub mean: f64,
    /// The lower one, to within 1/16.
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// As of a sample, so 0 for a single call.
    pub deviation: f64,
}

impl Spread {
    pub const BUCKETS: usize = 384;

    /// A bucket is a floating-point number's exponent and the three bits after it.
    const BUCKET_SHIFT: u32 = f64::MANTISSA_DIGITS - 1 - 3;
    const LOWEST: f64 = 0.5;

    /// There are eight for each doubling. The first has what is not positive, and the last all from 37 hours up.
    #[inline]
    pub fn bucket(value: i64) -> u16 {
        let bits = (value as f64).clamp(Self::LOWEST, ((1u64 << 47) - 1) as f64).to_bits();
        ((bits >> Self::BUCKET_SHIFT) - (Self::LOWEST.to_bits() >> Self::BUCKET_SHIFT)) as u16
    }

    fn middle(bucket: u16) -> f64 {
        let halves = (2 * u64::from(bucket) + 1) << (Self::BUCKET_SHIFT - 1);
        f64::from_bits(Self::LOWEST.to_bits() + halves).floor()
    }

    pub fn of_one(value: i64) -> Self {
        let histogram = vec![(Self::bucket(value), 1)];
        Self { sum: value, squares: (value as f64).powi(2), min: value, max: value, histogram }
    }

    pub fn count(&self) -> u64 {
        self.histogram.iter().fold(0, |all, &(_, count)| all.saturating_add(count))
    }

    pub fn add(&mut self, more: &Self) {
        if more.histogram.is_empty() {
            return;
        }
        if self.histogram.is_empty() {
            return self.clone_from(more);
        }
        (self.sum, self.squares) = (self.sum.wrapping_add(more.sum), self.squares + more.squares);
        (self.min, self.max) = (self.min.min(more.min), self.max.max(more.max));
        for &(bucket, count) in &more.histogram {
            match self.histogram.binary_search_by_key(&bucket, |&(known, _)| known) {
                Ok(at) => self.histogram[at].1 = self.histogram[at].1.saturating_add(count),
                Err(at) => self.histogram.insert(at, (bucket, count)),
            }
        }
    }

    pub fn statistics(&self) -> Option<Statistics> {
        let (count, mut below) = (self.count(), 0u64);
        let &(bucket, _) = self.histogram.iter().find(|(_, here)| {
            below = below.saturating_add(*here);
            below >= count.div_ceil(2)
        })?;
        let (count, min, max) = (count.max(1) as f64, self.min as f64, self.max as f64);
        let mean = self.sum as f64 / count;
        let variance = if min == max { 0.0 } else { (self.squares - count * mean * mean) / (count - 1.0).max(1.0) };
        let deviation = variance.max(0.0).sqrt();
        // A median is never further from the mean than that, which sharpens it for calls that are much alike.
        let median = Self::middle(bucket).max(mean - deviation).min(mean + deviation).max(min).min(max);
        Some(Statistics { mean, median, min, max, deviation })
    }
}

/// Instalments added up, in the order in which their rows first came.
#[derive(Default)]
pub struct RunningTotals {
    places: FxHashMap<(Task, CallPath, Name, Option<Name>), usize>,
    totals: Vec<Total>,
}

impl RunningTotals {
    /// Counts it for `task`, whichever it names.
    pub fn add(&mut self, task: Task, total: &Total) {
        let key = (task, total.caller, total.name, total.metric);
        let place = *self.places.entry(key).or_insert(self.totals.len());
        match self.totals.get_mut(place) {
            Some(known) => {
                known.sums += total.sums;
                known.spread.add(&total.spread);
            }
            None => self.totals.push(Total { task, ..total.clone() }),
        }
    }

    pub fn as_slice(&self) -> &[Total] {
        &self.totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buckets_middle_is_within_a_sixteenth_of_what_is_in_it() {
        for value in (0..5000).chain((12..47).flat_map(|shift| [(1 << shift) - 1, 1 << shift, 9 << (shift - 3)])) {
            let bucket = Spread::bucket(value);
            assert!((Spread::middle(bucket) - value as f64).abs() <= value as f64 / 16.0, "{value}");
        }
        assert_eq!([-5, i64::MAX].map(Spread::bucket), [0, Spread::BUCKETS as u16 - 1]);
    }
}
