//! The sink that writes a trace.

use crate::file::{Block, FileThread, wrap_ours};
use crate::lane_writer::{LaneWriter, Workspace};
use crate::ledger::LedgerEncoder;
use crate::messages::*;
use crate::packets::{GENERAL_SEQUENCE, Packets};
use crate::reader::event_time;
use crate::sample_packets::SampleEncoder;
use crate::slice_packets::Sequence;
use crate::track_name;
use omnitrace_events::gpu::Queue;
use omnitrace_events::{Detail, Edge, Event, Name, Nanos, Origin, Owner, Reading, Sample, Sink, Task, Track, category};
use prost::Message;
use rustc_hash::FxHashMap;
use std::io;
use std::time::Duration;

const MOST_WAITING_BYTES: usize = 32 << 20;
/// A ledger is in memory whole while it is written or read.
const TOTALS_PER_LEDGER: usize = 1 << 14;

#[derive(Default)]
struct ProcessTracks {
    uuid: u64,
    counters: FxHashMap<(Owner, Name), u64>,
    /// Perfetto takes a change of parent for a new process, so this waits for the parent to be known, and then stays.
    parent: Option<u32>,
    unwritten: Option<Process>,
}

impl ProcessTracks {
    /// A name in the descriptor would be final, but a process is renamed by every `exec`.
    fn write_name(&mut self, packets: &mut Packets) {
        if let Some(process) = self.unwritten.take() {
            self.parent = Some(process.parent);
            packets.add(Packet { process_tree: Some(ProcessTree { processes: vec![process] }), ..Default::default() });
        }
    }
}

#[derive(Clone, Copy)]
struct ThreadTrack {
    uuid: u64,
    number: u32,
}

pub struct TraceWriter {
    packets: Packets,
    processes: FxHashMap<Option<u32>, ProcessTracks>,
    threads: FxHashMap<Task, ThreadTrack>,
    lanes: FxHashMap<Track, LaneWriter>,
    workspace: Workspace,
    last_sequence: u32,
    notes_track: Option<u64>,
    samples: SampleEncoder,
    ledger: LedgerEncoder,
    slice_count: u64,
    first_time: Nanos,
    /// What the file says of it.
    written_first_time: Nanos,
    /// Of the latest process, if they are to be shown in the order in which they came.
    last_place: Option<u32>,
}

fn descriptor(task: Task, name: &str) -> Option<ThreadDescriptor> {
    Some(ThreadDescriptor { pid: task.pid, tid: task.tid, name: name.to_owned() })
}

impl TraceWriter {
    pub fn new(file: impl io::Write + Send + 'static) -> io::Result<Self> {
        Ok(Self {
            packets: Packets::new(FileThread::spawn(file)?),
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            lanes: FxHashMap::default(),
            workspace: Workspace::default(),
            last_sequence: GENERAL_SEQUENCE,
            notes_track: None,
            samples: SampleEncoder::default(),
            ledger: LedgerEncoder::default(),
            slice_count: 0,
            first_time: Nanos(u64::MAX),
            written_first_time: Nanos(u64::MAX),
            last_place: None,
        })
    }

    /// Has the UI show the processes in the order in which they come, and not the busiest first.
    pub fn order_processes(&mut self) {
        let root = TrackDescriptor { uuid: 0, orders_processes: true, ..Default::default() };
        self.packets.add(Packet { track: Some(root.into()), ..Default::default() });
        self.last_place = Some(0);
    }

    /// How much the file system has yet to take.
    pub fn waiting_bytes(&self) -> usize {
        self.packets.file.waiting_bytes()
    }

