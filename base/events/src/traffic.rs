//! Exact totals of MPI's point-to-point messages, by peer. Like the profile, they travel in instalments that add up.

use std::collections::BTreeMap;

/// What a process has exchanged with one rank since its previous instalment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerTraffic {
    pub pid: u32,
    /// The other side's rank in `MPI_COMM_WORLD`.
    pub peer: u32,
    pub sent_messages: u64,
    pub sent_bytes: u64,
    pub received_messages: u64,
    pub received_bytes: u64,
}

/// Instalments added up.
#[derive(Default)]
pub struct RunningTraffic(BTreeMap<(u32, u32), PeerTraffic>);

impl RunningTraffic {
    pub fn add(&mut self, more: PeerTraffic) {
        let PeerTraffic { pid, peer, .. } = more;
        let sum = self.0.entry((pid, peer)).or_insert(PeerTraffic { pid, peer, ..PeerTraffic::default() });
        sum.sent_messages = sum.sent_messages.saturating_add(more.sent_messages);
        sum.sent_bytes = sum.sent_bytes.saturating_add(more.sent_bytes);
        sum.received_messages = sum.received_messages.saturating_add(more.received_messages);
        sum.received_bytes = sum.received_bytes.saturating_add(more.received_bytes);
    }

    /// One entry for each process and peer, in that order.
    pub fn to_vec(&self) -> Vec<PeerTraffic> {
        self.0.values().copied().collect()
    }
}
