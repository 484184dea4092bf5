//! Arrows from one slice to several, as from the launch of a graph to each of its kernels.
//!
//! Perfetto ends a flow at the first slice that it reaches, and the launch is written before anyone knows how many
//! there will be. So each further arrow is a pair of events of the older kind, which bind to slices by their times.
//!
//! The ends of a flow may be with different writers of one file, and come in any order. The writers meet in a
//! [`FlowTable`], to which each goes once or twice for a batch of slices.

use crate::event_fields::{Field, FieldKind};
use crate::messages::{FLOW_END, FLOW_START};
use crate::packets::Packets;
use omnitrace_events::{Nanos, Recent};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

const REMEMBERED_FLOWS: usize = 1 << 17;
const SHARDS: usize = 64;
/// The flows of a process are numbered consecutively, so this many in a row share a shard and one taking of its lock.
const FLOWS_PER_RUN: u64 = 64;

/// A track's uuid, and the time of an edge on it.
pub type Place = (u64, Nanos);

#[derive(Clone, Copy, Default)]
struct Flow {
    start: Option<Place>,
    has_ended: bool,
}

#[derive(Default)]
struct Shard {
    flows: Recent<u64, Flow, { REMEMBERED_FLOWS / SHARDS }>,
    /// The further ends that wait for their starts.
    early_ends: Recent<u64, Vec<Place>, { REMEMBERED_FLOWS / SHARDS }>,
}

pub struct FlowTable {
    shards: [Mutex<Shard>; SHARDS],
    /// How many flows have early ends.
    awaited_starts: AtomicUsize,
    /// The starts that finished writers had not entered.
    left_over: Mutex<Vec<VecDeque<(u64, Place)>>>,
}

impl FlowTable {
    /// Gives `visit` each of the `items` with the shard of its flow.
    fn visit<T>(&self, items: impl Iterator<Item = (u64, T)>, mut visit: impl FnMut(&mut Shard, u64, T)) {
        let index = |flow: u64| (flow / FLOWS_PER_RUN) as usize % SHARDS;
        let mut items = items.peekable();
        while let Some(current) = items.peek().map(|item| index(item.0)) {
            let mut shard = self.shards[current].lock().unwrap();
            while let Some((flow, item)) = items.next_if(|item| index(item.0) == current) {
                visit(&mut shard, flow, item);
            }
        }
    }
}

/// One writer's side of the table.
pub struct FanOut {
    table: Arc<FlowTable>,
    /// Starts wait here until some further end wants one. Those of MPI never are wanted, and so need no table.
    starts: VecDeque<(u64, Place)>,
    /// For each end at a begin that is still to be written in this batch, whether it is its flow's first.
    are_first: VecDeque<bool>,
    further_ends: Vec<(u64, Place)>,
}

impl Default for FanOut {
    fn default() -> Self {
        let (shards, (awaited_starts, left_over)) = (std::array::from_fn(|_| Mutex::default()), Default::default());
        Self::new(Arc::new(FlowTable { shards, awaited_starts, left_over }))
    }
}

impl FanOut {
    fn new(table: Arc<FlowTable>) -> Self {
        Self { table, starts: VecDeque::new(), are_first: VecDeque::new(), further_ends: Vec::new() }
    }

    /// For another writer of the same file.
    pub fn branch(&self) -> Self {
        Self::new(Arc::clone(&self.table))
    }

    #[inline]
    pub fn start(&mut self, flow: u64, from: Place) {
        if self.starts.len() == REMEMBERED_FLOWS {
            self.starts.pop_front();
        }
        self.starts.push_back((flow, from));
    }

    /// Says whether this is the flow's first end at a begin. If not, its arrow is taken care of. `all_of_batch` gives the
    /// flows of all such ends in the batch, for each of which this must be called in turn.
    pub fn end(&mut self, flow: u64, to: Place, all_of_batch: impl Iterator<Item = u64>) -> bool {
        if self.are_first.is_empty() {
            self.table.visit(all_of_batch.map(|flow| (flow, ())), |shard, flow, ()| {
                let known = shard.flows.get_mut(&flow).map(|known| std::mem::replace(&mut known.has_ended, true));
                if known.is_none() {
                    shard.flows.insert(flow, Flow { start: None, has_ended: true });
                }
                self.are_first.push_back(known != Some(true));
            });
        }
        let is_first = self.are_first.pop_front() != Some(false);
        self.further_ends.extend((!is_first).then_some((flow, to)));
        is_first
    }

    /// Writes the further arrows of which both ends are now known.
    #[inline]
    pub fn settle(&mut self, packets: &mut Packets) {
        if !self.further_ends.is_empty() || !self.starts.is_empty() && self.table.awaited_starts.load(Relaxed) > 0 {
            self.enter_all(packets);
        }
    }

    fn enter_all(&mut self, packets: &mut Packets) {
        let (table, mut arrows) = (&*self.table, Vec::new());
        let (mut newly_awaited, mut no_longer_awaited) = (0usize, 0);
        table.visit(self.starts.drain(..), |shard, flow, from| {
            let Some(known) = shard.flows.get_mut(&flow) else {
                return shard.flows.insert(flow, Flow { start: Some(from), has_ended: false });
            };
            // An id that is used again stands for a new flow.
            known.has_ended &= known.start.replace(from).is_none();
            let ends = shard.early_ends.get_mut(&flow).map(std::mem::take).unwrap_or_default();
            no_longer_awaited += usize::from(!ends.is_empty());
            arrows.extend(ends.into_iter().map(|to| (from, to)));
        });
        table.visit(self.further_ends.drain(..), |shard, flow, to| {
            if let Some(from) = shard.flows.get_mut(&flow).and_then(|known| known.start) {
                arrows.push((from, to));
            } else if let Some(ends) = shard.early_ends.get_mut(&flow).filter(|ends| !ends.is_empty()) {
                ends.push(to);
            } else {
                shard.early_ends.insert(flow, vec![to]);
                newly_awaited += 1;
            }
        });
        table.awaited_starts.fetch_add(newly_awaited.wrapping_sub(no_longer_awaited), Relaxed);
        write_arrows(&arrows, packets);
    }

    /// For a writer that finishes before others, which may yet come upon ends of its flows.
    pub fn hand_over(self) {
        self.table.left_over.lock().unwrap().push(self.starts);
    }

    /// For the writer that finishes last.
    pub fn take_over(&mut self, packets: &mut Packets) {
        self.settle(packets);
        let left_over = std::mem::take(&mut *self.table.left_over.lock().unwrap());
        for starts in left_over {
            self.starts = starts;
            self.settle(packets);
        }
    }
}

fn write_arrows(arrows: &[(Place, Place)], packets: &mut Packets) {
    for (&(from, to), id) in arrows.iter().zip(packets.new_arrow_ids(arrows.len() as u64)) {
        // A start binds to the slice around it, and an end to the next that begins.
        let ends = [(FLOW_START, from.0, from.1.0.saturating_add(1)), (FLOW_END, to.0, to.1.0.saturating_sub(1))];
        for (phase, track, time) in ends {
            let field = Field { kind: FieldKind::LegacyFlow, qualifier: phase, number: id };
            packets.add_frequent_event(field, track, Nanos(time));
        }
    }
}
