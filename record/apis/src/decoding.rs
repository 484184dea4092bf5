//! Hands each message to its API's decoder.
//!
//! Threads are decoded side by side. OpenMP and stand-ins need only the thread's own [`ThreadDecoder`]. The other APIs
//! have one decoder for each process, in its [`ProcessDecoders`], which a thread holds for a run of messages.

use crate::openmp::{Construct, Names, OpenMpDecoder};
use crate::summary::StandIn;
use crate::{Api, Locator, Sender, ThreadTimeline, Timeline, kokkos, mpi, regions, threads};
use omnitrace_events::message::{Message, Phase};
use omnitrace_events::{Edge, Event, Name, Nanos, Note, NoteKind, Sink, Task, Track};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex, MutexGuard};

/// What the settings say about decoding.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DecoderConfig {
    pub kokkos: kokkos::Naming,
    /// Some of the run's messages are gone, and only their definitions are left.
    #[serde(skip)]
    pub lacks_history: bool,
}

fn boxed<D: Decoder + Default + 'static>(_: &DecoderConfig) -> Box<dyn Decoder> {
    Box::<D>::default()
}

type Constructor = fn(&DecoderConfig) -> Box<dyn Decoder>;

const DECODERS: &[(Api, Constructor)] = &[
    (Api::Note, boxed::<NoteDecoder>),
    (Api::Mpi, |config| Box::new(mpi::MpiDecoder::new(!config.lacks_history))),
    (Api::Regions, boxed::<regions::RegionDecoder>),
    (Api::Kokkos, |config| Box::new(kokkos::KokkosDecoder::new(config.kokkos.clone()))),
    (Api::Threads, boxed::<threads::ThreadDecoder>),
    (Api::Collectives, boxed::<crate::collectives::CollectiveDecoder>),
    (Api::Cuda, boxed::<crate::cuda::CudaDecoder>),
    (Api::Rocm, boxed::<crate::rocm::RocmDecoder>),
];

/// Whether later messages cannot be decoded without this one, as it says what some handle or number stands for.
#[inline]
pub fn is_definition(message: &Message<'_>) -> bool {
    let is = |api: Api| message.api == api as u8;
    is(Api::Mpi) && mpi::MpiMessage::new(message).is_some_and(|call| call.is_definition())
        || is(Api::Cuda) && crate::cuda::is_definition(message)
        || is(Api::Rocm) && crate::rocm::operation::DEFINITIONS.contains(&message.operation)
        || is(Api::Collectives) && message.operation == crate::collectives::MEMBERSHIP
        || is(Api::Kokkos) && message.phase == Phase::Other && message.operation == kokkos::Operation::Section as u16
}

/// One process's use of one API. Each thread's messages come in order, but within a round there is no order between
/// threads.
pub trait Decoder: Send {
    /// Comes before a round in which the thread has messages.
    fn expect_thread(&mut self, _tid: u32) {}

    /// `None` if the message makes no sense.
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()>;

    /// Ends a round. By now, whatever any thread sent before one of its messages has been decoded. It is called twice
    /// when the process has ended.
    fn settle(&mut self, _timeline: &mut Timeline) {}

    /// The process has ended, and all is settled.
    fn finish(&mut self, _timeline: &mut Timeline) {}

    /// The thread has ended, and its last round is settled.
    fn end_thread(&mut self, _tid: u32, _timeline: &mut Timeline) {}
}

#[derive(Default)]
struct NoteDecoder;

impl Decoder for NoteDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        timeline.note(Note::new(NoteKind::from_code(message.operation)?, String::from_utf8_lossy(message.payload)));
        Some(())
    }
}

pub struct ProcessDecoders {
    config: Arc<DecoderConfig>,
    /// By [`Api`].
    decoders: [Option<Box<dyn Decoder>>; Api::COUNT],
    openmp_names: Names,
    timeline: Timeline,
}

impl ProcessDecoders {
    /// No two processes may have flows near each other's `first_flow`, whatever their hosts.
    pub fn new(pid: u32, first_flow: u64, config: Arc<DecoderConfig>, locator: Locator) -> Self {
        let sender = Sender { task: Task::main_thread(pid), origin: pid };
        let timeline = Timeline::new(ThreadTimeline::new(sender, first_flow), locator);
        Self { config, decoders: Default::default(), openmp_names: Names::default(), timeline }
    }

    #[inline(always)]
    fn decoder(&mut self, api: u8) -> Option<(&mut dyn Decoder, &mut Timeline)> {
        let decoder = self.decoders.get_mut(usize::from(api))?;
        if decoder.is_none() {
            std::hint::cold_path();
            *decoder = DECODERS.iter().find(|(known, _)| *known as u8 == api).map(|(_, new)| new(&self.config));
        }
        Some((decoder.as_deref_mut()?, &mut self.timeline))
    }

    /// Comes before a round in which the thread has messages of the APIs with these bits.
    pub fn expect_thread(&mut self, tid: u32, apis: u32) {
        for api in (0..Api::COUNT as u8).filter(|api| apis >> api & 1 != 0) {
            self.decoder(api).into_iter().for_each(|(decoder, _)| decoder.expect_thread(tid));
        }
    }

    /// Returns what [`Names::of`] does.
    pub(crate) fn name_construct(
        &mut self,
        sender: Sender,
        construct: Construct,
        site: u64,
        around: Option<Name>,
    ) -> ((Name, Option<Name>), bool) {
        self.timeline.thread.sender = sender;
        self.openmp_names.of(construct, site, around, &mut self.timeline)
    }

