//! Reads one of our traces back into the events that it was written from, in bounded memory.

use crate::blocks::{Inflater, MOST_HELPERS, OuterPackets, Skip, damaged};
use crate::event_fields::FactDecoder;
use crate::lane_reader::{BATCH_EDGES, LaneReader};
use crate::ledger::{LedgerDecoder, introduce_tasks};
use crate::meanings::Meanings;
use crate::messages::*;
use crate::sample_packets::SampleDecoder;
use crate::slice_packets::unwrap;
use crate::wire::take_field;
use anyhow::Result;
use omnitrace_events::{Batch, Event, Facts, Name, Nanos, Owner, Reading, Sample, Sink, Task, Track};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{Read, Seek};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only origins, totals, traffic, throttling, notes and, from format 2 on, the introductions of processes and threads.
    /// The timeline is skipped unread.
    Profile,
    /// The same, and the machine's counters if it is a rank's file: all that a merge does not copy.
    ProfileAndMachine,
    /// All but the totals and the traffic.
    Timeline,
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The recorder was killed, the disk filled up, or the run is still going. Open slices were ended as unfinished.
    CutOff,
}

trait Source: Read + Seek {}

impl<T: Read + Seek> Source for T {}

/// After an error too, the slices that `sink` has got have all ended.
pub fn read(mut file: impl Read + Seek, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
    read_from(&mut file, scope, MOST_HELPERS, sink)
}

/// For a caller that keeps the cores busy with several files.
pub fn read_on_one_thread(mut file: impl Read + Seek, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
    read_from(&mut file, scope, 0, sink)
}

fn read_from(file: &mut dyn Source, scope: Scope, most_helpers: usize, sink: &mut dyn Sink) -> Result<Ending> {
    let skip = match scope {
        Scope::Profile => Skip::AllBlocks,
        Scope::ProfileAndMachine => Skip::CopyableBlocks,
        Scope::Timeline | Scope::Everything => Skip::Nothing,
    };
    let packets = OuterPackets::open(file, skip)?;
    let meanings = Meanings::of_format(packets.version);
    let mut reader = Reader { sink, scope, meanings, state: State::default(), batch: Batch::default(), batch_of: 0 };
    let outcome = packets.inflate_each(most_helpers, |packet, block| {
        match block {
            Some(block) => reader.block(block),
            None => reader.outer_packet(&*packet.ours()?),
        }
        .ok_or_else(|| damaged(packet.offset))?;
        Ok(!reader.state.is_whole)
    });
    let ending = reader.finish();
    outcome.map(|()| ending)
}

/// When it begins, if it is on the timeline and no mere note.
pub(crate) fn event_time(event: Event<'_>) -> Option<Nanos> {
    match event {
        Event::Slices { edges, .. } => edges.first().map(|edge| edge.time),
        Event::Sample(sample) => Some(sample.time),
        Event::Reading(reading) => Some(reading.time),
        _ => None,
    }
}

/// That of the earliest slice, sample or reading. Before format 3, it takes a reading of the whole timeline.
/// What is wrong with the file is left for [`read`] to say.
pub fn first_time(mut file: impl Read + Seek) -> Option<Nanos> {
    let mut packets = OuterPackets::open(&mut file as &mut dyn Source, Skip::AllBlocks).ok()?;
    let stored = std::iter::from_fn(|| packets.next().ok()??.ours().ok()).filter_map(|ours| ours.first_time);
    let mut first = stored.min().map(Nanos);
    if first.is_none() {
        let _ = read(file, Scope::Timeline, &mut |event: Event<'_>| {
            first = first.into_iter().chain(event_time(event)).min();
        });
    }
    first
}

#[derive(Default)]
struct State {
    lanes: FxHashMap<u32, LaneReader>,
    /// A thread's sequences, oldest first: its id can be used again before the old slices have been read.
    sequences: FxHashMap<Track, Vec<u32>>,
    process_tracks: FxHashMap<u64, u32>,
    counters: FxHashMap<u64, Reading>,
    /// The live threads by process and number, which is how a counter of an old format names its thread.
    numbered_threads: FxHashMap<(u32, u32), Task>,
    thread_numbers: FxHashMap<Task, u32>,
    samples: SampleDecoder,
    ledger: LedgerDecoder,
    ledger_inflater: Inflater,
    is_whole: bool,
}

