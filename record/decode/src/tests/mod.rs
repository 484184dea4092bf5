//! Logs are made here as capture makes them, and what they decode to is compared.

mod damage;
mod functions;
mod summaries;

use crate::{Config, Decoder, Output};
use omnitrace_events::{Edge, Event, Fact, Name, Nanos, RunningTraffic, Sink, Task, Track, Turn, detailed};
use omnitrace_log::{Block, Packer, Record, Round};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

const MAIN: Task = Task { pid: 1, tid: 1 };

/// What all outputs of one decoder have got.
#[derive(Default)]
struct Decoded {
    tracks: BTreeMap<Track, Vec<(Edge, Vec<Fact>)>>,
    /// Of each track of a live thread.
    latest: BTreeMap<Track, Nanos>,
    traffic: RunningTraffic,
    notes: Vec<String>,
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Decoded>>);

impl Sink for Collector {
    fn accept(&mut self, event: Event<'_>) {
        let mut decoded = self.0.lock().unwrap();
        match event {
            Event::Slices { track, edges, details } => {
                assert!(details.is_sorted_by_key(|detail| detail.edge));
                assert!(details.iter().all(|detail| (detail.edge as usize) < edges.len()));
                for (edge, details) in detailed(edges, details) {
                    assert!(decoded.latest.insert(track, edge.time) <= Some(edge.time));
                    decoded.tracks.entry(track).or_default().push((edge, details.iter().map(|it| it.fact).collect()));
                }
            }
            Event::ThreadEnd(task) => decoded.latest.retain(|track, _| track.task() != task),
            Event::Traffic(traffic) => traffic.iter().for_each(|&peer| decoded.traffic.add(peer)),
            Event::Note { note, .. } => decoded.notes.push(note.to_string()),
            _ => {}
        }
    }
}

impl Output for Collector {
    fn branch(&mut self) -> Option<Self> {
        Some(self.clone())
    }

    fn switch(&mut self, _: bool, _: Nanos) {}

    fn reach(&mut self, _: Nanos) {}
}

impl Decoded {
    /// Also checks that every track nests.
    fn by(work: impl FnOnce(&mut Decoder<Collector>)) -> Self {
        let collector = Collector::default();
        let mut decoder = Decoder::new(Config::default(), collector.clone());
        work(&mut decoder);
        decoder.finish().for_each(drop);
        let decoded = std::mem::take(&mut *collector.0.lock().unwrap());
        for edges in decoded.tracks.values() {
            let step = |depth: usize, (edge, _): &(Edge, _)| {
                depth.checked_add_signed(if edge.turn == Turn::Begin { 1 } else { -1 })
            };
            assert_eq!(edges.iter().try_fold(0, step), Some(0));
        }
        decoded
    }

    /// Half way, the decoder is allowed to defer blocks, as it is when the program ends.
    fn of(rounds: &[Round]) -> Self {
        Self::by(|decoder| {
            for (index, round) in rounds.iter().enumerate() {
                decoder.may_defer = 2 * index >= rounds.len();
                decoder.decode(round);
            }
        })
    }

    fn calls(&self, task: Task) -> Vec<(u64, Name, Turn)> {
        self.tracks[&Track::Calls(task)].iter().map(|(edge, _)| (edge.time.0, edge.name, edge.turn)).collect()
    }
}

fn round(time: u64, records: impl IntoIterator<Item = Record>) -> Round {
    Round { time: Nanos(time), starts_segment: false, records: records.into_iter().collect() }
}

fn thread(tid: u32) -> Task {
    Task { tid, ..MAIN }
}

/// A first round, of a process whose threads have the ids from 1 to `threads`.
fn introductions(threads: u32) -> Round {
    let threads = (1..=threads).map(|tid| Record::Thread { task: thread(tid), number: tid - 1, name: "app".into() });
    round(0, [Record::Process { pid: MAIN.pid, parent: 0, name: "app".into() }].into_iter().chain(threads))
}

fn block(task: Task, packer: &mut Packer) -> Record {
    let (bytes, apis) = packer.finish(&mut Vec::new());
    Record::Block(Block { task, stream: task.tid, origin: task.pid, is_muted: false, apis, bytes })
}
