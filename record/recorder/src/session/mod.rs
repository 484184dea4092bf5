//! One recording: what is made before the program starts, the threads that record it, and its `ending`.

mod ending;

pub use ending::{Ending, Recording};

use crate::control::{Control, Order};
use crate::drain::{Clock, Doorbell, Drain, SharedMemory};
use crate::job::{self, Offer, Place, Seat};
use crate::output::OutputFolder;
use crate::plans::{CodeMaps, Lister, PlanSource, Registry, Service, list_files};
use crate::pump::{Message, Pump, Tasks};
use crate::setup::Sampling;
use crate::sinks::Sinks;
use anyhow::{Context, Result, ensure};
use omnitrace_events::{Event, Nanos, Note, Sink, Task};
use omnitrace_perfetto::TraceWriter;
use omnitrace_sampling::Observer;
use omnitrace_sampling::perf::Rings;
use omnitrace_settings::{self as settings, Settings};
use std::ffi::OsStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

/// How many batches may wait for the pump. Beyond that the sampler waits, and the kernel counts what it drops.
const INBOX_MESSAGES: usize = 1024;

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
        })
    }

    /// For a program that may start jobs.
    pub fn keep_offer(&mut self, offer: Offer) {
        self.control.iter_mut().for_each(|control| control.pass_on_to(&offer));
        self.offer = Some(offer);
    }

    /// Starts the threads that record the process `pid`, which has been running since `start`.
    pub fn start(mut self, pid: u32, start: Nanos, rings: Result<Rings>, is_attached: bool) -> Result<Recording<'a>> {
        // Each file with probes takes one of our descriptors. The program keeps the limit that it started with.
        omnitrace_sampling::raise_descriptor_limit();
        let settings = self.settings;
        let has_timers = self.memory.arena.header.timer_period_ns.load(Relaxed) != 0;
        match &rings {
            Ok(rings) => self.notes.extend(rings.notes.iter().map(Note::remark)),
            Err(failure) => self.notes.extend(self.sampling.explain(failure, has_timers).map(Note::remark)),
        }
        let (inbox, messages) = mpsc::sync_channel(INBOX_MESSAGES);
        let (doorbell, registry) = (Doorbell(self.memory), Arc::<Registry>::default());
        let (has_perf, expects_joins) = (rings.is_ok(), self.source.is_some() && !is_attached);
        let (options, sender) = (self.sampling.options(settings, pid, start, rings.ok(), is_attached), inbox.clone());
        let observer =
            Observer::spawn(options, move |observations| drop(sender.send(Message::Observed(observations))))?;
        let code_maps = CodeMaps::default();
        let drain = Drain::new(
            self.memory,
            self.clock,
            Arc::clone(&registry),
            !settings.exact,
            observer.handle.clone(),
            code_maps.clone(),
        );
        let source = self.source.map(Arc::new);
        if let Some(service) = self.service {
            let sender = inbox.clone();
            let report = move |report| drop(sender.send(Message::Reported(report)));
            service.serve(
                self.memory,
                source.clone(),
                Arc::clone(&registry),
                observer.handle.clone(),
                code_maps,
                report,
            )?;
        }
        let lister = source
            .as_ref()
            .map(|source| Lister::spawn(list_files(settings, &self.folder), source))
            .transpose()?
            .flatten();

        let (file, trace, aside) = self.folder.name_trace(self.trace, settings.use_pid.then_some(pid))?;
        self.notes.extend(
            aside.map(|aside| Note::remark(format!("An earlier run's files were moved to {}.", aside.display()))),
        );
        let mut sinks = Sinks::new(TraceWriter::new(file)?, &trace, settings, self.sampling.category(), start);
        sinks.accept(Event::Origin(job::origin(self.seat.as_ref().map(|seat| seat.rank))));
        self.notes.iter().for_each(|note| sinks.note(note));
        let mut tasks = Tasks::default();
        tasks.introduce_program(pid, &self.name, &mut sinks);
        if is_attached {
            for tid in omnitrace_sampling::threads_of(pid).unwrap_or_default() {
                tasks.introduce(Task { pid, tid }, &mut sinks);
            }
        }
        let mut pump = Pump {
            drain,
            doorbell,
            sinks,
            tasks,
            has_perf,
            has_timers,
            expects_joins,
            has_any_joined: false,
            is_recording: true,
            flush_interval_ns: u64::from(settings.flush_interval_ms.max(1)) * 1_000_000,
            sample_filter: self.sampling.filter(start),
            lost_samples: 0,
        };
        let (ender, endings) = mpsc::channel();
        if let Some(control) = self.control {
            pump.start_switching(control.starts_recording(), start);
            let (inbox, ender) = (inbox.clone(), ender.clone());
            control.spawn(pid, start, move |order| {
                let (done, answer) = mpsc::channel();
                match order {
                    Order::Exit => drop(ender.send(Ending::Ordered { _waiter: done })),
                    _ => drop(inbox.send(Message::Switch { is_recording: order == Order::Start, done })),
                }
                doorbell.ring();
                let _ = answer.recv();
            })?;
        }
        let pump = std::thread::Builder::new().name("pump".into()).spawn(move || pump.run(&messages))?;
        Ok(Recording {
            settings,
            name: self.name,
            pid,
            folder: self.folder,
            seat: self.seat,
            offer: self.offer,
            trace,
            start,
            has_probes: source.is_some(),
            has_timers,
            lister,
            registry,
            observer,
            inbox,
            doorbell,
            pump,
            ender,
            endings,
        })
    }
}
