//! The numbers that a writer gives its sequences and tracks. No two ranks of a job use the same, so that their blocks
//! can be joined without being read.

use omnitrace_events::Rank;

/// A merged trace's own sequences are below this, and those of its ranks are not.
const FIRST_RANK_SEQUENCE: u32 = 16;
/// With more ranks than this, each would have too few sequences.
const MOST_RANKS: u32 = 1 << 20;
const UUID_BITS: u32 = 35;

/// The default is for a trace that is not a rank's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdSpace {
    pub index: u32,
    /// How many spaces there are, or zero.
    pub count: u32,
}

impl IdSpace {
    /// `None` unless the launcher has told the rank how many there are.
    pub fn of_rank(rank: Rank) -> Option<Self> {
        let count = rank.count.filter(|&count| rank.number < count && count <= MOST_RANKS)?;
        Some(Self { index: rank.number, count })
    }

    /// `serial` counts from 0, which is the sequence of everything but slices.
    pub(crate) fn sequence(self, serial: u32) -> u32 {
        match self.count {
            0 => serial + 1,
            count => serial.wrapping_mul(count).wrapping_add(FIRST_RANK_SEQUENCE + self.index),
        }
    }

    /// `serial` counts from 1.
    pub(crate) fn uuid(self, serial: u64) -> u64 {
        if self.count == 0 { serial } else { (u64::from(self.index) + 1) << UUID_BITS | serial }
    }
}
