//! What is added to the times of one clock.

use omnitrace_events::Nanos;
use std::ops::Range;

const SHORTEST_PIECE_NS: u64 = 250_000_000;
const MOST_PIECES: u64 = 1024;
/// NTP steers a clock by at most 500 parts in a million, but chrony by up to a twelfth.
const STEEPEST_BEND: f64 = 0.1;

/// An offset, plus a line through evenly spaced knots. Before the first knot and after the last it stays level: a drift
/// that was seen for a moment says little about the rest of the run.
#[derive(Clone)]
pub struct Correction {
    pub offset_ns: i64,
    start: Nanos,
    pieces_per_ns: f64,
    knots_ns: Vec<f64>,
}

impl Correction {
    /// `span` is the time for which there is evidence.
    pub fn new(offset_ns: i64, span: Range<Nanos>) -> Self {
        let length = span.end.since(span.start).max(1);
        let pieces = (length / SHORTEST_PIECE_NS).clamp(1, MOST_PIECES);
        let (pieces_per_ns, knots_ns) = (pieces as f64 / length as f64, vec![0.0; pieces as usize + 1]);
        Self { offset_ns, start: span.start, pieces_per_ns, knots_ns }
    }

    pub fn changes_nothing(&self) -> bool {
        self.offset_ns == 0 && self.knots_ns.iter().all(|&knot| knot == 0.0)
    }

    /// The most by which it differs from a constant offset.
    pub fn largest_distance_from(&self, offset_ns: i64) -> u64 {
        let distance = |&knot: &f64| self.offset_ns.saturating_add(knot as i64).abs_diff(offset_ns);
        self.knots_ns.iter().map(distance).max().unwrap_or(0)
    }

    pub fn is_plausible(&self) -> bool {
        self.knots_ns.windows(2).all(|piece| (piece[1] - piece[0]).abs() * self.pieces_per_ns < STEEPEST_BEND)
    }

    /// The piece that `time` is in, and how far into it.
    #[inline]
    fn place(&self, time: Nanos) -> (usize, f64) {
        let position = time.since(self.start) as f64 * self.pieces_per_ns;
        let piece = (position as usize).min(self.knots_ns.len() - 2);
        (piece, (position - piece as f64).min(1.0))
    }

    #[inline]
    pub fn signed(&self, time: Nanos) -> i64 {
        let (piece, part) = self.place(time);
        let line = self.knots_ns[piece] + (self.knots_ns[piece + 1] - self.knots_ns[piece]) * part;
        (time.0 as i64).saturating_add(self.offset_ns).saturating_add(line as i64)
    }

    #[inline]
    pub fn apply(&self, time: Nanos) -> Nanos {
        Nanos(self.signed(time).max(0) as u64)
    }

    /// Adds `rate` nanoseconds for each that passes.
    pub fn tilt(&mut self, rate: f64) {
        for (index, knot) in self.knots_ns.iter_mut().enumerate() {
            *knot += rate * index as f64 / self.pieces_per_ns;
        }
    }

    /// Moves `time` by `amount_ns`, with the least change to the two knots around it.
    pub fn bend(&mut self, time: Nanos, amount_ns: f64) {
        let (piece, part) = self.place(time);
        let scale = amount_ns / (part * part + (1.0 - part) * (1.0 - part));
        self.knots_ns[piece] += scale * (1.0 - part);
        self.knots_ns[piece + 1] += scale * part;
    }
}
