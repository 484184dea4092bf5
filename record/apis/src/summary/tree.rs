//! The totals of the calls that were not written, for each path from the innermost call that was.

use crate::Api;
use omnitrace_events::message::{Message, Phase};
use omnitrace_events::{Nanos, OmittedCalls, Spread};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Each takes under 2 KB.
const MOST_NODES: usize = 1024;
const RECENT_NODES: usize = 32;

/// All that a call's name depends on, besides the calls around it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallKey {
    pub api: u8,
    pub operation: u16,
    /// An address in the code that made the call, or zero.
    pub site: u64,
}

/// The payload of a begin of [`Api::Omitted`]. The stand-ins for the calls within these come before its end.
#[derive(Serialize, Deserialize)]
pub struct StandIn {
    pub key: CallKey,
    pub calls: OmittedCalls,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

impl NodeId {
    pub const ROOT: Self = Self(u32::MAX);
}

struct Node {
    key: CallKey,
    parent: NodeId,
    /// Its histogram stays empty, as `counts` is quicker to add to.
    calls: OmittedCalls,
    counts: Box<[u32; Spread::BUCKETS]>,
    /// Whether it is in [`Tree::used`].
    is_used: bool,
}

#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
    children: FxHashMap<(NodeId, CallKey), NodeId>,
    /// The nodes that have been entered since the totals were last written. A parent comes before its children.
    used: Vec<NodeId>,
    /// The nodes that were entered lately, by a hash that is quicker than that of `children`.
    recent: [u32; RECENT_NODES],
    calls: u64,
    latest: CallKey,
}

fn write_begin(key: CallKey, calls: OmittedCalls, time: Nanos, write: &mut dyn FnMut(&Message<'_>)) {
    let payload = &postcard::to_stdvec(&StandIn { key, calls }).expect("writing to memory does not fail");
    write(&Message { api: Api::Omitted as u8, phase: Phase::Begin, operation: 0, time, value: 0, payload });
}

fn write_end(key: CallKey, time: Nanos, write: &mut dyn FnMut(&Message<'_>)) {
    let operation = key.api.into();
    write(&Message { api: Api::Omitted as u8, phase: Phase::End, operation, time, value: 0, payload: &[] });
}

impl Tree {
    /// How many have been added since the totals were last written.
    #[inline(always)]
    pub fn calls(&self) -> u64 {
        self.calls
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.nodes.len() > MOST_NODES || self.calls >= u32::MAX.into()
    }

    #[inline(always)]
    pub fn child(&mut self, parent: NodeId, key: CallKey) -> NodeId {
        let hash = usize::from(key.operation) ^ (key.site >> 4) as usize ^ (parent.0 as usize) << 3;
        let guess = NodeId(self.recent[hash % RECENT_NODES]);
        let is_right = self.nodes.get(guess.0 as usize).is_some_and(|node| node.parent == parent && node.key == key);
        let id = if is_right { guess } else { self.find(parent, key, hash) };
        if !std::mem::replace(&mut self.nodes[id.0 as usize].is_used, true) {
            self.used.push(id);
        }
        id
    }

    #[inline(never)]
    fn find(&mut self, parent: NodeId, key: CallKey, hash: usize) -> NodeId {
        let id = self.children.get(&(parent, key)).copied().unwrap_or_else(|| self.add_node(parent, key));
        self.recent[hash % RECENT_NODES] = id.0;
        id
    }

    #[cold]
    fn add_node(&mut self, parent: NodeId, key: CallKey) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        self.nodes.push(Node { key, parent, calls: OmittedCalls::default(), counts: Box::new([0; _]), is_used: false });
        self.children.insert((parent, key), id);
        id
    }

    #[inline(always)]
    pub fn add(&mut self, node: NodeId, duration_ns: u64, bytes: Option<u64>, is_repeated_poll: bool) {
        let (Node { key, calls, counts, .. }, duration) = (&mut self.nodes[node.0 as usize], duration_ns as i64);
        let durations = &mut calls.durations;
        durations.min = if calls.calls == 0 { duration } else { durations.min.min(duration) };
        durations.max = durations.max.max(duration);
        durations.sum += duration;
        durations.squares += (duration as f64) * (duration as f64);
        counts[usize::from(Spread::bucket(duration))] += 1;
        calls.calls += 1;
        calls.repeated_polls += u64::from(is_repeated_poll);
        if let Some(bytes) = bytes {
            calls.bytes = (calls.bytes.0 + 1, calls.bytes.1.wrapping_add(bytes));
        }
        (self.calls, self.latest) = (self.calls + 1, *key);
    }

    /// Writes the totals as nested stand-ins of no length, and starts afresh.
    pub fn write(&mut self, time: Nanos, write: &mut dyn FnMut(&Message<'_>)) {
        self.used.iter().for_each(|id| self.nodes[id.0 as usize].is_used = false);
        if std::mem::take(&mut self.calls) > 0 {
            self.used.sort_by_key(|id| self.nodes[id.0 as usize].parent.0);
            // Each level is a node, and the place in `used` of its next child.
            let first_child = |tree: &Self, parent: NodeId| {
                tree.used.partition_point(|id| tree.nodes[id.0 as usize].parent.0 < parent.0)
            };
            let mut path = vec![(NodeId::ROOT, first_child(self, NodeId::ROOT))];
            while let Some((parent, next)) = path.last_mut() {
                match self.used.get(*next).copied().filter(|id| self.nodes[id.0 as usize].parent == *parent) {
                    Some(child) => {
                        *next += 1;
                        let node = &mut self.nodes[child.0 as usize];
                        write_begin(node.key, node.take(), time, write);
                        path.push((child, first_child(self, child)));
                    }
                    None => {
                        self.nodes.get(parent.0 as usize).iter().for_each(|node| write_end(node.key, time, write));
                        path.pop();
                    }
                }
            }
        }
        self.used.clear();
    }

    /// Writes a stand-in for no calls, which only tells that the thread has got as far as `time`.
    pub fn write_nothing_at(&self, time: Nanos, write: &mut dyn FnMut(&Message<'_>)) {
        write_begin(self.latest, OmittedCalls::default(), time, write);
        write_end(self.latest, time, write);
    }

    /// No [`NodeId`] may be in use.
    pub fn shrink_if_full(&mut self) {
        if self.is_full() {
            *self = Self::default();
        }
    }
}

impl Node {
    fn take(&mut self) -> OmittedCalls {
        let mut calls = std::mem::take(&mut self.calls);
        let Spread { min, max, histogram, .. } = &mut calls.durations;
        let counted = (Spread::bucket(*min)..=Spread::bucket(*max))
            .map(|bucket| (bucket, std::mem::take(&mut self.counts[usize::from(bucket)]).into()));
        histogram.extend(counted.filter(|&(_, count)| count > 0));
        calls
    }
}
