//! From the settings to what is sampled, and by which means.

use anyhow::{Result, ensure};
use omnitrace_events::{Nanos, RegionMetric, category};
use omnitrace_sampling::perf::{CpuEvent, Request, Rings, Trigger, own_cpus};
use omnitrace_sampling::{Options, StackOptions};
use omnitrace_settings::{Component, Mode, Numbers, Settings, Timer, TimerKind};
use std::time::Duration;

pub struct Sampling {
    pub request: Request,
    pub threads: Numbers,
    is_wall_clock: bool,
    delay: Duration,
}

impl Sampling {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (cputime, realtime, overflow) = (&settings.cputime, &settings.realtime, &settings.overflow);
        let is_wall_clock = realtime.is_on || settings.sample.0.contains(&TimerKind::Real);
        ensure!(
            !(overflow.is_on && (is_wall_clock || cputime.is_on)),
            "samples are taken either by time or on overflow; drop one of the two"
        );
        let timer = [realtime, cputime].into_iter().find(|timer| timer.is_on).cloned().unwrap_or_default();
        let Timer { frequency, delay, threads, .. } = timer;
        let hz = frequency.unwrap_or(settings.sampling_freq).0;
        let trigger = if !settings.use_sampling || settings.mode == Mode::Coverage {
            Trigger::None
        } else if overflow.is_on {
            let event = CpuEvent::named(overflow.event.as_ref().unwrap_or(&settings.overflow_event))?;
            Trigger::Overflow(event, overflow.period.unwrap_or(settings.overflow_period).max(1).into())
        } else {
            Trigger::Clock((1e9 / hz) as u64)
        };
        let counters = settings.cpu_events.0.iter().map(|name| CpuEvent::named(name)).collect::<Result<_>>()?;
        Ok(Self {
            request: Request { trigger, counters, counter_hz: hz.ceil() as u64 },
            threads: threads.or(overflow.threads.clone()).unwrap_or(settings.sampling_tids.clone()),
            is_wall_clock,
            delay: delay.or(settings.wait).unwrap_or(settings.sampling_delay).0,
        })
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
    pub fn options(
        &self,
        settings: &Settings,
        pid: u32,
        start: Nanos,
        rings: Option<Rings>,
        is_attached: bool,
    ) -> Options {
        let from = start.0 + self.delay.as_nanos() as u64;
        let duration = settings.duration.filter(|_| !is_attached).unwrap_or(settings.sampling_duration).0;
        let until = if duration.is_zero() { u64::MAX } else { from + duration.as_nanos() as u64 };
        let stacks = StackOptions {
            period_ns: self.period_ns(),
            is_wall_clock: self.is_wall_clock,
            window: Nanos(from)..Nanos(until),
            inlines: settings.inlines,
            category: self.category(),
        };
        let metrics_hz = settings.use_process_sampling.then_some(settings.process_sampling_freq.0);
        let cpus = own_cpus().into_iter().filter(|&cpu| settings.cpus.contains(cpu)).collect();
        Options { pid, is_attached, rings, stacks, metrics_hz, cpus }
    }
}

/// The bits of the metrics that probes are to measure.
pub fn region_metrics(settings: &Settings) -> u32 {
    let metric = |component: &Component| match component {
        Component::CpuClock | Component::CpuUtilisation => Some(RegionMetric::ProcessCpuTime),
        Component::ThreadCpuClock | Component::ThreadCpuUtilisation => Some(RegionMetric::ThreadCpuTime),
        Component::UserClock => Some(RegionMetric::UserTime),
        Component::SystemClock => Some(RegionMetric::SystemTime),
        Component::PeakMemory => Some(RegionMetric::PeakMemory),
        Component::ResidentMemory => Some(RegionMetric::ResidentMemory),
        Component::WallClock | Component::TripCount | Component::Counters => None,
    };
    settings.components.iter().filter_map(metric).fold(0, |bits, metric| bits | metric.bit())
}
