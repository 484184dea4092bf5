//! One recording, from the checks before the launch to the summary.

use crate::cache::Runtime;
use crate::control::{Control, Order};
use crate::drain::{Clock, Doorbell, Drain, SharedMemory};
use crate::hooks::{CodeMaps, offer_as_tool, rocm_note, set_naming, switches};
use crate::job::{Offer, Outcome, Place, Seat};
use crate::launch::{Program, Supervisor};
use crate::output::{OVERVIEW, OutputFolder};
use crate::plans::{Lister, Lists, PlanSource, Registry, Service};
use crate::pump::{Message, Pump, Pumped};
use crate::sampling::Sampling;
use crate::sinks::{Sinks, write_overview};
use crate::summary::{Summary, is_loss};
use crate::tasks::Tasks;
use crate::{cache, coverage, job, profile_files};
use anyhow::{Context, Result, ensure};
use omnitrace_analysis::{bytes, count};
use omnitrace_apis::openmp::note_on_untraceable_runtime;
use omnitrace_events::job::{HANDOVER_VARIABLE, is_launching_program};
use omnitrace_events::{Event, Nanos, Sink, Task, handshake};
use omnitrace_perfetto::TraceWriter;
use omnitrace_sampling::perf::Rings;
use omnitrace_sampling::{Observer, now};
use omnitrace_settings::{self as settings, Settings};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

/// How many batches may wait for the pump. Beyond that the sampler waits, and the kernel counts what it drops.
const INBOX_MESSAGES: usize = 1024;

/// The trace is written in blocks of up to a tenth of this.
const SMALLEST_RING_KB: u32 = 2000;

/// Runs the program to its end and records it. `runtime` is the library to preload, and without a `source` nothing
/// gets probes. It must be called before any thread is started.
pub fn record(
    program: &Program,
    settings: &Settings,
    runtime: &Runtime,
    source: Option<PlanSource>,
) -> Result<ExitStatus> {
    program.check_runnable()?;
    let supervisor = Supervisor::new().context("cannot set up the handling of signals")?;
    let mut command = Command::new(&program.path);
    command.arg0(&program.words[0]).args(&program.words[1..]).envs(settings.sources.exports.iter().cloned());
    let sampling = Sampling::new(settings)?;
    if is_launching_program(program.name().as_encoded_bytes()) {
        return job::run_launcher(program, command, supervisor, settings, runtime);
    }
    let place = Place::find();
    let mut supervisor =
        if place.is_some() { supervisor.shelter().context("cannot start the rank's recorder")? } else { supervisor };
    let rings = match Rings::open(&sampling.request) {
        Err(error) if sampling.needs_perf() => return Err(error.context("cannot sample on overflow")),
        rings => rings,
    };
    let timer_period_ns = sampling.period_ns().filter(|_| rings.is_err());
    let switches = switches(settings);
    let is_preloaded = source.is_some() || timer_period_ns.is_some() || switches != 0;
    let runtime = is_preloaded.then(|| cache::runtime_library(runtime)).transpose()?;
    let service = runtime.as_ref().map(|runtime| preload(runtime, &mut command)).transpose()?;
    let mut session = Session::prepare(settings, program.name(), place.as_ref(), sampling, service, source)?;
    // One of several ranks starts no jobs of its own.
    if place.is_none_or(|place| place.rank.count == Some(1)) {
        session.offer = Some(job::offer(&mut command, settings, &session.folder.top, true)?);
    } else {
        command.env_remove(HANDOVER_VARIABLE);
    }
    session.memory.arena.header.timer_period_ns.store(timer_period_ns.unwrap_or(0), Relaxed);
    session.memory.arena.header.switches.store(switches, Relaxed);
    session.notes.extend(runtime.iter().flat_map(|runtime| offer_as_tool(runtime, switches, &mut command)));
    set_naming(settings);
    // A static program never tells the service of its file.
    session.notes.extend(settings.use_ompt.then(|| note_on_untraceable_runtime(&program.path)).flatten());
    session.notes.extend(crate::linked_mpi::note(&program.path, switches));
    session.notes.extend(rocm_note(settings));
    if program.gains_privileges() {
        session.notes.push("The program is setuid or has capabilities, so the kernel lets us neither probe nor sample it; trace a copy of its file.".into());
    }
    let start = now();
    let pid = supervisor.launch(&mut command).map_err(|error| program.explain(error))?;
    // From here on, whatever goes wrong with us, the program runs on and decides our exit status.
    let recording = session
        .start(pid, start, rings, false)
        .inspect_err(|error| eprintln!("omnitrace: the program runs untraced: {error:#}"));
    let status = std::thread::scope(|scope| {
        let ender = recording.ok().map(|recording| {
            let ender = recording.ender.clone();
            scope.spawn(|| recording.finish_when_ended());
            ender
        });
        let status = supervisor.wait(pid);
        ender.inspect(|ender| drop(ender.send(Ending::Exited(status.as_ref().ok().copied()))));
        status
    });
    status.context("cannot wait for the program")
}

