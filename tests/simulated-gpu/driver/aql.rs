//! Compute queues, whose packets are HSA's: kernel dispatches and barriers.

use crate::clock::Ticks;
use crate::engine::{Ring, Step};
use crate::memory::Address;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const PACKET_BYTES: u64 = 64;
const VENDOR_SPECIFIC: u8 = 0;
const INVALID: u8 = 1;
const KERNEL_DISPATCH: u8 = 2;
const BARRIER_AND: u8 = 3;
const BARRIER_OR: u8 = 5;
/// A format of vendor-specific packet.
const BARRIER_VALUE: u8 = 2;

/// A word with these upper bits, among a kernel's first arguments, has its duration in nanoseconds in the others. See
/// `lasting` in tests/programs/simulated_gpu.h.
const DURATION_TAG: u64 = 0xD0_5EC5;
const DURATION_BITS: u32 = 40;
const ARGUMENT_WORDS: u64 = 4;
/// For all other kernels, such as those with which the libraries copy and fill.
const DEFAULT_DURATION_NS: u64 = 1000;
/// Waiting this out is cheaper than a sleep.
const SPIN_NS: u64 = 5000;

/// `amd_signal_t`
#[derive(Clone, Copy)]
struct Signal(Address);

impl Signal {
    fn at(address: u64) -> Option<Self> {
        Address::non_null(address).map(Self)
    }

    fn value(self) -> i64 {
        self.0.plus(8).u64().load(Acquire) as i64
    }

    /// Gives the event to raise. The signal may be gone as soon as its value has changed.
    fn complete(self, start: Ticks, end: Ticks) -> Option<u32> {
        let has_mailbox = self.0.plus(16).u64().load(Acquire) != 0;
        let event = has_mailbox.then(|| self.0.plus(24).u32().load(Acquire));
        self.0.plus(32).u64().store(start.0, Release);
        self.0.plus(40).u64().store(end.0, Release);
        self.0.plus(8).u64().fetch_sub(1, AcqRel);
        event
    }
}

fn duration_ns(arguments: u64) -> u64 {
    let Some(arguments) = Address::non_null(arguments) else { return DEFAULT_DURATION_NS };
    let words_in_page = (4096 - arguments.0 % 4096) / 8;
    let mut words = (0..ARGUMENT_WORDS.min(words_in_page)).map(|index| arguments.plus(8 * index).u64().load(Acquire));
    let planted = words.find(|word| word >> DURATION_BITS == DURATION_TAG);
    planted.map_or(DEFAULT_DURATION_NS, |word| word & ((1 << DURATION_BITS) - 1))
}

/// Whether the signals that a packet depends on let it pass, if there are any.
fn may_pass(packet: &[u64; 8]) -> Option<bool> {
    let [kind, _, format, ..] = packet[0].to_le_bytes();
    let are_done = packet[1..6].iter().copied().filter_map(Signal::at).map(|signal| signal.value() == 0);
    match kind {
        BARRIER_AND => are_done.reduce(|one, other| one && other),
        BARRIER_OR => are_done.reduce(|one, other| one || other),
        VENDOR_SPECIFIC if format == BARRIER_VALUE => Signal::at(packet[1]).map(|signal| {
            let (value, wanted) = (signal.value() & packet[3] as i64, packet[2] as i64);
            [value == wanted, value != wanted, value < wanted, value >= wanted][packet[4] as u32 as usize]
        }),
        _ => None,
    }
}

/// However late the engine gets round to it, a packet starts once it has been seen and the one before has ended, and
/// takes exactly its duration.
pub struct Queue {
    ring: Ring,
    /// The write pointer's recent values, and when each was first seen.
    arrivals: VecDeque<(u64, Ticks)>,
    free_since: Ticks,
}

impl Queue {
    pub fn new(ring: Ring) -> Self {
        Self { ring, arrivals: VecDeque::new(), free_since: Ticks::now() }
    }

    fn arrival_of(&mut self, index: u64) -> Option<Ticks> {
        let written = self.ring.write_pointer.u64().load(Acquire);
        if self.arrivals.back().is_none_or(|&(latest, _)| latest < written) {
            self.arrivals.push_back((written, Ticks::now()));
        }
        while self.arrivals.pop_front_if(|&mut (written, _)| written <= index).is_some() {}
        self.arrivals.front().map(|&(_, time)| time)
    }

    pub fn step(&mut self) -> Step {
        let index = self.ring.read_pointer.u64().load(Acquire);
        let Some(arrival) = self.arrival_of(index) else { return Step::Stalled };
        let slot = self.ring.base.plus(index * PACKET_BYTES % u64::from(self.ring.bytes));
        // The header is written last, so it is read first.
        let packet: [u64; 8] = std::array::from_fn(|word| slot.plus(8 * word as u64).u64().load(Acquire));
        let start = arrival.max(self.free_since);
        let end = match (packet[0] as u8, may_pass(&packet)) {
            (INVALID, _) | (_, Some(false)) => return Step::Stalled,
            (KERNEL_DISPATCH, _) => start.after(duration_ns(packet[5])),
            (_, Some(true)) => Ticks::now(),
            (_, None) => start,
        };
        if Ticks::now().after(SPIN_NS) < end {
            return Step::RunsUntil(end);
        }
        while Ticks::now() < end {}
        self.free_since = end;
        slot.u32().store(INVALID.into(), Release);
        self.ring.read_pointer.u64().store(index + 1, Release);
        Step::Done(Signal::at(packet[7]).and_then(|signal| signal.complete(start, end)))
    }
}
