//! Hands each message to its process's decoder for that API.

use crate::{Api, LateEnd, Locator, Timeline, kokkos, openmp, regions, threads};
use bytemuck::Pod;
use omnitrace_events::message::{Head, Phase};
use omnitrace_events::{Detail, Edge, Event, Nanos, Note, NoteKind, Sink, Task, Track};
use rustc_hash::FxHashMap;

type Constructor = fn() -> Box<dyn Decoder>;

fn boxed<D: Decoder + Default + 'static>() -> Box<dyn Decoder> {
    Box::<D>::default()
}

const DECODERS: &[(Api, Constructor)] = &[
    (Api::Note, boxed::<NoteDecoder>),
    (Api::Mpi, boxed::<crate::mpi::MpiDecoder>),
    (Api::Regions, boxed::<regions::RegionDecoder>),
    (Api::OpenMp, boxed::<openmp::OpenMpDecoder>),
    (Api::Kokkos, boxed::<kokkos::KokkosDecoder>),
    (Api::Threads, boxed::<threads::ThreadDecoder>),
    (Api::Collectives, boxed::<crate::collectives::CollectiveDecoder>),
    (Api::Cuda, boxed::<crate::cuda::CudaDecoder>),
    (Api::Rocm, boxed::<crate::rocm::RocmDecoder>),
];

/// The program can write over its buffers, so none of this can be trusted.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub phase: Phase,
    pub operation: u16,
    /// It has 48 bits, which is enough for an address.
    pub value: u64,
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// The start of the payload as a `T`, and what follows it.
    pub fn split<T: Pod>(&self) -> Option<(T, &'a [u8])> {
        let (start, rest) = self.payload.split_at_checked(size_of::<T>())?;
        Some((bytemuck::pod_read_unaligned(start), rest))
    }

    pub fn read<T: Pod>(&self) -> Option<T> {
        Some(self.split()?.0)
    }
}

/// One process's use of one API. Each thread's messages come in order, but there is no order between threads.
pub trait Decoder: Send {
    /// `None` if the message makes no sense.
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()>;

    /// Ends a round of reading. By now, whatever any thread sent before a message of the previous round has been
    /// decoded. It is called twice when the process has ended.
    fn settle(&mut self, _timeline: &mut Timeline) {}

    /// Whether [`Self::end_late`] needs the other threads' messages to have been decoded.
    fn awaits_others(&self, _tid: u32) -> bool {
        false
    }

    /// The last chance for [`Timeline::end_late`] on a thread that is gone.
    fn end_late(&mut self, _tid: u32, _timeline: &mut Timeline) {}

    /// The process has ended, and all is settled.
    fn finish(&mut self, _timeline: &mut Timeline) {}

    /// The last chance to keep the thread's promises. If it has any, what the other threads sent before its end has
    /// been decoded.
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

struct Process {
    /// By [`Api`].
    decoders: [Option<Box<dyn Decoder>>; DECODERS.len()],
    timeline: Timeline,
}

impl Process {
    fn settle(&mut self) {
        self.decoders.iter_mut().flatten().for_each(|decoder| decoder.settle(&mut self.timeline));
    }
}

/// Who sent a message.
#[derive(Clone, Copy)]
pub struct Sender {
    pub task: Task,
    /// See [`omnitrace_events::arena::Label::origin`].
    pub origin: u32,
}

pub struct Decoders {
    processes: FxHashMap<u32, Process>,
    locator: Locator,
    /// For the caller to carry out, after [`Self::settle`] and [`Self::part_with`].
    pub late_ends: Vec<LateEnd>,
}

impl Decoders {
    pub fn new(locator: Locator) -> Self {
        Self { processes: FxHashMap::default(), locator, late_ends: Vec::new() }
    }

    /// The caller has to carry out the timeline's [`Timeline::steps`], and to call [`Self::send_regions`] before it
    /// turns to another thread. `None` for a message that makes no sense.
    pub fn decode(&mut self, sender: Sender, time: Nanos, head: Head, value: u64, payload: &[u8]) -> Option<&Timeline> {
        let Process { decoders, timeline } = self.processes.entry(sender.task.pid).or_insert_with(|| Process {
            decoders: Default::default(),
            timeline: Timeline::new(sender, self.locator.clone()),
        });
        let decoder = decoders.get_mut(usize::from(head.api))?;
        if decoder.is_none() {
            *decoder = DECODERS.iter().find(|(api, _)| *api as u8 == head.api).map(|(_, new)| new());
        }
        timeline.start_message(sender, time);
        let message = Message { phase: head.phase, operation: head.operation, value, payload };
        decoder.as_mut()?.decode(message, timeline)?;
        Some(timeline)
    }