pub(crate) enum Ending {
    Exited(Option<ExitStatus>),
    /// By `omnitrace-session`, which waits until this is dropped.
    Ordered {
        _waiter: mpsc::Sender<()>,
    },
}

fn joined(first: Option<OsString>, second: &OsStr) -> OsString {
    [first.as_deref().filter(|first| !first.is_empty()), Some(second)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(":".as_ref())
}

/// The value that the command would get.
pub(crate) fn variable(command: &Command, name: &str) -> Option<OsString> {
    command.get_envs().find_map(|(known, value)| value.filter(|_| known == name)).map(Into::into).or(env::var_os(name))
}

fn preload(runtime: &Path, command: &mut Command) -> Result<Service> {
    let service = Service::listen().context("cannot open a socket for the program to reach the recorder")?;
    command.env(handshake::VARIABLE, service.address());
    add_to_preloads(runtime, command);
    Ok(service)
}

pub(crate) fn add_to_preloads(runtime: &Path, command: &mut Command) {
    command.env("LD_PRELOAD", joined(variable(command, "LD_PRELOAD"), runtime.as_os_str()));
    // AddressSanitizer refuses to start behind another library, lest that one replace `malloc`. Ours does not.
    command.env("ASAN_OPTIONS", joined(variable(command, "ASAN_OPTIONS"), "verify_asan_link_order=0".as_ref()));
}

/// Everything that can fail is made before the program starts.
pub(crate) struct Session<'a> {
    settings: &'a Settings,
    name: String,
    folder: OutputFolder,
    seat: Option<Seat>,
    offer: Option<Offer>,
    trace: tempfile::NamedTempFile,
    memory: &'static SharedMemory,
    clock: Clock,
    sampling: Sampling,
    service: Option<Service>,
    source: Option<PlanSource>,
    control: Option<Control>,
    pub notes: Vec<String>,
}

