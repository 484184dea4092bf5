//! Bounds a thread's API messages before they are stored or decoded. Capture runs this on the thread's own core.
//!
//! While the thread's `allowance` lasts, every message goes on to the log. Beyond it a begin is held back, and if its
//! call turns out short, the call is only added to a `tree` of exact totals. Whatever cannot be added up, such as a long
//! call or a probe's record, first has those totals and the held begins written. So the log stays in order, and every
//! total lies in the function that made its calls.

mod allowance;
mod calls;
mod tree;

pub use allowance::{Allowance, Budget, ProcessAllowance};
pub(crate) use tree::StandIn;

use crate::mpi::Prefaces;
use crate::openmp::{self, Nesting};
use crate::{Api, threads};
use calls::Calls;
use omnitrace_events::Nanos;
use omnitrace_events::message::{Head, Message, Phase};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// A call that takes this long is always on the timeline. A thread cannot make more than 2,000 of them in a second.
pub const LONG_CALL_NS: u64 = 500_000;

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

    #[inline]
    fn region_ends(&self) -> &openmp::SharedRegionEnds {
        self.region_ends.get_or_init(openmp::SharedRegionEnds::allocate)
    }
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
        Self {
            calls: Calls::new(process),
            prefaces: Prefaces::default(),
            openmp: Nesting::default(),
            has_used_mpi: false,
        }
    }

    /// The calls of a pause spend none of the allowance.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.calls.is_paused = is_paused;
    }

    /// Whether the thread's next message is just to be written. If so, it needs no [`Self::accept`]. This is the quick
    /// way for MPI's usual calls while the allowance lasts.
    #[inline(always)]
    pub fn lets_through(&mut self, head: Head, time: Nanos) -> bool {
        self.has_used_mpi
            && self.prefaces.is_empty()
            && !self.calls.has_unwritten()
            && self.calls.mpi.is_empty()
            && self.lets_through_too(head, time)
    }

    /// The same, for the message after one that was let through.
    #[inline(always)]
    pub fn lets_through_too(&mut self, head: Head, time: Nanos) -> bool {
        head.api == Api::Mpi as u8
            && self.calls.mpi.is_ordinary(head.operation)
            && (head.phase != Phase::Begin || self.calls.admits(time))
    }

    /// Whether the thread's next message begins an MPI call that will be left out unless it is long or unusual.
    #[inline(always)]
    pub fn may_add_up_at_once(&self, begin: &Message<'_>) -> bool {
        self.has_used_mpi && self.prefaces.is_empty() && self.calls.may_add_up_at_once(begin)
    }

    /// Takes such a begin together with the message after it, which saves holding it back. If it says that it has not,
    /// each of them needs [`Self::accept`].
    #[inline(always)]
    pub fn add_up_at_once(
        &mut self,
        begin: &Message<'_>,
        end: &Message<'_>,
        write: &mut impl FnMut(&Message<'_>),
    ) -> bool {
        self.calls.add_up_at_once(begin, end, write)
    }

    /// The same as [`Self::accept`], for a message that is known to be OpenMP's.
    #[inline(always)]
    pub fn accept_openmp(&mut self, message: &Message<'_>, mut write: impl FnMut(&Message<'_>)) -> Option<()> {
        let (calls, write) = (&mut self.calls, &mut write);
        if openmp::ends_region(message) {
            calls.process.region_ends().set(message.value, message.time.0);
        }
        self.openmp.follow(
            message,
            #[inline(always)]
            |message| calls.accept(message, openmp::site(message), write),
        )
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
            self.accept_openmp(message, write)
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

    /// Whether the thread has used MPI or OpenMP, through which it waits for others.
    pub fn has_met_others(&self) -> bool {
        self.has_used_mpi || self.openmp.is_used()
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
        calls.end_round(now, writes_all, write);
    }
}
