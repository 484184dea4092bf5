//! The Common Trace Format, version 1.8: a folder with `metadata` and files of packets.
//!
//! Times must not fall within a file, and readers hold every file open. So each source of events has a file for as
//! long as its times rise, and then hands it on to one that starts later.

use crate::Export;
use crate::labels::{Spellings, TrackNames, mark};
use omnitrace_events::{Detail, Event, Fact, Nanos, Sink, Task, Track, Turn, Value, detailed};
use omnitrace_perfetto::ending;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const METADATA: &str = include_str!("ctf.tsdl");
const MAGIC: u32 = 0xc1fc_1fc1;
const PACKET_BYTES: usize = 256 << 10;
/// With this much in all the unfinished packets, they are written.
const MOST_HELD_BYTES: usize = 32 << 20;

/// The ids in [`METADATA`].
#[derive(Clone, Copy)]
enum Kind {
    SliceBegin,
    SliceEnd,
    Sample,
    Counter,
    Note,
    Process,
    Thread,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Slices(Track),
    Samples(Task),
    Counters(Option<u32>),
    /// Notes, and the names of processes and threads.
    Run,
}

/// A string ends at its first zero.
fn string(text: &str) -> String {
    text.replace('\0', "\u{fffd}") + "\0"
}

struct Stream {
    file: u32,
    /// The end of each packet's context.
    owner: Vec<u8>,
    events: Vec<u8>,
    first: Nanos,
    last: Nanos,
}

impl Stream {
    /// Starts an event, whose fields are to be added.
    #[inline]
    fn event(&mut self, kind: Kind, time: Nanos) -> &mut Vec<u8> {
        self.last = self.last.max(time);
        self.events.push(kind as u8);
        self.events.extend(self.last.0.to_le_bytes());
        &mut self.events
    }
}

struct Files {
    folder: PathBuf,
    count: u32,
    /// With their last times.
    free: BTreeSet<(Nanos, u32)>,
    outcome: io::Result<()>,
}

impl Files {
    fn take(&mut self, time: Nanos) -> u32 {
        let fitting = self.free.range(..=(time, u32::MAX)).next_back().copied();
        fitting.and_then(|entry| self.free.take(&entry)).map(|(_, file)| file).unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        })
    }

    fn write_packet(&mut self, stream: &mut Stream) {
        if self.outcome.is_ok() && !stream.events.is_empty() {
            let bits = 8 * (size_of_val(&MAGIC) + size_of::<[u64; 4]>() + stream.owner.len() + stream.events.len());
            let context = [stream.first.0, stream.last.0, bits as u64, bits as u64].map(u64::to_le_bytes);
            let head = [&MAGIC.to_le_bytes(), context.as_flattened(), &stream.owner].concat();
            let file =
                File::options().create(true).append(true).open(self.folder.join(format!("stream-{}", stream.file)));
            self.outcome =
                file.and_then(|mut file| file.write_all(&head).and_then(|()| file.write_all(&stream.events)));
        }
        stream.first = stream.last;
        stream.events.clear();
    }

    fn release(&mut self, mut stream: Stream) {
        self.write_packet(&mut stream);
        self.free.insert((stream.last, stream.file));
    }
}

struct Streams {
    files: Files,
    open: FxHashMap<Source, Stream>,
    track_names: TrackNames,
    held_bytes: usize,
    earliest: Option<Nanos>,
}

impl Streams {
    fn close(&mut self, source: Source) {
        if let Some(stream) = self.open.remove(&source) {
            self.held_bytes -= stream.events.len();
            self.files.release(stream);
        }
    }

    /// Lets `write` add events that start at `time`.
    fn add(&mut self, source: Source, time: Nanos, write: impl FnOnce(&mut Stream)) {
        if self.open.get(&source).is_some_and(|stream| time < stream.last) {
            self.close(source);
        }
        let stream = self.open.entry(source).or_insert_with(|| {
            let (task, track) = match source {
                Source::Slices(track) => (track.task(), self.track_names.of(track)),
                Source::Samples(task) => (task, String::new()),
                Source::Counters(pid) => (Task { pid: pid.unwrap_or(0), tid: 0 }, String::new()),
                Source::Run => (Task::default(), String::new()),
            };
            let row = if let Source::Slices(Track::Lane { row, .. }) = source { row } else { 0 };
            let ids = [task.pid, task.tid].map(u32::to_le_bytes);
            let owner = [ids.as_flattened(), string(&track).as_bytes(), &row.to_le_bytes()].concat();
            self.earliest = Some(self.earliest.unwrap_or(time).min(time));
            Stream { file: self.files.take(time), owner, events: Vec::new(), first: time, last: time }
        });
        self.held_bytes -= stream.events.len();
        write(stream);
        if stream.events.len() >= PACKET_BYTES {
            self.files.write_packet(stream);
            stream.events = Vec::new();
        }
        self.held_bytes += stream.events.len();
        if self.held_bytes > MOST_HELD_BYTES {
            self.held_bytes = 0;
            for stream in self.open.values_mut() {
                self.files.write_packet(stream);
                stream.events = Vec::new();
            }
        }
    }
}

pub struct Ctf {
    streams: Streams,
    texts: Spellings,
    /// The text and then the category.
    names: Spellings,
    wall_offset_ns: Option<i64>,
    /// The kind and fields of what has no time, by pid and thread.
    introductions: BTreeMap<(u32, Option<u32>), (Kind, Vec<u8>)>,
}

