//! Describes the tracks of processes, threads, lanes and counters in the file, and remembers their uuids.

use crate::lane_writer::LaneWriter;
use crate::messages::*;
use crate::packets::{Packets, track_packet};
use crate::slice_packets::Sequence;
use crate::track_name;
use omnitrace_events::gpu::Queue;
use omnitrace_events::{Edge, Name, Owner, Reading, Task, Track};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};

/// So many of a rank's processes have a place of their own in the merged trace. Later ones share the last.
const PLACES_PER_RANK: u32 = 1024;

#[derive(Default)]
struct ProcessTracks {
    /// It is described when it is first needed.
    uuid: Option<u64>,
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
            let process_tree = Some(ProcessTree { processes: vec![process] });
            packets.add_replaceable(Packet { process_tree, ..Default::default() });
        }
    }
}

#[derive(Clone, Copy)]
struct ThreadTrack {
    uuid: u64,
    number: u32,
}

#[derive(Default)]
pub struct Tracks {
    /// The machine is the process without a pid.
    processes: FxHashMap<Option<u32>, ProcessTracks>,
    /// All the writers of a file share them.
    threads: Arc<Mutex<FxHashMap<Task, ThreadTrack>>>,
    /// Whether processes are to be shown in the order in which they came. Those of a rank always have their places.
    pub orders_processes: bool,
    described_processes: u32,
}

pub fn descriptor(task: Task, name: &str) -> Option<ThreadDescriptor> {
    Some(ThreadDescriptor { pid: task.pid, tid: task.tid, name: name.to_owned() })
}

impl Tracks {
    /// For another writer of the same file.
    pub fn branch(&self) -> Self {
        Self { threads: Arc::clone(&self.threads), ..Self::default() }
    }

    pub fn process_uuid(&mut self, pid: Option<u32>, packets: &mut Packets) -> u64 {
        *self.processes.entry(pid).or_default().uuid.get_or_insert_with(|| {
            let uuid = packets.new_uuid();
            let Some(pid) = pid else {
                // The machine's counters go in a group, lest those of a hundred CPUs push the program off the screen.
                let group = TrackDescriptor { name: "Machine".to_owned(), ..Default::default() };
                packets.add_replaceable(track_packet(uuid, group));
                return uuid;
            };
            self.described_processes += 1;
            let place = match packets.space() {
                space if space.count > 0 => {
                    space.index * PLACES_PER_RANK + self.described_processes.min(PLACES_PER_RANK)
                }
                _ if self.orders_processes => self.described_processes,
                _ => 0,
            };
            let process = Some(ProcessDescriptor { pid });
            packets.add(track_packet(uuid, TrackDescriptor { process, place, ..Default::default() }));
            uuid
        })
    }

    pub fn name_process(&mut self, pid: u32, parent: u32, name: &str) {
        let tracks = self.processes.entry(Some(pid)).or_default();
        let words = [name.to_owned()].into_iter().chain(name.contains(' ').then(String::new)).collect();
        tracks.unwritten = Some(Process { pid, parent: tracks.parent.unwrap_or(parent), words });
    }

    pub fn write_names(&mut self, packets: &mut Packets) {
        self.processes.values_mut().for_each(|process| process.write_name(packets));
    }

    pub fn end_process(&mut self, pid: u32, packets: &mut Packets) {
        self.processes.remove(&Some(pid)).iter_mut().for_each(|process| process.write_name(packets));
    }

    pub fn name_thread(&self, task: Task, number: u32, name: &str, packets: &Packets) {
        let new = || ThreadTrack { uuid: packets.new_uuid(), number };
        let uuid = self.threads.lock().unwrap().entry(task).or_insert_with(new).uuid;
        let track = TrackDescriptor { thread: descriptor(task, name), ..Default::default() };
        let ours = Ours { thread_number: number, ..Default::default() };
        packets.add(Packet { ours: Some(ours.into()), ..track_packet(uuid, track) });
    }

    pub fn end_thread(&self, task: Task) {
        self.threads.lock().unwrap().remove(&task);
    }

