//! Bounds a thread's API messages before they are stored or decoded. Capture runs this on the thread's own core.
//!
//! While the thread's `allowance` lasts, every message goes on to the log. Beyond it a begin is held back, and if its
//! call turns out short, the call is only added to a `tree` of exact totals. Whatever cannot be added up, such as a long
//! call or a probe's record, first has those totals and the held begins written. So the log stays in order, and every
//! total lies in the function that made its calls.

mod allowance;
mod tree;

pub use allowance::{Allowance, Budget, ProcessAllowance};
pub(crate) use tree::StandIn;

use crate::mpi::{MpiMessage, Prefaces, Tally};
use crate::openmp::{self, Nesting};
use crate::{Api, threads};
use omnitrace_events::Nanos;
use omnitrace_events::message::{Head, Message, Phase};
use smallvec::SmallVec;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use tree::{CallKey, NodeId, Tree};

/// A call that takes this long is always on the timeline. A thread cannot make more than 2,000 of them in a second.
pub const LONG_CALL_NS: u64 = 500_000;
/// The totals of fewer calls than this take more room and time than the calls would.
const FEWEST_WORTH_TOTALS: u64 = 4;
/// After such totals, this many calls are written as they are.
const CALLS_WRITTEN_THROUGH: u32 = 256;

/// What the threads of one process share.
pub struct ProcessSummary {
    /// `None` if every call is to be written.
    allowance: Option<Arc<ProcessAllowance>>,
    mpi_threads: AtomicU32,
    region_ends: OnceLock<openmp::SharedRegionEnds>,
}

impl ProcessSummary {
    pub fn new(budget: Option<Budget>) -> Arc<Self> {
        let allowance = budget.map(ProcessAllowance::new);
        Arc::new(Self { allowance, mpi_threads: AtomicU32::new(0), region_ends: OnceLock::new() })
    }

    fn region_ends(&self) -> &openmp::SharedRegionEnds {
        self.region_ends.get_or_init(openmp::SharedRegionEnds::allocate)
    }
}

/// A begin that is not in the log, nor yet known to be that of a short call.
struct Held {
    begin: Message<'static>,
    payload: SmallVec<[u8; 32]>,
    node: NodeId,
}

impl Held {
    fn message(&self) -> Message<'_> {
        Message { payload: &self.payload, ..self.begin }
    }
}

/// The part of a [`Summariser`] that gets messages which nest.
struct Calls {
    process: Arc<ProcessSummary>,
    allowance: Option<Allowance>,
    is_paused: bool,
    /// Outermost first.
    held: Vec<Held>,
    tree: Tree,
    mpi: Tally,
    /// Of the latest call that was added up.
    latest_end: Nanos,
    calls_to_write_through: u32,
}

/// One thread's.
pub struct Summariser {
    calls: Calls,
    prefaces: Prefaces,
    openmp: Nesting,
    has_used_mpi: bool,
}

impl Summariser {
    pub fn new(process: Arc<ProcessSummary>) -> Self {
        let allowance = process.allowance.clone().map(Allowance::new);
        let (is_paused, held, tree, mpi, latest_end, calls_to_write_through) = Default::default();
        let calls = Calls { process, allowance, is_paused, held, tree, mpi, latest_end, calls_to_write_through };
        Self { calls, prefaces: Prefaces::default(), openmp: Nesting::default(), has_used_mpi: false }
    }

