//! Writes the slices of one track: the plain ones by the fast path of [`Sequence`], the rest from templates.

use crate::LEVELS_PER_TRACK;
use crate::event_fields::{ArgumentEncoder, Field, FieldKind};
use crate::messages::*;
use crate::packets::Packets;
use crate::slice_packets::{EDGES_PER_STEP, Sequence};
use crate::templates::{Time, TrackEventPacket};
use omnitrace_events::{Detail, Edge, Fact, Nanos, Turn, Value};

/// What all lanes of a writer share.
#[derive(Default)]
pub struct Workspace {
    /// How many instants have been written for arrows to the ends of slices. To Perfetto they are slices too.
    pub arrivals: u64,
    interned: InternedData,
    /// Room for the event that is being put together, and the instant that goes before it.
    fields: Vec<Field>,
    arrival_fields: Vec<Field>,
}

/// Besides those of its details, an event has at most its kind, how it ended and its track.
const MOST_OTHER_FIELDS: usize = 3;
/// A function has this many templates, among which its signed arguments choose. Those are peers, tags and the like, which
/// take turns in a loop.
const VARIANTS: u64 = 4;

pub struct LaneWriter {
    sequence: Sequence,
    name: String,
    /// The track under which the deeper ones hang.
    parent: u64,
    /// One for each [`LEVELS_PER_TRACK`] levels beyond the first.
    deeper_tracks: Vec<u64>,
    /// Samples make few edges, in long runs that recur, so the slow compressor does four times better on them.
    is_sampled: bool,
    arguments: ArgumentEncoder,
}

/// Adds a field to the first `count`, and returns how many there are then.
#[inline(always)]
fn put(fields: &mut [Field], count: usize, field: Field) -> usize {
    fields[count] = field;
    count + 1
}

impl LaneWriter {
    pub fn new(sequence: Sequence, name: String, parent: u64, is_sampled: bool) -> Self {
        let (deeper_tracks, arguments) = Default::default();
        Self { sequence, name, parent, deeper_tracks, is_sampled, arguments }
    }

    /// Returns how many slices began.
    pub fn write(&mut self, edges: &[Edge], details: &[Detail], shared: &mut Workspace, packets: &mut Packets) -> u64 {
        let (depth_before, mut next, mut rest) = (self.sequence.depth, 0, details);
        if shared.fields.len() < details.len() + MOST_OTHER_FIELDS {
            shared.fields.resize(details.len() + MOST_OTHER_FIELDS, Field::new(FieldKind::End, 0));
        }
        while next < edges.len() {
            let next_detailed = rest.first().map_or(edges.len(), |detail| detail.edge as usize);
            if next < next_detailed && !self.is_sampled {
                let step = &edges[next..next_detailed.min(next + EDGES_PER_STEP)];
                let written = self.sequence.write_plain(step, packets.slices());
                packets.send_if_full();
                next += written;
                if written == step.len() {
                    continue;
                }
            }
            rest = self.write_general(edges[next], next, rest, shared, packets);
            next += 1;
        }
        (edges.len() + self.sequence.depth).saturating_sub(depth_before) as u64 / 2
    }

    #[cold]
    fn deeper_track(&mut self, level: usize, packets: &mut Packets) -> u64 {
        let deeper = level / LEVELS_PER_TRACK - 1;
        if deeper == self.deeper_tracks.len() {
            let (name, parent) = (format!("{}, from depth {level}", self.name), self.parent);
            self.deeper_tracks.push(packets.add_track(TrackDescriptor { name, parent, ..Default::default() }));
        }
        self.deeper_tracks[deeper]
    }

