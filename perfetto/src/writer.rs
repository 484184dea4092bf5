//! The sink that writes a trace.

use crate::contents::ContentsRecorder;
use crate::file::{Block, FileThread, append_packet, compress, wrap_ours};
use crate::id_space::IdSpace;
use crate::incomplete::IncompleteMark;
use crate::lane_writer::{LaneWriter, Workspace};
use crate::ledger::LedgerEncoder;
use crate::messages::*;
use crate::packets::{Packets, event_packet, track_packet};
use crate::reader::event_time;
use crate::sample_packets::SampleEncoder;
use crate::tracks::{Tracks, descriptor};
use flate2::Compression;
use omnitrace_events::{
    Detail, Edge, Event, Nanos, Note, NoteKind, Origin, Owner, Reading, Sample, Sink, Task, Track, category,
};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const MOST_WAITING_BYTES: usize = 32 << 20;
/// A ledger is in memory whole while it is written or read.
const TOTALS_PER_LEDGER: usize = 1 << 14;

/// Where the timeline of a rank's part of a merged trace comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timeline {
    /// From the events, like everything else.
    Written,
    /// From a [`crate::CopyableTimeline`], which follows the part. That has the tracks and the ends of threads and
    /// processes, so the part leaves those out.
    Copied,
}

/// What the finished branches of a file have written.
#[derive(Default)]
struct BranchCounts {
    slices: AtomicU64,
    arrivals: AtomicU64,
}

pub struct TraceWriter {
    /// A branch has none.
    thread: Option<FileThread>,
    packets: Packets,
    tracks: Tracks,
    lanes: FxHashMap<Track, LaneWriter>,
    workspace: Workspace,
    notes_track: Option<u64>,
    is_notes_track_described: bool,
    samples: SampleEncoder,
    ledger: LedgerEncoder,
    slice_count: u64,
    branch_counts: Arc<BranchCounts>,
    /// The threads whose ends may not have been sent to the file yet, and how many blocks had been by the latest.
    unsent_ends: (FxHashSet<Task>, u64),
    first_time: Nanos,
    /// What the file says of it.
    written_first_time: Nanos,
    timeline: Timeline,
    /// Only a rank's file has them.
    contents: Option<ContentsRecorder>,
    has_origin: bool,
    has_ended: bool,
}

fn notes_descriptor(uuid: u64) -> Packet {
    track_packet(uuid, TrackDescriptor { name: "omnitrace notes".to_owned(), ..Default::default() })
}

fn note_instant(track: u64, time: Nanos, name: String) -> Packet {
    let category = category::TRACER.to_owned();
    event_packet(time, TrackEvent { kind: INSTANT, track, name, category, ..Default::default() })
}

impl TraceWriter {
    fn with(thread: Option<FileThread>, packets: Packets, tracks: Tracks) -> Self {
        Self {
            thread,
            packets,
            tracks,
            lanes: FxHashMap::default(),
            workspace: Workspace::default(),
            notes_track: None,
            is_notes_track_described: false,
            samples: SampleEncoder::default(),
            ledger: LedgerEncoder::default(),
            slice_count: 0,
            branch_counts: Arc::default(),
            unsent_ends: Default::default(),
            first_time: Nanos(u64::MAX),
            written_first_time: Nanos(u64::MAX),
            timeline: Timeline::Written,
            contents: None,
            has_origin: false,
            has_ended: false,
        }
    }

    pub fn new(file: impl io::Write + Send + 'static) -> io::Result<Self> {
        let (thread, sender) = FileThread::spawn(file)?;
        Ok(Self::with(Some(thread), Packets::new(sender), Tracks::default()))
    }

    /// A further writer into the same file, for another thread. This one is its trunk.
    ///
    /// A branch takes all of some threads' slices on [`Track::Calls`] and [`Track::Regions`], and the trunk everything
    /// else. The trunk must get a thread's [`Event::Thread`] before the branch gets its slices, and its
    /// [`Event::ThreadEnd`] after the branch has. Each needs [`Event::Flush`], and the trunk is finished last. Only slices
    /// may be given to several writers at the same time.
    pub fn branch(&self) -> Self {
        let branch = Self::with(None, self.packets.branch(), self.tracks.branch());
        Self { branch_counts: Arc::clone(&self.branch_counts), ..branch }
    }

