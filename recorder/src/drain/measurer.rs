//! Pairs one thread's entries and exits with the values that its probes measured just before them.

use super::call_stack::{CallStack, Context};
use omnitrace_events::record::{Record, Slot, Tag};
use omnitrace_events::{Edge, Event, Name, Nanos, RegionMetric, Sink, Task, Track, category};

struct Series {
    metric: RegionMetric,
    name: Name,
    latest: u64,
    edges: Vec<Edge>,
}

pub struct Measurer(Vec<Series>);

impl Measurer {
    pub fn new(metric_bits: u32) -> Self {
        let series = |metric: RegionMetric| Series {
            metric,
            name: Name::new(category::METRIC, metric.name()),
            latest: 0,
            edges: Vec::new(),
        };
        Self(RegionMetric::among(metric_bits).map(series).collect())
    }

    /// Like [`CallStack::consume`], to which it leaves all but the measurements.
    pub fn consume(&mut self, stack: &mut CallStack, slots: &[Slot], context: &mut Context) -> usize {
        if self.0.is_empty() {
            return stack.consume(slots, context);
        }
        let take = |slot: &&Slot| match slot.read() {
            Some(Record { tag, stack: value, .. }) if tag.kind() == Tag::MEASURE => {
                self.catch_up(&context.edges);
                for series in self.0.iter_mut().filter(|series| series.metric as u32 == tag.id()) {
                    // A record has the low 48 bits.
                    series.latest =
                        series.latest.wrapping_add_signed((value.wrapping_sub(series.latest) << 16) as i64 >> 16);
                }
                slot.clear();
                true
            }
            _ => stack.consume(std::slice::from_ref(slot), context) == 1,
        };
        slots.iter().take_while(take).count()
    }

    fn catch_up(&mut self, edges: &[Edge]) {
        for Series { latest, edges: measured, .. } in &mut self.0 {
            measured.extend(edges[measured.len()..].iter().map(|&edge| Edge { time: Nanos(*latest), ..edge }));
        }
    }

    /// `edges` are all that the thread's stack has made since the last call.
    pub fn send(&mut self, task: Task, edges: &[Edge], sink: &mut impl Sink) {
        self.catch_up(edges);
        for series in &mut self.0 {
            sink.accept(Event::Measured { track: Track::Calls(task), metric: series.name, edges: &series.edges });
            series.edges.clear();
        }
    }
}
