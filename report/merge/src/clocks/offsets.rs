//! The constant to add to each clock.
//!
//! The quickest message from one clock to another bounds their difference, and such bounds add up along paths. Each
//! clock goes midway between the earliest and the latest that it can be.

use super::{Correction, excess};
use crate::evidence::Order;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

/// `to` has to move at least `least_ns` further than `from`.
#[derive(Clone, Copy)]
struct Gap {
    from: usize,
    to: usize,
    least_ns: i64,
}

pub struct Gaps {
    /// Those within groups: sets of clocks in which messages lead from each to every other.
    inner: Vec<Gap>,
    /// The others, in an order in which none leads to a group that an earlier one has left.
    outer: Vec<Gap>,
    /// For each clock, the first of its group.
    firsts: Vec<usize>,
}

impl Gaps {
    pub fn new(corrections: &[Correction], orders: &[Order]) -> Self {
        let mut widest = FxHashMap::default();
        for order in orders {
            let known = widest.entry((order.earlier.clock, order.later.clock)).or_insert(i64::MIN);
            *known = excess(corrections, order).max(*known);
        }
        let mut graph = DiGraph::<(), ()>::new();
        corrections.iter().for_each(|_| _ = graph.add_node(()));
        graph.extend_with_edges(widest.keys().map(|&(from, to)| (NodeIndex::new(from), NodeIndex::new(to))));
        let (mut firsts, mut places) = (vec![0; corrections.len()], vec![0; corrections.len()]);
        for (place, group) in kosaraju_scc(&graph).iter().rev().enumerate() {
            let first = group.iter().min().expect("a group is not empty").index();
            group.iter().for_each(|clock| (firsts[clock.index()], places[clock.index()]) = (first, place));
        }
        let mut gaps: Vec<_> = widest.into_iter().map(|((from, to), least_ns)| Gap { from, to, least_ns }).collect();
        gaps.sort_unstable_by_key(|gap| (places[gap.from], gap.from, gap.to));
        let (inner, outer) = gaps.into_iter().partition(|gap| firsts[gap.from] == firsts[gap.to]);
        Self { inner, outer, firsts }
    }

    /// The longest paths from each group's first clock, or to it. `None` if a cycle has no end of length.
    fn longest_paths(&self, slack_ns: i64, is_reversed: bool) -> Option<Vec<i64>> {
        let start = |(clock, &first): (usize, &usize)| if clock == first { 0 } else { i64::MIN };
        let mut lengths: Vec<_> = self.firsts.iter().enumerate().map(start).collect();
        for _ in 0..=self.firsts.len() {
            let mut has_changed = false;
            for gap in &self.inner {
                let (from, to) = if is_reversed { (gap.to, gap.from) } else { (gap.from, gap.to) };
                let length = lengths[from].saturating_add(gap.least_ns).saturating_sub(slack_ns);
                if lengths[from] != i64::MIN && length > lengths[to] {
                    (to != self.firsts[to]).then_some(())?;
                    (lengths[to], has_changed) = (length, true);
                }
            }
            if !has_changed {
                return Some(lengths);
            }
        }
        None
    }

    /// The least and the most that each clock can move against the first of its group.
    fn ranges(&self, slack_ns: i64) -> Option<impl Iterator<Item = (i64, i64)>> {
        let (least, most) = (self.longest_paths(slack_ns, false)?, self.longest_paths(slack_ns, true)?);
        Some(least.into_iter().zip(most.into_iter().map(i64::saturating_neg)))
    }

    /// Moves the clocks so that no message goes back by more than `slack_ns`, and says whether that can be done.
    pub fn close(&self, slack_ns: i64, corrections: &mut [Correction]) -> bool {
        let Some(ranges) = self.ranges(slack_ns) else { return false };
        let within: Vec<_> = ranges.map(|(least, most)| least.saturating_add(most.saturating_sub(least) / 2)).collect();
        // A group that only receives from another moves no further than it must.
        let mut of_groups = vec![0i64; within.len()];
        let shift = |of_groups: &[i64], clock: usize| within[clock].saturating_add(of_groups[self.firsts[clock]]);
        for gap in &self.outer {
            let least = shift(&of_groups, gap.from).saturating_add(gap.least_ns).saturating_sub(within[gap.to]);
            of_groups[self.firsts[gap.to]] = least.max(of_groups[self.firsts[gap.to]]);
        }
        for (clock, correction) in corrections.iter_mut().enumerate() {
            let change = shift(&of_groups, clock).saturating_sub(shift(&of_groups, 0));
            correction.offset_ns = correction.offset_ns.saturating_add(change);
        }
        true
    }

    /// How far each clock may be from the first.
    pub fn errors_ns(&self) -> Vec<Option<u64>> {
        let ranges: Vec<_> = self.ranges(0).into_iter().flatten().collect();
        let error = |(clock, &first): (usize, &usize)| {
            let (least, most) = ranges.get(clock).filter(|_| first == 0)?;
            Some(least.unsigned_abs().max(most.unsigned_abs()))
        };
        self.firsts.iter().enumerate().map(error).collect()
    }
}