/// Its methods return `None` for a packet that makes no sense.
struct Reader<'a> {
    sink: &'a mut dyn Sink,
    scope: Scope,
    meanings: Meanings,
    state: State,
    batch: Batch,
    /// Its sequence.
    batch_of: u32,
}

pub(crate) fn task(thread: &ThreadDescriptor) -> Task {
    Task { pid: thread.pid, tid: thread.tid }
}

/// The track whose sequence starts with this packet.
fn opened_track(ours: &Ours, meanings: Meanings) -> Option<Track> {
    let of_thread = |thread: &Option<ThreadDescriptor>, track: fn(Task) -> Track| thread.as_ref().map(task).map(track);
    let lane = ours.lane.as_ref().map(|lane| Track::Lane { pid: lane.pid, name: meanings.lane(lane), row: lane.row });
    lane.or(of_thread(&ours.calls_of, Track::Calls))
        .or(of_thread(&ours.samples_of, Track::Samples))
        .or(of_thread(&ours.regions_of, Track::Regions))
}

impl Reader<'_> {
    fn has_tasks_from_ledgers(&self) -> bool {
        matches!(self.scope, Scope::Profile | Scope::ProfileAndMachine)
    }

    fn outer_packet(&mut self, ours: &Ours) -> Option<()> {
        if let Some(origin) = &ours.origin {
            self.sink.accept(Event::Origin(origin.into()));
        } else if !ours.ledger.is_empty() {
            let plain = self.state.ledger_inflater.inflate(&ours.ledger)?;
            let ledger = match self.scope {
                Scope::Timeline => LedgerRemarks::decode(plain).ok()?.into(),
                _ => Ledger::decode(plain).ok()?,
            };
            if self.has_tasks_from_ledgers() {
                introduce_tasks(&ledger, self.sink);
            }
            if ours.is_first_ledger {
                self.state.ledger = LedgerDecoder::default();
            }
            self.state.ledger.replay(&ledger, self.meanings, self.sink)?;
            self.state.is_whole = ledger.is_last;
        }
        Some(())
    }

    fn block(&mut self, mut packets: &[u8]) -> Option<()> {
        while !packets.is_empty() {
            let packet = take_field(&mut packets, PACKET_FIELD)?;
            let Some((sequence, event, delta)) = unwrap(packet) else {
                self.general_packet(Packet::decode(packet).ok()?)?;
                continue;
            };
            self.track_event(sequence, event, delta, &mut packets)?;
        }
        self.send_edges();
        Some(())
    }

    /// It also takes the plain packets that `rest` starts with, if they are of the same sequence.
    #[inline]
    fn track_event(&mut self, sequence: u32, event: &[u8], timestamp: u64, rest: &mut &[u8]) -> Option<()> {
        if sequence != self.batch_of || self.batch.edges.len() >= BATCH_EDGES {
            self.send_edges();
            self.batch_of = sequence;
        }
        let Some(lane) = self.state.lanes.get_mut(&sequence) else {
            return self.general_event(Nanos(timestamp), event);
        };
        lane.read_event(event, timestamp, &mut self.batch)?;
        lane.read_plain(rest, &mut self.batch.edges);
        Some(())
    }

    fn send_edges(&mut self) {
        if let Some(lane) = self.state.lanes.get(&self.batch_of) {
            self.batch.send(lane.track, self.sink);
        }
    }

    fn general_packet(&mut self, packet: Packet) -> Option<()> {
        let (time, ours) = (Nanos(packet.timestamp.unwrap_or(0)), packet.ours.unwrap_or_default());
        if let Some(event) = packet.track_event {
            return self.track_event(packet.sequence, &event, time.0, &mut &[][..]);
        }
        let process_tree = packet.process_tree.filter(|_| !self.has_tasks_from_ledgers());
        self.send_edges();
        let state = &mut self.state;
        if let Some(track) = opened_track(&ours, self.meanings) {
            let time = Nanos(packet.clock_snapshot?.clocks.first()?.timestamp);
            state.lanes.insert(packet.sequence, LaneReader::new(track, packet.sequence, time, self.meanings));
            state.sequences.entry(track).or_default().push(packet.sequence);
        }
        if let Some(interned) = packet.interned {
            state.samples.learn(&interned)?;
            if let Some(lane) = state.lanes.get_mut(&packet.sequence) {
                lane.learn(*interned);
            }
        }
        if let Some(PerfSample { cpu, pid, tid, stack_id, weight_ns, unwind_error, .. }) = packet.perf_sample {
            self.sink.accept(Event::Sample(Sample {
                task: Task { pid, tid },
                time,
                weight_ns,
                cpu,
                is_inferred: unwind_error != 0,
                stack: state.samples.stack(stack_id)?,
            }));
        }
        for Process { pid, parent, words } in process_tree.iter().flat_map(|tree| &tree.processes) {
            let name = words.first().map_or("", String::as_str);
            self.sink.accept(Event::Process { pid: *pid, parent: *parent, name });
        }
        if let Some(track) = packet.track {
            self.track_descriptor(&track, &ours);
        }
        if let Some(thread) = ours.thread_end {
            if let Some(number) = self.state.thread_numbers.remove(&task(&thread)) {
                self.state.numbered_threads.remove(&(thread.pid, number));
            }
            for track in Track::of_thread(task(&thread)) {
                self.end_oldest_lane(track);
            }
            self.sink.accept(Event::ThreadEnd(task(&thread)));
        }
        if let Some(process) = ours.process_end {
            let lanes = self.state.sequences.keys().copied().filter(|track| track.is_lane_of(process.pid));
            lanes.collect::<Vec<_>>().into_iter().for_each(|track| self.end_oldest_lane(track));
            self.sink.accept(Event::ProcessEnd(process.pid));
        }
        Some(())
    }

    fn track_descriptor(&mut self, track: &TrackDescriptor, ours: &Ours) {
        let state = &mut self.state;
        state.process_tracks.extend(track.process.as_ref().map(|process| (track.uuid, process.pid)));
        if let Some(thread) = &track.thread {
            let (task, number) = (task(thread), ours.thread_number);
            state.numbered_threads.insert((task.pid, number), task);
            state.thread_numbers.insert(task, number);
            self.sink.accept(Event::Thread { task, number, name: &thread.name });
        }
        if let Some(counter) = &track.counter {
            let pid = state.process_tracks.get(&track.parent).copied();
            let (role, thread) =
                self.meanings.counter(track, ours, |number| state.numbered_threads.get(&(pid?, number)).copied());
            let owner = thread.map(Owner::Thread).or(pid.map(Owner::Process)).unwrap_or(Owner::Machine);
            let name = Name::with_role(&counter.category, &track.name, role);
            let unit = Name::new("unit", &counter.unit).text();
            state.counters.insert(track.uuid, Reading { owner, name, unit, time: Nanos(0), value: 0.0 });
        }
    }

    /// Instants only repeat what the ledger and the slices say, and so do legacy events.
    #[inline(never)]
    fn general_event(&mut self, time: Nanos, event: &[u8]) -> Option<()> {
        let event = FactDecoder::default().decode(event, &mut Facts::about(0, &mut Vec::new()))?;
        if event.kind == COUNTER {
            let (value, counter) = (event.counter_value?, *self.state.counters.get(&event.track)?);
            self.sink.accept(Event::Reading(Reading { time, value, ..counter }));
        }
        (!matches!(event.kind, SLICE_BEGIN | SLICE_END)).then_some(())
    }

    fn end_oldest_lane(&mut self, track: Track) {
        let Some(mut sequences) = self.state.sequences.remove(&track) else { return };
        let lane = self.state.lanes.remove(&sequences.remove(0));
        if !sequences.is_empty() {
            self.state.sequences.insert(track, sequences);
        }
        self.batch.edges.extend(lane.into_iter().flat_map(LaneReader::finish));
        self.batch.send(track, self.sink);
    }

    fn finish(mut self) -> Ending {
        self.send_edges();
        let mut tracks: Vec<_> = self.state.lanes.values().map(|lane| lane.track).collect();
        tracks.sort_unstable();
        tracks.into_iter().for_each(|track| self.end_oldest_lane(track));
        if !self.state.is_whole {
            return Ending::CutOff;
        }
        self.sink.accept(Event::End);
        Ending::Whole
    }
}