pub(crate) struct Recording<'a> {
    settings: &'a Settings,
    name: String,
    folder: OutputFolder,
    seat: Option<Seat>,
    offer: Option<Offer>,
    trace: PathBuf,
    start: Nanos,
    has_probes: bool,
    has_timers: bool,
    lister: Option<Lister>,
    registry: Arc<Registry>,
    observer: Observer,
    inbox: mpsc::SyncSender<Message>,
    doorbell: Doorbell,
    pump: JoinHandle<Pumped>,
    ender: mpsc::Sender<Ending>,
    pub endings: mpsc::Receiver<Ending>,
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
        let mut notes = sampling.notes.clone();
        if !is_ring && settings.buffer_size_kb != Settings::default().buffer_size_kb {
            notes.push("--trace-buffer-size only limits a ring_buffer; this trace is streamed to disk whole.".into());
        }
        let control = Control::new(settings)?;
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
            notes,
            sampling,
            service,
            source,
            control,
        })
    }

    /// Starts the threads that record the process `pid`, which has been running since `start`.
    pub fn start(mut self, pid: u32, start: Nanos, rings: Result<Rings>, is_attached: bool) -> Result<Recording<'a>> {
        let settings = self.settings;
        let has_timers = self.memory.arena.header.timer_period_ns.load(Relaxed) != 0;
        match &rings {
            Ok(rings) => self.notes.extend_from_slice(&rings.notes),
            Err(failure) => self.notes.extend(self.sampling.explain(failure, has_timers)),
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
            .map(|source| Lister::spawn(Lists::new(settings, &self.folder), source))
            .transpose()?
            .flatten();

        let (file, trace, aside) = self.folder.name_trace(self.trace, settings.use_pid.then_some(pid))?;
        self.notes.extend(aside.map(|aside| format!("An earlier run's files were moved to {}.", aside.display())));
        let mut sinks = Sinks::new(TraceWriter::new(file)?, &trace, settings, self.sampling.category(), start);
        sinks.accept(Event::Origin(job::origin(self.seat.as_ref().map(|seat| seat.rank))));
        self.notes.iter().for_each(|note| sinks.note(note));
        let mut tasks = Tasks::default();
        tasks.introduce_program(pid, &self.name, &mut sinks);
        for tid in is_attached.then(|| omnitrace_sampling::threads_of(pid)).into_iter().flatten().flatten() {
            tasks.introduce(Task { pid, tid }, &mut sinks);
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

impl Recording<'_> {
    fn finish_when_ended(self) {
        match self.endings.recv() {
            Ok(Ending::Exited(status)) => self.finish(status),
            _waiting => self.finish(None),
        }
    }

    /// Completes the files and prints the summary. Without a status, the program is still running.
    pub fn finish(self, status: Option<ExitStatus>) {
        let end = now();
        if self.has_timers {
            let (done, answer) = mpsc::channel();
            let _ = self.inbox.send(Message::Collect(done));
            self.doorbell.ring();
            let _ = answer.recv();
        }
        self.observer.finish();
        let _ = self.inbox.send(Message::Finish { time: end, has_program_ended: status.is_some() });
        self.doorbell.ring();
        let Ok(Pumped { mut sinks, processes, threads, blocks }) = self.pump.join() else {
            return eprintln!("omnitrace: the recorder failed; {} has the run up to that point", self.trace.display());
        };
        if self.has_probes {
            sinks.note(&describe_probes(&self.registry, self.lister.as_ref().map(|lister| &*lister.lists.folder)));
        }
        let written = sinks.finish();

        let has_plan = |path: &Path| self.registry.all().iter().any(|plan| plan.original_path == path);
        let mut results = self.lister.map(|lister| lister.finish(&written.hot_frames, has_plan)).unwrap_or_default();
        if !blocks.is_empty() {
            results.extend(
                coverage::write(blocks, &self.folder)
                    .unwrap_or_else(|error| vec![format!("Error: cannot write the coverage: {error}.")]),
            );
        }
        let (trace, slices) = (self.trace.display(), count(written.slices));
        results.extend(match &written.trace_bytes {
            Ok(size) => self.seat.is_none().then(|| format!("Trace: {trace} ({}, {slices} slices)", bytes(*size))),
            Err(error) => {
                Some(format!("Lost: the end of the trace, as writing failed: {error}. What came before is in {trace}"))
            }
        });
        let (elapsed_ns, profile) = (end.since(self.start), &written.profile);
        let jobs = self.offer.iter().flat_map(Offer::rosters).collect::<Vec<_>>();
        if !jobs.is_empty() {
            let lines = profile.notes.iter().filter(|note| is_loss(note)).chain(&results);
            let around: Vec<_> = lines.map(|line| format!("{line} (around the job)")).collect();
            return job::end_jobs(&jobs, &self.folder, self.settings, &around);
        }
        if let Some(seat) = &self.seat {
            let (job, program, status) = (seat.rank.job, self.name, status.map(ExitStatus::into_raw));
            let outcome = Outcome { job, program, status, elapsed_ns, processes, threads, results };
            return job::end_rank(seat, &outcome, profile, &self.folder, self.settings);
        }
        if written.trace_bytes.is_ok() {
            results.extend(profile_files::write_for_run(&self.trace, &self.folder, &self.name, self.settings));
        }
        let mut file_to_open = self.trace.clone();
        let budget = self.settings.slice_budget.into();
        if written.slices > budget && !self.settings.exact && written.trace_bytes.is_ok() {
            let overview = self.folder.file(OVERVIEW);
            results.push(match write_overview(&self.trace, &overview, budget) {
                Ok(size) => {
                    file_to_open.clone_from(&overview);
                    format!(
                        "That is more than a browser opens with ease, so there is also {} ({})",
                        overview.display(),
                        bytes(size)
                    )
                }
                Err(error) => format!("Error: cannot write {}: {error:#}.", overview.display()),
            });
        }
        let summary = Summary {
            program: &self.name,
            status,
            elapsed_ns,
            ranks: None,
            processes,
            threads,
            profile,
            results: &results,
            file_to_open: &file_to_open,
            trace: &self.trace,
        };
        summary.print(self.settings);
    }
}

fn describe_probes(registry: &Registry, lists: Option<&Path>) -> String {
    let plans = registry.all();
    if plans.is_empty() && lists.is_none() {
        return "Nothing had probes, so no calls were timed; `omnitrace-instrument -- PROGRAM` times them.".into();
    }
    let sum = |figure: fn(&omnitrace_events::plan::Header) -> u32| {
        count(plans.iter().map(|loaded| u64::from(figure(loaded.plan().header))).sum())
    };
    let reasons = lists.map_or("`omnitrace-instrument` listed".into(), |folder| {
        format!("{} has", folder.join("excluded.txt").display())
    });
    format!(
        "Probed: {} functions. Skipped: {} by the selection and {} as unsafe to patch; {reasons} the reasons.",
        sum(|header| header.probed),
        sum(|header| header.unselected),
        sum(|header| header.unsafe_to_probe),
    )
}
