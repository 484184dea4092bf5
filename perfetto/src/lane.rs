//! Writes the slices of one track: most by the fast path of [`Sequence`], the rest as general packets.

use crate::LEVELS_PER_TRACK;
use crate::deflate::Template;
use crate::fact_fields::{ArgumentEncoder, ending_flag, resumed_flag};
use crate::fan_out::{FanOut, Place};
use crate::messages::*;
use crate::packets::Packets;
use crate::slice_packets::{EDGES_PER_STEP, Sequence};
use omnitrace_events::{Detail, Edge, Fact, Name, Nanos, Turn, runs};
use rustc_hash::FxHashMap;

/// What all lanes share.
#[derive(Default)]
pub struct Workspace {
    fan_out: FanOut,
    event: TrackEvent,
    interned: InternedData,
    packet: Vec<u8>,
}

/// Perfetto points an arrow at whichever of its slices began later, which would turn round that to a call that was
/// already waiting. So the arrows to a slice's end go to an instant just inside it.
fn mark_arrival(end: &mut TrackEvent, (track, time): Place, packets: &mut Packets) {
    let (name, category, flows_in) = ("arrival".into(), "flow".into(), std::mem::take(&mut end.flows_in));
    end.legacy.get_or_insert_default().flows_in.extend(&flows_in);
    let instant = TrackEvent { kind: INSTANT, track, name, category, flows_in, ..Default::default() };
    packets.add_event(Nanos(time.0.saturating_sub(1)), instant);
}

pub struct Lane {
    sequence: Sequence,
    name: String,
    uuid: u64,
    /// The track under which the deeper ones hang.
    parent: u64,
    /// One for each [`LEVELS_PER_TRACK`] levels beyond the first.
    deeper_tracks: Vec<u64>,
    /// Samples make few edges, in long runs that recur, so the slow compressor does four times better on them.
    is_sampled: bool,
    arguments: ArgumentEncoder,
    /// The latest general packet that ended and that began a slice: of each name, and of any.
    by_name: FxHashMap<Name, [Template; 2]>,
    latest: [Template; 2],
}

impl Lane {
    pub fn new(sequence: Sequence, name: String, uuid: u64, parent: u64, is_sampled: bool) -> Self {
        let (deeper_tracks, arguments, by_name, latest) = Default::default();
        Self { sequence, name, uuid, parent, deeper_tracks, is_sampled, arguments, by_name, latest }
    }

    /// Returns how many slices began.
    pub fn write(&mut self, edges: &[Edge], details: &[Detail], shared: &mut Workspace, packets: &mut Packets) -> u64 {
        let depth_before = self.sequence.depth;
        for (run, details) in runs(edges, details) {
            let (mut plain, detailed) = run.split_at(run.len() - usize::from(!details.is_empty()));
            while !plain.is_empty() {
                let step = &plain[..plain.len().min(EDGES_PER_STEP)];
                let mut written =
                    if self.is_sampled { 0 } else { self.sequence.write_plain(step, &mut packets.slices) };
                packets.send_if_full();
                if let Some(&edge) = step.get(written) {
                    written += usize::from(self.write_general(edge, &[], shared, packets));
                }
                plain = &plain[written..];
            }
            if let [edge] = detailed {
                self.write_general(*edge, details, shared, packets);
            }
        }
        (edges.len() + self.sequence.depth).saturating_sub(depth_before) as u64 / 2
    }

    /// Zero for the lane's own.
    fn track_at(&mut self, level: usize, packets: &mut Packets) -> u64 {
        (level / LEVELS_PER_TRACK).checked_sub(1).map_or(0, |deeper| {
            if deeper == self.deeper_tracks.len() {
                let (name, parent) = (format!("{}, from depth {level}", self.name), self.parent);
                self.deeper_tracks.push(packets.add_track(TrackDescriptor { name, parent, ..Default::default() }));
            }
            self.deeper_tracks[deeper]
        })
    }

    /// Writes an edge that the fast path cannot, or only clears the way for that. Says whether it was written.
    fn write_general(&mut self, edge: Edge, details: &[Detail], shared: &mut Workspace, packets: &mut Packets) -> bool {
        let Workspace { fan_out, event, interned, packet } = shared;
        let is_begin = edge.turn == Turn::Begin;
        if is_begin {
            self.sequence.intern(edge.name, interned);
        }
        event.track = self.track_at(self.sequence.depth.saturating_sub(usize::from(!is_begin)), packets);
        let place = (if event.track == 0 { self.uuid } else { event.track }, edge.time);
        event.annotations.clear();
        event.annotations.extend(ending_flag(edge.turn));
        [&mut event.flows_out, &mut event.flows_in].into_iter().for_each(Vec::clear);
        event.legacy = None;
        for detail in details {
            match detail.fact {
                Fact::Argument(key, value) => event.annotations.push(self.arguments.encode(key, value, interned)),
                Fact::Resumed => event.annotations.push(resumed_flag()),
                Fact::FlowOut(flow) => {
                    fan_out.start(flow, place, packets);
                    event.flows_out.push(flow);
                }
                Fact::FlowIn(flow) if is_begin && fan_out.end_again(flow, place, packets) => {
                    event.legacy.get_or_insert_default().flows_in.push(flow)
                }
                Fact::FlowIn(flow) => event.flows_in.push(flow),
            }
        }
        if !is_begin && !event.flows_in.is_empty() {
            mark_arrival(event, place, packets);
        }
        if [&interned.event_names, &interned.annotation_names, &interned.annotation_texts]
            .iter()
            .any(|new| !new.is_empty())
        {
            let (sequence, interned) = (self.sequence.id, Some(std::mem::take(interned).into()));
            packets.add(Packet { sequence, sequence_flags: NEEDS_STATE, interned, ..Default::default() });
            if details.is_empty() {
                return false;
            }
        }
        packet.clear();
        self.sequence.encode(edge, event, packet);
        if self.is_sampled {
            packets.add_encoded(packet);
        } else {
            let own = &mut self.by_name.entry(edge.name).or_default()[usize::from(is_begin)];
            packets.add_to_slices(packet, [own, &mut self.latest[usize::from(is_begin)]]);
        }
        true
    }
}
