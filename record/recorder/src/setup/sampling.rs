//! From the settings to what is sampled, and by which means.

use crate::pump::{SampleFilter, Wish};
use anyhow::{Result, ensure};
use omnitrace_events::{Nanos, RegionMetric, category};
use omnitrace_gpu_devices::Metric;
use omnitrace_sampling::perf::{CpuEvent, Request, Rings, Trigger, own_cpus};
use omnitrace_sampling::{DeviceOptions, Options, StackOptions};
use omnitrace_settings::{Component, Frequency, GpuMetric, Numbers, Seconds, Settings, Timer};
use std::sync::Arc;

pub struct Sampling {
    pub request: Request,
    /// One for each way of sampling that is on.
    wishes: Vec<Wish>,
    /// The bits of the metrics that probes are to measure.
    pub region_metrics: u32,
    /// What was asked of probes and cannot be measured.
    pub notes: Vec<String>,
}

fn wishes(settings: &Settings) -> Result<Vec<Wish>> {
    let duration = settings.window_duration().unwrap_or(settings.sampling_duration).0;
    let wish = |delay: Option<Seconds>, threads: Option<&Numbers>| Wish {
        period_ns: None,
        includes_waiting: false,
        threads: threads.unwrap_or(&settings.sampling_tids).clone(),
        delay: delay.unwrap_or(settings.sampling_delay).0,
        duration: (!duration.is_zero()).then_some(duration),
    };
    let by_timer = |timer: &Timer, frequency: Option<Frequency>, delay, threads: &Option<Numbers>| Wish {
        period_ns: Some((1e9 / timer.values.0.or(frequency).unwrap_or(settings.sampling_freq).0) as u64),
        ..wish(timer.values.1.or(settings.wait).or(delay), timer.threads.as_ref().or(threads.as_ref()))
    };
    let by_cpu_time = settings.samples_by_cpu_time();
    let by_wall_clock = settings.samples_by_wall_clock();
    if settings.overflow.is_on {
        ensure!(
            !(by_wall_clock || by_cpu_time),
            "samples are taken either by time or on overflow; drop one of the two"
        );
        return Ok(vec![wish(settings.wait, settings.overflow.threads.as_ref().or(settings.overflow_tids.as_ref()))]);
    }
    let cpu_time = by_timer(&settings.cputime, settings.cputime_freq, settings.cputime_delay, &settings.cputime_tids);
    let wall_clock = Wish {
        includes_waiting: true,
        ..by_timer(&settings.realtime, settings.realtime_freq, settings.realtime_delay, &settings.realtime_tids)
    };
    let cpu_time = by_cpu_time.then_some(cpu_time);
    Ok(cpu_time.into_iter().chain(by_wall_clock.then_some(wall_clock)).collect())
}

impl Sampling {
    pub fn new(settings: &Settings) -> Result<Self> {
        let wishes = wishes(settings)?;
        let shortest_period_ns = wishes.iter().filter_map(|wish| wish.period_ns).min();
        let trigger = match (shortest_period_ns, &settings.overflow.values) {
            _ if !settings.takes_samples() => Trigger::None,
            (Some(period_ns), _) => Trigger::Clock(period_ns),
            (None, (event, period)) => Trigger::Overflow(
                CpuEvent::named(event.as_ref().unwrap_or(&settings.overflow_event))?,
                period.unwrap_or(settings.overflow_period).max(1).into(),
            ),
        };
        let counters: Vec<_> = settings.cpu_events.0.iter().map(|name| CpuEvent::named(name)).collect::<Result<_>>()?;
        let hz = shortest_period_ns.map_or(settings.sampling_freq.0, |period_ns| 1e9 / period_ns as f64);
        let (region_metrics, notes) = region_metrics(&settings.components, &counters);
        let request = Request { trigger, counters, counter_hz: hz.round().max(1.0) as u64 };
        Ok(Self { request, wishes, region_metrics, notes })
    }

    pub fn period_ns(&self) -> Option<u64> {
        match self.request.trigger {
            Trigger::Clock(period_ns) => Some(period_ns),
            _ => None,
        }
    }

    /// Whether something was asked for that only perf can give.
    pub fn needs_perf(&self) -> bool {
        matches!(self.request.trigger, Trigger::Overflow(..))
    }

