//! Reads one of our traces back into the events that it was written from, in bounded memory.

use crate::FORMAT_VERSION;
use crate::fact_fields::{FactDecoder, ending};
use crate::ledger::{LedgerDecoder, introduce_tasks};
use crate::messages::*;
use crate::sample_packets::SampleDecoder;
use crate::slice_packets::{Ids, parse_detailed, parse_plain};
use anyhow::{Context, Result, anyhow, ensure};
use flate2::read::ZlibDecoder;
use omnitrace_events::{Batch, Edge, Event, Facts, Name, Nanos, Reading, Sample, Sink, Task, Track, Turn, category};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use rustc_hash::FxHashMap;
use std::io::{BufRead, BufReader, Read, Seek};

/// No packet of ours is larger, plain or inflated.
const LARGEST_PACKET: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only origins, totals, throttling, notes and, from format 2 on, the introductions of processes and threads.
    /// The timeline is skipped unread.
    Profile,
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The recorder was killed, the disk filled up, or the run is still going. Open slices were ended as unfinished.
    CutOff,
}

/// Splits off the next field if it is the length-delimited `field`.
pub fn take_field<'a>(bytes: &mut &'a [u8], field: u32) -> Option<&'a [u8]> {
    let len = field_header(bytes, field)?;
    bytes.split_off(..usize::try_from(len).ok()?)
}

#[inline]
fn field_header(bytes: &mut &[u8], field: u32) -> Option<u64> {
    decode_key(bytes).ok().filter(|&key| key == (field, WireType::LengthDelimited))?;
    decode_varint(bytes).ok()
}

fn inflate(stream: &[u8], plain: &mut Vec<u8>) -> Option<()> {
    plain.clear();
    ZlibDecoder::new(stream).take(LARGEST_PACKET).read_to_end(plain).ok().map(drop)
}

/// After an error too, the slices that `sink` has got have all ended.
pub fn read(file: impl Read + Seek, scope: Scope, sink: &mut dyn Sink) -> Result<Ending> {
    let mut reader = Reader { sink, scope, state: State::default(), batch: Batch::default(), batch_of: 0, event: None };
    let outcome = read_packets(file, scope, &mut reader);
    let ending = reader.finish();
    outcome.map(|()| ending)
}

fn read_packets(file: impl Read + Seek, scope: Scope, reader: &mut Reader<'_>) -> Result<()> {
    const FOREIGN: &str = "it is not a trace that omnitrace wrote";
    let mut file = BufReader::new(file);
    let (mut packet, mut plain) = (Vec::new(), Vec::new());
    let mut offset = 0;
    while reader.state.ending == Ending::CutOff && !file.fill_buf()?.is_empty() {
        let damaged = move || {
            if offset == 0 { anyhow!(FOREIGN) } else { anyhow!("it is damaged at byte {offset}; copy it again") }
        };
        // Enough for the packet's key and length, and for the key of its first field.
        let mut start = Vec::new();
        file.by_ref().take(8).read_to_end(&mut start)?;
        let mut rest = &start[..];
        let Some(len) = field_header(&mut rest, PACKET_FIELD).filter(|&len| len <= LARGEST_PACKET) else {
            // A file system that was cut off may leave zeroes where the data never arrived.
            ensure!(offset > 0 && (start.len() < 8 || start == [0; 8]), damaged());
            break;
        };
        let is_timeline = decode_key(&mut { rest }).is_ok_and(|(field, _)| field == COMPRESSED_PACKETS_FIELD);
        let is_skipped = is_timeline && scope == Scope::Profile && offset > 0;
        file.seek_relative(if is_skipped { len as i64 } else { 0 } - rest.len() as i64)?;
        if !is_skipped {
            packet.clear();
            if file.by_ref().take(len).read_to_end(&mut packet)? < len as usize {
                ensure!(offset > 0, FOREIGN);
                break;
            }
            if offset == 0 {
                let version =
                    Packet::decode(&packet[..]).ok().and_then(|first| first.ours).map_or(0, |ours| ours.format_version);
                ensure!(version > 0, FOREIGN);
                ensure!(version <= FORMAT_VERSION, "it is in format {version}, from a newer release; update omnitrace");
            }
            reader.outer_packet(&packet, &mut plain).ok_or_else(damaged)?;
        }
        offset += (start.len() - rest.len()) as u64 + len;
    }
    (offset > 0).then_some(()).context("it is empty")
}

/// One track's sequence, as far as it has been read.
struct Lane {
    track: Track,
    time: Nanos,
    categories: Vec<String>,
    /// A name's category is only known from the first slice that has it.
    names: Vec<(String, Option<Name>)>,
    open: Vec<Name>,
    facts: FactDecoder,
}

