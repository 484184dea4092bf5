//! For how long each process kept each GPU busy, on any of its queues.

use omnitrace_events::gpu::{BuiltInOperation, Queue};
use omnitrace_events::{CallPath, Edge, Name, Nanos, Role, Spread, Sums, Task, Total, Track, Turn, category};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Queues report in turn, so this many of the latest busy spans are kept for finding overlaps.
const RECENT_SPANS: usize = 1 << 16;

#[derive(Default)]
struct Device {
    recent: Vec<Range<Nanos>>,
    earlier_ns: u64,
    operations: u64,
    active: Option<Range<Nanos>>,
    reported: Sums,
}

fn widen(span: &mut Option<Range<Nanos>>, more: Range<Nanos>) {
    *span = Some(span.take().map_or(more.clone(), |span| span.start.min(more.start)..span.end.max(more.end)));
}

fn length(span: &Range<Nanos>) -> u64 {
    span.end.since(span.start)
}

impl Device {
    fn add(&mut self, span: Range<Nanos>) {
        widen(&mut self.active, span.clone());
        self.operations += 1;
        self.recent.push(span);
        if self.recent.len() >= 2 * RECENT_SPANS {
            self.merge();
            let old = self.recent.drain(..self.recent.len().saturating_sub(RECENT_SPANS));
            self.earlier_ns = old.fold(self.earlier_ns, |all, span| all.wrapping_add(length(&span)));
        }
    }

    fn merge(&mut self) {
        self.recent.sort_by_key(|span| span.start);
        self.recent.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            last.end = if overlaps { last.end.max(next.end) } else { last.end };
            overlaps
        });
    }
}

#[derive(Default)]
struct Process {
    /// From its first event to its last.
    life: Option<Range<Nanos>>,
    devices: FxHashMap<Name, Device>,
    /// The device of each lane that has one, and the begins that are open there.
    lanes: FxHashMap<Track, Option<(Name, Vec<Nanos>)>>,
}

impl Process {
    fn take_totals(&mut self, pid: u32, totals: &mut Vec<Total>) {
        for (&name, device) in &mut self.devices {
            device.merge();
            let all = Sums {
                calls: device.operations,
                total_ns: self.life.as_ref().map_or(0, length),
                self_ns: device.recent.iter().map(length).fold(device.earlier_ns, u64::wrapping_add),
                inclusive_ns: device.active.as_ref().map_or(0, length),
            };
            let mut sums = std::mem::replace(&mut device.reported, all).negated();
            sums += all;
            let (task, metric) = (Task { pid, tid: 0 }, Some(Name::new(category::GPU_USE, "busy")));
            totals.push(Total { task, caller: CallPath::FOLDED, name, metric, sums, spread: Spread::default() });
        }
    }
}

#[derive(Default)]
pub struct GpuUsage(FxHashMap<u32, Process>);

impl GpuUsage {
    pub fn saw(&mut self, pid: u32, span: Range<Nanos>) {
        widen(&mut self.0.entry(pid).or_default().life, span);
    }

    pub fn add_edges(&mut self, track: Track, edges: &[Edge]) {
        let (Some(first), Some(last)) = (edges.first(), edges.last()) else { return };
        self.saw(track.task().pid, first.time..last.time);
        let Track::Lane { pid, name: lane, .. } = track else { return };
        let Process { devices, lanes, .. } = self.0.entry(pid).or_default();
        let device = || Some((Name::new(category::GPU_USE, &Queue::of_lane(lane)?.device_title()), Vec::new()));
        let Some((device, begins)) = lanes.entry(track).or_insert_with(device) else { return };
        // A barrier only waits.
        let barrier = Name::find(first.name.category(), BuiltInOperation::Barrier.text(), Role::GpuBarrier);
        let device = devices.entry(*device).or_default();
        for edge in edges.iter().filter(|edge| Some(edge.name) != barrier) {
            match edge.turn {
                Turn::Begin => begins.push(edge.time),
                _ => begins.pop().into_iter().for_each(|begin| device.add(begin..edge.time)),
            }
        }
    }

    pub fn end_process(&mut self, pid: u32, totals: &mut Vec<Total>) {
        self.0.remove(&pid).iter_mut().for_each(|process| process.take_totals(pid, totals));
    }

    pub fn take_totals(&mut self, totals: &mut Vec<Total>) {
        self.0.iter_mut().for_each(|(&pid, process)| process.take_totals(pid, totals));
    }
}
