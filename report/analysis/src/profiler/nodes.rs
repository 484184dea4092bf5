//! The nodes of one track's call tree, and which paths get one.
//!
//! The first [`FREE_NODES`] paths all do. After that a path only gets one by being on the stack at one of a series of
//! moments that grow ever further apart, so the tree grows with the logarithm of the run's length, and grows where the
//! time goes. Any other call is folded into a node for its name alone, which keeps the flat profile exact.

use super::tally::Tallies;
use omnitrace_events::{CallPath, Name, Spread, Sums};
use rustc_hash::FxHashMap;

pub const FREE_NODES: usize = 4096;
pub const DEEPEST: usize = 256;
/// Over all threads and processes.
const MOST_FREE_PATHS: usize = 1 << 18;
const MOST_PATHS: usize = 1 << 19;
const LARGEST_CACHE: usize = 1 << 15;

/// An index, and whether the node is one for a name alone.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeId(u32);

impl NodeId {
    /// Its figures are never reported.
    pub const ROOT: Self = Self(0);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize >> 1
    }

    #[inline]
    pub fn is_folded(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline]
    pub fn key(self, name: Name) -> u64 {
        u64::from(self.0) << 32 | name.index() as u64
    }
}

#[derive(Clone, Copy)]
pub struct Label {
    pub caller: CallPath,
    pub name: Name,
    path: CallPath,
    depth: usize,
}

/// What a [`NodeId::key`] leads to.
#[derive(Clone, Copy)]
pub struct Cached {
    pub key: u64,
    pub node: NodeId,
}

const VACANT: Cached = Cached { key: u64::MAX, node: NodeId::ROOT };

#[inline]
pub fn cache_slot(key: u64, cache_len: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - LARGEST_CACHE.ilog2())) as usize & (cache_len - 1)
}

pub struct Nodes {
    pub tallies: Tallies,
    /// From the second node on.
    labels: Vec<Label>,
    children: FxHashMap<u64, NodeId>,
    /// Direct-mapped, so that a look-up has no loop. It also has the paths that were refused.
    pub cache: Vec<Cached>,
    misses: usize,
}

impl Default for Nodes {
    fn default() -> Self {
        let (mut tallies, labels, children, misses): (Tallies, _, _, _) = Default::default();
        tallies.add_node();
        Self { tallies, labels, children, cache: vec![VACANT; 16], misses }
    }
}

impl Nodes {
    fn push(&mut self, label: Label) -> NodeId {
        self.labels.push(label);
        self.tallies.add_node();
        NodeId((self.labels.len() as u32) << 1 | u32::from(label.caller == CallPath::FOLDED))
    }

    pub fn add_folded(&mut self, name: Name) -> NodeId {
        self.push(Label { caller: CallPath::FOLDED, name, path: CallPath::FOLDED, depth: 0 })
    }

    /// `parent` is not folded. Where `is_earned`, the tree may grow past its free nodes.
    pub fn child(&mut self, parent: NodeId, name: Name, is_earned: bool) -> Option<NodeId> {
        if let Some(&known) = self.children.get(&parent.key(name)) {
            return Some(known);
        }
        let most =
            if is_earned { MOST_PATHS } else { (self.children.len() < FREE_NODES).then_some(MOST_FREE_PATHS)? };
        let label = parent.index().checked_sub(1).map(|index| self.labels[index]);
        let (caller, depth) = label.map_or((CallPath::ROOT, 0), |label| (label.path, label.depth + 1));
        let path = (depth < DEEPEST).then(|| caller.then_within(name, most))??;
        let node = self.push(Label { caller, name, path, depth });
        self.children.insert(parent.key(name), node);
        Some(node)
    }

    /// Two busy keys that share a slot go on missing, until the cache has grown enough to part them.
    pub fn remember(&mut self, key: u64, node: NodeId) {
        self.misses += 1;
        if self.misses > self.cache.len() && self.cache.len() < LARGEST_CACHE {
            (self.cache, self.misses) = (vec![VACANT; 2 * self.cache.len()], 0);
        }
        let slot = cache_slot(key, self.cache.len());
        self.cache[slot] = Cached { key, node };
    }

    /// What each has got since the last time, by its index, which is in the order of their first calls.
    pub fn take(&mut self) -> impl Iterator<Item = (usize, Label, (Sums, Spread))> {
        let figures = self.tallies.take().enumerate().skip(1);
        figures.zip(&self.labels).map(|((index, figures), &label)| (index, label, figures))
    }
}
