//! The flight recorder, which keeps only the last part of a run.
//!
//! When the trace has filled half of its room it is moved aside, in place of the one before, and a new one carries on.
//! Each is whole by itself, with the profile of the run so far, so a kill at any time leaves traces that open. At the
//! end the two are joined.

use super::backpressure::comes_before_a_stall;
use anyhow::Result;
use omnitrace_analysis::CounterTracks;
use omnitrace_events::{
    Batch, Edge, Event, Fact, Name, Nanos, Note, Origin, Reading, RunningTotals, RunningTraffic, Sink, Task, Track,
    Turn,
};
use omnitrace_perfetto::{Scope, TraceWriter, read};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

#[derive(Default)]
pub struct Room {
    pub trace: PathBuf,
    pub bytes: u64,
    pub slices: u64,
}

fn earlier(trace: &Path) -> PathBuf {
    trace.with_added_extension("earlier")
}

/// The file that takes a full one's place. It does so at its first write, which is on the thread that may wait for the
/// file system.
struct NextFile {
    trace: PathBuf,
    full: mpsc::Receiver<TraceWriter>,
    file: Option<File>,
}

impl Write for NextFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(file) = &mut self.file {
            return file.write(bytes);
        }
        self.full.recv().map_err(io::Error::other)?.finish()?;
        let next = self.trace.with_added_extension("next");
        let file = File::create(&next)?;
        fs::rename(&self.trace, earlier(&self.trace))?;
        fs::rename(next, &self.trace)?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct FlightRecorder {
    room: Room,
    is_stalled: bool,
    /// How many slices the file that was moved aside has, if there is one.
    earlier_slices: Option<u64>,
    /// How many slices the files that were replaced had, if there were any.
    pub forgotten_slices: Option<u64>,
    origin: Option<Origin>,
    processes: BTreeMap<u32, (u32, String)>,
    threads: BTreeMap<Task, (u32, String)>,
    /// With the time of each track's latest edge.
    open: FxHashMap<Track, (Nanos, Vec<Name>)>,
    /// The latest of each track.
    readings: CounterTracks<Reading>,
    /// When the present file begins.
    seam: Nanos,
    totals: RunningTotals,
    traffic: RunningTraffic,
    throttled: Vec<Name>,
    notes: Vec<Note>,
}

impl FlightRecorder {
    pub fn new(room: Room) -> Self {
        Self { room, ..Self::default() }
    }

    /// Remembers what a new trace would have to start with.
    fn follow(&mut self, event: Event<'_>) {
        self.readings.take_ended(event);
        match event {
            Event::Origin(origin) => self.origin = Some(origin),
            Event::Process { pid, parent, name } => _ = self.processes.insert(pid, (parent, name.to_owned())),
            Event::Thread { task, number, name } => _ = self.threads.insert(task, (number, name.to_owned())),
            Event::ThreadEnd(task) => {
                self.threads.remove(&task);
                Track::of_thread(task).iter().for_each(|track| drop(self.open.remove(track)));
            }
            Event::ProcessEnd(pid) => {
                self.processes.remove(&pid);
                self.open.retain(|track, _| !track.is_lane_of(pid));
            }
            Event::Slices { track, edges, .. } => {
                let (time, open) = self.open.entry(track).or_default();
                for edge in edges {
                    *time = edge.time;
                    if edge.turn == Turn::Begin { open.push(edge.name) } else { _ = open.pop() }
                }
            }
            Event::Reading(reading) => _ = self.readings.entry(&reading).insert_entry(reading),
            Event::Totals(totals) => totals.iter().for_each(|total| self.totals.add(total.task, total)),
            Event::Throttled { name, .. } => self.throttled.push(name),
            Event::Traffic(traffic) => traffic.iter().for_each(|&peer| self.traffic.add(peer)),
            Event::Note { note, .. } => self.notes.push(note.clone()),
            _ => {}
        }
    }

