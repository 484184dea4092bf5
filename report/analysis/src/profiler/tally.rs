//! Adds calls up, for each node of a tree: its sums, and the spread of its durations.
//!
//! A varied program touches a thousand nodes in turn, so what counts is how little of the cache each takes.

use omnitrace_events::{Spread, Sums};

/// Most nodes have too few calls to be worth a histogram.
const FEW: u32 = 32;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Tally {
    calls: u64,
    total_ns: u64,
    self_ns: u64,
    inclusive_ns: u64,
    squares: f64,
    min: i64,
    max: i64,
    /// An index that is out of range until there have been [`FEW`] durations.
    histogram: u32,
    few: u32,
}

const EMPTY: Tally = Tally {
    calls: 0,
    total_ns: 0,
    self_ns: 0,
    inclusive_ns: 0,
    squares: 0.0,
    min: i64::MAX,
    max: i64::MIN,
    histogram: u32::MAX,
    few: 0,
};

impl Tally {
    #[inline(always)]
    fn add(&mut self, sums: Sums) {
        self.calls = self.calls.wrapping_add(sums.calls);
        self.total_ns = self.total_ns.wrapping_add(sums.total_ns);
        self.self_ns = self.self_ns.wrapping_add(sums.self_ns);
        self.inclusive_ns = self.inclusive_ns.wrapping_add(sums.inclusive_ns);
    }
}

/// What no histogram has: a node's first few durations, and what a byte could not count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spill {
    node: u32,
    bucket: u16,
    count: u32,
}

#[derive(Default)]
pub struct Tallies {
    tallies: Vec<Tally>,
    histograms: Vec<[u8; Spread::BUCKETS]>,
    spills: Vec<Spill>,
}

impl Tallies {
    pub fn add_node(&mut self) {
        self.tallies.push(EMPTY);
    }

    /// For a node that is to have no spread.
    pub fn add_sums(&mut self, node: usize, sums: Sums) {
        self.tallies[node].add(sums);
    }

    /// Its duration is its inclusive time.
    #[inline(always)]
    pub fn add_call(&mut self, node: usize, sums: Sums) {
        let (tally, duration) = (&mut self.tallies[node], sums.inclusive_ns as i64);
        tally.add(sums);
        tally.squares += (duration as f64) * (duration as f64);
        (tally.min, tally.max) = (tally.min.min(duration), tally.max.max(duration));
        let bucket = Spread::bucket(duration);
        match self.histograms.get_mut(tally.histogram as usize).map(|counts| &mut counts[usize::from(bucket)]) {
            Some(count) if *count < u8::MAX => *count += 1,
            _ => self.spill(node, bucket),
        }
    }

    /// For calls that have been added up elsewhere. Their inclusive time is the sum of their durations.
    pub fn add_calls(&mut self, node: usize, sums: Sums, durations: &Spread) {
        let tally = &mut self.tallies[node];
        tally.add(sums);
        if !durations.histogram.is_empty() {
            tally.squares += durations.squares;
            (tally.min, tally.max) = (tally.min.min(durations.min), tally.max.max(durations.max));
            let spill = |&(bucket, count): &(u16, u64)| Spill { node: node as u32, bucket, count: count as u32 };
            self.spills.extend(durations.histogram.iter().map(spill));
        }
    }

    #[cold]
    #[inline(never)]
    fn spill(&mut self, node: usize, bucket: u16) {
        let (tally, mut count) = (&mut self.tallies[node], 1);
        if let Some(counts) = self.histograms.get_mut(tally.histogram as usize) {
            count += u32::from(std::mem::take(&mut counts[usize::from(bucket)]));
        } else if tally.few < FEW {
            tally.few += 1;
        } else {
            tally.histogram = self.histograms.len() as u32;
            self.histograms.push([0; _]);
        }
        self.spills.push(Spill { node: node as u32, bucket, count });
    }

    /// What each node has got since the last time.
    pub fn take(&mut self) -> impl Iterator<Item = (Sums, Spread)> {
        self.spills.sort_unstable();
        let (mut spills, histograms) = (self.spills.drain(..).peekable(), &mut self.histograms);
        (0..).zip(&mut self.tallies).map(move |(node, tally)| {
            let Tally { calls, total_ns, self_ns, inclusive_ns, squares, min, max, histogram, .. } = *tally;
            *tally = Tally { histogram, ..EMPTY };
            let counts = histograms.get_mut(histogram as usize).filter(|_| min <= max);
            let counted = (0..).zip(counts.into_iter().flatten()).filter(|(_, count)| **count > 0);
            let mut histogram: Vec<_> = counted.map(|(bucket, count)| (bucket, std::mem::take(count).into())).collect();
            while let Some(Spill { bucket, count, .. }) = spills.next_if(|spill| spill.node == node) {
                match histogram.binary_search_by_key(&bucket, |&(known, _)| known) {
                    Ok(at) => histogram[at].1 += u64::from(count),
                    Err(at) => histogram.insert(at, (bucket, count.into())),
                }
            }
            histogram.shrink_to_fit();
            let spread = (min <= max).then_some(Spread { sum: inclusive_ns as i64, squares, min, max, histogram });
            (Sums { calls, total_ns, self_ns, inclusive_ns }, spread.unwrap_or_default())
        })
    }
}