    /// For a source that can be read faster than a slow file system takes the result.
    pub fn wait_for_room(&self) {
        while self.waiting_bytes() > MOST_WAITING_BYTES {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn written_bytes(&self) -> u64 {
        self.packets.file.written_bytes()
    }

    pub fn slice_count(&self) -> u64 {
        self.slice_count
    }

    /// Waits for the file to be written, and returns its size.
    pub fn finish(mut self) -> io::Result<u64> {
        self.flush();
        self.packets.file.finish()
    }

    fn flush(&mut self) {
        self.samples
            .take_symbols()
            .for_each(|symbols| self.packets.add(Packet { symbols: Some(symbols), ..Default::default() }));
        self.processes.values_mut().for_each(|process| process.write_name(&mut self.packets));
        self.packets.send_all();
        if std::mem::replace(&mut self.written_first_time, self.first_time) != self.first_time {
            let ours = Ours { first_time: Some(self.first_time.0), ..Default::default() };
            self.packets.file.send(Block::Ready(wrap_ours(ours)));
        }
        let ledger = std::mem::take(&mut self.ledger.pending);
        if ledger != Ledger::default() {
            self.packets.file.send(Block::Ledger(ledger.encode_to_vec()));
        }
    }

    fn origin(&mut self, origin: Origin) {
        self.flush();
        self.packets.file.send(Block::Ready(wrap_ours(Ours { origin: Some(origin.into()), ..Default::default() })));
    }

    fn process_tracks(&mut self, pid: Option<u32>) -> &mut ProcessTracks {
        self.processes.entry(pid).or_insert_with(|| {
            let process = pid.map(|pid| ProcessDescriptor { pid });
            // The machine's counters go in a group, lest those of a hundred CPUs push the program off the screen.
            let name = if pid.is_some() { String::new() } else { "Machine".to_owned() };
            self.last_place = self.last_place.map(|last| last + 1);
            let place = pid.and(self.last_place).unwrap_or(0);
            ProcessTracks {
                uuid: self.packets.add_track(TrackDescriptor { process, name, place, ..Default::default() }),
                ..Default::default()
            }
        })
    }

    fn process(&mut self, pid: u32, parent: u32, name: &str) {
        let tracks = self.process_tracks(Some(pid));
        let words = [name.to_owned()].into_iter().chain(name.contains(' ').then(String::new)).collect();
        tracks.unwritten = Some(Process { pid, parent: tracks.parent.unwrap_or(parent), words });
    }

    fn thread(&mut self, task: Task, number: u32, name: &str) {
        let packets = &mut self.packets;
        let known = self.threads.entry(task).or_insert_with(|| ThreadTrack { uuid: packets.new_uuid(), number });
        let track = TrackDescriptor { uuid: known.uuid, thread: descriptor(task, name), ..Default::default() };
        let ours = Ours { thread_number: number, ..Default::default() };
        packets.add(Packet { track: Some(track.into()), ours: Some(ours.into()), ..Default::default() });
    }

    fn thread_track(&mut self, task: Task) -> ThreadTrack {
        if !self.threads.contains_key(&task) {
            self.thread(task, 0, "");
        }
        self.threads[&task]
    }

    /// A track's name, the track that it hangs under unless it is the thread's own, and how the reader knows it.
    fn describe(&mut self, track: Track, first: Name) -> (String, Option<u64>, Ours) {
        let (task, mut ours) = (track.task(), Ours::default());
        let (number, parent) = match track {
            Track::Calls(_) => {
                ours.calls_of = descriptor(task, "");
                (self.thread_track(task).number, None)
            }
            Track::Regions(_) => {
                ours.regions_of = descriptor(task, "");
                let ThreadTrack { uuid, number } = self.thread_track(task);
                (number, Some(uuid))
            }
            Track::Samples(_) => {
                ours.samples_of = descriptor(task, "");
                // Under the thread, the UI would put it ahead of the calls.
                (self.thread_track(task).number, Some(self.process_tracks(Some(task.pid)).uuid))
            }
            Track::Lane { pid, name, row } => {
                let queue = Queue::of_lane(name).map(Into::into);
                ours.lane = Some(LaneDescriptor { pid, name: name.text().to_owned(), row, queue });
                (0, Some(self.process_tracks(Some(pid)).uuid))
            }
        };
        (track_name(track, number, Some(first)), parent, ours)
    }

    fn open_lane(&mut self, track: Track, Edge { time, name: first, .. }: Edge) {
        let (name, parent, ours) = self.describe(track, first);
        let uuid = match parent {
            Some(parent) => {
                // The further arrows of a graph's launch cannot end on a track that may be merged.
                let merging = if first.role().is_on_gpu() { NEVER_MERGED } else { 0 };
                self.packets.add_track(TrackDescriptor { name: name.clone(), parent, merging, ..Default::default() })
            }
            None => self.thread_track(track.task()).uuid,
        };
        self.last_sequence += 1;
        let clock = |id| Clock { id, timestamp: time.0, is_incremental: id == DELTA_CLOCK };
        self.packets.add(Packet {
            sequence: self.last_sequence,
            sequence_flags: STATE_CLEARED,
            clock_snapshot: Some(ClockSnapshot { clocks: vec![clock(BOOTTIME_CLOCK), clock(DELTA_CLOCK)] }),
            defaults: Some(Defaults { clock: DELTA_CLOCK, track_event: Some(TrackEventDefaults { track: uuid }) }),
            ours: Some(ours.into()),
            ..Default::default()
        });
        let (sequence, is_sampled) = (Sequence::new(self.last_sequence, time), matches!(track, Track::Samples(_)));
        self.lanes.insert(track, LaneWriter::new(sequence, name, uuid, parent.unwrap_or(uuid), is_sampled));
    }

    fn slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        let Some(first) = edges.first() else { return };
        if !self.lanes.contains_key(&track) {
            self.open_lane(track, *first);
        }
        let lane = self.lanes.get_mut(&track).expect("it was just opened");
        self.slice_count += lane.write(edges, details, &mut self.workspace, &mut self.packets);
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        let mut interned = InternedData::default();
        let perf_sample = Some(self.samples.encode(sample, &mut interned));
        let interned = (!interned.stacks.is_empty()).then(|| interned.into());
        self.packets.add(Packet {
            timestamp: Some(sample.time.0),
            sequence_flags: NEEDS_STATE,
            interned,
            perf_sample,
            ..Default::default()
        });
    }

    fn reading(&mut self, Reading { owner, name, unit, time, value }: Reading) {
        let process = self.process_tracks(owner.pid());
        let parent = process.uuid;
        let track = process.counters.get(&(owner, name)).copied().unwrap_or_else(|| {
            let counter = Some(CounterDescriptor { category: name.category().to_owned(), unit: unit.to_owned() });
            let uuid = self.packets.new_uuid();
            let track = TrackDescriptor { uuid, name: name.text().to_owned(), parent, counter, ..Default::default() };
            let counter_of = owner.thread().and_then(|task| descriptor(task, ""));
            let ours = Ours { counter_role: name.role().code(), counter_of, ..Default::default() };
            self.packets.add(Packet { track: Some(track.into()), ours: Some(ours.into()), ..Default::default() });
            self.process_tracks(owner.pid()).counters.insert((owner, name), uuid);
            uuid
        });
        self.packets.add_event(time, TrackEvent { kind: COUNTER, track, value: Some(value), ..Default::default() });
    }

    /// Shows `text` on the timeline.
    fn mark(&mut self, time: Nanos, text: String) {
        let named = || TrackDescriptor { name: "omnitrace notes".to_owned(), ..Default::default() };
        let track = *self.notes_track.get_or_insert_with(|| self.packets.add_track(named()));
        self.packets.add_event(
            time,
            TrackEvent {
                kind: INSTANT,
                track,
                name: text,
                category: category::TRACER.to_owned(),
                ..Default::default()
            },
        );
    }
}

impl Sink for TraceWriter {
    fn accept(&mut self, event: Event<'_>) {
        self.first_time = event_time(event).map_or(self.first_time, |time| time.min(self.first_time));
        match event {
            Event::Origin(origin) => self.origin(origin),
            Event::Process { pid, parent, name } => {
                self.ledger.add_process(pid, parent, name);
                self.process(pid, parent, name);
            }
            Event::Thread { task, number, name } => {
                self.ledger.add_thread(task, number, name);
                self.thread(task, number, name);
            }
            Event::ThreadEnd(task) => {
                self.threads.remove(&task);
                Track::of_thread(task).iter().for_each(|track| drop(self.lanes.remove(track)));
                self.packets.add_end(Ours { thread_end: descriptor(task, ""), ..Default::default() });
            }
            Event::ProcessEnd(pid) => {
                self.processes.remove(&Some(pid)).iter_mut().for_each(|process| process.write_name(&mut self.packets));
                self.lanes.retain(|track, _| !track.is_lane_of(pid));
                self.packets.add_end(Ours { process_end: Some(ProcessDescriptor { pid }), ..Default::default() });
            }
            Event::Slices { track, edges, details } => self.slices(track, edges, details),
            Event::Sample(sample) => self.sample(&sample),
            // These reach the trace through the totals.
            Event::Counted { .. } | Event::Measured { .. } => {}
            Event::Reading(reading) => self.reading(reading),
            Event::Totals(totals) => {
                for part in totals.chunks(TOTALS_PER_LEDGER) {
                    self.ledger.add_totals(part);
                    if self.ledger.pending.totals.len() >= TOTALS_PER_LEDGER {
                        self.flush();
                    }
                }
            }
            Event::Traffic(traffic) => self.ledger.add_traffic(traffic),
            Event::Throttled { name, time } => {
                self.ledger.add_throttled(name, time);
                self.mark(time, format!("throttled: {}", name.text()));
            }
            Event::Note { time, note } => {
                self.ledger.add_note(note, time);
                self.mark(time, note.to_string());
            }
            Event::Flush => self.flush(),
            Event::End => self.ledger.pending.is_last = true,
        }
    }
}