    /// Writes the edge at `index`, whose details are the first of `details` if it has any. Returns the rest of those.
    #[inline(always)]
    fn write_general<'a>(
        &mut self,
        Edge { time, name, turn }: Edge,
        index: usize,
        details: &'a [Detail],
        shared: &mut Workspace,
        packets: &mut Packets,
    ) -> &'a [Detail] {
        let Workspace { arrivals, interned, fields, arrival_fields } = shared;
        let (is_begin, depth) = (turn == Turn::Begin, self.sequence.depth);
        let (fields, mut count, mut variant) = (&mut fields[..], 0, 0u64);
        if is_begin {
            let ids = self.sequence.intern(name, interned);
            count =
                put(fields, count, Field { kind: FieldKind::Begin, qualifier: ids.category, number: ids.name.into() });
            self.sequence.depth += 1;
        } else {
            count = put(fields, count, Field::new(FieldKind::End, 0));
            if turn != Turn::End {
                count = put(fields, count, Field { kind: FieldKind::Ending, qualifier: turn as u32, number: 0 });
            }
            self.sequence.depth = depth.saturating_sub(1);
        }
        let level = depth.min(self.sequence.depth);
        let track =
            (level >= LEVELS_PER_TRACK).then(|| Field::new(FieldKind::Track, self.deeper_track(level, packets)));
        if let Some(track) = track {
            count = put(fields, count, track);
        }
        let (mut rest, mut flow_in) = (details, FieldKind::SharedFlowIn);
        while let [detail, after @ ..] = rest
            && detail.edge as usize <= index
        {
            rest = after;
            let field = match detail.fact {
                Fact::Argument(key, value) => {
                    if let Value::Integer(number) = value {
                        variant = variant.wrapping_mul(3).wrapping_add(number as u64);
                    }
                    self.arguments.field(key, value, interned)
                }
                Fact::Resumed => Field::new(FieldKind::Resumed, 0),
                Fact::CoroutineTurn => Field::new(FieldKind::CoroutineTurn, 0),
                Fact::Omitted(_) => continue,
                Fact::FlowOut(flow) => Field::new(FieldKind::FlowOut, flow),
                Fact::FlowIn(flow) if is_begin => Field::new(std::mem::replace(&mut flow_in, FieldKind::FlowIn), flow),
                // Perfetto points an arrow at whichever of its slices began later, which would turn round that to a call
                // that was already waiting. So the arrows to a slice's end go to an instant just inside it.
                Fact::FlowIn(flow) => {
                    if arrival_fields.is_empty() {
                        arrival_fields.push(Field::new(FieldKind::Arrival, 0));
                        arrival_fields.extend(track);
                    }
                    arrival_fields.push(Field::new(FieldKind::FlowIn, flow));
                    continue;
                }
            };
            count = put(fields, count, field);
        }
        if !interned.event_names.is_empty() || !interned.annotation_texts.is_empty() {
            self.send_interned(interned, packets);
        }
        let subject = name.index() as u64 * VARIANTS + variant % VARIANTS;
        if !arrival_fields.is_empty() {
            self.send_arrival(arrival_fields, subject, time, packets);
            *arrivals += 1;
        }
        self.send(&fields[..count], subject, time, &details[..details.len() - rest.len()], packets);
        rest
    }

    #[inline(never)]
    fn send_arrival(&mut self, fields: &mut Vec<Field>, subject: u64, end: Nanos, packets: &mut Packets) {
        self.send(fields, subject, Nanos(end.0.saturating_sub(1)), &[], packets);
        fields.clear();
    }

    #[cold]
    fn send_interned(&self, interned: &mut InternedData, packets: &mut Packets) {
        let (sequence, interned) = (self.sequence.id, Some(std::mem::take(interned).into()));
        packets.add(Packet { sequence, sequence_flags: NEEDS_STATE, interned, ..Default::default() });
    }

    /// The fields were made from `details`.
    #[inline(always)]
    fn send(&mut self, fields: &[Field], subject: u64, time: Nanos, details: &[Detail], packets: &mut Packets) {
        let delta = time.since(self.sequence.time);
        self.sequence.time = self.sequence.time.max(time);
        if self.is_sampled || !packets.add_as_revision(self.packet(fields, subject, delta)) {
            self.send_in_full(fields, subject, delta, details, packets);
        }
    }

    #[inline(always)]
    fn packet<'a>(&self, fields: &'a [Field], subject: u64, delta: u64) -> TrackEventPacket<'a> {
        TrackEventPacket { sequence: self.sequence.id, fields, time: Time::Delta(delta), subject }
    }

    #[inline(never)]
    fn send_in_full(&mut self, fields: &[Field], subject: u64, delta: u64, details: &[Detail], packets: &mut Packets) {
        let packet = self.packet(fields, subject, delta);
        if !details.is_empty() {
            let mut interned = InternedData::default();
            for detail in details {
                if let Fact::Argument(key, _) = detail.fact {
                    self.arguments.intern_key(key, &mut interned);
                }
            }
            if !interned.annotation_names.is_empty() {
                self.send_interned(&mut interned, packets);
            }
        }
        match self.is_sampled {
            true => packets.add_uncompressed(packet, &self.arguments),
            false => packets.add_as_template(packet, &self.arguments),
        }
    }
}