    fn for_each(&mut self, mut visit: impl FnMut(&mut dyn Decoder, &mut Timeline)) {
        self.decoders.iter_mut().flatten().for_each(|decoder| visit(&mut **decoder, &mut self.timeline));
    }

    /// Ends the round that reaches up to `time`.
    pub fn settle(&mut self, time: Nanos, sink: &mut dyn Sink) {
        self.timeline.thread.time = time;
        self.for_each(|decoder, timeline| decoder.settle(timeline));
        self.timeline.send_rest(sink);
    }

    /// All its threads have ended.
    pub fn finish(&mut self, time: Nanos, sink: &mut dyn Sink) {
        self.settle(time, sink);
        self.for_each(|decoder, timeline| {
            decoder.settle(timeline);
            decoder.finish(timeline);
        });
        self.timeline.lanes.end_ranges(time);
        self.timeline.send_rest(sink);
    }
}

/// A process's decoders, which are locked when they are first needed.
pub struct ProcessAccess<'a> {
    process: &'a Mutex<ProcessDecoders>,
    guard: Option<MutexGuard<'a, ProcessDecoders>>,
}

impl<'a> ProcessAccess<'a> {
    pub fn new(process: &'a Mutex<ProcessDecoders>) -> Self {
        Self { process, guard: None }
    }

    #[inline]
    pub(crate) fn get(&mut self) -> &mut ProcessDecoders {
        self.guard.get_or_insert_with(|| self.process.lock().unwrap())
    }

    /// Lets other threads have them.
    #[inline]
    pub fn release(&mut self) {
        self.guard = None;
    }
}

pub struct ThreadDecoder {
    pub timeline: Box<ThreadTimeline>,
    openmp: OpenMpDecoder,
    /// Only MPI holds edges back.
    has_used_mpi: bool,
}

impl ThreadDecoder {
    pub fn new(sender: Sender, process: &ProcessDecoders) -> Self {
        let timeline = Box::new(ThreadTimeline::new(sender, process.timeline.thread.first_flow));
        Self { timeline, openmp: OpenMpDecoder::default(), has_used_mpi: false }
    }

    /// The caller has to carry out the timeline's [`ThreadTimeline::steps`]. Their details are numbered as if each step
    /// made one edge, from `next_edge` on. `None` for a message that makes no sense.
    #[inline(always)]
    pub fn decode(&mut self, message: &Message<'_>, next_edge: usize, process: &mut ProcessAccess<'_>) -> Option<()> {
        self.timeline.start_message(message, next_edge);
        if message.api == Api::OpenMp as u8 {
            let outcome = self.openmp.decode(message, &mut self.timeline, process);
            process.release();
            return outcome;
        } else if message.api == Api::Omitted as u8 {
            return self.decode_stand_in(message.phase, message.operation, message.payload, process);
        }
        self.has_used_mpi |= message.api == Api::Mpi as u8;
        let (decoder, timeline) = process.get().decoder(message.api)?;
        std::mem::swap(&mut timeline.thread, &mut self.timeline);
        let outcome = decoder.decode(*message, timeline);
        std::mem::swap(&mut timeline.thread, &mut self.timeline);
        outcome
    }

    #[inline(never)]
    fn decode_stand_in(
        &mut self,
        phase: Phase,
        operation: u16,
        payload: &[u8],
        process: &mut ProcessAccess<'_>,
    ) -> Option<()> {
        if phase != Phase::Begin {
            (operation == Api::OpenMp as u16).then(|| self.openmp.leave());
            self.timeline.end(None);
            return Some(());
        }
        let StandIn { key, mut calls } = postcard::from_bytes(payload).ok()?;
        let (name, is_resumed) = match key.api {
            api if api == Api::OpenMp as u8 => {
                self.openmp.enter_omitted(key.operation, key.site, &self.timeline, process)?
            }
            api if api == Api::Mpi as u8 => (mpi::name(key.operation)?, false),
            _ => (threads::name(key.operation)?, false),
        };
        calls.calls = if is_resumed { 0 } else { calls.calls };
        calls.add_to(&mut self.timeline.begin(name));
        Some(())
    }

    /// Passes on the edges of the thread's calls with their details, as soon as the facts that were promised for them
    /// are known, and those of its regions.
    pub fn send(&mut self, edges: &[Edge], process: &mut ProcessAccess<'_>, sink: &mut dyn Sink) {
        let ThreadTimeline { sender: Sender { task, .. }, details, regions, .. } = &mut *self.timeline;
        let is_held = self.has_used_mpi && process.get().timeline.promises.hold(task.tid, edges, details);
        process.release();
        if !is_held && !edges.is_empty() {
            sink.accept(Event::Slices { track: Track::Calls(*task), edges, details });
        }
        details.clear();
        regions.send(*task, sink);
    }

    /// All the thread's edges have been sent.
    pub fn finish(&mut self, time: Nanos, process: &mut ProcessDecoders, sink: &mut dyn Sink) {
        let task = self.timeline.sender.task;
        process.for_each(|decoder, timeline| decoder.end_thread(task.tid, timeline));
        process.timeline.promises.end_thread(task, sink);
        self.timeline.regions.end_all(time);
        self.timeline.regions.send(task, sink);
    }
}
