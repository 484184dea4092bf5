//! Decides for each of a thread's calls whether it is written or only added up. The messages that come here nest.

use super::tree::{CallKey, NodeId, Tree};
use super::{Allowance, LONG_CALL_NS, ProcessSummary};
use crate::mpi::{CALLBACK, MpiMessage, Tally};
use crate::{Api, openmp};
use omnitrace_events::Nanos;
use omnitrace_events::message::{Message, Phase};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The totals of fewer calls than this take more room and time than the calls would.
const FEWEST_WORTH_TOTALS: u64 = 4;
/// After such totals, this many calls are written as they are.
const CALLS_WRITTEN_THROUGH: u32 = 256;

/// A begin that is not in the log, nor yet known to be that of a short call.
struct Held {
    begin: Message<'static>,
    /// Its place in [`Calls::held_payloads`].
    payload: Range<usize>,
    node: NodeId,
}

impl Held {
    #[inline(always)]
    fn message<'a>(&self, payloads: &'a [u8]) -> Message<'a> {
        Message { payload: &payloads[self.payload.clone()], ..self.begin }
    }
}

pub struct Calls {
    pub process: Arc<ProcessSummary>,
    allowance: Option<Allowance>,
    pub is_paused: bool,
    /// Outermost first.
    held: Vec<Held>,
    held_payloads: Vec<u8>,
    tree: Tree,
    pub mpi: Tally,
    /// Of the latest call that was added up.
    latest_end: Nanos,
    calls_to_write_through: u32,
}

impl Calls {
    pub fn new(process: Arc<ProcessSummary>) -> Self {
        let allowance = process.allowance.clone().map(Allowance::new);
        let (is_paused, held, held_payloads, tree, mpi, latest_end, calls_to_write_through) = Default::default();
        Self { process, allowance, is_paused, held, held_payloads, tree, mpi, latest_end, calls_to_write_through }
    }

    #[inline(always)]
    pub fn has_unwritten(&self) -> bool {
        !self.held.is_empty() || self.tree.calls() > 0
    }

    /// Whether a call that begins now is to be written whatever its length.
    #[inline(always)]
    pub fn admits(&mut self, time: Nanos) -> bool {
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
        let start = self.held_payloads.len();
        match begin.payload {
            [] => {}
            // A site is copied without a call of `memcpy`.
            site if let Ok(site) = <&[u8; 8]>::try_from(site) => self.held_payloads.extend_from_slice(site),
            other => self.held_payloads.extend_from_slice(other),
        }
        let payload = start..self.held_payloads.len();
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
        let Some(Held { begin, node, payload }) = self.held.pop() else { return };
        self.held_payloads.truncate(payload.start);
        self.tree.add(node, time.since(begin.time), bytes, is_repeated_poll);
        self.note_added_up(time, write);
    }

    #[inline(always)]
    fn note_added_up(&mut self, time: Nanos, write: &mut impl FnMut(&Message<'_>)) {
        self.latest_end = time;
        if self.tree.is_full() || self.mpi.is_full() {
            self.write_all(write);
        }
    }

    /// For a message whose decoder keeps nothing of a call once that has ended.
    #[inline(always)]
    pub fn accept(&mut self, message: &Message<'_>, site: u64, write: &mut impl FnMut(&Message<'_>)) {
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
    pub fn accept_mpi(&mut self, message: &Message<'_>, write: &mut impl FnMut(&Message<'_>)) -> Option<()> {
        if message.operation == CALLBACK {
            self.write_all(write);
            write(message);
            return Some(());
        }
        let call = MpiMessage::new(message)?;
        if call.is_begin {
            // What becomes of a poll depends on whether it finds anything.
            let is_doubtful = self.allowance.is_some() && call.function.is_poll() && self.calls_to_write_through == 0;
            if is_doubtful || Tally::may_add_up(call.function) && !self.admits(message.time) {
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
                let (begin, is_alone) =
                    (self.held.last()?.message(&self.held_payloads), self.process.mpi_threads.load(Relaxed) == 1);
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
    pub fn may_add_up_at_once(&self, begin: &Message<'_>) -> bool {
        (begin.api, begin.phase) == (Api::Mpi as u8, Phase::Begin)
            && self.allowance.as_ref().is_some_and(|allowance| allowance.is_spent(begin.time))
            && self.calls_to_write_through == 0
            && self.held.is_empty()
            && self.mpi.is_ordinary(begin.operation)
    }

    #[inline(always)]
    pub fn add_up_at_once(
        &mut self,
        begin: &Message<'_>,
        end: &Message<'_>,
        write: &mut impl FnMut(&Message<'_>),
    ) -> bool {
        let duration_ns = end.time.since(begin.time);
        if (end.api, end.phase, end.operation) != (begin.api, Phase::End, begin.operation)
            || duration_ns >= LONG_CALL_NS
        {
            return false;
        }
        let is_alone = self.process.mpi_threads.load(Relaxed) == 1;
        let both = MpiMessage::new(begin).zip(MpiMessage::new(end));
        let Some(bytes) = both.and_then(|(begin, end)| self.mpi.add_up(&begin, &end, is_alone)) else { return false };
        let node = self.tree.child(NodeId::ROOT, CallKey { api: begin.api, operation: begin.operation, site: 0 });
        self.tree.add(node, duration_ns, bytes, false);
        self.note_added_up(end.time, write);
        true
    }

    pub fn end_round(&mut self, now: Nanos, writes_all: bool, write: &mut impl FnMut(&Message<'_>)) {
        if writes_all || self.held.first().is_some_and(|held| now.since(held.begin.time) >= LONG_CALL_NS) {
            self.write_all(write);
        } else if self.mpi.has_open_receives() {
            // A thread that has not used MPI so far may be the one that waits for them.
            self.mpi.write_effects(self.latest_end, write);
        }
    }

    #[inline(always)]
    pub fn interrupt(&mut self, write: &mut impl FnMut(&Message<'_>)) {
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
            let begin = held.message(&self.held_payloads);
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
        self.held_payloads.clear();
        self.tree.shrink_if_full();
    }
}
