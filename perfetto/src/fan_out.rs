//! Arrows from one slice to several, as from the launch of a graph to each of its kernels.
//!
//! Perfetto ends a flow at the first slice that it reaches, and the launch is written before anyone knows how many
//! there will be. So each further arrow is a pair of events of the older kind, which bind to slices by their times.

use crate::messages::*;
use crate::packets::Packets;
use omnitrace_events::{Nanos, Recent};

/// A track's uuid, and the time of an edge on it.
pub type Place = (u64, Nanos);

#[derive(Default)]
pub struct FanOut {
    /// Where each flow started, and whether it has ended anywhere.
    flows: Recent<u64, (Place, bool), { 1 << 17 }>,
    further_arrows: u64,
}

impl FanOut {
    pub fn start(&mut self, flow: u64, place: Place) {
        self.flows.insert(flow, (place, false));
    }

    /// Says whether the flow has ended before, in which case this arrow has now been written.
    pub fn end_again(&mut self, flow: u64, to: Place, packets: &mut Packets) -> bool {
        let Some(((track, time), has_ended)) = self.flows.get_mut(&flow) else { return false };
        if !std::mem::replace(has_ended, true) {
            return false;
        }
        self.further_arrows += 1;
        for (phase, (track, time)) in [(FLOW_START, (*track, Nanos(time.0 + 1))), (FLOW_END, to)] {
            let legacy = Some(LegacyEvent { phase, global_id: self.further_arrows });
            packets.add_event(time, TrackEvent { track, legacy, ..Default::default() });
        }
        true
    }
}
