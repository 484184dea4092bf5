//! The sink that writes a trace.
//!
//! Two buffers fill side by side: calls, already compressed, and everything else. The second always goes to the file
//! first, because it defines the tracks and names that the slices refer to.

use crate::LEVELS_PER_TRACK;
use crate::deflate::Deflater;
use crate::file::{Block, FileThread, append_packet, wrap_compressed};
use crate::ledger::LedgerEncoder;
use crate::messages::*;
use crate::sample_packets::SampleEncoder;
use crate::slice_packets::{EDGES_PER_STEP, Sequence};
use omnitrace_events::{Edge, Event, Name, Nanos, Reading, Sample, Sink, Task, Track, Turn, category};
use prost::Message;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io;

/// How much of the other packets is compressed together.
const BLOCK_BYTES: usize = 440 << 10;

/// The sequence of everything but slices. Its times are absolute.
const GENERAL_SEQUENCE: u32 = 1;

#[derive(Default)]
struct ProcessTracks {
    uuid: u64,
    counters: FxHashMap<Name, u64>,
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

struct ThreadTrack {
    uuid: u64,
    number: u32,
}

struct Lane {
    sequence: Sequence,
    name: String,
    /// The thread's track, under which the further ones hang.
    parent: u64,
    /// One for each [`LEVELS_PER_TRACK`] levels beyond the first.
    deeper_tracks: Vec<u64>,
    /// Samples make few edges, in long runs that recur, so the slow compressor does four times better on them.
    is_sampled: bool,
}

pub struct TraceWriter {
    packets: Packets,
    processes: FxHashMap<Option<u32>, ProcessTracks>,
    threads: FxHashMap<Task, ThreadTrack>,
    lanes: FxHashMap<Track, Lane>,
    last_sequence: u32,
    notes_track: Option<u64>,
    samples: SampleEncoder,
    ledger: LedgerEncoder,
    slice_count: u64,
}

/// The two buffers, and the file behind them.
struct Packets {
    general: Vec<u8>,
    slices: Deflater,
    last_uuid: u64,
    file: FileThread,
}

impl Packets {
    fn add(&mut self, packet: Packet) {
        let sequence = if packet.sequence == 0 { GENERAL_SEQUENCE } else { packet.sequence };
        append_packet(&Packet { sequence, ..packet }, &mut self.general);
        if self.general.len() > BLOCK_BYTES {
            self.send_general();
        }
    }

    fn add_event(&mut self, time: Nanos, event: TrackEvent) {
        self.add(Packet { timestamp: Some(time.0), track_event: Some(event), ..Default::default() });
    }

    fn add_track(&mut self, track: TrackDescriptor) -> u64 {
        self.last_uuid += 1;
        self.add(Packet {
            track: Some(TrackDescriptor { uuid: self.last_uuid, ..track }.into()),
            ..Default::default()
        });
        self.last_uuid
    }

    /// Puts a packet in among the slices, for those that must keep their order with them.
    fn add_after_slices(&mut self, packet: &Packet) {
        let mut bytes = Vec::new();
        append_packet(packet, &mut bytes);
        self.slices.bytes(&bytes);
        self.send_if_full();
    }

    fn send_if_full(&mut self) {
        if self.slices.is_full() {
            self.send_all();
        }
    }

    fn send_general(&mut self) {
        if !self.general.is_empty() {
            self.file.send(Block::Plain(std::mem::take(&mut self.general)));
        }
    }

    fn send_all(&mut self) {
        self.send_general();
        if self.slices.plain_bytes() > 0 {
            self.file.send(Block::Ready(self.slices.finish(wrap_compressed)));
        }
    }
}

fn descriptor(task: Task, name: &str) -> Option<ThreadDescriptor> {
    Some(ThreadDescriptor { pid: task.pid, tid: task.tid, name: name.to_owned() })
}

impl TraceWriter {
    pub fn new(file: File) -> io::Result<Self> {
        let file = FileThread::spawn(file)?;
        let mut packets = Packets { general: Vec::new(), slices: Deflater::new(), last_uuid: 0, file };
        packets.add(Packet { sequence_flags: STATE_CLEARED, ..Default::default() });
        Ok(Self {
            packets,
            processes: FxHashMap::default(),
            threads: FxHashMap::default(),
            lanes: FxHashMap::default(),
            last_sequence: GENERAL_SEQUENCE,
            notes_track: None,
            samples: SampleEncoder::default(),
            ledger: LedgerEncoder::default(),
            slice_count: 0,
        })
    }

