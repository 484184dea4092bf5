//! Takes the probes' own cost out of a thread's calls, so that a tiny function that is called often does not outrank
//! the ones that do the work.

use omnitrace_events::{Edge, Name, NameTable, Nanos, category};

/// A coarse clock shows no time at all between most probes, so a cost that one interval cannot cover is taken from the
/// next ones. At most this much is carried from batch to batch, lest a cost that was measured too high eat into a long call.
const MOST_OWED_NS: u64 = 1000;

#[derive(Default)]
pub struct ProbeCost {
    pub nanoseconds: u32,
    is_probe: NameTable<Option<bool>>,
}

/// A thread's clock, which stands still while its probes run.
#[derive(Clone, Copy, Default)]
pub struct NetClock {
    /// Of the latest edge: its time as recorded, its time on this clock, and whether a probe made it.
    recorded: u64,
    net: u64,
    was_probe: bool,
    /// How far this clock is to be behind the recorded one.
    lag_ns: u64,
}

impl ProbeCost {
    #[inline(always)]
    fn is_probe(&mut self, name: Name) -> bool {
        self.is_probe.as_slice().get(name.index()).copied().flatten().unwrap_or_else(|| self.look_up(name))
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self, name: Name) -> bool {
        *self.is_probe.entry(name).insert(category::is_timed(name.category()))
    }

    /// Fills `net_edges` with the edges on the thread's net clock. The time of API calls stays as it was measured.
    pub fn take_out(&mut self, thread: &mut NetClock, edges: &[Edge], net_edges: &mut Vec<Edge>) {
        let (NetClock { mut recorded, mut net, mut was_probe, mut lag_ns }, cost_ns) =
            (*thread, u64::from(self.nanoseconds));
        net_edges.clear();
        net_edges.extend_from_slice(edges);
        for Edge { time: Nanos(time), name, .. } in net_edges {
            let is_probe = self.is_probe(*name);
            if is_probe && was_probe {
                lag_ns += cost_ns;
            } else {
                std::hint::cold_path();
                lag_ns = recorded.saturating_sub(net);
            }
            (recorded, was_probe) = (*time, is_probe);
            net = net.max(recorded.saturating_sub(lag_ns));
            *time = net;
        }
        let lag_ns = lag_ns.min(recorded.saturating_sub(net).saturating_add(MOST_OWED_NS));
        *thread = NetClock { recorded, net, was_probe, lag_ns };
    }
}
