//! Decodes the input as stored rounds, and as a thread's block. Nothing may panic, and every track must be in order.

#![no_main]

use omnitrace_decode::{Config, Decoder, Output};
use omnitrace_events::{Event, Nanos, Sink, Task, Track};
use omnitrace_log::{Block, Function, FunctionName, Record, Round};
use std::collections::BTreeMap;

#[derive(Default)]
struct InOrder(BTreeMap<Track, Nanos>);

impl Sink for InOrder {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track: track @ Track::Calls(TASK), edges, .. } => {
                let latest = self.0.entry(track).or_default();
                assert!(edges.iter().all(|edge| std::mem::replace(latest, edge.time) <= edge.time));
            }
            Event::ThreadEnd(_) => self.0.clear(),
            _ => {}
        }
    }
}

impl Output for InOrder {
    fn branch(&mut self) -> Option<Self> {
        None
    }

    fn switch(&mut self, _: bool, _: Nanos) {}

    fn reach(&mut self, _: Nanos) {}
}

const TASK: Task = Task { pid: 1 << 30, tid: 1 << 30 };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut records = vec![
        Record::Process { pid: TASK.pid, parent: 0, name: String::new() },
        Record::Thread { task: TASK, number: 0, name: String::new() },
    ];
    records.extend((1..4).map(|id| Record::Function(Function { id, name: FunctionName::Label(id.to_string()) })));
    records.push(Record::Block(Block { task: TASK, apis: u32::MAX, bytes: bytes.to_vec().into(), ..Block::default() }));
    let mut decoder = Decoder::new(Config::default(), InOrder::default());
    decoder.decode(&Round { records, ..Round::default() });
    postcard::from_bytes::<Vec<Round>>(bytes).iter().flatten().for_each(|round| decoder.decode(round));
    decoder.finish().for_each(drop);
});
