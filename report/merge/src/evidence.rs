//! What the ranks' MPI calls prove about the order of moments on different clocks.

use crate::turns;
use omnitrace_events::{Detail, Edge, Fact, Name, NameTable, Nanos, Track, Turn, Value, detailed, key};
use prost::Message;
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

/// Ids are matched in this many shares, each of which has a table that fits a core's cache.
const SHARES: usize = 32;

fn share_of(id: u64) -> usize {
    (FxBuildHasher.hash_one(!id) >> 7) as usize % SHARES
}

impl<T> Sample<T> {
    fn into_sorted(mut self) -> impl Iterator<Item = (u64, T)> {
        self.kept.sort_by_key(|&(id, _)| share_of(id));
        self.kept.into_iter()
    }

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

/// One rank's. Each list has an id and then its times, again and again, in the order of the ids' shares.
#[derive(Clone, PartialEq, Message)]
pub struct Evidence {
    #[prost(fixed64, repeated, tag = "1")]
    sends: Vec<u64>,
    #[prost(fixed64, repeated, tag = "2")]
    receives: Vec<u64>,
    /// With a begin and an end.
    #[prost(fixed64, repeated, tag = "3")]
    collectives: Vec<u64>,
}

pub struct Gatherer {
    sends: Sample<Nanos>,
    receives: Sample<Nanos>,
    collectives: Sample<(Nanos, Nanos)>,
    kinds: NameTable<Option<Kind>>,
    open: FxHashMap<Track, Collective>,
}

impl Gatherer {
    pub fn new(ranks: usize) -> Self {
        let limit = (MOST_KEPT / ranks).max(LEAST_KEPT_OF_A_RANK);
        let (sends, receives, collectives) = (Sample::new(limit), Sample::new(limit), Sample::new(limit / 4));
        Self { sends, receives, collectives, kinds: NameTable::default(), open: FxHashMap::default() }
    }

    pub fn finish(self) -> Evidence {
        let [sends, receives] = [self.sends, self.receives]
            .map(|sample| sample.into_sorted().flat_map(|(id, time)| [id, time.0]).collect());
        let collectives = self.collectives.into_sorted().flat_map(|(id, (begin, end))| [id, begin.0, end.0]).collect();
        Evidence { sends, receives, collectives }
    }

    pub fn gather(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        for (edge, details) in detailed(edges, details) {
            let kind = *self.kinds.entry(edge.name).get_or_insert_with(|| kind_of(edge.name));
            if kind == Kind::NotMpi {
                continue;
            }
            for detail in details {
                match detail.fact {
                    Fact::FlowOut(id) => self.sends.add(id, edge.time),
                    Fact::FlowIn(id) => self.receives.add(id, edge.time),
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
            self.collectives.add(id, (call.begin, edge.time));
        }
    }
}

/// A rank's clock, and its evidence.
pub type RankEvidence = (usize, Evidence);

/// The entries of one of the lists of every rank whose ids are in that `share`, with the clock of each.
fn pooled<'a, const N: usize>(
    all: &'a [RankEvidence],
    share: usize,
    list: fn(&Evidence) -> &[u64],
) -> impl Iterator<Item = (usize, [u64; N])> + 'a {
    all.iter().flat_map(move |(clock, evidence)| {
        let entries = list(evidence).as_chunks::<N>().0;
        let start_of = |share| entries.partition_point(|entry| share_of(entry[0]) < share);
        entries.get(start_of(share)..start_of(share + 1)).unwrap_or_default().iter().map(|&entry| (*clock, entry))
    })
}

/// Those between different clocks.
pub fn orders(all: &[RankEvidence]) -> Vec<Order> {
    turns::in_turns(if all.is_empty() { 0 } else { SHARES }, Vec::new(), |share, turn| {
        let orders = orders_of_share(all, share);
        turn.wait().extend(orders);
    })
}

fn orders_of_share(all: &[RankEvidence], share: usize) -> Vec<Order> {
    let mut orders = Vec::new();
    let mut add = |(from, sent), (to, received)| {
        let (earlier, later) = (Moment { clock: from, time: Nanos(sent) }, Moment { clock: to, time: Nanos(received) });
        orders.extend((from != to).then_some(Order { earlier, later }));
    };
    let mut sends = FxHashMap::default();
    sends.reserve(all.iter().map(|(_, evidence)| evidence.sends.len() / 2).sum::<usize>() / SHARES);
    for (clock, [id, time]) in pooled(all, share, |rank| &rank.sends) {
        // An id that was sent twice proves nothing.
        sends.entry(id).and_modify(|send| *send = None).or_insert(Some((clock as u32, time)));
    }
    for (to, [id, received]) in pooled(all, share, |rank| &rank.receives) {
        if let Some(&Some((from, sent))) = sends.get(&id) {
            add((from as usize, sent), (to, received));
        }
    }
    let mut collectives: Vec<_> = pooled(all, share, |rank| &rank.collectives).collect();
    collectives.sort_unstable_by_key(|&(_, [id, _, _])| id);
    for calls in collectives.chunk_by(|a, b| a.1[0] == b.1[0]) {
        // Each call ends after every other has begun, and the shortest is the one that the others waited for.
        let shortest = calls.iter().min_by_key(|(_, [_, begin, end])| end.saturating_sub(*begin));
        let &(last, [_, last_begin, last_end]) = shortest.expect("a chunk is not empty");
        for &(clock, [_, begin, end]) in calls {
            add((last, last_begin), (clock, end));
            add((clock, begin), (last, last_end));
        }
    }
    orders
}