    /// How much the file system has yet to take.
    pub fn waiting_bytes(&self) -> usize {
        self.packets.file.waiting_bytes()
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
        let ledger = std::mem::take(&mut self.ledger.pending);
        if ledger != Ledger::default() {
            self.packets.file.send(Block::Ledger(ledger.encode_to_vec()));
        }
    }

    fn process_tracks(&mut self, pid: Option<u32>) -> &mut ProcessTracks {
        self.processes.entry(pid).or_insert_with(|| {
            let process = pid.map(|pid| ProcessDescriptor { pid });
            // The machine's counters go in a group, lest those of a hundred CPUs push the program off the screen.
            let name = if pid.is_some() { String::new() } else { "Machine".to_owned() };
            ProcessTracks {
                uuid: self.packets.add_track(TrackDescriptor { process, name, ..Default::default() }),
                ..Default::default()
            }
        })
    }

    fn process(&mut self, pid: u32, parent: u32, name: &str) {
        let tracks = self.process_tracks(Some(pid));
        tracks.unwritten = Some(Process { pid, parent: tracks.parent.unwrap_or(parent), name: name.to_owned() });
    }

    fn thread(&mut self, task: Task, number: u32, name: &str) {
        let packets = &mut self.packets;
        let known = self.threads.entry(task).or_insert_with(|| {
            packets.last_uuid += 1;
            ThreadTrack { uuid: packets.last_uuid, number }
        });
        let track = TrackDescriptor { uuid: known.uuid, thread: descriptor(task, name), ..Default::default() };
        let ours = Ours { thread_number: number, ..Default::default() };
        packets.add(Packet { track: Some(track.into()), ours: Some(ours.into()), ..Default::default() });
    }