/// Arrows and marks are arguments too. The tags are those of `argument` in [`METADATA`].
fn add_arguments(turn: Turn, details: &[Detail], texts: &mut Spellings, bytes: &mut Vec<u8>) {
    let ending = ending(turn);
    bytes.extend((details.len() as u32 + u32::from(ending.is_some())).to_le_bytes());
    let own = |bytes: &mut Vec<u8>, key: &str, value: u64| {
        bytes.extend(key.as_bytes());
        bytes.extend([0, 1]);
        bytes.extend(value.to_le_bytes());
    };
    ending.iter().for_each(|ending| own(bytes, ending, 1));
    for detail in details {
        match detail.fact {
            Fact::Resumed => own(bytes, "resumed", 1),
            Fact::CoroutineTurn => own(bytes, "coroutine", 1),
            Fact::Omitted(_) => own(bytes, "omitted", 1),
            Fact::FlowOut(flow) => own(bytes, "flow_out", flow),
            Fact::FlowIn(flow) => own(bytes, "flow_in", flow),
            Fact::Argument(key, value) => {
                bytes.extend(texts.of(key).as_bytes());
                let (tag, value): (u8, &[u8]) = match value {
                    Value::Integer(number) => (0, &number.to_le_bytes()),
                    Value::Unsigned(number) => (1, &number.to_le_bytes()),
                    Value::Real(number) => (2, &number.to_le_bytes()),
                    Value::Pointer(address) => (3, &address.to_le_bytes()),
                    Value::Text(text) => (4, texts.of(text).as_bytes()),
                };
                bytes.push(tag);
                bytes.extend(value);
            }
        }
    }
}

impl Ctf {
    /// `folder` is empty.
    pub fn new(folder: &Path) -> Self {
        let files = Files { folder: folder.to_owned(), count: 0, free: BTreeSet::new(), outcome: Ok(()) };
        let (open, track_names) = Default::default();
        Self {
            streams: Streams { files, open, track_names, held_bytes: 0, earliest: None },
            texts: Spellings::new(|name| string(name.text())),
            names: Spellings::new(|name| string(name.text()) + &string(name.category())),
            wall_offset_ns: None,
            introductions: BTreeMap::new(),
        }
    }

    fn introduce(&mut self, kind: Kind, who: (u32, Option<u32>), numbers: &[u32], name: &str) {
        let fields = numbers.iter().flat_map(|number| number.to_le_bytes()).chain(string(name).into_bytes());
        self.introductions.insert(who, (kind, fields.collect()));
    }
}

impl Sink for Ctf {
    fn accept(&mut self, event: Event<'_>) {
        let Self { streams, texts, names, .. } = self;
        streams.track_names.learn(event);
        if let Some((time, text)) = mark(event) {
            streams.add(Source::Run, time, |stream| stream.event(Kind::Note, time).extend(string(&text).as_bytes()));
        }
        match event {
            Event::Origin(origin) => _ = self.wall_offset_ns.get_or_insert(origin.wall_offset_ns),
            Event::Process { pid, parent, name } => self.introduce(Kind::Process, (pid, None), &[pid, parent], name),
            Event::Thread { task: Task { pid, tid }, number, name } => {
                self.introduce(Kind::Thread, (pid, Some(tid)), &[pid, tid, number], name)
            }
            Event::ThreadEnd(task) => {
                Track::of_thread(task).into_iter().for_each(|track| streams.close(Source::Slices(track)));
                streams.close(Source::Samples(task));
            }
            Event::ProcessEnd(pid) => streams.close(Source::Counters(Some(pid))),
            Event::Slices { track, edges: edges @ [first, ..], details } => {
                streams.add(Source::Slices(track), first.time, |stream| {
                    for (edge, details) in detailed(edges, details) {
                        let kind = if edge.turn == Turn::Begin { Kind::SliceBegin } else { Kind::SliceEnd };
                        let fields = stream.event(kind, edge.time);
                        fields.extend(names.of(edge.name).as_bytes());
                        add_arguments(edge.turn, details, texts, fields);
                    }
                })
            }
            Event::Sample(sample) => streams.add(Source::Samples(sample.task), sample.time, |stream| {
                let fields = stream.event(Kind::Sample, sample.time);
                fields.extend(sample.weight_ns.to_le_bytes());
                fields.push(sample.is_inferred.into());
                fields.extend((sample.stack.len() as u32).to_le_bytes());
                sample.stack.iter().for_each(|frame| fields.extend(texts.of(frame.function()).as_bytes()));
            }),
            Event::Reading(reading) => streams.add(Source::Counters(reading.owner.pid()), reading.time, |stream| {
                let fields = stream.event(Kind::Counter, reading.time);
                fields.extend(texts.of(reading.name).as_bytes());
                fields.extend(reading.value.to_le_bytes());
                fields.extend(string(reading.unit).as_bytes());
            }),
            _ => {}
        }
    }
}

impl Export for Ctf {
    fn finish(self: Box<Self>) -> io::Result<Vec<String>> {
        let Self { mut streams, wall_offset_ns, introductions, .. } = *self;
        let start = streams.earliest.unwrap_or_default();
        for (kind, fields) in introductions.into_values() {
            streams.add(Source::Run, start, |stream| stream.event(kind, start).extend(fields));
        }
        let Streams { mut files, open, .. } = streams;
        open.into_values().for_each(|stream| files.release(stream));
        files.outcome?;
        let offset = wall_offset_ns.unwrap_or(0);
        let (seconds, rest) = (offset.div_euclid(1_000_000_000), offset.rem_euclid(1_000_000_000));
        let clock = format!("offset_s = {seconds}; offset = {rest}; absolute = {};", wall_offset_ns.is_some());
        std::fs::write(files.folder.join("metadata"), METADATA.replace("/* OFFSET */", &clock))?;
        Ok(Vec::new())
    }
}
