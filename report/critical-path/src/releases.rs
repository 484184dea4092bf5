//! The moments that can end a wait, for looking up by subject and time.

use omnitrace_events::Nanos;

/// There may be four for each slice, so it has no padding.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Release {
    /// A hash.
    pub subject: u64,
    pub time: Nanos,
    /// An index into the tracks.
    pub track: u32,
}

#[derive(Default)]
pub struct Releases {
    pub all: Vec<Release>,
    /// Where each bucket of subjects starts, and the end. A search of the whole would miss the cache at every step.
    starts: Vec<usize>,
}

impl Releases {
    fn bucket(subject: u64, buckets: usize) -> usize {
        ((u128::from(subject) * buckets as u128) >> 64) as usize
    }

    /// It must come between a change and [`Self::latest`].
    pub fn sort(&mut self) {
        self.all.sort_unstable_by_key(|release| (release.subject, release.time, release.track));
        let buckets = self.all.len() / 8 + 1;
        self.starts.clear();
        for (index, release) in self.all.iter().enumerate() {
            self.starts.resize(Self::bucket(release.subject, buckets) + 1, index);
        }
        self.starts.resize(buckets + 1, self.all.len());
    }

    /// The latest release of `subject` up to `time`.
    pub fn latest(&self, subject: u64, time: Nanos) -> Option<Release> {
        let bucket = Self::bucket(subject, self.starts.len() - 1);
        let near = &self.all[self.starts[bucket]..self.starts[bucket + 1]];
        let after = near.partition_point(|release| (release.subject, release.time) <= (subject, time));
        near[..after].last().copied().filter(|release| release.subject == subject)
    }
}
