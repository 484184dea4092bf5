//! A row for each call path.

use omnitrace_events::{CallPath, Name, Spread, Sums, Total, category};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

#[derive(Clone, Default)]
pub struct Figures {
    pub sums: Sums,
    pub spread: Spread,
}

impl Figures {
    pub fn add(&mut self, total: &Total) {
        self.sums += total.sums;
        self.spread.add(&total.spread);
    }
}

#[derive(Clone)]
pub struct TreeRow {
    /// `None` stands for the calls below the row above that were folded, of which only the time is known.
    pub name: Option<Name>,
    pub depth: usize,
    pub figures: Figures,
}

impl TreeRow {
    pub const FOLDED: &str = "[folded]";

    pub fn label(&self) -> &'static str {
        self.name.map_or(Self::FOLDED, Name::text)
    }

    /// The calls or samples that came by this path, recursive or not.
    pub fn count(&self) -> u64 {
        let is_sampled = self.name.is_some_and(|name| category::is_sampled(name.category()));
        if is_sampled { self.figures.spread.count() } else { self.figures.sums.calls }
    }

    fn folded(depth: usize, time: u64) -> Option<Self> {
        let sums = Sums { calls: 0, total_ns: time, self_ns: time, inclusive_ns: time };
        (time != 0).then(|| Self { name: None, depth, figures: Figures { sums, spread: Spread::default() } })
    }
}

/// Of one metric.
#[derive(Default)]
pub struct CallTree {
    places: FxHashMap<(CallPath, Name), usize>,
    /// In the order of their first calls.
    nodes: Vec<(CallPath, Name, Figures)>,
}

impl CallTree {
    pub fn add(&mut self, total: &Total) {
        self.node(total.caller, total.name).add(total);
    }

    pub fn node(&mut self, caller: CallPath, name: Name) -> &mut Figures {
        let place = *self.places.entry((caller, name)).or_insert(self.nodes.len());
        if place == self.nodes.len() {
            self.nodes.push((caller, name, Figures::default()));
        }
        &mut self.nodes[place].2
    }

    /// Each name under each of its callers, with [`CallPath::FOLDED`] for those that are not known.
    pub fn nodes(&self) -> &[(CallPath, Name, Figures)] {
        &self.nodes
    }

    /// Depth first. Callees come in the order of their first calls, or else the longest first.
    pub fn rows(&self, is_by_time: bool) -> Vec<TreeRow> {
        self.longest_rows(usize::MAX, is_by_time)
    }

    /// The same with all but the `most` longest paths folded.
    pub fn longest_rows(&self, most: usize, is_by_time: bool) -> Vec<TreeRow> {
        let length = |figures: &Figures| Reverse((figures.sums.inclusive_ns as i64).unsigned_abs());
        let paths = self.nodes.iter().filter(|node| node.0 != CallPath::FOLDED);
        let mut lengths: Vec<_> = paths.clone().map(|node| length(&node.2)).collect();
        let too_short = (most < lengths.len()).then(|| *lengths.select_nth_unstable(most).1);
        let mut callees = FxHashMap::<_, Vec<_>>::default();
        let kept = paths.filter(|node| too_short.is_none_or(|too_short| length(&node.2) < too_short));
        kept.for_each(|node| callees.entry(node.0).or_default().push(node));
        if is_by_time {
            callees.values_mut().for_each(|nodes| nodes.sort_by_key(|node| !node.2.sums.inclusive_ns));
        }
        let everything = self.nodes.iter().fold(0u64, |all, node| all.wrapping_add(node.2.sums.self_ns));
        let mut below = |path| callees.remove(&path).unwrap_or_default().into_iter();
        // The callees that are left at each depth, and the time that they have yet to account for.
        let (mut rows, mut stack) = (Vec::new(), vec![(below(CallPath::ROOT), everything)]);
        while let Some((left, unaccounted)) = stack.last_mut() {
            let Some(&(caller, name, ref figures)) = left.next() else {
                let time = *unaccounted;
                stack.pop();
                rows.extend(TreeRow::folded(stack.len(), time));
                continue;
            };
            *unaccounted = unaccounted.wrapping_sub(figures.sums.inclusive_ns);
            rows.push(TreeRow { name: Some(name), depth: stack.len() - 1, figures: figures.clone() });
            stack.push((below(caller.then(name)), figures.sums.inclusive_ns.wrapping_sub(figures.sums.self_ns)));
        }
        rows
    }
}
