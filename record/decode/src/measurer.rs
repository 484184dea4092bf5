//! Pairs one thread's entries and exits with the values that its probes measured just before them.

use omnitrace_events::{Edge, Event, Name, RegionMetric, Sink, Task, Track, category};

struct Series {
    metric: RegionMetric,
    name: Name,
    latest: u64,
    /// At each edge of the calls, and of the regions.
    values: [Vec<u64>; 2],
}

/// The edges that it is given are those of the thread's calls and of its regions that have not been sent yet.
pub struct Measurer(Vec<Series>);

impl Measurer {
    pub fn new(metric_bits: u32) -> Self {
        let series = |metric: RegionMetric| Series {
            metric,
            name: Name::new(category::METRIC, metric.name()),
            latest: 0,
            values: Default::default(),
        };
        Self(RegionMetric::among(metric_bits).map(series).collect())
    }

    pub fn is_on(&self) -> bool {
        !self.0.is_empty()
    }

    /// `value` holds for the edges that come after these.
    pub fn measure(&mut self, metric: u32, value: u64, edges: [&[Edge]; 2]) {
        self.catch_up(edges);
        for series in self.0.iter_mut().filter(|series| series.metric as u32 == metric) {
            // A record has the low 48 bits.
            series.latest = series.latest.wrapping_add_signed((value.wrapping_sub(series.latest) << 16) as i64 >> 16);
        }
    }

    fn catch_up(&mut self, edges: [&[Edge]; 2]) {
        for Series { latest, values, .. } in &mut self.0 {
            values.iter_mut().zip(edges).for_each(|(values, edges)| values.resize(edges.len(), *latest));
        }
    }

    pub fn send(&mut self, task: Task, edges: [&[Edge]; 2], sink: &mut dyn Sink) {
        self.catch_up(edges);
        for series in &mut self.0 {
            let tracks = [Track::Calls(task), Track::Regions(task)].into_iter().zip(edges);
            for ((track, edges), values) in tracks.zip(&mut series.values) {
                sink.accept(Event::Measured { track, metric: series.name, edges, values });
                values.clear();
            }
        }
    }
}