    /// The calls of a pause spend none of the allowance.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.calls.is_paused = is_paused;
    }

    /// Whether the thread's next message is just to be written. If so, it needs no [`Self::accept`]. This is the quick
    /// way for MPI's usual calls while the allowance lasts.
    #[inline(always)]
    pub fn lets_through(&mut self, head: Head, time: Nanos) -> bool {
        head.api == Api::Mpi as u8
            && self.has_used_mpi
            && self.prefaces.is_empty()
            && !self.calls.has_unwritten()
            && self.calls.mpi.is_indifferent_to(head.operation)
            && (head.phase != Phase::Begin || self.calls.admits(time))
    }

    /// Takes the thread's next message. `None` if it makes no sense.
    #[inline(never)]
    pub fn accept(&mut self, message: &Message<'_>, write: &mut impl FnMut(&Message<'_>)) -> Option<()> {
        let calls = &mut self.calls;
        if message.api == Api::Mpi as u8 {
            if !std::mem::replace(&mut self.has_used_mpi, true) {
                calls.process.mpi_threads.fetch_add(1, Relaxed);
            }
            self.prefaces.join(message, |message| calls.accept_mpi(message, write))
        } else if message.api == Api::OpenMp as u8 {
            if openmp::ends_region(message) {
                calls.process.region_ends().set(message.value, message.time.0);
            }
            self.openmp.follow(message, |message| calls.accept(message, openmp::site(message), write))
        } else if message.api == Api::Threads as u8 && threads::stands_alone(message.operation) {
            calls.accept(message, 0, write);
            Some(())
        } else {
            calls.interrupt(write);
            write(message);
            Some(())
        }
    }

    /// Comes before a probe's record, which may begin or end the function that the calls are in.
    #[inline]
    pub fn interrupt(&mut self, write: &mut impl FnMut(&Message<'_>)) {
        self.calls.interrupt(write);
    }

    /// Whether [`Self::end_round`] has anything to do, even if the thread has sent nothing more.
    pub fn has_loose_ends(&self) -> bool {
        self.calls.has_unwritten() || self.openmp.region_as_worker().is_some()
    }

    /// All that the thread had sent by `now` has been accepted. With `writes_all`, nothing stays out of the log.
    pub fn end_round(&mut self, now: Nanos, writes_all: bool, write: &mut impl FnMut(&Message<'_>)) {
        let calls = &mut self.calls;
        if self.openmp.region_as_worker().is_some() {
            let process = Arc::clone(&calls.process);
            self.openmp.end_share_if_over(process.region_ends(), |message| calls.accept(message, 0, write));
        }
        if writes_all || calls.held.first().is_some_and(|held| now.since(held.begin.time) >= LONG_CALL_NS) {
            calls.write_all(write);
        } else if calls.mpi.has_open_receives() {
            // A thread that has not used MPI so far may be the one that waits for them.
            calls.mpi.write_effects(calls.latest_end, write);
        }
    }
}

impl Calls {
    #[inline(always)]
    fn has_unwritten(&self) -> bool {
        !self.held.is_empty() || self.tree.calls() > 0
    }

    /// Whether a call that begins now is to be written whatever its length.
    #[inline(always)]
    fn admits(&mut self, time: Nanos) -> bool {
        let Some(allowance) = &mut self.allowance else { return true };
        if self.calls_to_write_through > 0 {
            self.calls_to_write_through -= 1;
            return true;
        }
        !self.is_paused && allowance.admit(time)
    }

    #[inline(always)]
    fn write_in_order(&mut self, message: &Message<'_>, write: &mut impl FnMut(&Message<'_>)) {
        if self.has_unwritten() {
            self.write_all(write);
        }
        write(message);
    }

    #[inline(always)]
    fn hold(&mut self, begin: &Message<'_>, site: u64) {
        let key = CallKey { api: begin.api, operation: begin.operation, site };
        let node = self.tree.child(self.held.last().map_or(NodeId::ROOT, |held| held.node), key);
        let payload = SmallVec::from_slice(begin.payload);
        self.held.push(Held { begin: Message { payload: &[], ..*begin }, payload, node });
    }

    /// Whether `end` is that of the innermost held call, and has come soon.
    #[inline(always)]
    fn ends_short_call(&self, end: &Message<'_>, operation: u16) -> bool {
        self.held.last().is_some_and(|Held { begin, .. }| {
            (begin.api, begin.operation) == (end.api, operation) && end.time.since(begin.time) < LONG_CALL_NS
        })
    }

    /// Adds up the innermost held call, which ends at `time`.
    #[inline(always)]
    fn add_up(
        &mut self,
        time: Nanos,
        bytes: Option<u64>,
        is_repeated_poll: bool,
        write: &mut impl FnMut(&Message<'_>),
    ) {
        let Some(Held { begin, node, .. }) = self.held.pop() else { return };
        self.tree.add(node, time.since(begin.time), bytes, is_repeated_poll);
        self.latest_end = time;
        if self.tree.is_full() || self.mpi.is_full() {
            self.write_all(write);
        }
    }

    /// For a message whose decoder keeps nothing of a call once that has ended.
    #[inline(always)]
    fn accept(&mut self, message: &Message<'_>, site: u64, write: &mut impl FnMut(&Message<'_>)) {
        match message.phase {
            Phase::Begin if !self.admits(message.time) => self.hold(message, site),
            Phase::End if self.ends_short_call(message, message.operation) => {
                let bytes = self.held.last().and_then(|held| openmp::bytes_moved(&held.begin));
                self.add_up(message.time, bytes, false, write);
            }
            _ => self.write_in_order(message, write),
        }
    }

    #[inline(always)]
    fn accept_mpi(&mut self, message: &Message<'_>, write: &mut impl FnMut(&Message<'_>)) -> Option<()> {
        let call = MpiMessage::new(message)?;
        if call.is_begin {
            // What becomes of a poll depends on whether it finds anything.
            if self.allowance.is_some() && call.function.is_poll() && self.calls_to_write_through == 0 {
                self.hold(message, 0);
                return Some(());
            } else if Tally::may_add_up(call.function) && !self.admits(message.time) {
                self.hold(message, 0);
                return Some(());
            } else if !Tally::may_add_up(call.function) {
                self.mpi.prepare_for(&call);
            } else {
                self.mpi.forget_requests_once_written();
            }
        } else if self.ends_short_call(message, call.row) {
            let is_repeated_poll = self.mpi.is_repeated_poll(&call);
            if is_repeated_poll || !(call.function.is_poll() && self.admits(message.time)) {
                let (begin, is_alone) = (self.held.last()?.message(), self.process.mpi_threads.load(Relaxed) == 1);
                if let Some(bytes) = self.mpi.add_up(&MpiMessage::new(&begin)?, &call, is_alone) {
                    self.add_up(message.time, bytes, is_repeated_poll, write);
                    return Some(());
                }
            }
        }
        if self.has_unwritten() || self.mpi.has_effects() {
            self.write_all(write);
        }
        self.mpi.note_written(&call);
        write(message);
        Some(())
    }

    #[inline(always)]
    fn interrupt(&mut self, write: &mut impl FnMut(&Message<'_>)) {
        if self.has_unwritten() {
            if (1..FEWEST_WORTH_TOTALS).contains(&self.tree.calls()) {
                self.calls_to_write_through = CALLS_WRITTEN_THROUGH;
            }
            self.write_all(write);
        }
    }

    #[inline(never)]
    fn write_all(&mut self, write: &mut dyn FnMut(&Message<'_>)) {
        // The totals include the calls that have ended within held ones, yet they must come before those begin.
        let time = self.held.first().map_or(self.latest_end, |held| held.begin.time.min(self.latest_end));
        self.mpi.write_effects(time, write);
        self.tree.write(time, write);
        for held in &self.held {
            let begin = held.message();
            write(&begin);
            if let Some(call) = MpiMessage::new(&begin).filter(|_| begin.api == Api::Mpi as u8) {
                self.mpi.note_written(&call);
            }
        }
        // Until its track has reached their end, a held call would seem to have less time than the calls within it.
        if self.held.first().is_some_and(|outermost| outermost.begin.time < self.latest_end) {
            self.tree.write_nothing_at(self.latest_end, write);
        }
        self.held.clear();
        self.tree.shrink_if_full();
    }
}