    /// The writer of one rank's part of a merged trace, which goes into that after a [`Self::pause`]. It takes no notes,
    /// throttling or counters of the machine, whose tracks belong to the whole job.
    pub fn part(file: impl io::Write + Send + 'static, space: IdSpace, timeline: Timeline) -> io::Result<Self> {
        let part = Self { timeline, has_origin: true, ..Self::new(file)? };
        part.packets.choose_space(space);
        Ok(part)
    }

    /// Waits until all so far is in the file, after which the caller may append parts to it until the next event. `None`
    /// if writing has failed, for which [`Self::finish`] gives the reason.
    pub fn pause(&mut self) -> Option<()> {
        self.flush();
        self.ledger = LedgerEncoder::default();
        self.packets.file.position().recv().ok().map(drop)
    }

    /// Has the UI show the processes in the order in which they come, and not the busiest first.
    pub fn order_processes(&mut self) {
        self.packets.add(track_packet(0, TrackDescriptor { orders_processes: true, ..Default::default() }));
        self.tracks.orders_processes = true;
    }

    /// Writes a note of the kind [`NoteKind::CutOff`] that can be erased again. It belongs just after the origin.
    pub fn mark_incomplete(&mut self, time: Nanos, text: &str) -> IncompleteMark {
        let (note, track) = (Note::new(NoteKind::CutOff, text), self.notes_track());
        let mut ledger = LedgerEncoder::default();
        ledger.add_note(&note, time);
        let ledger = compress(&ledger.pending.encode_to_vec(), Compression::none());
        let mut bytes = wrap_ours(Ours { ledger, ..Default::default() });
        for packet in [notes_descriptor(track), note_instant(track, time, note.to_string())] {
            append_packet(&self.packets.in_sequence(packet), &mut bytes);
        }
        self.packets.send_all();
        IncompleteMark::write(bytes, &self.packets.file)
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

    /// It does not count those of branches.
    pub fn slice_count(&self) -> u64 {
        self.slice_count
    }

    /// How many instants it has written for arrows to the ends of slices. To Perfetto they are slices too.
    pub fn arrival_count(&self) -> u64 {
        self.workspace.arrivals
    }

    /// Waits for the file to be written, and returns its size. A branch only flushes, and returns the size so far.
    pub fn finish(mut self) -> io::Result<u64> {
        let Some(thread) = self.thread.take() else {
            self.flush();
            self.branch_counts.slices.fetch_add(self.slice_count, Relaxed);
            self.branch_counts.arrivals.fetch_add(self.workspace.arrivals, Relaxed);
            return Ok(self.packets.file.written_bytes());
        };
        self.flush_timeline();
        if let Some(contents) = self.contents.take().filter(|_| self.has_ended) {
            let slices = self.slice_count + self.branch_counts.slices.load(Relaxed);
            let arrivals = self.workspace.arrivals + self.branch_counts.arrivals.load(Relaxed);
            self.packets.file.send(Block::Contents(contents.finish(slices, arrivals, self.packets.space())));
        }
        // A reader stops at the last ledger, so nothing may come after it.
        self.ledger.pending.is_last = self.has_ended;
        self.flush();
        thread.finish(&self.packets.file)
    }

    fn flush_timeline(&mut self) {
        self.samples
            .take_symbols()
            .for_each(|symbols| self.packets.add(Packet { symbols: Some(symbols), ..Default::default() }));
        self.tracks.write_names(&mut self.packets);
        self.packets.send_all();
        if std::mem::replace(&mut self.written_first_time, self.first_time) != self.first_time {
            let ours = Ours { first_time: Some(self.first_time.0), ..Default::default() };
            self.packets.file.send(Block::Ready(wrap_ours(ours)));
        }
    }

    fn flush(&mut self) {
        self.flush_timeline();
        self.ledger.take_block().into_iter().for_each(|block| self.packets.file.send(block));
    }

    fn origin(&mut self, origin: Origin) {
        self.flush();
        if let (false, Some(rank)) = (std::mem::replace(&mut self.has_origin, true), origin.rank) {
            self.packets.choose_space(IdSpace::of_rank(rank).unwrap_or_default());
            self.contents = Some(ContentsRecorder::default());
        }
        self.packets.file.send(Block::Ready(wrap_ours(Ours { origin: Some(origin.into()), ..Default::default() })));
    }

    fn thread(&mut self, task: Task, number: u32, name: &str) {
        // The end of an earlier thread with this id must reach the file before the new one does.
        if self.unsent_ends.1 == self.packets.sent_blocks && self.unsent_ends.0.contains(&task) {
            self.packets.send_slices();
        }
        self.tracks.name_thread(task, number, name, &self.packets);
    }

    fn end_thread(&mut self, task: Task) {
        let lanes = Track::of_thread(task).iter().filter_map(|track| self.lanes.remove(track)).count();
        if self.thread.is_none() {
            // The trunk is about to write the thread's end, which must come after its slices.
            if lanes > 0 {
                self.packets.send_slices();
            }
            return;
        }
        self.tracks.end_thread(task);
        self.packets.add_end(Ours { thread_end: descriptor(task, ""), ..Default::default() });
        if std::mem::replace(&mut self.unsent_ends.1, self.packets.sent_blocks) != self.packets.sent_blocks {
            self.unsent_ends.0.clear();
        }
        self.unsent_ends.0.insert(task);
    }

    fn slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        let Some(&first) = edges.first() else { return };
        let lane = self.lanes.entry(track).or_insert_with(|| self.tracks.open_lane(track, first, &mut self.packets));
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

    fn reading(&mut self, reading: &Reading) {
        let (track, &Reading { time, value, .. }) = (self.tracks.counter_uuid(reading, &mut self.packets), reading);
        if reading.owner == Owner::Machine {
            let event = TrackEvent { kind: COUNTER, track, value: Some(value), ..Default::default() };
            return self.packets.add_replaceable(event_packet(time, event));
        }
        self.packets.add_counter_value(track, time, value);
    }

    fn notes_track(&mut self) -> u64 {
        *self.notes_track.get_or_insert_with(|| self.packets.new_uuid())
    }

    /// Shows `text` on the timeline.
    fn mark(&mut self, time: Nanos, text: String) {
        let track = self.notes_track();
        if !std::mem::replace(&mut self.is_notes_track_described, true) {
            self.packets.add_replaceable(notes_descriptor(track));
        }
        self.packets.add_replaceable(note_instant(track, time, text));
    }
}

impl Sink for TraceWriter {
    fn accept(&mut self, event: Event<'_>) {
        self.first_time = event_time(event).map_or(self.first_time, |time| time.min(self.first_time));
        if let Some(contents) = &mut self.contents {
            contents.follow(event);
        }
        let is_copied = self.timeline == Timeline::Copied;
        match event {
            Event::Slices { track, edges, details } => self.slices(track, edges, details),
            Event::Flush => self.flush(),
            Event::ThreadEnd(_) if is_copied => {}
            Event::ThreadEnd(task) => self.end_thread(task),
            // The rest is the trunk's.
            _ if self.thread.is_none() => {}
            Event::Origin(origin) => self.origin(origin),
            Event::Process { pid, parent, name } => {
                self.ledger.add_process(pid, parent, name);
                self.tracks.name_process(pid, parent, name);
                if !is_copied {
                    self.tracks.process_uuid(Some(pid), &mut self.packets);
                }
            }
            Event::Thread { task, number, name } => {
                self.ledger.add_thread(task, number, name);
                if !is_copied {
                    self.thread(task, number, name);
                }
            }
            Event::ProcessEnd(_) if is_copied => {}
            Event::ProcessEnd(pid) => {
                self.tracks.end_process(pid, &mut self.packets);
                self.lanes.retain(|track, _| !track.is_lane_of(pid));
                self.packets.add_end(Ours { process_end: Some(ProcessDescriptor { pid }), ..Default::default() });
            }
            Event::Sample(sample) => self.sample(&sample),
            // These reach the trace through the totals.
            Event::Counted { .. } | Event::Measured { .. } => {}
            Event::Reading(reading) => self.reading(&reading),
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
            Event::End => self.has_ended = true,
        }
    }
}