    /// The line that says what perf's `failure` means for this run, if it means anything.
    pub fn explain(&self, failure: &anyhow::Error, has_timers: bool) -> Option<String> {
        let consequence = match (has_timers, self.period_ns(), self.request.counters.is_empty()) {
            (true, _, true) => "Sampled with per-thread timers",
            (true, _, false) => "Sampled with per-thread timers, and without counters",
            (false, Some(_), _) => "There are no stack samples",
            (false, None, false) => "There are no counters",
            (false, None, true) => return None,
        };
        Some(format!("{consequence}: {failure:#}."))
    }

    pub fn category(&self) -> &'static str {
        if self.needs_perf() { category::OVERFLOW } else { category::SAMPLED }
    }

    /// For a recording that began at `start`.
    pub fn filter(&self, start: Nanos) -> SampleFilter {
        SampleFilter::new(self.wishes.clone(), start)
    }

    /// For a recording that began at `start`.
    pub fn options(
        &self,
        settings: &Settings,
        pid: u32,
        start: Nanos,
        rings: Option<Rings>,
        is_attached: bool,
    ) -> Options {
        let wall_clock = self.wishes.iter().find(|wish| wish.includes_waiting);
        let stacks = StackOptions {
            period_ns: self.period_ns(),
            blocked_period_ns: self.period_ns().and(wall_clock).and_then(|wish| wish.period_ns),
            windows: self.wishes.iter().map(|wish| wish.window(start)).collect(),
            inlines: settings.inlines,
            category: self.category(),
        };
        let metrics_hz = settings.use_process_sampling.then_some(settings.process_sampling_freq.0);
        let cpus = own_cpus().into_iter().filter(|&cpu| settings.cpus.contains(cpu)).collect();
        let (metrics_end, devices) = (metrics_end(settings, start), device_options(settings));
        Options { pid, is_attached, rings, stacks, metrics_hz, metrics_end, cpus, devices }
    }
}

/// When the background metrics end, in a recording that began at `start`.
pub fn metrics_end(settings: &Settings, start: Nanos) -> Nanos {
    let duration = Some(settings.process_sampling_duration.0).filter(|duration| !duration.is_zero());
    Nanos(duration.map_or(u64::MAX, |duration| start.0.saturating_add(duration.as_nanos() as u64)))
}

fn device_options(settings: &Settings) -> Option<DeviceOptions> {
    let is_named = |word| settings.gpu_metrics.iter().any(|&named| named == word || named == GpuMetric::All);
    let words = [
        (GpuMetric::Busy, Metric::BusyPercent),
        (GpuMetric::Power, Metric::Watts),
        (GpuMetric::Temperature, Metric::Celsius),
        (GpuMetric::Memory, Metric::UsedBytes),
        (GpuMetric::ShaderClock, Metric::ShaderMegahertz),
        (GpuMetric::MemoryClock, Metric::MemoryMegahertz),
    ];
    let metrics: Vec<_> = words.into_iter().filter(|&(word, _)| is_named(word)).map(|(_, metric)| metric).collect();
    let is_on = settings.reads_devices() && !metrics.is_empty();
    let gpus = settings.gpus.clone();
    let is_chosen = Arc::new(move |number| gpus.contains(number));
    is_on.then_some(DeviceOptions { hz: settings.process_sampling_freq.0, metrics, is_chosen })
}

/// The bits of the metrics that probes are to measure, and a note on what they cannot.
fn region_metrics(components: &[Component], counters: &[CpuEvent]) -> (u32, Vec<String>) {
    let (mut metrics, mut notes) = (Vec::new(), Vec::new());
    for component in components {
        match component {
            Component::CpuClock | Component::CpuUtilisation => metrics.push(RegionMetric::ProcessCpuTime),
            Component::ThreadCpuClock | Component::ThreadCpuUtilisation => metrics.push(RegionMetric::ThreadCpuTime),
            Component::UserClock => metrics.push(RegionMetric::UserTime),
            Component::SystemClock => metrics.push(RegionMetric::SystemTime),
            Component::PeakMemory => metrics.push(RegionMetric::PeakMemory),
            Component::ResidentMemory => metrics.push(RegionMetric::ResidentMemory),
            Component::Counters if counters.is_empty() => {
                notes.push("Not measured: papi_array has no events; name them with --cpu-events.".into());
            }
            Component::Counters => {
                metrics.extend(counters.iter().filter_map(CpuEvent::region_metric));
                notes.extend(counters.iter().filter(|event| event.region_metric().is_none()).map(|event| {
                    format!(
                        "Not measured in each call: probes cannot read {}, so any figures for it are estimates from samples.",
                        event.name
                    )
                }));
            }
            _ => {}
        }
    }
    (metrics.iter().fold(0, |bits, metric| bits | metric.bit()), notes)
}
