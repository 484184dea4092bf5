use super::{CALLS, IS_NCCL, Kind, MEMBERSHIP, Membership, Parameter, Request, Share, UnevenCounts};
use crate::{Decoder, Message, Timeline};
use omnitrace_events::message::Phase;
use omnitrace_events::{Name, Nanos, key};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

/// By `ncclDataType_t`.
const ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];
const SUCCESS: u64 = 0;
/// From a communicator that does not block.
const IN_PROGRESS: u64 = 7;

struct Names {
    calls: Vec<Name>,
    /// For what is sent and what is received.
    counters: [Name; 2],
}

/// RCCL's and NCCL's.
static NAMES: LazyLock<[Names; 2]> = LazyLock::new(|| {
    ["rccl", "nccl"].map(|library| Names {
        calls: CALLS.iter().map(|(name, _)| Name::new(library, &name.to_string_lossy())).collect(),
        counters: ["Send", "Recv"].map(|way| Name::new("comm_data", &format!("{} Comm {way}", library.to_uppercase()))),
    })
});

impl Share {
    fn times(self, Membership { rank, ranks }: Membership, root: i32) -> u64 {
        let (is_root, ranks) = (u64::from(rank == root), u64::from(ranks.unsigned_abs()));
        match self {
            Self::Never => 0,
            Self::Once => 1,
            Self::PerRank => ranks,
            Self::OnceAtRoot => is_root,
            Self::OnceElsewhere => 1 - is_root,
            Self::PerRankAtRoot => is_root * ranks,
        }
    }
}

#[derive(Default)]
pub struct CollectiveDecoder {
    /// By thread: the outermost transfer that it is in. The library builds some of them from others.
    transfers: FxHashMap<u32, (Name, Request)>,
    memberships: FxHashMap<u64, Membership>,
    /// As in [`NAMES`].
    totals: [[u64; 2]; 2],
    /// Threads are read in no order, and a total must not seem to fall.
    last_reading: Nanos,
}

impl CollectiveDecoder {
    fn begin(&mut self, name: Name, kind: Kind, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let tid = timeline.task().tid;
        let mut facts = timeline.begin(name);
        match kind {
            Kind::Transfer(parameters, ..) => {
                let request: Request = message.read()?;
                self.transfers.entry(tid).or_insert((name, request));
                for parameter in parameters {
                    match parameter {
                        Parameter::Count => facts.unsigned(key!("count"), request.count),
                        Parameter::Root => facts.integer(key!("root"), request.root_or_peer),
                        Parameter::Peer => facts.integer(key!("peer"), request.root_or_peer),
                        Parameter::Communicator => facts.pointer(key!("comm"), request.communicator),
                        Parameter::Stream => facts.pointer(key!("stream"), request.stream),
                        _ => continue,
                    };
                }
            }
            Kind::Ending => _ = facts.pointer(key!("comm"), message.value),
            Kind::Joining | Kind::Plain => {}
        }
        Some(())
    }

    /// The bytes that the call names, and those that this rank sends and receives.
    fn sizes(&self, request: Request, shares: [Share; 2], uneven: Option<UnevenCounts>) -> Option<(u64, [u64; 2])> {
        let element_bytes = *ELEMENT_BYTES.get(request.element_type as usize)?;
        let bytes = uneven.unwrap_or([request.count; 2]).map(|count| count.saturating_mul(element_bytes));
        // A communicator that is busy in the background cannot be asked.
        let alone = Membership { rank: request.root_or_peer, ranks: 1 };
        let membership = self.memberships.get(&request.communicator).copied().unwrap_or(alone);
        let moved = |way: usize| bytes[way].saturating_mul(shares[way].times(membership, request.root_or_peer));
        Some((bytes[0], [moved(0), moved(1)]))
    }
}

impl Decoder for CollectiveDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        if message.operation == MEMBERSHIP {
            self.memberships.insert(message.value, message.read()?);
            return Some(());
        }
        let (library, row) = (usize::from(message.operation / IS_NCCL), usize::from(message.operation % IS_NCCL));
        let (names, (_, kind)) = (NAMES.get(library)?, *CALLS.get(row)?);
        let (name, tid) = (names.calls[row], timeline.task().tid);
        if message.phase == Phase::Begin {
            return self.begin(name, kind, message, timeline);
        }
        let is_outermost = self.transfers.get(&tid).is_some_and(|&(outermost, _)| outermost == name);
        let request = is_outermost.then(|| self.transfers.remove(&tid)).flatten();
        let mut facts = timeline.end_named(name);
        if ![SUCCESS, IN_PROGRESS].contains(&message.value) {
            facts.unsigned(key!("return"), message.value);
        } else if let (Some((_, request)), Kind::Transfer(_, sends, receives)) = (request, kind)
            && let Some((bytes, moved)) = self.sizes(request, [sends, receives], message.read())
        {
            facts.unsigned(key!("bytes"), bytes);
            for ((total, counter), bytes) in self.totals[library].iter_mut().zip(names.counters).zip(moved) {
                if bytes > 0 {
                    *total = total.saturating_add(bytes);
                    self.last_reading = self.last_reading.max(timeline.time());
                    timeline.reading_at(counter, "bytes", self.last_reading, *total as f64);
                }
            }
        }
        Some(())
    }
}