    /// Those that [`Self::send_regions`] would send.
    pub fn region_edges(&mut self, task: Task) -> &[Edge] {
        self.processes.get_mut(&task.pid).map_or(&[], |process| process.timeline.regions.edges())
    }

    /// Passes on the edges of a thread's calls, as soon as the facts that were promised for them are known.
    pub fn send_calls(&mut self, task: Task, edges: &[Edge], details: &[Detail], sink: &mut dyn Sink) {
        if !self.processes.get_mut(&task.pid).is_some_and(|it| it.timeline.promises.hold(task.tid, edges, details)) {
            sink.accept(Event::Slices { track: Track::Calls(task), edges, details });
        }
    }

    pub fn has_promises(&self, task: Task) -> bool {
        self.processes.get(&task.pid).is_some_and(|process| process.timeline.promises.are_open(task.tid))
    }

    pub fn send_regions(&mut self, task: Task, sink: &mut dyn Sink) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.timeline.regions.send(task, sink);
        }
    }

    pub fn awaits_others(&self, task: Task) -> bool {
        let decoders = self.processes.get(&task.pid).into_iter().flat_map(|process| &process.decoders);
        decoders.flatten().any(|decoder| decoder.awaits_others(task.tid))
    }

    /// Comes before the thread's open calls are ended.
    pub fn part_with(&mut self, task: Task) {
        if let Some(Process { decoders, timeline }) = self.processes.get_mut(&task.pid) {
            decoders.iter_mut().flatten().for_each(|decoder| decoder.end_late(task.tid, timeline));
            self.late_ends.append(&mut timeline.late_ends);
        }
    }

    pub fn end_thread(&mut self, task: Task, time: Nanos, sink: &mut dyn Sink) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            for decoder in process.decoders.iter_mut().flatten() {
                decoder.end_thread(task.tid, &mut process.timeline);
            }
            process.timeline.promises.end_thread(task, sink);
            process.timeline.regions.end_all(task.tid, time);
            process.timeline.regions.send(task, sink);
        }
    }

    /// Every thread's records have been read once more.
    pub fn settle(&mut self, sink: &mut dyn Sink) {
        for process in self.processes.values_mut() {
            process.settle();
            self.late_ends.append(&mut process.timeline.late_ends);
            process.timeline.send_rest(sink);
        }
    }

    pub fn end_process(&mut self, pid: u32, time: Nanos, sink: &mut dyn Sink) {
        if let Some(mut process) = self.processes.remove(&pid) {
            process.settle();
            process.settle();
            process.decoders.iter_mut().flatten().for_each(|decoder| decoder.finish(&mut process.timeline));
            process.timeline.lanes.end_ranges(time);
            process.timeline.send_rest(sink);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omnitrace_events::{Event, Track, Turn};

    /// Small numbers get furthest into a decoder, so most of the garbage is made of them.
    #[test]
    fn whatever_is_sent_the_tracks_nest_and_are_in_order() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..20 {
            let mut decoders = Decoders::new(std::sync::Arc::new(|_, _| None));
            let mut tracks = FxHashMap::<Track, (Nanos, usize)>::default();
            let mut check = |event: Event<'_>| {
                let Event::Slices { track, edges, details } = event else { return };
                assert!(details.is_sorted_by_key(|detail| detail.edge));
                assert!(details.iter().all(|detail| (detail.edge as usize) < edges.len()));
                let (time, depth) = tracks.entry(track).or_default();
                for edge in edges {
                    assert!(std::mem::replace(time, edge.time) <= edge.time);
                    *depth = depth.checked_add_signed(if edge.turn == Turn::Begin { 1 } else { -1 }).unwrap();
                }
            };
            let api = random.u8(..DECODERS.len() as u8);
            for time in (1..20_000).map(Nanos) {
                let mut number = || random.u64(..) >> [0, 48, 56, 61, 62, 63][random.usize(..6)];
                let (operation, value, phase, words) = (number() as u16, number() % (1 << 48), number(), number() % 40);
                let payload: Vec<_> = (0..words).flat_map(|_| (number() as u32).to_le_bytes()).collect();
                let phase = [Phase::Begin, Phase::End, Phase::Other][phase as usize % 3];
                let sender = Sender { task: Task { pid: 1, tid: 1 + random.u32(..2) }, origin: 1 };
                decoders.decode(sender, time, Head { api, phase, operation, has_payload: words > 0 }, value, &payload);
                decoders.send_regions(sender.task, &mut check);
                if time.0 % 100 == 0 {
                    decoders.settle(&mut check);
                }
            }
            decoders.end_process(1, Nanos(20_000), &mut check);
        }
    }
}
