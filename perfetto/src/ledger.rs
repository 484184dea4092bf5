//! The profile and the notes, which travel in the trace so that a report needs nothing else.

use crate::file::Block;
use crate::meanings::Meanings;
use crate::messages::{
    Ledger, LedgerName, LedgerNote, LedgerPath, LedgerThread, LedgerThrottle, LedgerTotal, LedgerTraffic, Process,
};
use omnitrace_events::{CallPath, Event, Name, NameTable, Nanos, Note, PeerTraffic, Sink, Spread, Sums, Task, Total};
use prost::Message;
use rustc_hash::FxHashMap;

/// The paths that every file has, by their numbers.
const FIRST_PATHS: [CallPath; 2] = [CallPath::FOLDED, CallPath::ROOT];

pub struct LedgerEncoder {
    numbers: NameTable<Option<u32>>,
    name_count: u32,
    paths: FxHashMap<CallPath, u32>,
    pub pending: Ledger,
    has_written: bool,
}

impl Default for LedgerEncoder {
    fn default() -> Self {
        let (numbers, name_count, pending) = Default::default();
        Self { numbers, name_count, paths: FIRST_PATHS.into_iter().zip(0..).collect(), pending, has_written: false }
    }
}

impl LedgerEncoder {
    /// What is pending, if anything is.
    pub fn take_block(&mut self) -> Option<Block> {
        let ledger = Some(std::mem::take(&mut self.pending)).filter(|ledger| *ledger != Ledger::default())?;
        Some(Block::Ledger(ledger.encode_to_vec(), !std::mem::replace(&mut self.has_written, true)))
    }

    fn number(&mut self, name: Name) -> u32 {
        *self.numbers.entry(name).get_or_insert_with(|| {
            let (category, text) = (name.category().to_owned(), name.text().to_owned());
            self.pending.names.push(LedgerName { category, text, role: name.role().code() });
            self.name_count += 1;
            self.name_count - 1
        })
    }

    fn path_number(&mut self, mut path: CallPath) -> u32 {
        let mut unknown = Vec::new();
        while let Some((caller, name)) = (!self.paths.contains_key(&path)).then(|| path.split_last()).flatten() {
            unknown.push((std::mem::replace(&mut path, caller), name));
        }
        unknown.into_iter().rfold(self.paths[&path], |caller, (path, name)| {
            let (name, number) = (self.number(name), self.paths.len() as u32);
            self.pending.paths.push(LedgerPath { caller, name });
            self.paths.insert(path, number);
            number
        })
    }

    pub fn add_totals(&mut self, totals: &[Total]) {
        for &Total { task: Task { pid, tid }, caller, name, metric, sums, ref spread } in totals {
            let (name, metric) = (self.number(name), metric.map(|metric| self.number(metric)));
            let caller = self.path_number(caller);
            let Sums { calls, total_ns, self_ns, inclusive_ns } = sums;
            let &Spread { sum, squares, min, max, ref histogram } = spread;
            let mut previous = 0;
            let step =
                |&(bucket, count): &(u16, u64)| [(bucket - std::mem::replace(&mut previous, bucket)).into(), count];
            self.pending.totals.push(LedgerTotal {
                pid,
                tid,
                caller,
                name,
                metric,
                calls,
                total_ns,
                self_ns,
                recursive_ns: inclusive_ns.wrapping_sub(total_ns) as i64,
                open_ns: (inclusive_ns as i64).wrapping_sub(sum),
                squares,
                min,
                max,
                histogram: histogram.iter().flat_map(step).collect(),
            });
        }
    }

    pub fn add_traffic(&mut self, traffic: &[PeerTraffic]) {
        for &PeerTraffic { pid, peer, sent_messages, sent_bytes, received_messages, received_bytes } in traffic {
            self.pending.traffic.push(LedgerTraffic {
                pid,
                peer,
                sent_messages,
                sent_bytes,
                received_messages,
                received_bytes,
            });
        }
    }

    pub fn add_process(&mut self, pid: u32, parent: u32, name: &str) {
        self.pending.processes.push(Process { pid, parent, words: vec![name.to_owned()] });
    }

