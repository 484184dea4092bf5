//! Facts about a call that are only known later. Its thread's edges are held back from there until they are.

use omnitrace_events::{Batch, Detail, Edge, Fact, Facts, Sink, Task, Track, Value, key};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A promise is given up once it holds up this many edges and has outlasted the usual few rounds.
const MOST_HELD_EDGES: usize = 1 << 18;
const USUAL_ROUNDS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Promise {
    tid: u32,
    number: u64,
}

impl Promise {
    /// To be added to the edge that the facts are about.
    pub fn mark(self) -> Fact {
        Fact::Argument(key!("promised"), Value::Unsigned(self.number))
    }
}

struct Owed {
    debts: u32,
    round: u32,
}

#[derive(Default)]
struct Held {
    batch: Batch,
    owed: VecDeque<Owed>,
    /// The number of the first of `owed`.
    first: u64,
    /// In place of an edge, each has the low half of its promise's number.
    facts: Vec<Detail>,
    are_facts_jumbled: bool,
}

#[derive(Default)]
pub struct Promises {
    threads: FxHashMap<u32, Held>,
    round: u32,
    output: Batch,
    too_late: Vec<Detail>,
}

fn find(threads: &mut FxHashMap<u32, Held>, promise: Promise) -> Option<&mut Owed> {
    let held = threads.get_mut(&promise.tid)?;
    held.owed.get_mut(promise.number.checked_sub(held.first)? as usize)
}

impl Promises {
    /// It starts with one debt.
    pub fn make(&mut self, tid: u32) -> Promise {
        let held = self.threads.entry(tid).or_default();
        held.owed.push_back(Owed { debts: 1, round: self.round });
        Promise { tid, number: held.first + held.owed.len() as u64 - 1 }
    }

    pub fn facts(&mut self, promise: Promise) -> Facts<'_> {
        let Some(held) = self.threads.get_mut(&promise.tid).filter(|held| promise.number >= held.first) else {
            self.too_late.clear();
            return Facts::about(0, &mut self.too_late);
        };
        let is_later = |last: &Detail| last.edge.wrapping_sub(held.first as u32) > (promise.number - held.first) as u32;
        held.are_facts_jumbled |= held.facts.last().is_some_and(is_later);
        Facts::about(promise.number as usize, &mut held.facts)
    }

    pub fn add_debt(&mut self, promise: Promise) {
        find(&mut self.threads, promise).into_iter().for_each(|owed| owed.debts += 1);
    }

    /// Says whether it was in time.
    pub fn pay(&mut self, promise: Promise) -> bool {
        find(&mut self.threads, promise).map(|owed| owed.debts -= 1).is_some()
    }

    /// Says whether it has taken the edges.
    pub(crate) fn hold(&mut self, tid: u32, edges: &[Edge], details: &[Detail]) -> bool {
        let Some(Held { batch, .. }) = self.threads.get_mut(&tid).filter(|held| held.is_open()) else { return false };
        let shift = batch.edges.len() as u32;
        batch.details.extend(details.iter().map(|detail| Detail { edge: detail.edge + shift, ..*detail }));
        batch.edges.extend(edges);
        true
    }

    /// Ends a round, and sends the edges up to each thread's first promise with a debt.
    pub(crate) fn release(&mut self, pid: u32, sink: &mut dyn Sink) {
        self.round = self.round.wrapping_add(1);
        for (&tid, held) in &mut self.threads {
            let waits = |owed: &Owed, edges: usize| {
                owed.debts > 0 && (edges < MOST_HELD_EDGES || self.round.wrapping_sub(owed.round) <= USUAL_ROUNDS)
            };
            held.release(waits, &mut self.output);
            self.output.send(Track::Calls(Task { pid, tid }), sink);
        }
    }

    pub(crate) fn end_thread(&mut self, task: Task, sink: &mut dyn Sink) {
        if let Some(mut held) = self.threads.remove(&task.tid) {
            held.release(|_, _| false, &mut self.output);
            self.output.send(Track::Calls(task), sink);
        }
    }
}

impl Held {
    fn is_open(&self) -> bool {
        !self.owed.is_empty() || !self.batch.edges.is_empty()
    }

    /// `waits` is told how many edges the promise holds up.
    fn release(&mut self, waits: impl Fn(&Owed, usize) -> bool, output: &mut Batch) {
        let Self { batch: Batch { edges, details }, owed, facts, .. } = self;
        let first = self.first;
        let index_of = |fact: &Detail| fact.edge.wrapping_sub(first as u32) as usize;
        if std::mem::take(&mut self.are_facts_jumbled) {
            facts.sort_by_key(index_of);
        }
        let (promised, mut free, mut taken, mut kept, mut facts_taken) = (key!("promised"), edges.len(), 0, 0, 0);
        for &detail in details.iter() {
            match detail.fact {
                Fact::Argument(key, Value::Unsigned(number)) if key == promised => {
                    let index = number.wrapping_sub(first) as usize;
                    let Some(owed) = owed.get(index) else { break };
                    if waits(owed, edges.len() - detail.edge as usize) {
                        free = detail.edge as usize;
                        break;
                    }
                    // A promise has no mark if its edge was the end of a slice that never began.
                    for fact in facts[facts_taken..].iter().take_while(|fact| index_of(fact) <= index) {
                        output
                            .details
                            .extend((index_of(fact) == index).then_some(Detail { fact: fact.fact, ..detail }));
                        facts_taken += 1;
                    }
                    kept = index + 1;
                }
                _ => output.details.push(detail),
            }
            taken += 1;
        }
        owed.drain(..kept);
        facts.drain(..facts_taken);
        self.first += kept as u64;
        while output.details.pop_if(|detail| detail.edge as usize == free).is_some() {
            taken -= 1;
        }
        if free > 0 {
            output.edges.extend(edges.drain(..free));
            details.drain(..taken);
            details.iter_mut().for_each(|detail| detail.edge -= free as u32);
        }
    }
}
