//! Writes the slices of one track: most by the fast path of [`Sequence`], the rest as general packets.

use crate::LEVELS_PER_TRACK;
use crate::deflate::Template;
use crate::event_fields::{self, ArgumentEncoder};
use crate::fan_out::{FanOut, Place};
use crate::messages::*;
use crate::packets::Packets;
use crate::piece::Piece;
use crate::slice_packets::{EDGES_PER_STEP, END_FIELDS, INSTANT_FIELDS, Sequence, begin_fields};
use omnitrace_events::{Detail, Edge, Fact, Nanos, Turn, runs};

/// A template for each kind of event, name and lane, unless there are so many that they have to share.
const TEMPLATES: usize = 1024;

#[derive(Clone, Copy)]
enum Kind {
    Begin,
    End,
    Arrival,
}

const KINDS: usize = 3;

/// What all lanes share.
#[derive(Default)]
pub struct Workspace {
    fan_out: FanOut,
    interned: InternedData,
    /// The packet that is being put together.
    pieces: Vec<Piece>,
    templates: Vec<Template>,
}

pub struct LaneWriter {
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
    /// For each [`Kind`], the template of the latest event.
    latest: [usize; KINDS],
}

impl LaneWriter {
    pub fn new(sequence: Sequence, name: String, uuid: u64, parent: u64, is_sampled: bool) -> Self {
        let (deeper_tracks, arguments, latest) = Default::default();
        Self { sequence, name, uuid, parent, deeper_tracks, is_sampled, arguments, latest }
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
                    self.write_general(edge, &[], shared, packets);
                    written += 1;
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
    #[inline]
    fn track_at(&mut self, level: usize, packets: &mut Packets) -> u64 {
        (level / LEVELS_PER_TRACK).checked_sub(1).map_or(0, |deeper| {
            if deeper == self.deeper_tracks.len() {
                let (name, parent) = (format!("{}, from depth {level}", self.name), self.parent);
                self.deeper_tracks.push(packets.add_track(TrackDescriptor { name, parent, ..Default::default() }));
            }
            self.deeper_tracks[deeper]
        })
    }

    /// Writes an edge that the fast path cannot.
    fn write_general(&mut self, edge: Edge, details: &[Detail], shared: &mut Workspace, packets: &mut Packets) {
        let is_begin = edge.turn == Turn::Begin;
        let track = self.track_at(self.sequence.depth.saturating_sub(usize::from(!is_begin)), packets);
        let place: Place = (if track == 0 { self.uuid } else { track }, edge.time);
        let track = (track != 0).then(|| event_fields::on_track(track));
        if !is_begin && details.iter().any(|detail| matches!(detail.fact, Fact::FlowIn(_))) {
            self.mark_arrival(edge, details, track, shared, packets);
        }
        let Workspace { fan_out, interned, pieces, .. } = shared;
        if is_begin {
            self.sequence.intern(edge.name, interned);
        }
        pieces.clear();
        pieces
            .extend([Piece::default(), if is_begin { begin_fields(self.sequence.ids(edge.name)) } else { END_FIELDS }]);
        pieces.extend(track);
        pieces.extend(event_fields::ending_flag(edge.turn));
        for detail in details {
            match detail.fact {
                Fact::Argument(key, value) => self.arguments.encode(key, value, interned, pieces),
                Fact::Resumed => pieces.push(event_fields::RESUMED_FLAG),
                Fact::FlowOut(flow) => {
                    fan_out.start(flow, place, packets);
                    pieces.push(event_fields::flow_out(flow));
                }
                Fact::FlowIn(_) if !is_begin => {}
                Fact::FlowIn(flow) if fan_out.end_again(flow, place, packets) => {
                    pieces.push(event_fields::flow_drawn_elsewhere(flow));
                }
                Fact::FlowIn(flow) => pieces.push(event_fields::flow_in(flow)),
            }
        }
        if interned.event_names.len() + interned.annotation_names.len() + interned.annotation_texts.len() > 0 {
            let (sequence, interned) = (self.sequence.id, Some(std::mem::take(interned).into()));
            packets.add(Packet { sequence, sequence_flags: NEEDS_STATE, interned, ..Default::default() });
        }
        self.sequence.depth = self.sequence.depth.saturating_add_signed(if is_begin { 1 } else { -1 });
        self.send(if is_begin { Kind::Begin } else { Kind::End }, edge, shared, packets);
    }

    /// Perfetto points an arrow at whichever of its slices began later, which would turn round that to a call that was
    /// already waiting. So the arrows to a slice's end go to an instant just inside it.
    fn mark_arrival(
        &mut self,
        end: Edge,
        details: &[Detail],
        track: Option<Piece>,
        shared: &mut Workspace,
        packets: &mut Packets,
    ) {
        let pieces = &mut shared.pieces;
        pieces.clear();
        pieces.extend([
            Piece::default(),
            INSTANT_FIELDS.then(event_fields::ARRIVAL_CATEGORY),
            event_fields::ARRIVAL_NAME,
        ]);
        pieces.extend(track);
        for detail in details {
            if let Fact::FlowIn(flow) = detail.fact {
                pieces.push(event_fields::flow_in(flow));
            }
        }
        self.send(Kind::Arrival, Edge { time: Nanos(end.time.0.saturating_sub(1)), ..end }, shared, packets);
    }

    /// Writes the event that is in the workspace.
    fn send(&mut self, kind: Kind, edge: Edge, shared: &mut Workspace, packets: &mut Packets) {
        let Workspace { pieces, templates, .. } = shared;
        self.sequence.wrap(edge.time, pieces);
        if self.is_sampled {
            return packets.add_pieces(pieces);
        }
        let name = self.sequence.ids(edge.name).name as usize;
        let own = (self.sequence.id as usize * 97 + name * KINDS + kind as usize) % TEMPLATES;
        let latest = std::mem::replace(&mut self.latest[kind as usize], own);
        if templates.len() <= own {
            templates.resize_with(own + 1, Template::default);
        }
        if packets.slices.is_stale(&templates[own])
            && let Ok([own, latest]) = templates.get_disjoint_mut([own, latest])
        {
            own.copy(latest);
        }
        packets.add_to_slices(pieces, &mut templates[own]);
    }
}