    fn open_lane(&mut self, track: Track, Edge { time, name: first, .. }: Edge) {
        let task = track.task();
        if !self.threads.contains_key(&task) {
            self.thread(task, 0, "");
        }
        let ThreadTrack { uuid: parent, number } = self.threads[&task];
        let (name, uuid, ours) = match track {
            Track::Calls(_) => {
                (format!("Thread {number}"), parent, Ours { calls_of: descriptor(task, ""), ..Default::default() })
            }
            Track::Samples(_) => {
                let kind = if first.category() == category::OVERFLOW { " Overflow" } else { "" };
                let name = format!("Thread {number}{kind} (S) {}", task.tid);
                // Under the thread, the UI would put it ahead of the calls.
                let parent = self.process_tracks(Some(task.pid)).uuid;
                let uuid = self.packets.add_track(TrackDescriptor { name: name.clone(), parent, ..Default::default() });
                (name, uuid, Ours { samples_of: descriptor(task, ""), ..Default::default() })
            }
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
        self.lanes.insert(
            track,
            Lane {
                sequence: Sequence::new(self.last_sequence, time),
                name,
                parent,
                deeper_tracks: Vec::new(),
                is_sampled: matches!(track, Track::Samples(_)),
            },
        );
    }

    fn slices(&mut self, track: Track, mut edges: &[Edge]) {
        let Some(first) = edges.first() else { return };
        if !self.lanes.contains_key(&track) {
            self.open_lane(track, *first);
        }
        let lane = self.lanes.get_mut(&track).expect("it was just opened");
        let (depth_before, edge_count) = (lane.sequence.depth, edges.len());
        while !edges.is_empty() {
            let step = &edges[..edges.len().min(EDGES_PER_STEP)];
            let mut written =
                if lane.is_sampled { 0 } else { lane.sequence.write_plain(step, &mut self.packets.slices) };
            self.packets.send_if_full();
            if let Some(&edge) = step.get(written) {
                written += usize::from(lane.write_unusual(edge, &mut self.packets));
            }
            edges = &edges[written..];
        }
        self.slice_count += (edge_count + lane.sequence.depth).saturating_sub(depth_before) as u64 / 2;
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

    fn reading(&mut self, Reading { pid, name, unit, time, value }: Reading) {
        let process = self.process_tracks(pid);
        let parent = process.uuid;
        let track = process.counters.get(&name).copied().unwrap_or_else(|| {
            let counter = Some(CounterDescriptor { category: name.category().to_owned(), unit: unit.to_owned() });
            let track = self.packets.add_track(TrackDescriptor {
                name: name.text().to_owned(),
                parent,
                counter,
                ..Default::default()
            });
            self.process_tracks(pid).counters.insert(name, track);
            track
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

impl Lane {
    /// Writes an edge that the fast path stopped at, or only clears the way for it. Says whether it was written.
    fn write_unusual(&mut self, edge: Edge, packets: &mut Packets) -> bool {
        let sequence = &mut self.sequence;
        if edge.turn == Turn::Begin {
            let mut interned = InternedData::default();
            sequence.intern(edge.name, &mut interned);
            if !interned.event_names.is_empty() {
                packets.add(Packet {
                    sequence: sequence.id,
                    sequence_flags: NEEDS_STATE,
                    interned: Some(interned.into()),
                    ..Default::default()
                });
                return false;
            }
        }
        let level = sequence.depth.saturating_sub(usize::from(edge.turn != Turn::Begin));
        let track = (level / LEVELS_PER_TRACK).checked_sub(1).map_or(0, |deeper| {
            if deeper == self.deeper_tracks.len() {
                let name = format!("{}, from depth {level}", self.name);
                self.deeper_tracks.push(packets.add_track(TrackDescriptor {
                    name,
                    parent: self.parent,
                    ..Default::default()
                }));
            }
            self.deeper_tracks[deeper]
        });
        let packet = sequence.packet(edge, track);
        if self.is_sampled {
            packets.add(packet)
        } else {
            packets.add_after_slices(&packet)
        }
        true
    }
}

impl Sink for TraceWriter {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Process { pid, parent, name } => self.process(pid, parent, name),
            Event::Thread { task, number, name } => self.thread(task, number, name),
            Event::ThreadEnd(task) => {
                self.threads.remove(&task);
                self.lanes.remove(&Track::Calls(task));
                self.lanes.remove(&Track::Samples(task));
                let ours = Some(Ours { thread_end: descriptor(task, ""), ..Default::default() }.into());
                self.packets.add_after_slices(&Packet { sequence: GENERAL_SEQUENCE, ours, ..Default::default() });
            }
            Event::ProcessEnd(pid) => {
                self.processes.remove(&Some(pid)).iter_mut().for_each(|process| process.write_name(&mut self.packets));
                let ours = Some(Ours { process_end: Some(ProcessDescriptor { pid }), ..Default::default() }.into());
                self.packets.add_after_slices(&Packet { sequence: GENERAL_SEQUENCE, ours, ..Default::default() });
            }
            Event::Slices { track, edges } => self.slices(track, edges),
            Event::Sample(sample) => self.sample(&sample),
            // These reach the trace through the totals.
            Event::Counted { .. } | Event::Measured { .. } => {}
            Event::Reading(reading) => self.reading(reading),
            Event::Totals(totals) => self.ledger.add_totals(totals),
            Event::Throttled { name, time } => {
                self.ledger.add_throttled(name, time);
                self.mark(time, format!("throttled: {}", name.text()));
            }
            Event::Note { time, text } => {
                self.ledger.add_note(text, time);
                self.mark(time, text.to_owned());
            }
            Event::Flush => self.flush(),
            Event::End => self.ledger.pending.is_last = true,
        }
    }
}
