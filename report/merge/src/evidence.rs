//! What the ranks' MPI calls prove about the order of moments on different clocks.

use omnitrace_events::{Detail, Edge, Fact, Name, NameTable, Nanos, Track, Turn, Value, detailed, key};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// How many sends, receives and collective calls are kept of the whole job. Only the quickest messages count, and a
/// sample of this size has some that are as quick as any.
const MOST_KEPT: usize = 2 << 20;
const LEAST_KEPT_OF_A_RANK: usize = 2048;

/// A barrier, and the collectives that no rank can leave without data from every other.
const BARRIER: &str = "MPI_Barrier";
const ALL_TO_ALL: [&str; 3] = ["MPI_Allreduce", "MPI_Allgather", "MPI_Alltoall"];

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// An index among the job's clocks.
    pub clock: usize,
    pub time: Nanos,
}

#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub earlier: Moment,
    pub later: Moment,
}

/// At most `limit` values. They are chosen by their ids alone, so that ranks keep both ends of the same messages.
struct Sample<T> {
    kept: Vec<(u64, T)>,
    limit: usize,
    /// One id in two to the power of this is kept.
    rarity: u32,
}

fn rarity_of(id: u64) -> u32 {
    (id ^ id >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros()
}

impl<T> Sample<T> {
    fn new(limit: usize) -> Self {
        Self { kept: Vec::new(), limit, rarity: 0 }
    }

    fn add(&mut self, id: u64, value: T) {
        if rarity_of(id) >= self.rarity {
            self.kept.push((id, value));
        }
        if self.kept.len() >= self.limit {
            self.rarity += 1;
            self.kept.retain(|&(id, _)| rarity_of(id) >= self.rarity);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    NotMpi,
    Barrier,
    AllToAll,
    OtherMpi,
}

fn kind_of(name: Name) -> Kind {
    match name.text() {
        _ if name.category() != "mpi" => Kind::NotMpi,
        BARRIER => Kind::Barrier,
        text if ALL_TO_ALL.contains(&text) => Kind::AllToAll,
        _ => Kind::OtherMpi,
    }
}

/// The collective call that a thread is in.
#[derive(Default)]
struct Collective {
    begin: Nanos,
    communicator: Option<u64>,
    sequence: Option<u64>,
    has_data: bool,
}

impl Collective {
    fn learn(&mut self, details: &[Detail]) {
        for detail in details {
            let Fact::Argument(key, value) = detail.fact else { continue };
            let number = match value {
                Value::Integer(number) => number as u64,
                Value::Unsigned(number) | Value::Pointer(number) => number,
                Value::Text(name) => name.index() as u64,
                Value::Real(_) => continue,
            };
            if key == key!("communicator") {
                self.communicator = Some(number);
            } else if key == key!("sequence") {
                self.sequence = Some(number);
            } else if key == key!("bytes") {
                self.has_data |= number > 0;
            }
        }
    }
}

/// One rank's.
pub struct Evidence {
    clock: usize,
    sends: Sample<Nanos>,
    receives: Sample<Nanos>,
    collectives: Sample<(Nanos, Nanos)>,
}

pub struct Gatherer {
    pub evidence: Evidence,
    kinds: NameTable<Option<Kind>>,
    open: FxHashMap<Track, Collective>,
}

impl Gatherer {
    pub fn new(clock: usize, ranks: usize) -> Self {
        let limit = (MOST_KEPT / ranks).max(LEAST_KEPT_OF_A_RANK);
        let (sends, receives, collectives) = (Sample::new(limit), Sample::new(limit), Sample::new(limit / 4));
        let evidence = Evidence { clock, sends, receives, collectives };
        Self { evidence, kinds: NameTable::default(), open: FxHashMap::default() }
    }

    pub fn gather(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        for (edge, details) in detailed(edges, details) {
            let kind = *self.kinds.entry(edge.name).get_or_insert_with(|| kind_of(edge.name));
            if kind == Kind::NotMpi {
                continue;
            }
            for detail in details {
                match detail.fact {
                    Fact::FlowOut(id) => self.evidence.sends.add(id, edge.time),
                    Fact::FlowIn(id) => self.evidence.receives.add(id, edge.time),
                    _ => {}
                }
            }
            if kind != Kind::OtherMpi {
                self.collective(track, edge, kind, details);
            }
        }
    }

    fn collective(&mut self, track: Track, edge: Edge, kind: Kind, details: &[Detail]) {
        let call = self.open.entry(track).or_default();
        if edge.turn == Turn::Begin {
            *call = Collective { begin: edge.time, ..Collective::default() };
        }
        call.learn(details);
        if let (Turn::End, Some(communicator), Some(sequence)) = (edge.turn, call.communicator, call.sequence)
            && (kind == Kind::Barrier || call.has_data)
        {
            let id = FxBuildHasher.hash_one((FxBuildHasher.hash_one(communicator), sequence));
            self.evidence.collectives.add(id, (call.begin, edge.time));
        }
    }
}

/// Of every rank, in the order of their ids, with the clock of each.
fn pooled<T: Copy>(all: &[Evidence], sample: impl Fn(&Evidence) -> &Sample<T>) -> Vec<(u64, usize, T)> {
    let of_each = all.iter().flat_map(|rank| sample(rank).kept.iter().map(|&(id, value)| (id, rank.clock, value)));
    let mut pooled: Vec<_> = of_each.collect();
    pooled.sort_unstable_by_key(|&(id, ..)| id);
    pooled
}

/// Those between different clocks.
pub fn orders(all: &[Evidence]) -> Vec<Order> {
    let mut orders = Vec::new();
    let mut add = |(from, sent), (to, received)| {
        let (earlier, later) = (Moment { clock: from, time: sent }, Moment { clock: to, time: received });
        orders.extend((from != to).then_some(Order { earlier, later }));
    };
    let (sends, receives) = (pooled(all, |rank| &rank.sends), pooled(all, |rank| &rank.receives));
    // An id that was sent twice proves nothing.
    let mut sends = sends.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() == 1).flatten().peekable();
    for (id, to, received) in receives {
        while sends.next_if(|send| send.0 < id).is_some() {}
        if let Some(&&(_, from, sent)) = sends.peek().filter(|send| send.0 == id) {
            add((from, sent), (to, received));
        }
    }
    for calls in pooled(all, |rank| &rank.collectives).chunk_by(|a, b| a.0 == b.0) {
        // Each call ends after every other has begun, and the shortest is the one that the others waited for.
        let shortest = calls.iter().min_by_key(|(_, _, (begin, end))| end.since(*begin));
        let &(_, last, (last_begin, last_end)) = shortest.expect("a chunk is not empty");
        for &(_, clock, (begin, end)) in calls {
            add((last, last_begin), (clock, end));
            add((clock, begin), (last, last_end));
        }
    }
    orders
}
