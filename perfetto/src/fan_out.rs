//! Arrows from one slice to several, as from the launch of a graph to each of its kernels.
//!
//! Perfetto ends a flow at the first slice that it reaches, and the launch is written before anyone knows how many
//! there will be. So each further arrow is a pair of events of the older kind, which bind to slices by their times.

use crate::messages::*;
use crate::packets::Packets;
use omnitrace_events::{Nanos, Recent};
use std::collections::VecDeque;

const REMEMBERED_FLOWS: usize = 1 << 17;

/// A track's uuid, and the time of an edge on it.
pub type Place = (u64, Nanos);

#[derive(Clone, Copy)]
enum Flow {
    Started(Place),
    Ended(Place),
    /// Tracks are written in any order.
    EndedEarly,
}

#[derive(Default)]
pub struct FanOut {
    /// Starts wait here until some flow ends at a begin. Those of MPI never do, and so need no table.
    starts: VecDeque<(u64, Place)>,
    flows: Recent<u64, Flow, REMEMBERED_FLOWS>,
    /// The further arrows that wait for their starts, and for how many flows.
    early_ends: Recent<u64, Vec<Place>, REMEMBERED_FLOWS>,
    awaited_starts: usize,
    further_arrows: u64,
}

impl FanOut {
    #[inline]
    pub fn start(&mut self, flow: u64, from: Place, packets: &mut Packets) {
        if self.starts.len() == REMEMBERED_FLOWS {
            self.starts.pop_front();
        }
        self.starts.push_back((flow, from));
        if self.awaited_starts > 0 {
            self.enter_starts(packets);
        }
    }

    fn enter_starts(&mut self, packets: &mut Packets) {
        while let Some((flow, from)) = self.starts.pop_front() {
            let Some(known @ Flow::EndedEarly) = self.flows.get_mut(&flow) else {
                self.flows.insert(flow, Flow::Started(from));
                continue;
            };
            *known = Flow::Ended(from);
            let ends = self.early_ends.get_mut(&flow).map(std::mem::take).unwrap_or_default();
            self.awaited_starts -= usize::from(!ends.is_empty());
            ends.into_iter().for_each(|to| self.write(from, to, packets));
        }
    }

    /// Says whether the flow has ended before, in which case this arrow is taken care of.
    pub fn end_again(&mut self, flow: u64, to: Place, packets: &mut Packets) -> bool {
        self.enter_starts(packets);
        let Some(known) = self.flows.get_mut(&flow) else {
            self.flows.insert(flow, Flow::EndedEarly);
            return false;
        };
        match *known {
            Flow::Started(from) => {
                *known = Flow::Ended(from);
                return false;
            }
            Flow::Ended(from) => self.write(from, to, packets),
            Flow::EndedEarly => match self.early_ends.get_mut(&flow).filter(|ends| !ends.is_empty()) {
                Some(ends) => ends.push(to),
                None => {
                    self.early_ends.insert(flow, vec![to]);
                    self.awaited_starts += 1;
                }
            },
        }
        true
    }

    fn write(&mut self, (track, time): Place, to: Place, packets: &mut Packets) {
        self.further_arrows += 1;
        // A start binds to the slice around it, and an end to the next that begins.
        let to = (to.0, Nanos(to.1.0.saturating_sub(1)));
        for (phase, (track, time)) in [(FLOW_START, (track, Nanos(time.0 + 1))), (FLOW_END, to)] {
            let legacy = Some(LegacyEvent { phase, unscoped_id: self.further_arrows });
            packets.add_event(time, TrackEvent { track, legacy, ..Default::default() });
        }
    }
}
