//! Gathers a [`Spread`], one duration at a time.

use omnitrace_events::Spread;

/// Most rows have too few calls to be worth a whole histogram.
const FEW: usize = 128;

pub struct Tally {
    sum: i64,
    squares: f64,
    min: i64,
    max: i64,
    many: Option<Box<[u32; Spread::BUCKETS]>>,
    /// A bucket for each duration, while there is no `many`.
    few: Vec<u16>,
}

impl Default for Tally {
    fn default() -> Self {
        Self { sum: 0, squares: 0.0, min: i64::MAX, max: i64::MIN, many: None, few: Vec::new() }
    }
}

impl Tally {
    #[inline]
    pub fn add(&mut self, value: i64) {
        (self.sum, self.squares) = (self.sum.wrapping_add(value), self.squares + (value as f64) * (value as f64));
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        let bucket = Spread::bucket(value);
        match &mut self.many {
            Some(counts) => counts[usize::from(bucket)] = counts[usize::from(bucket)].saturating_add(1),
            None => self.add_to_few(bucket),
        }
    }

    #[inline(never)]
    fn add_to_few(&mut self, bucket: u16) {
        self.few.push(bucket);
        if self.few.len() == FEW {
            let counts = self.many.insert(Box::new([0; _]));
            std::mem::take(&mut self.few).into_iter().for_each(|bucket| counts[usize::from(bucket)] += 1);
        }
    }

    pub fn take(&mut self) -> Spread {
        let Self { sum, squares, min, max, many, mut few } = std::mem::take(self);
        few.sort_unstable();
        let histogram: Vec<_> = match many {
            Some(counts) => (0..).zip(counts.map(u64::from)).filter(|&(_, count)| count > 0).collect(),
            None => few.chunk_by(u16::eq).map(|equals| (equals[0], equals.len() as u64)).collect(),
        };
        if histogram.is_empty() { Spread::default() } else { Spread { sum, squares, min, max, histogram } }
    }
}
