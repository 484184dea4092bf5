//! Follows one track's stack, and adds each call that ends to its node.
//!
//! This is on the recorder's hot path. A first pass pairs the edges up without a branch on their kind, which a varied
//! call tree would make unpredictable. All else is done once for each call.

use super::nodes::{DEEPEST, NodeId, Nodes, cache_slot};
use super::probe_cost::NetClock;
use super::sparse_names::SparseNameTable;
use super::tally::Tallies;
use omnitrace_events::{Edge, Frame, Name, Nanos, OmittedCalls, Sums, Task, Total, Turn};
use std::cmp::Reverse;
use std::hint::select_unpredictable;

/// Once paths have been refused, the tree may gain this many nodes while the track's age grows by a factor of e.
const GROWTH: u64 = 1024;
const LEAST_TIME_PER_NODE: u64 = 100_000;
/// The calls of so many edges stay in the first-level cache.
const EDGES_AT_ONCE: usize = 512;
/// A loop that calls one function this often in a row gets a quicker way.
const FEWEST_REPEATS: usize = 8;
const OPEN: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Call {
    begin: u64,
    /// So far.
    end: u64,
    self_ns: u64,
    name: Name,
    /// An index, like the next.
    caller: u32,
    /// The first call that is not inside it, or [`OPEN`].
    after: u32,
    node: NodeId,
}

/// What else must be kept of a call that stays open.
#[derive(Clone, Copy, Default)]
struct Standing {
    /// No call of the same name is around it, so it adds to the name's total.
    is_outermost: bool,
    is_counted: bool,
    /// It is no call, and only stands for others.
    is_stand_in: bool,
}

impl Call {
    #[inline]
    fn sums(&self, end: u64, Standing { is_outermost, is_counted, .. }: Standing) -> Sums {
        let inclusive_ns = end.wrapping_sub(self.begin);
        let total_ns = select_unpredictable(is_outermost, inclusive_ns, 0);
        Sums { calls: is_counted.into(), total_ns, self_ns: self.self_ns, inclusive_ns }
    }

    #[inline(always)]
    fn add_to(&self, tallies: &mut Tallies, standing: Standing) {
        tallies.add_call(self.node.index(), self.sums(self.end, standing));
    }
}

#[inline(always)]
fn is_leaf_call([begin, end]: &[Edge; 2], name: Name) -> bool {
    begin.turn == Turn::Begin && begin.name == name && end.turn != Turn::Begin
}

pub struct TrackProfile {
    nodes: Nodes,
    /// Each name's own node, or [`NodeId::ROOT`] until it has been seen.
    names: SparseNameTable<NodeId>,
    /// By that node's index: the number of the first call that is not inside an earlier one of the name.
    outside_from: Vec<u64>,
    /// The root and the open calls, and then room for those that begin in one run of edges.
    calls: Vec<Call>,
    /// For the root and each open call.
    stack: Vec<Standing>,
    /// A call's index plus this is its number, which never repeats.
    numbering: u64,
    /// A sample counts once for a name, however often its stack has it.
    is_sampled: bool,
    start: Option<u64>,
    time: u64,
    /// The stack at this time earns nodes. There is none until a path has been refused.
    next_look: u64,
    /// What the last instalment said of calls that were open.
    advanced: Vec<(NodeId, Sums)>,
    pub has_changed: bool,
    pub net_clock: NetClock,
}

impl TrackProfile {
    pub fn new(is_sampled: bool) -> Self {
        let (nodes, names, outside_from, calls, numbering, start, time, advanced, has_changed) = Default::default();
        let (stack, next_look) = (vec![Standing::default()], u64::MAX);
        Self {
            nodes,
            names,
            outside_from,
            calls,
            stack,
            numbering,
            is_sampled,
            start,
            time,
            next_look,
            advanced,
            has_changed,
            net_clock: NetClock::default(),
        }
    }

    fn folded(&mut self, name: Name) -> NodeId {
        if self.names.get(name) == NodeId::ROOT {
            let node = self.nodes.add_folded(name);
            self.names.set(name, node);
            self.outside_from.resize(node.index() + 1, 0);
        }
        self.names.get(name)
    }

    fn earn_nodes(&mut self, now: u64) {
        let mut earned = 0;
        for depth in 1..self.stack.len().min(DEEPEST + 1) {
            let (parent, node) = (self.calls[depth - 1].node, self.calls[depth].node);
            if node.is_folded() {
                let name = self.calls[depth].name;
                let Some(child) = self.nodes.child(parent, name, true) else { break };
                self.nodes.remember(parent.key(name), child);
                (self.calls[depth].node, earned) = (child, earned + 1);
            }
        }
        let time_per_node = (now.saturating_sub(self.start.unwrap_or(now)) / GROWTH).max(LEAST_TIME_PER_NODE);
        self.next_look = now.saturating_add(time_per_node.saturating_mul(earned.max(1)));
    }

