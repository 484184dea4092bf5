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
struct Flow {
    start: Option<Place>,
    has_ended: bool,
    /// Tracks are written in any order, so further arrows may have to wait for the start.
    early_ends: Vec<Place>,
}

#[derive(Default)]
pub struct FanOut {
    flows: Recent<u64, Flow, { 1 << 17 }>,
    further_arrows: u64,
}

impl FanOut {
    pub fn start(&mut self, flow: u64, from: Place, packets: &mut Packets) {
        match self.flows.get_mut(&flow).filter(|known| known.start.is_none()) {
            Some(known) => {
                known.start = Some(from);
                std::mem::take(&mut known.early_ends).into_iter().for_each(|to| self.write(from, to, packets));
            }
            None => self.flows.insert(flow, Flow { start: Some(from), ..Flow::default() }),
        }
    }

    /// Says whether the flow has ended before, in which case this arrow is taken care of.
    pub fn end_again(&mut self, flow: u64, to: Place, packets: &mut Packets) -> bool {
        let Some(known) = self.flows.get_mut(&flow) else {
            self.flows.insert(flow, Flow { has_ended: true, ..Flow::default() });
            return false;
        };
        if !std::mem::replace(&mut known.has_ended, true) {
            return false;
        }
        match known.start {
            Some(from) => self.write(from, to, packets),
            None => known.early_ends.push(to),
        }
        true
    }

    fn write(&mut self, (track, time): Place, to: Place, packets: &mut Packets) {
        self.further_arrows += 1;
        // A start binds to the slice around it, and an end to the next that begins.
        let to = (to.0, Nanos(to.1.0.saturating_sub(1)));
        for (phase, (track, time)) in [(FLOW_START, (track, Nanos(time.0 + 1))), (FLOW_END, to)] {
            let legacy = Some(LegacyEvent { phase, unscoped_id: self.further_arrows, flows_in: Vec::new() });
            packets.add_event(time, TrackEvent { track, legacy, ..Default::default() });
        }
    }
}
