//! Counts what is in the profile but not on the timeline, and takes the stand-ins for some of that out of the stream.

use omnitrace_analysis::{count, duration};
use omnitrace_apis::summary::LONG_CALL_NS;
use omnitrace_events::{Batch, Detail, Edge, Fact, Note, NoteKind, OmittedCalls, Turn, detailed};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Omissions {
    /// The calls that capture only added up, and those that the thinner left out.
    pub summarised: u64,
    pub thinned: u64,
    pub highest_threshold_ns: u64,
    /// These are among neither.
    pub repeated_polls: u64,
    /// What was dropped while the file system stalled.
    pub dropped_slices: u64,
    pub dropped_samples: u64,
    pub dropped_readings: u64,
}

#[inline]
pub fn has_stand_ins(details: &[Detail]) -> bool {
    details.iter().any(|detail| matches!(detail.fact, Fact::Omitted(_)))
}

impl Omissions {
    pub fn add(&mut self, more: Self) {
        self.summarised = self.summarised.saturating_add(more.summarised);
        self.thinned = self.thinned.saturating_add(more.thinned);
        self.highest_threshold_ns = self.highest_threshold_ns.max(more.highest_threshold_ns);
        self.repeated_polls = self.repeated_polls.saturating_add(more.repeated_polls);
        self.dropped_slices = self.dropped_slices.saturating_add(more.dropped_slices);
        self.dropped_samples = self.dropped_samples.saturating_add(more.dropped_samples);
        self.dropped_readings = self.dropped_readings.saturating_add(more.dropped_readings);
    }

    /// Gives the batch without its stand-ins, each of which ends within it.
    pub fn take_stand_ins(&mut self, edges: &[Edge], details: &[Detail]) -> Batch {
        let (mut kept, mut depth) = (Batch::default(), 0usize);
        for (edge, details) in detailed(edges, details) {
            if edge.turn == Turn::Begin && (depth > 0 || has_stand_ins(details)) {
                let OmittedCalls { calls, repeated_polls, .. } = OmittedCalls::of(details);
                self.add(Self { summarised: calls.saturating_sub(repeated_polls), repeated_polls, ..Self::default() });
                depth += 1;
            } else if depth > 0 {
                depth -= 1;
            } else {
                kept.push(edge).copy(details);
            }
        }
        kept
    }

    pub fn notes(&self) -> impl Iterator<Item = Note> {
        let (long, threshold) = (duration(LONG_CALL_NS), duration(self.highest_threshold_ns));
        let stalled = "not on the timeline, because the file system stalled.";
        let all = [
            (
                NoteKind::Summarised,
                self.summarised,
                format!(
                    "API calls shorter than {long} are only in the totals, which are exact. The timeline has the start of \
                     the run, the longer calls, and windows of full detail. --exact keeps them."
                ),
            ),
            (
                NoteKind::Thinned,
                self.thinned,
                format!(
                    "calls shorter than {threshold} are in the profile but not on the timeline. --exact keeps them."
                ),
            ),
            (
                NoteKind::Thinned,
                self.repeated_polls,
                "polls that found nothing are in the profile but not on the timeline. --exact keeps them.".into(),
            ),
            (NoteKind::Lost, self.dropped_slices, format!("slices are in the profile but {stalled}")),
            (NoteKind::Lost, self.dropped_samples, format!("samples are in the profile but {stalled}")),
            (NoteKind::Lost, self.dropped_readings, format!("counter values are {stalled}")),
        ];
        let describe =
            |(kind, amount, what)| (amount > 0).then(|| Note::new(kind, format!("{} {what}", count(amount))));
        all.into_iter().filter_map(describe)
    }
}