    pub fn add_thread(&mut self, Task { pid, tid }: Task, number: u32, name: &str) {
        self.pending.threads.push(LedgerThread { pid, tid, number, name: name.to_owned() });
    }

    pub fn add_throttled(&mut self, name: Name, time: Nanos) {
        let name = self.number(name);
        self.pending.throttled.push(LedgerThrottle { name, time: time.0 });
    }

    pub fn add_note(&mut self, note: &Note, time: Nanos) {
        self.pending.notes.push(LedgerNote { text: note.text.clone(), time: time.0, kind: note.kind.code().into() });
    }
}

pub struct LedgerDecoder {
    names: Vec<Name>,
    paths: Vec<CallPath>,
}

impl Default for LedgerDecoder {
    fn default() -> Self {
        Self { names: Vec::new(), paths: FIRST_PATHS.into() }
    }
}

fn histogram(steps: &[u64]) -> Option<Vec<(u16, u64)>> {
    let mut bucket = 0u64;
    let step = |&[step, count]: &[u64; 2]| {
        bucket = bucket.checked_add(step).filter(|&bucket| bucket < Spread::BUCKETS as u64)?;
        Some((bucket as u16, count))
    };
    steps.as_chunks().0.iter().map(step).collect()
}

fn peer_traffic(stored: &LedgerTraffic) -> PeerTraffic {
    let &LedgerTraffic { pid, peer, sent_messages, sent_bytes, received_messages, received_bytes } = stored;
    PeerTraffic { pid, peer, sent_messages, sent_bytes, received_messages, received_bytes }
}

/// For a reader that skips the timeline, where processes and threads are introduced too.
pub fn introduce_tasks(ledger: &Ledger, sink: &mut dyn Sink) {
    for &Process { pid, parent, ref words } in &ledger.processes {
        sink.accept(Event::Process { pid, parent, name: &words.join(" ") });
    }
    for &LedgerThread { pid, tid, number, ref name } in &ledger.threads {
        sink.accept(Event::Thread { task: Task { pid, tid }, number, name });
    }
}

impl LedgerDecoder {
    fn name(&self, number: u32) -> Option<Name> {
        self.names.get(number as usize).copied()
    }

    fn total(&self, total: &LedgerTotal) -> Option<Total> {
        let &LedgerTotal { pid, tid, calls, total_ns, self_ns, squares, min, max, .. } = total;
        let inclusive_ns = total_ns.wrapping_add_signed(total.recursive_ns);
        let sum = if total.histogram.is_empty() { 0 } else { (inclusive_ns as i64).wrapping_sub(total.open_ns) };
        Some(Total {
            task: Task { pid, tid },
            caller: *self.paths.get(total.caller as usize)?,
            name: self.name(total.name)?,
            metric: total.metric.map_or(Some(None), |metric| self.name(metric).map(Some))?,
            sums: Sums { calls, total_ns, self_ns, inclusive_ns },
            spread: Spread { sum, squares, min, max, histogram: histogram(&total.histogram)? },
        })
    }

    /// `None` if the ledger refers to a name or a path that was never defined.
    pub fn replay(&mut self, ledger: &Ledger, meanings: Meanings, sink: &mut dyn Sink) -> Option<()> {
        self.names.extend(ledger.names.iter().map(|name| meanings.name(&name.category, &name.text, name.role)));
        for &LedgerPath { caller, name } in &ledger.paths {
            let caller = self.paths.get(caller as usize).filter(|&&caller| caller != CallPath::FOLDED)?;
            self.paths.push(caller.then(self.name(name)?));
        }
        let totals = ledger.totals.iter().map(|total| self.total(total));
        sink.accept(Event::Totals(&totals.collect::<Option<Vec<_>>>()?));
        if !ledger.traffic.is_empty() {
            sink.accept(Event::Traffic(&Vec::from_iter(ledger.traffic.iter().map(peer_traffic))));
        }
        for throttle in &ledger.throttled {
            sink.accept(Event::Throttled { name: self.name(throttle.name)?, time: Nanos(throttle.time) });
        }
        for note in &ledger.notes {
            sink.accept(Event::Note { time: Nanos(note.time), note: &meanings.note(note) });
        }
        Some(())
    }
}