    fn thread_track(&self, task: Task, packets: &Packets) -> ThreadTrack {
        let known = || self.threads.lock().unwrap().get(&task).copied();
        known().unwrap_or_else(|| {
            self.name_thread(task, 0, "", packets);
            known().expect("it was just named")
        })
    }

    /// A track's name, the track that it hangs under unless it is the thread's own, and how the reader knows it.
    fn describe(&mut self, track: Track, first: Name, packets: &mut Packets) -> (String, Option<u64>, Ours) {
        let (task, mut ours) = (track.task(), Ours::default());
        let (number, parent) = match track {
            Track::Calls(_) => {
                ours.calls_of = descriptor(task, "");
                (self.thread_track(task, packets).number, None)
            }
            Track::Regions(_) => {
                ours.regions_of = descriptor(task, "");
                let ThreadTrack { uuid, number } = self.thread_track(task, packets);
                (number, Some(uuid))
            }
            Track::Samples(_) => {
                ours.samples_of = descriptor(task, "");
                // Under the thread, the UI would put it ahead of the calls.
                (self.thread_track(task, packets).number, Some(self.process_uuid(Some(task.pid), packets)))
            }
            Track::Lane { pid, name, row } => {
                let queue = Queue::of_lane(name).map(Into::into);
                ours.lane = Some(LaneDescriptor { pid, name: name.text().to_owned(), row, queue });
                (0, Some(self.process_uuid(Some(pid), packets)))
            }
        };
        (track_name(track, number, Some(first)), parent, ours)
    }

    /// Starts the sequence of a track of slices, whose first edge is given.
    pub fn open_lane(
        &mut self,
        track: Track,
        Edge { time, name: first, .. }: Edge,
        packets: &mut Packets,
    ) -> LaneWriter {
        let (name, parent, ours) = self.describe(track, first, packets);
        let uuid = match parent {
            Some(parent) => {
                // Perfetto would otherwise join the rows of a GPU's queue, which have one name, into one track.
                let merging = if first.role().is_on_gpu() { NEVER_MERGED } else { 0 };
                packets.add_track(TrackDescriptor { name: name.clone(), parent, merging, ..Default::default() })
            }
            None => self.thread_track(track.task(), packets).uuid,
        };
        let sequence = packets.new_sequence();
        let clock = |id| Clock { id, timestamp: time.0, is_incremental: id == DELTA_CLOCK };
        packets.add(Packet {
            sequence,
            sequence_flags: STATE_CLEARED,
            clock_snapshot: Some(ClockSnapshot { clocks: vec![clock(BOOTTIME_CLOCK), clock(DELTA_CLOCK)] }),
            defaults: Some(Defaults { clock: DELTA_CLOCK, track_event: Some(TrackEventDefaults { track: uuid }) }),
            ours: Some(ours.into()),
            ..Default::default()
        });
        let is_sampled = matches!(track, Track::Samples(_));
        LaneWriter::new(Sequence::new(sequence, time), name, parent.unwrap_or(uuid), is_sampled)
    }

    #[inline]
    pub fn counter_uuid(&mut self, reading: &Reading, packets: &mut Packets) -> u64 {
        let process = self.processes.get(&reading.owner.pid());
        let known = process.and_then(|process| process.counters.get(&(reading.owner, reading.name)));
        known.copied().unwrap_or_else(|| self.describe_counter(reading, packets))
    }

    #[cold]
    fn describe_counter(&mut self, &Reading { owner, name, unit, .. }: &Reading, packets: &mut Packets) -> u64 {
        let (parent, uuid) = (self.process_uuid(owner.pid(), packets), packets.new_uuid());
        let counter = Some(CounterDescriptor { category: name.category().to_owned(), unit: unit.to_owned() });
        let track = TrackDescriptor { name: name.text().to_owned(), parent, counter, ..Default::default() };
        let counter_of = owner.thread().and_then(|task| descriptor(task, ""));
        let ours = Ours { counter_role: name.role().code(), counter_of, ..Default::default() };
        let packet = Packet { ours: Some(ours.into()), ..track_packet(uuid, track) };
        if owner == Owner::Machine {
            packets.add_replaceable(packet)
        } else {
            packets.add(packet)
        }
        self.processes.entry(owner.pid()).or_default().counters.insert((owner, name), uuid);
        uuid
    }
}
