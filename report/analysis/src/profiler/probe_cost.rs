//! Takes the probes' own cost out of a thread's calls, so that a tiny function that is called often does not outrank
//! the ones that do the work.

use omnitrace_events::{Edge, Name, NameTable, Nanos, category};

/// A coarse clock shows no time at all between most probes, so a cost that one interval cannot cover is taken from the
/// next ones. The limit keeps a cost that was measured too high from eating into a long call.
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
    owed_ns: u64,
}

impl ProbeCost {
    #[inline]
    fn is_probe(&mut self, name: Name) -> bool {
        *self.is_probe.entry(name).get_or_insert_with(|| name.category() == category::HOST)
    }

    /// Fills `net_edges` with the edges on the thread's net clock. The time of API calls stays as it was measured.
    pub fn take_out(&mut self, thread: &mut NetClock, edges: &[Edge], net_edges: &mut Vec<Edge>) {
        let (mut clock, cost_ns) = (*thread, u64::from(self.nanoseconds));
        net_edges.clear();
        net_edges.extend(edges.iter().map(|&edge| {
            let (is_probe, elapsed_ns) = (self.is_probe(edge.name), edge.time.0.wrapping_sub(clock.recorded));
            let due_ns = if is_probe & clock.was_probe { clock.owed_ns + cost_ns } else { 0 };
            let paid_ns = due_ns.min(elapsed_ns);
            clock = NetClock {
                recorded: edge.time.0,
                net: clock.net.wrapping_add(elapsed_ns - paid_ns),
                was_probe: is_probe,
                owed_ns: (due_ns - paid_ns).min(MOST_OWED_NS),
            };
            Edge { time: Nanos(clock.net), ..edge }
        }));
        *thread = clock;
    }
}
