//! The ranks' notes, each said once.

use omnitrace_events::{Event, Nanos, Note, Sink};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;

const MOST_RANGES: usize = 8;

/// Such as `rank 3` or `ranks 0-2, 7`, for numbers in ascending order.
pub fn describe_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    describe_ranges(ranks.into_iter().map(|rank| rank..=rank))
}

pub fn describe_ranges(parts: impl IntoIterator<Item = RangeInclusive<u32>>) -> String {
    let mut ranges: Vec<(u32, u32)> = Vec::new();
    for (first, last) in parts.into_iter().map(RangeInclusive::into_inner) {
        match ranges.last_mut() {
            Some((_, end)) if first <= end.saturating_add(1) => *end = last,
            _ => ranges.push((first, last)),
        }
    }
    let word = |&(first, last): &(u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let listed = ranges.iter().take(MOST_RANGES).map(word).collect::<Vec<_>>().join(", ");
    let unlisted: u64 = ranges.iter().skip(MOST_RANGES).map(|(first, last)| u64::from(last - first) + 1).sum();
    match ranges[..] {
        [(first, last)] if first == last => format!("rank {listed}"),
        _ if unlisted > 0 => format!("ranks {listed} and {unlisted} more"),
        _ => format!("ranks {listed}"),
    }
}

#[derive(Default)]
pub struct Notes {
    /// For each note: its place in the order of first appearance, its time, and the ranks that have it.
    by_note: FxHashMap<Note, (usize, Nanos, Vec<u32>)>,
}

impl Notes {
    pub fn add(&mut self, note: &Note, time: Nanos, rank: u32) {
        let place = self.by_note.len();
        self.by_note.entry(note.clone()).or_insert((place, time, Vec::new())).2.push(rank);
    }

    /// A note that not all of the `ranks` have says which do.
    pub fn send(self, ranks: usize, sink: &mut dyn Sink) {
        let mut notes: Vec<_> = self.by_note.into_iter().collect();
        notes.sort_unstable_by_key(|(_, (place, ..))| *place);
        for (note, (_, time, mut having)) in notes {
            having.dedup();
            let note = if having.len() == ranks { note } else { note.applying_to(&describe_ranks(having)) };
            sink.accept(Event::Note { time, note: &note });
        }
    }
}

#[test]
fn ranks_are_described_by_ranges() {
    assert_eq!(describe_ranks([3]), "rank 3");
    assert_eq!(describe_ranks([0, 1, 2, 7]), "ranks 0-2, 7");
    assert_eq!(describe_ranks((0..24).step_by(2)), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 4 more");
}
