//! The bytes that a process has sent and received so far, and its messages by peer.

use crate::Timeline;
use omnitrace_events::{Name, Nanos, PeerTraffic};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// A reading for every message would be a large part of the trace.
const SPACING_NS: u64 = 1_000_000;

static NAMES: LazyLock<[Name; 2]> =
    LazyLock::new(|| ["MPI Comm Send", "MPI Comm Recv"].map(|name| Name::new("comm_data", name)));

#[derive(Default)]
struct Counter {
    bytes: u64,
    /// When `bytes` was reached, if there is no reading of it yet.
    unread_since: Option<Nanos>,
    read_at: Nanos,
}

impl Counter {
    fn flush(&mut self, name: Name, timeline: &mut Timeline) {
        if let Some(time) = self.unread_since.take() {
            timeline.reading_at(name, "bytes", time, self.bytes as f64);
            self.read_at = time;
        }
    }
}

#[derive(Default)]
pub struct Counters {
    /// For what is sent, and what is received.
    totals: [Counter; 2],
    /// Since the last flush.
    peers: FxHashMap<i32, PeerTraffic>,
}

impl Counters {
    #[inline]
    fn add(&mut self, way: usize, bytes: u64, time: Nanos, timeline: &mut Timeline) {
        let counter = &mut self.totals[way];
        if bytes > 0 {
            if time.since(counter.read_at) >= SPACING_NS {
                counter.flush(NAMES[way], timeline);
            }
            counter.bytes = counter.bytes.wrapping_add(bytes);
            counter.unread_since = Some(time);
        }
    }

    /// For a collective or a one-sided call.
    #[inline]
    pub fn add_moved(&mut self, sent: u64, received: u64, time: Nanos, timeline: &mut Timeline) {
        self.add(0, sent, time, timeline);
        self.add(1, received, time, timeline);
    }

    #[inline]
    pub fn add_sent(&mut self, peer: Option<i32>, messages: u64, bytes: u64, time: Nanos, timeline: &mut Timeline) {
        self.add(0, bytes, time, timeline);
        if let Some(PeerTraffic { sent_messages, sent_bytes, .. }) =
            peer.map(|peer| self.peers.entry(peer).or_default())
        {
            (*sent_messages, *sent_bytes) = (sent_messages.wrapping_add(messages), sent_bytes.wrapping_add(bytes));
        }
    }

    #[inline]
    pub fn add_received(&mut self, peer: Option<i32>, messages: u64, bytes: u64, time: Nanos, timeline: &mut Timeline) {
        self.add(1, bytes, time, timeline);
        if let Some(traffic) = peer.map(|peer| self.peers.entry(peer).or_default()) {
            traffic.received_messages = traffic.received_messages.wrapping_add(messages);
            traffic.received_bytes = traffic.received_bytes.wrapping_add(bytes);
        }
    }

    pub fn flush(&mut self, timeline: &mut Timeline) {
        self.totals.iter_mut().zip(*NAMES).for_each(|(counter, name)| counter.flush(name, timeline));
        self.peers.drain().for_each(|(peer, traffic)| timeline.traffic(PeerTraffic { peer: peer as u32, ..traffic }));
    }
}
