//! What Omnitrace calls components: each kind of measurement has files of its own.

use omnitrace_events::{Name, RegionMetric, category};
use omnitrace_settings::Settings;

const WALL_CLOCK: &str = "wall_clock";
const GPU_WORK: &str = "roctracer";
const SAMPLED_WALL_CLOCK: &str = "sampling_wall_clock";
const SAMPLED_CPU_CLOCK: &str = "sampling_cpu_clock";
const SAMPLED_SHARE: &str = "sampling_percent";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Timed,
    Sampled,
    Gpu,
    /// By [`RegionMetric::name`].
    Measured(&'static str),
}

#[derive(Clone, Copy)]
pub struct Component {
    pub name: &'static str,
    pub title: &'static str,
    pub unit: &'static str,
    /// How many nanoseconds, bytes or events that is. `None` for a hundredth of the thread's whole.
    pub unit_size: Option<f64>,
}

fn without_unit(metric: &str) -> &str {
    metric.trim_end_matches("_ns").trim_end_matches("_bytes")
}

pub fn names() -> impl Iterator<Item = &'static str> {
    let measured = RegionMetric::ALL.map(|metric| without_unit(metric.name()));
    [WALL_CLOCK, GPU_WORK, SAMPLED_WALL_CLOCK, SAMPLED_CPU_CLOCK, SAMPLED_SHARE].into_iter().chain(measured)
}

impl Source {
    pub fn of(name: Name, metric: Option<Name>) -> Option<Self> {
        match (metric.map(Name::text), name.category()) {
            (Some(metric), _) => {
                RegionMetric::ALL.iter().any(|it| it.name() == metric).then_some(Self::Measured(metric))
            }
            (None, category) if category::is_sampled(category) => Some(Self::Sampled),
            (None, category) if category.starts_with(category::DEVICE_PREFIX) => Some(Self::Gpu),
            (None, _) => Some(Self::Timed),
        }
    }

    pub fn components(self, settings: &Settings) -> Vec<Component> {
        let (time, memory) = (settings.timing_unit.0, settings.memory_unit.0);
        let component = |name, title, (unit, size): (_, f64)| Component { name, title, unit, unit_size: Some(size) };
        match self {
            Self::Timed => vec![component(WALL_CLOCK, "REAL-CLOCK TIMER (I.E. WALL-CLOCK TIMER)", time)],
            Self::Gpu => vec![component(GPU_WORK, "WORK ON GPUS", time)],
            Self::Sampled => vec![
                match settings.samples_by_wall_clock() {
                    true => component(SAMPLED_WALL_CLOCK, "WALL-CLOCK TIME, FROM SAMPLES", time),
                    false => component(SAMPLED_CPU_CLOCK, "CPU TIME, FROM SAMPLES", time),
                },
                Component { name: SAMPLED_SHARE, title: "SHARE OF THE THREAD'S SAMPLES", unit: "%", unit_size: None },
            ],
            Self::Measured(metric) => {
                let unit = match metric.rsplit('_').next() {
                    Some("ns") => time,
                    Some("bytes") => memory,
                    _ => ("", 1.0),
                };
                vec![component(without_unit(metric), "MEASURED AT EACH CALL", unit)]
            }
        }
    }
}