impl Lane {
    fn edge(&mut self, turn: Turn, ids: Ids, delta: u64) -> Option<Edge> {
        self.time = Nanos(self.time.0.checked_add(delta)?);
        let name = if turn == Turn::Begin {
            let (text, known) = self.names.get_mut((ids.name as usize).checked_sub(1)?)?;
            if known.is_none() {
                *known = Some(Name::new(
                    self.categories.get((ids.category as usize).checked_sub(1)?)?,
                    &std::mem::take(text),
                ));
            }
            self.open.extend(*known);
            (*known)?
        } else {
            self.open.pop()?
        };
        Some(Edge { time: self.time, name, turn })
    }
}

struct State {
    lanes: FxHashMap<u32, Lane>,
    /// A thread's sequences, oldest first: its id can be used again before the old slices have been read.
    sequences: FxHashMap<Track, Vec<u32>>,
    process_tracks: FxHashMap<u64, u32>,
    counters: FxHashMap<u64, Reading>,
    samples: SampleDecoder,
    ledger: LedgerDecoder,
    ending: Ending,
}

impl Default for State {
    fn default() -> Self {
        let (lanes, sequences, process_tracks, counters, samples, ledger) = Default::default();
        Self { lanes, sequences, process_tracks, counters, samples, ledger, ending: Ending::CutOff }
    }
}

/// Its methods return `None` for a packet that makes no sense.
struct Reader<'a> {
    sink: &'a mut dyn Sink,
    scope: Scope,
    state: State,
    batch: Batch,
    /// Its sequence.
    batch_of: u32,
    event: Option<Box<TrackEvent>>,
}

fn task(thread: &ThreadDescriptor) -> Task {
    Task { pid: thread.pid, tid: thread.tid }
}

/// The track whose sequence starts with this packet.
fn opened_track(ours: &Ours) -> Option<Track> {
    let of_thread = |thread: &Option<ThreadDescriptor>, track: fn(Task) -> Track| thread.as_ref().map(task).map(track);
    let lane = ours.lane.as_ref().map(|lane| Track::Lane {
        pid: lane.pid,
        name: Name::new(category::TEXT, &lane.name),
        row: lane.row,
    });
    lane.or(of_thread(&ours.calls_of, Track::Calls))
        .or(of_thread(&ours.samples_of, Track::Samples))
        .or(of_thread(&ours.regions_of, Track::Regions))
}

