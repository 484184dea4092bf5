//! One recording: what is made before the program starts, the threads that record it, and its `ending`.

mod ending;

pub use ending::{Ending, Recording};

use crate::control::{Control, Order};
use crate::job::{self, Offer, Place, Seat};
use crate::output::OutputFolder;
use crate::pipeline::{Pipeline, Recipe};
use crate::plans::{Lister, PlanSource, Registry, Service, list_files};
use crate::ptrace_sampler;
use crate::setup::{Sampling, decoder_config};
use crate::sinks::SinkConfig;
use anyhow::{Context, Result, ensure};
use omnitrace_capture::{Capture, Clock, Options, SharedMemory};
use omnitrace_decode::Config;
use omnitrace_events::{DetailWindows, Nanos, Note, Origin, timer};
use omnitrace_sampling::perf::Rings;
use omnitrace_settings::{self as settings, Settings};
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

/// The trace is written in blocks of up to a tenth of this.
const SMALLEST_RING_KB: u32 = 2000;

/// Everything that can fail is made before the program starts.
pub struct Session<'a> {
    settings: &'a Settings,
    name: String,
    pub folder: OutputFolder,
    seat: Option<Seat>,
    offer: Option<Offer>,
    trace: tempfile::NamedTempFile,
    pub memory: &'static SharedMemory,
    clock: Clock,
    sampling: Sampling,
    service: Option<Service>,
    source: Option<PlanSource>,
    control: Option<Control>,
    pub notes: Vec<Note>,
    /// The library that the program is to preload.
    pub runtime: Option<PathBuf>,
}

impl<'a> Session<'a> {
    pub fn prepare(
        settings: &'a Settings,
        name: &OsStr,
        place: Option<&Place>,
        sampling: Sampling,
        service: Option<Service>,
        source: Option<PlanSource>,
    ) -> Result<Self> {
        let is_tsc = settings.clock == settings::Clock::Tsc
            || settings.clock == settings::Clock::Auto && Clock::kernel_trusts_tsc();
        let memory = SharedMemory::create(!is_tsc)
            .context("cannot make the buffers that the program records into; raise `ulimit -v` and `ulimit -f`")?;
        memory.arena.header.region_metrics.store(sampling.region_metrics, Relaxed);
        let is_ring = settings.fill_policy == settings::FillPolicy::Ring;
        ensure!(
            !is_ring || settings.buffer_size_kb >= SMALLEST_RING_KB,
            "--trace-buffer-size must be at least {SMALLEST_RING_KB}"
        );
        let control = Control::new(settings, place.and_then(|_| job::received_beacon()))?;
        let (seat, folder) = match place {
            Some(place) => Seat::take(place, settings, name).map(|(seat, folder)| (Some(seat), folder))?,
            None => (None, OutputFolder::create(settings, name)?),
        };
        let (trace, name) = (folder.reserve_trace()?, name.to_string_lossy().into_owned());
        Ok(Self {
            settings,
            name,
            folder,
            seat,
            offer: None,
            trace,
            memory,
            clock: Clock::new(is_tsc),
            notes: sampling.notes.iter().map(Note::remark).collect(),
            sampling,
            service,
            source,
            control,
            runtime: None,
        })
    }

    /// For a program that may start jobs.
    pub fn keep_offer(&mut self, offer: Offer) {
        self.control.iter_mut().for_each(|control| control.pass_on_to(&offer));
        self.offer = Some(offer);
    }