    /// `writer` has just been given `event`.
    pub fn watch(&mut self, event: Event<'_>, writer: &mut TraceWriter) {
        self.follow(event);
        // The older value that the file starts with would hide one that was on its way.
        if let Event::Reading(reading) = event
            && reading.time < self.seam
        {
            writer.accept(Event::Reading(Reading { time: self.seam, ..reading }));
        }
        let bytes = writer.written_bytes() + writer.waiting_bytes() as u64;
        let is_full = bytes >= self.room.bytes / 2 || writer.slice_count() >= self.room.slices / 2;
        // Each file starts with the whole profile, which may be larger than the room.
        let is_worth_it = writer.slice_count() >= self.totals.as_slice().len() as u64;
        if is_full
            && is_worth_it
            && matches!(event, Event::Slices { .. } | Event::Sample(_))
            && self.has_its_file(writer)
            && self.turn_over(writer).is_err()
        {
            // There is no thread to be had. The trace goes on in the same file, and grows.
            (self.room.bytes, self.room.slices) = (u64::MAX, u64::MAX);
        }
    }

    /// Until it has, the one before is still being written. That is waited for only once, as it may have stalled.
    fn has_its_file(&mut self, writer: &TraceWriter) -> bool {
        let has_it = || writer.written_bytes() > 0;
        self.is_stalled = !has_it() && (self.is_stalled || !comes_before_a_stall(has_it));
        !self.is_stalled
    }

    fn turn_over(&mut self, writer: &mut TraceWriter) -> Result<()> {
        let (sender, full) = mpsc::channel();
        let mut new = TraceWriter::new(NextFile { trace: self.room.trace.clone(), full, file: None })?;
        // Perfetto's timeline would reach back to a note's own time.
        let seam = self.open.values().map(|&(time, _)| time).max().unwrap_or_default().max(self.seam);
        self.seam = seam;
        self.origin.into_iter().for_each(|origin| new.accept(Event::Origin(origin)));
        self.processes
            .iter()
            .for_each(|(&pid, (parent, name))| new.accept(Event::Process { pid, parent: *parent, name }));
        self.threads
            .iter()
            .for_each(|(&task, (number, name))| new.accept(Event::Thread { task, number: *number, name }));
        let mut batch = Batch::default();
        for (&track, &(time, ref open)) in &self.open {
            batch.edges.extend(open.iter().rev().map(|&name| Edge { time, name, turn: Turn::End }));
            batch.send(track, writer);
            open.iter().for_each(|&name| _ = batch.push(Edge { time, name, turn: Turn::Begin }).add(Fact::Resumed));
            batch.send(track, &mut new);
        }
        for reading in self.readings.values_mut() {
            new.accept(Event::Reading(Reading { time: reading.time.max(seam), ..*reading }));
        }
        new.accept(Event::Totals(self.totals.as_slice()));
        new.accept(Event::Traffic(&self.traffic.to_vec()));
        self.throttled.iter().for_each(|&name| new.accept(Event::Throttled { name, time: seam }));
        self.notes.iter().for_each(|note| new.accept(Event::Note { time: seam, note }));
        new.accept(Event::Flush);
        writer.accept(Event::End);

        if let Some(replaced) = self.earlier_slices.replace(writer.slice_count()) {
            *self.forgotten_slices.get_or_insert(0) += replaced;
        }
        let _ = sender.send(std::mem::replace(writer, new));
        Ok(())
    }

    /// The last trace is complete. Returns the slices and the size of the joined one, if there was an earlier one.
    pub fn join(self) -> Result<Option<(u64, u64)>> {
        if self.earlier_slices.is_none() {
            return Ok(None);
        }
        let joined = self.room.trace.with_added_extension("next");
        let mut writer = TraceWriter::new(File::create(&joined)?)?;
        read(File::open(earlier(&self.room.trace))?, Scope::Everything, &mut |event: Event<'_>| {
            // The last one has these too.
            if !matches!(
                event,
                Event::Totals(_) | Event::Traffic(_) | Event::Throttled { .. } | Event::Note { .. } | Event::End
            ) {
                writer.wait_for_room();
                writer.accept(event);
            }
        })?;
        read(File::open(&self.room.trace)?, Scope::Everything, &mut |event: Event<'_>| {
            if !matches!(event, Event::Origin(_)) {
                writer.wait_for_room();
                writer.accept(event);
            }
        })?;
        let written = (writer.slice_count(), writer.finish()?);
        fs::rename(joined, &self.room.trace)?;
        fs::remove_file(earlier(&self.room.trace))?;
        Ok(Some(written))
    }
}
