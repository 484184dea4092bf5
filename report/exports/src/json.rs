//! Chrome's trace events, one to a line.
//!
//! Slices are pairs of `B` and `E`, whose order in the file settles how those with equal times nest.

use crate::Export;
use crate::labels::{Spellings, TrackNames, mark};
use crate::output::Output;
use omnitrace_events::{Detail, Edge, Event, Fact, Nanos, Reading, Sink, Task, Track, Turn, Value, category, detailed};
use omnitrace_perfetto::{LEVELS_PER_TRACK, ending};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::io::{self, Write};

/// The format has only processes and threads. Other tracks get ids after this one, which no kernel gives out.
const MACHINE: u32 = 2_000_000_000;

/// Perfetto v52 misses the end of a string whose last character is `\\`, but reads the longer spelling.
fn quoted(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    if text.ends_with('\\') { format!(r#"{}u005c""#, &json[..json.len() - 2]) } else { json }
}

/// JSON has no numbers for what is not finite.
fn real(value: f64) -> String {
    serde_json::Number::from_f64(value).map_or_else(|| format!("\"{value}\""), |number| number.to_string())
}

/// An event's ids, and the key of its time.
fn place(Task { pid, tid }: Task) -> String {
    format!("\"pid\":{pid},\"tid\":{tid},\"ts\":")
}

#[inline]
fn microseconds<'a, 'b>(output: &'a mut Output<'b>, time: Nanos) -> &'a mut Output<'b> {
    output.number(time.0 / 1000).text(".").text(&itoa::Buffer::new().format(1000 + time.0 % 1000)[1..])
}

#[derive(Default)]
struct Rows {
    /// A thread and its [`place`] for every [`LEVELS_PER_TRACK`] levels.
    threads: Vec<(Task, String)>,
    depth: usize,
}

/// An arrow's end without its start is an error to Perfetto, so an end that comes first waits.
#[derive(Default)]
struct Arrows {
    starts: FxHashMap<u64, Nanos>,
    /// With the arguments of [`Arrows::end`].
    waiting: BTreeSet<(u64, Nanos, Task, bool)>,
}

impl Arrows {
    fn event(fields: &str, flow: Option<u64>, task: Task, time: Nanos, output: &mut Output) {
        output.text(",\n{").text(fields).text(",\"cat\":\"flow\"");
        if let Some(flow) = flow {
            output.text(",\"name\":\"flow\",\"id\":\"").text(&format!("{flow:#x}")).text("\"");
        }
        microseconds(
            output.text(",\"pid\":").number(task.pid).text(",\"tid\":").number(task.tid).text(",\"ts\":"),
            time,
        )
        .end("}");
    }

    /// Perfetto points an arrow at the slice that began later, so one to a waiting call needs a slice of its own there.
    fn end(flow: u64, time: Nanos, task: Task, is_awaited: bool, output: &mut Output) {
        if is_awaited {
            Self::event(r#""ph":"B","name":"arrival""#, None, task, time, output);
        }
        Self::event(r#""ph":"f","bp":"e""#, Some(flow), task, time, output);
        if is_awaited {
            Self::event(r#""ph":"E","name":"arrival""#, None, task, time, output);
        }
    }

    fn add(&mut self, task: Task, edge: Edge, details: &[Detail], output: &mut Output) {
        let is_awaited = edge.turn != Turn::Begin;
        let arrival = Nanos(edge.time.0.saturating_sub(is_awaited.into()));
        for detail in details {
            match detail.fact {
                Fact::FlowOut(flow) => {
                    Self::event(r#""ph":"s""#, Some(flow), task, edge.time, output);
                    self.starts.insert(flow, edge.time);
                    let from = |time| (flow, time, Task::default(), false);
                    for (_, time, task, is_awaited) in
                        self.waiting.extract_if(from(edge.time)..=from(Nanos(u64::MAX)), |_| true)
                    {
                        Self::end(flow, time, task, is_awaited, output);
                    }
                }
                Fact::FlowIn(flow) if self.starts.get(&flow).is_some_and(|&start| start <= arrival) => {
                    Self::end(flow, arrival, task, is_awaited, output)
                }
                Fact::FlowIn(flow) => _ = self.waiting.insert((flow, arrival, task, is_awaited)),
                _ => {}
            }
        }
    }
}

pub struct Json<'a> {
    output: Output<'a>,
    /// All of a `B` up to its place.
    begins: Spellings,
    texts: Spellings,
    track_names: TrackNames,
    tracks: FxHashMap<Track, Rows>,
    last_made_up_id: u32,
    arrows: Arrows,
}

impl<'a> Json<'a> {
    pub fn new(destination: &'a mut dyn Write) -> Self {
        let mut output = Output::new(destination);
        output.text("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":");
        output.number(MACHINE).text(",\"args\":{\"name\":\"Machine\"}}");
        Self {
            output,
            begins: Spellings::new(|name| {
                format!(",\n{{\"ph\":\"B\",\"name\":{},\"cat\":{},", quoted(name.text()), quoted(name.category()))
            }),
            texts: Spellings::new(|name| quoted(name.text())),
            track_names: TrackNames::default(),
            tracks: FxHashMap::default(),
            last_made_up_id: MACHINE,
            arrows: Arrows::default(),
        }
    }

    fn name(&mut self, kind: &str, Task { pid, tid }: Task, name: &str) {
        self.output.text(&format!(",\n{{\"ph\":\"M\",\"name\":\"{kind}_name\",\"pid\":{pid},\"tid\":{tid}"));
        self.output.text(",\"args\":{\"name\":").text(&quoted(name)).end("}}");
    }

    #[cold]
    fn thread_for(&mut self, track: Track, level: usize) -> (Task, String) {
        let mut task = track.task();
        if level > 0 || !matches!(track, Track::Calls(_)) {
            self.last_made_up_id += 1;
            task.tid = self.last_made_up_id;
            let deeper = if level > 0 { format!(", from depth {level}") } else { String::new() };
            self.name("thread", task, &(self.track_names.of(track) + &deeper));
        }
        (task, place(task))
    }

    fn arguments(&mut self, turn: Turn, details: &[Detail]) {
        const FIRST: &str = ",\"args\":{";
        let mut lead = FIRST;
        if let Some(ending) = ending(turn) {
            self.output.text(std::mem::replace(&mut lead, ",")).text("\"").text(ending).text("\":true");
        }
        for detail in details {
            match detail.fact {
                Fact::Resumed => self.output.text(lead).text("\"resumed\":true"),
                Fact::Argument(key, value) => {
                    let output = self.output.text(lead).text(self.texts.of(key)).text(":");
                    match value {
                        Value::Integer(number) => output.number(number),
                        Value::Unsigned(number) => output.number(number),
                        Value::Real(number) => output.text(&real(number)),
                        Value::Pointer(address) => output.text(&format!("\"{address:#x}\"")),
                        Value::Text(text) => output.text(self.texts.of(text)),
                    }
                }
                _ => continue,
            };
            lead = ",";
        }
        self.output.text(if lead == FIRST { "" } else { "}" });
    }

    fn slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        let mut rows = self.tracks.remove(&track).unwrap_or_default();
        for (edge, details) in detailed(edges, details) {
            let is_begin = edge.turn == Turn::Begin;
            let level = rows.depth.saturating_sub(usize::from(!is_begin));
            rows.depth = level + usize::from(is_begin);
            if level / LEVELS_PER_TRACK == rows.threads.len() {
                rows.threads.push(self.thread_for(track, level));
            }
            let (task, place) = &rows.threads[level / LEVELS_PER_TRACK];
            // An arrow belongs to the slice that is open.
            if !is_begin && !details.is_empty() {
                self.arrows.add(*task, edge, details, &mut self.output);
            }
            self.output.text(if is_begin { self.begins.of(edge.name) } else { ",\n{\"ph\":\"E\"," }).text(place);
            microseconds(&mut self.output, edge.time);
            if !details.is_empty() || ending(edge.turn).is_some() {
                self.arguments(edge.turn, details);
            }
            self.output.end("}");
            if is_begin && !details.is_empty() {
                self.arrows.add(*task, edge, details, &mut self.output);
            }
        }
        self.tracks.insert(track, rows);
    }

    fn reading(&mut self, Reading { owner, name, unit, time, value }: Reading) {
        let pid = owner.pid();
        let output = self.output.text(",\n{\"ph\":\"C\",\"name\":").text(self.texts.of(name)).text(",");
        microseconds(output.text(&place(Task::main_thread(pid.unwrap_or(MACHINE)))), time);
        let unit = quoted(if unit.is_empty() { "value" } else { unit });
        output.text(",\"args\":{").text(&unit).text(":").text(&real(value)).end("}}");
    }
}

impl Sink for Json<'_> {
    fn accept(&mut self, event: Event<'_>) {
        self.track_names.learn(event);
        match event {
            Event::Process { pid, name, .. } => self.name("process", Task::main_thread(pid), name),
            Event::Thread { task, name, .. } => self.name("thread", task, name),
            Event::ThreadEnd(task) => Track::of_thread(task).iter().for_each(|track| drop(self.tracks.remove(track))),
            Event::Slices { track, edges, details } => self.slices(track, edges, details),
            Event::Reading(reading) => self.reading(reading),
            _ => {}
        }
        if let Some((time, text)) = mark(event) {
            let output = self.output.text(",\n{\"ph\":\"i\",\"s\":\"g\",\"name\":").text(&quoted(&text));
            output.text(",\"cat\":\"").text(category::TRACER).text("\",").text(&place(Task::main_thread(MACHINE)));
            microseconds(output, time).end("}");
        }
    }
}

impl Export for Json<'_> {
    fn finish(mut self: Box<Self>) -> io::Result<Vec<String>> {
        self.output.text("\n]}\n");
        self.output.finish().map(|()| Vec::new())
    }
}
