//! From the settings to what is sampled, and by which means.

use anyhow::{Result, ensure};
use omnitrace_capture::{PollingOptions, SamplingOptions};
use omnitrace_decode::{SampleConfig, Wish};
use omnitrace_events::{Nanos, RegionMetric, timer};
use omnitrace_gpu_devices::Metric;
use omnitrace_sampling::metrics::DeviceOptions;
use omnitrace_sampling::perf::{CpuEvent, Request, Rings, SampleBudget, Trigger, own_cpus};
use omnitrace_settings::{Component, Frequency, GpuMetric, Numbers, Seconds, Settings, Timer};
use std::sync::Arc;

pub struct Sampling {
    pub request: Request,
    /// One for each way of sampling that is on.
    wishes: Vec<Wish>,
    budget: Option<SampleBudget>,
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

/// How many threads may be busy at once, all waiting for each other.
#[derive(Clone, Copy)]
pub enum Width {
    /// A job has so many ranks, and each may come to fill its CPUs.
    Ranks(u32),
    /// A process that is running already has so many now.
    Threads(usize),
}

impl Sampling {
    pub fn new(settings: &Settings, width: Width) -> Result<Self> {
        let wishes = wishes(settings)?;
        let shortest_period_ns = wishes.iter().filter_map(|wish| wish.period_ns).min();
        let ranks = if let Width::Ranks(ranks) = width { ranks.max(1) } else { 1 };
        let budget = settings.sample_budget_hz().map(|hz| SampleBudget { hz: hz / f64::from(ranks) });
        let periods = |wanted_ns| match (budget, width) {
            (None, _) => vec![wanted_ns],
            (Some(budget), Width::Ranks(_)) => budget.periods(own_cpus().len(), wanted_ns),
            (Some(budget), Width::Threads(threads)) => {
                vec![budget.period_for(threads, wanted_ns)]
            }
        };
        let trigger = match (shortest_period_ns, &settings.overflow.values) {
            _ if !settings.takes_samples() => Trigger::None,
            (Some(period_ns), _) => Trigger::Clock(periods(period_ns)),
            (None, (event, period)) => Trigger::Overflow(
                CpuEvent::named(event.as_ref().unwrap_or(&settings.overflow_event))?,
                period.unwrap_or(settings.overflow_period).max(1).into(),
            ),
        };
        let counters: Vec<_> = settings.cpu_events.0.iter().map(|name| CpuEvent::named(name)).collect::<Result<_>>()?;
        let hz = shortest_period_ns.map_or(settings.sampling_freq.0, |period_ns| 1e9 / period_ns as f64);
        let (region_metrics, mut notes) = region_metrics(&settings.components, &counters);
        if let Trigger::Clock(periods) = &trigger
            && Some(periods[0]) > shortest_period_ns
        {
            let hz = 1_000_000_000 / periods[0];
            notes.push(format!(
                "The job is wide, so each thread was sampled only {hz} times a second. -f sets the rate."
            ));
        }
        let request =
            Request { trigger, counters, counter_hz: hz.round().max(1.0) as u64, wakes_at_each_sample: false };
        Ok(Self { request, wishes, budget, region_metrics, notes })
    }

    pub fn period_ns(&self) -> Option<u64> {
        self.periods_ns().first().copied()
    }

    fn periods_ns(&self) -> &[u64] {
        if let Trigger::Clock(periods) = &self.request.trigger { periods } else { &[] }
    }

    /// Which of their CPU time threads are to sample themselves, in the bits of [`timer`].
    pub fn timer_coverage(&self, rings: Option<&Rings>) -> u32 {
        match rings {
            _ if self.period_ns().is_none() => 0,
            None => timer::USER_TIME | timer::KERNEL_TIME,
            Some(_) if may_timers_interrupt_calls() => 0,
            Some(rings) if rings.includes_kernel => timer::FIRST_PERIOD,
            Some(_) => timer::FIRST_PERIOD | timer::KERNEL_TIME,
        }
    }

    /// Whether something was asked for that only perf can give.
    pub fn needs_perf(&self) -> bool {
        matches!(self.request.trigger, Trigger::Overflow(..))
    }

    /// The line that says what perf's `failure` means for this run, if it means anything.
    pub fn explain(&self, failure: &anyhow::Error, has_timers: bool) -> Option<String> {
        let consequence = match (has_timers, self.period_ns(), self.request.counters.is_empty()) {
            (true, _, true) => "Sampled without perf",
            (true, _, false) => "Sampled without perf, and so without counters",
            (false, Some(_), _) => "There are no stack samples",
            (false, None, false) => "There are no counters",
            (false, None, true) => return None,
        };
        Some(format!("{consequence}: {failure:#}."))
    }

    fn blocked_period_ns(&self) -> Option<u64> {
        self.period_ns().and(self.wishes.iter().find(|wish| wish.includes_waiting)?.period_ns)
    }

    pub fn decode_config(&self, settings: &Settings, timer_coverage: u32) -> SampleConfig {
        SampleConfig {
            wishes: self.wishes.clone(),
            period_ns: self.period_ns(),
            blocked_period_ns: self.blocked_period_ns(),
            inlines: settings.inlines,
            timers_cover_first_period: timer_coverage & timer::FIRST_PERIOD != 0,
            is_on_overflow: self.needs_perf(),
        }
    }

    /// For a recording that began at `start`.
    pub fn capture_options(
        &self,
        settings: &Settings,
        start: Nanos,
        rings: Option<Rings>,
    ) -> (SamplingOptions, PollingOptions) {
        let polling = PollingOptions {
            metrics_hz: settings.use_process_sampling.then_some(settings.process_sampling_freq.0),
            is_rate_given: settings.is_metrics_rate_given(),
            metrics_end: metrics_end(settings, start),
            cpus: own_cpus().into_iter().filter(|&cpu| settings.cpus.contains(cpu)).collect(),
            devices: device_options(settings),
            blocked_period_ns: self.blocked_period_ns(),
            misses_kernel: self.period_ns().is_some() && rings.as_ref().is_some_and(|rings| !rings.includes_kernel),
        };
        (SamplingOptions { rings, periods_ns: self.periods_ns().to_vec(), budget: self.budget }, polling)
    }
}

/// Before Linux 5.10, the signal of a CPU timer is sent in the midst of a system call, which it may then cut short.
fn may_timers_interrupt_calls() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) < (Some(5), Some(10))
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
