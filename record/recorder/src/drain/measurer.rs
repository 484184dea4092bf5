//! Pairs one thread's entries and exits with the values that its probes measured just before them.

use super::call_stack::{CallStack, Context};
use omnitrace_events::record::{Record, Slot, Tag};
use omnitrace_events::{Event, Name, RegionMetric, Sink, Task, Track, category};

struct Series {
    metric: RegionMetric,
    name: Name,
    latest: u64,
    /// At each edge of the calls, and of the regions.
    values: [Vec<u64>; 2],
}

pub struct Measurer {
    task: Task,
    series: Vec<Series>,
}

impl Measurer {
    pub fn new(task: Task, metric_bits: u32) -> Self {
        let series = |metric: RegionMetric| Series {
            metric,
            name: Name::new(category::METRIC, metric.name()),
            latest: 0,
            values: Default::default(),
        };
        Self { task, series: RegionMetric::among(metric_bits).map(series).collect() }
    }

    /// Like [`CallStack::consume`], to which it leaves all but the measurements.
    pub fn consume(&mut self, stack: &mut CallStack, slots: &[Slot], context: &mut Context) -> usize {
        if self.series.is_empty() {
            return stack.consume(slots, context);
        }
        let take = |slot: &&Slot| match slot.read() {
            Some(Record { tag, stack: value, .. }) if tag.kind() == Tag::MEASURE => {
                self.catch_up(context);
                for series in self.series.iter_mut().filter(|series| series.metric as u32 == tag.id()) {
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

    fn catch_up(&mut self, context: &mut Context) {
        let counts = [context.edges.len(), context.decoders.region_edges(self.task).len()];
        for Series { latest, values, .. } in &mut self.series {
            values.iter_mut().zip(counts).for_each(|(values, count)| values.resize(count, *latest));
        }
    }

    /// The context has all the edges that the thread has made since the last call.
    pub fn send(&mut self, context: &mut Context, sink: &mut impl Sink) {
        if self.series.is_empty() {
            return;
        }
        self.catch_up(context);
        let calls = (Track::Calls(self.task), &context.edges[..]);
        let tracks = [calls, (Track::Regions(self.task), context.decoders.region_edges(self.task))];
        for series in &mut self.series {
            for ((track, edges), values) in tracks.into_iter().zip(&mut series.values) {
                sink.accept(Event::Measured { track, metric: series.name, edges, values });
                values.clear();
            }
        }
    }
}
