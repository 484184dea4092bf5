//! The record of where a trace, or a rank's part of one, was made.

use crate::messages::{OriginRecord, PACKET_FIELD, Packet};
use crate::wire::take_field;
use omnitrace_events::{Name, Origin, Rank, category};
use prost::Message;
use std::io::{self, Read};

/// Room for the version and an origin, and for a note that may come between them.
const HEAD_BYTES: u64 = 4096;

impl From<Origin> for OriginRecord {
    fn from(Origin { host, clock, wall_offset_ns, rank, probe_cost_ns }: Origin) -> Self {
        Self {
            host: host.to_owned(),
            clock,
            wall_offset_ns,
            rank: rank.map(|rank| rank.number),
            rank_count: rank.and_then(|rank| rank.count),
            job: rank.map_or(0, |rank| rank.job),
            probe_cost_ns,
        }
    }
}

impl From<&OriginRecord> for Origin {
    fn from(record: &OriginRecord) -> Self {
        let &OriginRecord { clock, wall_offset_ns, rank, rank_count: count, job, probe_cost_ns, .. } = record;
        let host = Name::new(category::TEXT, &record.host).text();
        Self { host, clock, wall_offset_ns, rank: rank.map(|number| Rank { job, number, count }), probe_cost_ns }
    }
}

/// The origin that a trace starts with, if it is one of ours and has one.
pub fn read_origin(file: impl Read) -> io::Result<Option<Origin>> {
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    file.take(HEAD_BYTES).read_to_end(&mut head)?;
    let mut rest = &head[..];
    let mut packets = std::iter::from_fn(|| take_field(&mut rest, PACKET_FIELD));
    Ok(packets.find_map(|packet| Some(Packet::decode(packet).ok()?.ours?.origin.as_ref()?.into())))
}

/// `None` if the file does not start as our traces do.
pub fn format_version(file: impl Read) -> Option<u32> {
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    let first = Packet::decode(take_field(&mut &head[..], PACKET_FIELD)?).ok()?;
    Some(first.ours?.format_version).filter(|&version| version > 0)
}