    /// Adds the calls that begin after the open ones. Returns where they end, and the innermost that is open now.
    #[inline(never)]
    fn pair(&mut self, edges: &[Edge]) -> (usize, usize) {
        let (calls, mut previous) = (&mut self.calls[..], self.time);
        let (mut next, mut top) = (self.stack.len(), self.stack.len() - 1);
        for &Edge { time: Nanos(time), name, turn } in edges {
            let running = &mut calls[top];
            running.self_ns = running.self_ns.wrapping_add(time.wrapping_sub(previous));
            (running.end, running.after, previous) = (time, next as u32, time);
            let (caller, begun, is_begin) = (running.caller as usize, &mut calls[next], turn == Turn::Begin);
            (begun.begin, begun.self_ns, begun.name, begun.caller) = (time, 0, name, top as u32);
            (top, next) = (select_unpredictable(is_begin, next, caller), next + usize::from(is_begin));
        }
        self.time = previous;
        (next, top)
    }

    /// Finds the nodes of the calls in `range`, and adds those that have ended, until one is unheard of.
    #[inline(never)]
    fn settle<const IS_SAMPLED: bool>(&mut self, range: std::ops::Range<usize>) -> usize {
        let (calls, names, numbering) = (&mut self.calls[..range.end], self.names.reader(), self.numbering);
        let (cache, tallies, outside_from) =
            (&self.nodes.cache[..], &mut self.nodes.tallies, &mut self.outside_from[..]);
        for index in range.clone() {
            let (name, caller) = (calls[index].name, calls[calls[index].caller as usize].node);
            let Some(folded) = names(name).filter(|&folded| folded != NodeId::ROOT) else {
                return index;
            };
            let node = if caller.is_folded() {
                folded
            } else {
                let cached = cache[cache_slot(caller.key(name), cache.len())];
                if cached.key != caller.key(name) {
                    return index;
                }
                cached.node
            };
            let outside_from = &mut outside_from[folded.index()];
            let (call, is_outermost) = (&mut calls[index], numbering + index as u64 >= *outside_from);
            let standing = Standing { is_outermost, is_counted: is_outermost || !IS_SAMPLED, is_stand_in: false };
            call.node = node;
            if call.after == OPEN {
                *outside_from = if is_outermost { u64::MAX } else { *outside_from };
                self.stack.push(standing);
                continue;
            }
            *outside_from = (*outside_from).max(numbering + u64::from(call.after));
            call.add_to(tallies, standing);
        }
        range.end
    }

    #[cold]
    fn introduce(&mut self, index: usize) {
        let Call { name, caller, .. } = self.calls[index];
        let (folded, caller) = (self.folded(name), self.calls[caller as usize].node);
        if !caller.is_folded() {
            let child = self.nodes.child(caller, name, false);
            self.nodes.remember(caller.key(name), child.unwrap_or(folded));
            if child.is_none() && self.next_look == u64::MAX {
                self.next_look = self.time;
            }
        }
    }

    fn add_run(&mut self, edges: &[Edge]) {
        let first = self.stack.len();
        let blank = Call { begin: 0, end: 0, self_ns: 0, name: edges[0].name, caller: 0, after: 0, node: NodeId::ROOT };
        self.calls.resize(self.calls.len().max(first + edges.len()), blank);
        let (end, innermost) = self.pair(edges);
        let mut oldest = innermost;
        while oldest >= first {
            self.calls[oldest].after = OPEN;
            oldest = self.calls[oldest].caller as usize;
        }
        for (call, standing) in self.calls[oldest + 1..].iter().zip(self.stack.drain(oldest + 1..)) {
            match standing.is_stand_in {
                true => self.nodes.tallies.add_sums(call.node.index(), call.sums(call.end, standing)),
                false => call.add_to(&mut self.nodes.tallies, standing),
            }
            if standing.is_outermost {
                self.outside_from[self.names.get(call.name).index()] = self.numbering + u64::from(call.after);
            }
        }
        let settle = if self.is_sampled { Self::settle::<true> } else { Self::settle::<false> };
        let mut index = settle(self, first..end);
        while index < end {
            self.introduce(index);
            index = settle(self, index..end);
        }
        self.close_up(oldest, innermost);
        self.numbering += (end - self.stack.len()) as u64;
    }

    /// Moves the calls that were left open, from `innermost` outwards, down to those after `oldest`.
    fn close_up(&mut self, oldest: usize, innermost: usize) {
        // Outermost first, lest one be overwritten before it has moved.
        let (mut index, mut callee) = (innermost, 0);
        while index != oldest {
            self.calls[index].after = std::mem::replace(&mut callee, index as u32);
            index = self.calls[index].caller as usize;
        }
        for depth in oldest + 1..self.stack.len() {
            self.calls[depth] = Call { caller: depth as u32 - 1, ..self.calls[callee as usize] };
            callee = self.calls[depth].after;
        }
    }

    pub fn add_edges(&mut self, mut edges: &[Edge]) {
        while let Some(first) = edges.first() {
            self.start.get_or_insert(first.time.0);
            if first.time.0 > self.next_look {
                self.earn_nodes(first.time.0);
            }
            let most = &edges[..edges.len().min(EDGES_AT_ONCE)];
            let run = &most[..most.partition_point(|edge| edge.time.0 <= self.next_look).max(1)];
            let (usual, rest) = run.split_at(self.usual_len(run));
            self.add_run(usual);
            let repeats = if usual.len() == 2 && !rest.is_empty() { self.add_repeats(rest) } else { 0 };
            edges = &edges[usual.len() + repeats..];
        }
    }