    /// Starts the threads that record the process `pid`, which has been running since `start`.
    pub fn start(mut self, pid: u32, start: Nanos, rings: Result<Rings>, is_attached: bool) -> Result<Recording<'a>> {
        // Each file with probes takes one of our descriptors.
        omnitrace_sampling::raise_descriptor_limit();
        let settings = self.settings;
        let has_timers = self.memory.arena.header.timer_coverage.load(Relaxed) & timer::USER_TIME != 0;
        match &rings {
            Ok(rings) => self.notes.extend(rings.notes.iter().map(Note::remark)),
            Err(failure) => self.notes.extend(self.sampling.explain(failure, has_timers).map(Note::remark)),
        }
        let (file, trace, aside) = self.folder.name_trace(self.trace, settings.use_pid.then_some(pid))?;
        self.notes.extend(
            aside.map(|aside| Note::remark(format!("An earlier run's files were moved to {}.", aside.display()))),
        );
        let timer_coverage = self.memory.arena.header.timer_coverage.load(Relaxed);
        let samples = self.sampling.decode_config(settings, timer_coverage);
        let probe_cost_ns = if self.source.is_some() { self.clock.reading_cost_ns() } else { 0 };
        let origin = Origin { probe_cost_ns, ..job::origin(self.seat.as_ref().map(|seat| seat.rank)) };
        let windows = DetailWindows { wall_offset_ns: origin.wall_offset_ns };
        let first_rank = self.seat.as_ref().map_or(0, |seat| seat.first_rank);
        let sinks = SinkConfig { first_rank, ..SinkConfig::new(settings, samples.category(), start, windows) };
        let (budget, region_metrics) = (sinks.budget(), self.sampling.region_metrics);
        let flow_seed = RandomState::new().hash_one(pid);
        let decode = Config { start, flow_seed, region_metrics, samples, decoders: decoder_config(settings) };
        // A flight recorder replaces its file as it goes.
        let trace_file = sinks.ring_bytes.is_none().then(|| file.try_clone()).transpose()?;
        let (pipeline, inlet) = Pipeline::start(Recipe::new(decode, sinks, self.notes, origin), file, &trace)?;

        let (registry, source) = (Arc::new(Registry::new(self.memory)), self.source.map(Arc::new));
        let (sampling, polling) = self.sampling.capture_options(settings, start, rings.ok());
        let (plans, chooser) = (Arc::clone(&registry), source.clone());
        let options = Options {
            memory: self.memory,
            clock: self.clock,
            pid,
            name: self.name.clone(),
            start,
            is_attached,
            expects_joins: source.is_some() && !is_attached,
            has_timers,
            starts_recording: self.control.as_ref().map(Control::starts_recording),
            budget,
            may_throttle: !settings.exact,
            flush_interval_ns: u64::from(settings.flush_interval_ms.max(1)) * 1_000_000,
            functions: Box::new(move |id| plans.find(id)),
            python_choice: Box::new(move |function, file| {
                chooser.as_ref().map_or(Some(false), |source| source.decide_on_python(function, file))
            }),
            runtime: self.runtime,
            sampling,
            polling,
        };
        let capture = Capture::spawn(options, inlet)?;
        if let Some(period_ns) = self.sampling.period_ns().filter(|_| has_timers) {
            ptrace_sampler::spawn(pid, period_ns, capture.handle.clone())?;
        }
        if let Some(service) = self.service {
            service.serve(self.memory, source.clone(), Arc::clone(&registry), capture.handle.clone())?;
        }
        let lister = source.as_ref().map(|source| Lister::spawn(list_files(settings, &self.folder), source));
        let lister = lister.transpose()?.flatten();
        let (ender, endings) = mpsc::channel();
        if let Some(control) = self.control {
            let (capture, ender) = (capture.handle.clone(), ender.clone());
            control.spawn(pid, start, move |order| match order {
                Order::Exit => {
                    let (_waiter, answer) = mpsc::channel();
                    drop(ender.send(Ending::Ordered { _waiter }));
                    let _ = answer.recv();
                }
                _ => capture.switch(order == Order::Start),
            })?;
        }
        Ok(Recording {
            settings,
            name: self.name,
            pid,
            folder: self.folder,
            seat: self.seat,
            offer: self.offer,
            trace,
            trace_file,
            start,
            has_probes: source.is_some(),
            lister,
            registry,
            capture,
            pipeline,
            ender,
            endings,
        })
    }
}