impl Reader<'_> {
    fn outer_packet(&mut self, bytes: &[u8], plain: &mut Vec<u8>) -> Option<()> {
        if let Some(stream) = take_field(&mut { bytes }, COMPRESSED_PACKETS_FIELD) {
            inflate(stream, plain)?;
            let mut rest = &plain[..];
            while !rest.is_empty() {
                self.inner_packet(take_field(&mut rest, PACKET_FIELD)?)?;
            }
            self.send_edges();
            return Some(());
        }
        let ours = Packet::decode(bytes).ok()?.ours.unwrap_or_default();
        if let Some(origin) = &ours.origin {
            self.sink.accept(Event::Origin(origin.into()));
        } else if !ours.ledger.is_empty() {
            inflate(&ours.ledger, plain)?;
            let ledger = Ledger::decode(&plain[..]).ok()?;
            if self.scope == Scope::Profile {
                introduce_tasks(&ledger, self.sink);
            }
            self.state.ledger.replay(&ledger, self.sink)?;
            self.state.ending = if ledger.is_last { Ending::Whole } else { Ending::CutOff };
        }
        Some(())
    }

    #[inline]
    fn inner_packet(&mut self, bytes: &[u8]) -> Option<()> {
        match parse_plain(bytes) {
            Some(plain) => self.edge(
                plain.sequence,
                if plain.ids.name == 0 { Turn::End } else { Turn::Begin },
                plain.ids,
                plain.delta,
            ),
            None => self.other_packet(bytes),
        }
    }

    /// Slices with arguments are many, so they share one event and its lists.
    #[inline(never)]
    fn other_packet(&mut self, bytes: &[u8]) -> Option<()> {
        let Some((sequence, encoded, delta)) = parse_detailed(bytes) else {
            return self.general_packet(Packet::decode(bytes).ok()?);
        };
        let mut event = self.event.take().unwrap_or_default();
        event.clear();
        event.merge(encoded).ok()?;
        let outcome = self.track_event(sequence, Nanos(delta), &event);
        self.event = Some(event);
        outcome
    }

    #[inline]
    fn edge(&mut self, sequence: u32, turn: Turn, ids: Ids, delta: u64) -> Option<()> {
        if sequence != self.batch_of || self.batch.edges.len() == 2048 {
            self.send_edges();
            self.batch_of = sequence;
        }
        self.batch.edges.push(self.state.lanes.get_mut(&sequence)?.edge(turn, ids, delta)?);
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
            return self.track_event(packet.sequence, time, &event);
        }
        self.send_edges();
        let state = &mut self.state;
        if let Some(track) = opened_track(&ours) {
            let time = Nanos(packet.clock_snapshot?.clocks.first()?.timestamp);
            let (categories, names, open, facts) = Default::default();
            state.lanes.insert(packet.sequence, Lane { track, time, categories, names, open, facts });
            state.sequences.entry(track).or_default().push(packet.sequence);
        }
        if let Some(interned) = packet.interned {
            state.samples.learn(&interned)?;
            if let Some(lane) = state.lanes.get_mut(&packet.sequence) {
                lane.facts.learn(&interned);
                lane.categories.extend(interned.categories.into_iter().map(|category| category.text));
                lane.names.extend(interned.event_names.into_iter().map(|name| (name.text, None)));
            }
        }
        if let Some(PerfSample { pid, tid, stack_id, weight_ns, unwind_error, .. }) = packet.perf_sample {
            self.sink.accept(Event::Sample(Sample {
                task: Task { pid, tid },
                time,
                weight_ns,
                is_inferred: unwind_error != 0,
                stack: state.samples.stack(stack_id)?,
            }));
        }
        for Process { pid, parent, words } in packet.process_tree.iter().flat_map(|tree| &tree.processes) {
            let name = words.first().map_or("", String::as_str);
            self.sink.accept(Event::Process { pid: *pid, parent: *parent, name });
        }
        if let Some(track) = packet.track {
            self.track_descriptor(&track, ours.thread_number);
        }
        if let Some(thread) = ours.thread_end {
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

    fn track_descriptor(&mut self, track: &TrackDescriptor, thread_number: u32) {
        let state = &mut self.state;
        state.process_tracks.extend(track.process.as_ref().map(|process| (track.uuid, process.pid)));
        if let Some(thread) = &track.thread {
            self.sink.accept(Event::Thread { task: task(thread), number: thread_number, name: &thread.name });
        }
        if let Some(counter) = &track.counter {
            let (pid, name) =
                (state.process_tracks.get(&track.parent).copied(), Name::new(&counter.category, &track.name));
            let unit = Name::new("unit", &counter.unit).text();
            state.counters.insert(track.uuid, Reading { pid, name, unit, time: Nanos(0), value: 0.0 });
        }
    }

    fn track_event(&mut self, sequence: u32, time: Nanos, event: &TrackEvent) -> Option<()> {
        let ids = Ids { name: event.name_id as u32, category: event.category_id as u32 };
        let turn = match event.kind {
            SLICE_BEGIN => Turn::Begin,
            SLICE_END => ending(event),
            COUNTER => {
                self.sink.accept(Event::Reading(Reading {
                    time,
                    value: event.value?,
                    ..*self.state.counters.get(&event.track)?
                }));
                return Some(());
            }
            // Instants only repeat what the ledger says, and legacy events what the slices say.
            _ => return Some(()),
        };
        self.edge(sequence, turn, ids, time.0)?;
        let mut facts = Facts::about(self.batch.edges.len() - 1, &mut self.batch.details);
        self.state.lanes[&sequence].facts.decode(event, &mut facts)
    }

    fn end_oldest_lane(&mut self, track: Track) {
        let Some(mut sequences) = self.state.sequences.remove(&track) else { return };
        let lane = self.state.lanes.remove(&sequences.remove(0));
        if !sequences.is_empty() {
            self.state.sequences.insert(track, sequences);
        }
        if let Some(Lane { time, open, .. }) = lane.filter(|lane| !lane.open.is_empty()) {
            let edges: Vec<_> =
                open.into_iter().rev().map(|name| Edge { time, name, turn: Turn::Unfinished }).collect();
            self.sink.accept(Event::Slices { track, edges: &edges, details: &[] });
        }
    }

    fn finish(mut self) -> Ending {
        self.send_edges();
        let mut tracks: Vec<_> = self.state.lanes.values().map(|lane| lane.track).collect();
        tracks.sort_unstable();
        tracks.into_iter().for_each(|track| self.end_oldest_lane(track));
        if self.state.ending == Ending::Whole {
            self.sink.accept(Event::End);
        }
        self.state.ending
    }
}