    /// How many edges are to take the usual way. In a loop around a function that calls no other, that is the first call,
    /// or a lone end before it.
    fn usual_len(&self, run: &[Edge]) -> usize {
        let first = usize::from(run[0].turn != Turn::Begin);
        let is_loop = |edges: &[Edge]| edges.as_chunks().0.iter().all(|call| is_leaf_call(call, edges[0].name));
        if !self.is_sampled && run.get(first..first + 2 * FEWEST_REPEATS).is_some_and(is_loop) {
            2 - first
        } else {
            run.len()
        }
    }

    /// Adds the further calls of the leaf that has just ended, whose node is known. Returns how many edges those are.
    #[inline(never)]
    fn add_repeats(&mut self, edges: &[Edge]) -> usize {
        let (Call { name, node, .. }, tallies) = (self.calls[self.stack.len()], &mut self.nodes.tallies);
        let is_outermost = self.outside_from[self.names.get(name).index()] != u64::MAX;
        let (mut time, mut between_ns, mut count) = (self.time, 0u64, 0);
        for [begin, end] in edges.as_chunks().0.iter().take_while(|call| is_leaf_call(call, name)) {
            let own_ns = end.time.0.wrapping_sub(begin.time.0);
            let total_ns = if is_outermost { own_ns } else { 0 };
            tallies.add_call(node.index(), Sums { calls: 1, total_ns, self_ns: own_ns, inclusive_ns: own_ns });
            (between_ns, time, count) =
                (between_ns.wrapping_add(begin.time.0.wrapping_sub(time)), end.time.0, count + 2);
        }
        let caller = &mut self.calls[self.stack.len() - 1];
        (caller.self_ns, self.time) = (caller.self_ns.wrapping_add(between_ns), time);
        count
    }

    /// Samples follow each other without a gap, on a clock of their own.
    pub fn add_sample(&mut self, stack: &[Frame], weight: u64, edges: &mut Vec<Edge>) {
        let (begin, end) = (Nanos(self.time), Nanos(self.time.wrapping_add(weight)));
        edges.clear();
        edges.extend(stack.iter().map(|frame| Edge { time: begin, name: frame.function(), turn: Turn::Begin }));
        edges.extend(stack.iter().rev().map(|frame| Edge { time: end, name: frame.function(), turn: Turn::End }));
        self.add_edges(edges);
    }

    /// The innermost open call continues an earlier one.
    pub fn uncount_innermost(&mut self) {
        self.stack.last_mut().into_iter().for_each(|standing| standing.is_counted = false);
    }

    /// The innermost open call has no length, and stands for these. Their time is taken from its caller's own.
    pub fn stand_in_for(&mut self, OmittedCalls { calls, durations, .. }: &OmittedCalls) {
        let (depth, sum_ns) = (self.stack.len() - 1, durations.sum as u64);
        let Some([caller, own]) = self.calls.get_mut(depth.wrapping_sub(1)..depth + 1) else { return };
        let standing = &mut self.stack[depth];
        (standing.is_counted, standing.is_stand_in) = (false, true);
        caller.self_ns = caller.self_ns.wrapping_sub(sum_ns);
        let total_ns = if standing.is_outermost { sum_ns } else { 0 };
        let sums = Sums { calls: *calls, total_ns, self_ns: sum_ns, inclusive_ns: sum_ns };
        self.nodes.tallies.add_calls(own.node.index(), sums, durations);
    }

    pub fn add_amount(&mut self, name: Name, calls: u64, amount: u64) {
        let node = self.folded(name);
        let sums = Sums { calls, total_ns: amount, self_ns: amount, inclusive_ns: amount };
        self.nodes.tallies.add_sums(node.index(), sums);
    }

    /// Open calls count up to the track's latest edge, so that a trace that is cut off still has them.
    pub fn take_totals(&mut self, task: Task, metric: Option<Name>, totals: &mut Vec<Total>) {
        if !std::mem::take(&mut self.has_changed) {
            return;
        }
        let open = self.calls.iter().zip(&self.stack).skip(1);
        let so_far = open.map(|(call, &standing)| (call.node, call.sums(self.time, standing)));
        let earlier = std::mem::replace(&mut self.advanced, so_far.collect());
        let taken_back = earlier.into_iter().map(|(node, sums)| (node, sums.negated()));
        let mut changes: Vec<_> = taken_back.chain(self.advanced.iter().copied()).collect();
        changes.sort_unstable_by_key(|(node, _)| Reverse(node.index()));
        for (index, label, (mut sums, spread)) in self.nodes.take() {
            while let Some((_, change)) = changes.pop_if(|(node, _)| node.index() == index) {
                sums += change;
            }
            if sums != Sums::default() || !spread.histogram.is_empty() {
                totals.push(Total { task, caller: label.caller, name: label.name, metric, sums, spread });
            }
        }
    }
}
