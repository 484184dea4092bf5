//! Gives each of a thread's constructs an end of its own, as capture reads them.
//!
//! The runtimes leave many ends untold: a barrier ends the loop before it, a region's end ends all that is in it, and a
//! worker sleeps from the last barrier on. What comes out of here nests, and needs no other thread to be decoded.

use super::Construct::{self, *};
use super::{REMEMBERED_REGIONS, RegionEnds, TaskSwitch};
use crate::Api;
use omnitrace_events::Nanos;
use omnitrace_events::message::{Message, Phase};
use omnitrace_events::record::Record;
use std::sync::atomic::AtomicU64;

/// Only a damaged buffer nests deeper.
const DEEPEST: usize = 1 << 20;
/// A barrier's value is its region's number, followed by this many bits that count the region's barriers.
pub const BARRIER_BITS: u32 = 24;
/// In the operation of a task that continues an earlier part of itself.
pub const RESUMED: u16 = 1 << 8;

pub type SharedRegionEnds = RegionEnds<Box<[AtomicU64]>>;

impl SharedRegionEnds {
    pub fn allocate() -> Self {
        Self(std::iter::repeat_with(AtomicU64::default).take(REMEMBERED_REGIONS).collect())
    }
}

#[inline(always)]
pub fn ends_region(message: &Message<'_>) -> bool {
    message.phase == Phase::End && (message.operation == Parallel as u16 || message.operation == Teams as u16)
}

/// The address in the construct's code that a begin has, or zero.
#[inline(always)]
pub fn site(message: &Message<'_>) -> u64 {
    message.read().unwrap_or(0)
}

/// For a begin of any API.
#[inline(always)]
pub fn bytes_moved(begin: &Message<'_>) -> Option<u64> {
    let is_transfer = (TargetAllocate as u16..=TargetFromDevice as u16).contains(&begin.operation);
    (begin.api == Api::OpenMp as u8 && is_transfer).then_some(begin.value)
}

#[derive(Clone, Copy)]
struct Open {
    construct: Construct,
    operation: u16,
    value: u64,
    /// How many a share has reached. Every thread of a team meets the same barriers in the same order.
    barriers: u32,
}

impl Construct {
    fn is_worksharing(self) -> bool {
        matches!(self, Loop | Sections | Single | Workshare)
    }

    /// What begins inside it ends inside it.
    fn is_task(self) -> bool {
        matches!(self, Share | Task)
    }
}

#[derive(Default)]
pub struct Nesting {
    /// The constructs that the thread is in, outermost first.
    open: Vec<Open>,
    /// Of the latest message.
    time: Nanos,
}

impl Nesting {
    /// The depth of the innermost construct that `is_meant`, within the current task.
    #[inline(always)]
    fn within_task(&self, is_meant: impl Fn(Construct) -> bool) -> Option<usize> {
        let depth = self.open.iter().rposition(|open| is_meant(open.construct) || open.construct.is_task())?;
        is_meant(self.open[depth].construct).then_some(depth)
    }

    /// Zero stands for the innermost share, or outside regions for the program itself. Gives the depth of its contents.
    fn inside_task(&self, number: u64) -> Option<usize> {
        let is_meant = |open: &Open| open.construct == Task && open.value == number;
        match self.open.iter().rposition(|open| open.construct == Share || is_meant(open)) {
            Some(depth) if number == 0 || is_meant(&self.open[depth]) => Some(depth + 1),
            _ => (number == 0).then_some(0),
        }
    }

    /// How many constructs stay open when the thread returns to this task. `None` if it is not in that task.
    fn depth_on_return_to(&self, number: u64) -> Option<usize> {
        let inside = self.inside_task(number)?;
        let further = self.open[inside..].iter().position(|open| open.construct == Task);
        Some(further.map_or(self.open.len(), |further| inside + further))
    }

    #[inline(always)]
    fn depth_of(&self, construct: Construct, value: u64) -> Option<usize> {
        match construct {
            Parallel | Teams | Share => {
                self.open.iter().rposition(|open| open.construct == construct && open.value == value)
            }
            Task => self.inside_task(value).filter(|_| value != 0).map(|inside| inside - 1),
            _ if construct.is_worksharing() => self.within_task(Construct::is_worksharing),
            _ => self.within_task(|open| open == construct),
        }
    }

    #[inline(always)]
    fn end_from(&mut self, depth: Option<usize>, pass_on: &mut impl FnMut(&Message<'_>)) {
        while self.open.len() > depth.unwrap_or(usize::MAX)
            && let Some(Open { operation, .. }) = self.open.pop()
        {
            let (api, phase, time) = (Api::OpenMp as u8, Phase::End, self.time);
            pass_on(&Message { api, phase, operation, time, value: 0, payload: &[] });
        }
    }

    #[inline(always)]
    fn next_barrier(&mut self) -> Option<u64> {
        let share = self.open.iter_mut().rfind(|open| open.construct == Share)?;
        share.barriers = (share.barriers + 1) % (1 << BARRIER_BITS);
        Some(share.value << BARRIER_BITS | u64::from(share.barriers))
    }

    /// `None` if the message makes no sense.
    #[inline(always)]
    pub fn follow(&mut self, message: &Message<'_>, mut pass_on: impl FnMut(&Message<'_>)) -> Option<()> {
        let (&(construct, _), pass_on) = (Construct::ALL.get(usize::from(message.operation))?, &mut pass_on);
        let (mut operation, mut value) = (message.operation, message.value);
        self.time = message.time;
        let ended = match (message.phase, construct) {
            (Phase::End, _) => self.depth_of(construct, value),
            (_, Barrier | Loop | Sections | Single | Workshare) => self.depth_of(Loop, 0),
            (_, Critical) => self.depth_of(CriticalWait, 0),
            (_, Ordered) => self.depth_of(OrderedWait, 0),
            // The runtime does not report the end of every part of an untied task.
            (_, Task) if let Some(TaskSwitch { prior, .. }) = message.read() => {
                self.depth_on_return_to(prior & !TaskSwitch::HAS_STARTED)
            }
            _ => None,
        };
        self.end_from(ended, pass_on);
        match (message.phase, construct) {
            (Phase::End, _) => return Some(()),
            (_, Task) if let Some(TaskSwitch { prior, .. }) = message.read() => {
                let is_resumed = prior & TaskSwitch::HAS_STARTED != 0;
                if let depth @ Some(_) = self.depth_on_return_to(value).filter(|_| is_resumed || value == 0) {
                    self.end_from(depth, pass_on);
                    return Some(());
                }
                operation |= if is_resumed { RESUMED } else { 0 };
            }
            (_, Barrier) => value = self.next_barrier().unwrap_or(0),
            _ => {}
        }
        (self.open.len() < DEEPEST).then(|| self.open.push(Open { construct, operation, value, barriers: 0 }))?;
        let payload = message.payload.get(..size_of::<u64>()).unwrap_or_default();
        pass_on(&Message { phase: Phase::Begin, operation, value, payload, ..*message });
        if matches!(construct, CreateTask | UnsetLock) {
            self.end_from(Some(self.open.len() - 1), pass_on);
        }
        Some(())
    }

    pub fn is_used(&self) -> bool {
        self.time != Nanos(0)
    }

    /// A worker's share is outermost. The primary thread's is inside the region.
    pub fn region_as_worker(&self) -> Option<u64> {
        self.open.first().filter(|open| open.construct == Share).map(|share| share.value)
    }

    /// For a worker that may have slept since its region ended. All that it has sent must have been followed.
    pub fn end_share_if_over(&mut self, ends: &SharedRegionEnds, mut pass_on: impl FnMut(&Message<'_>)) {
        const UNUSED_BITS: u32 = u64::BITS - Record::TICK_BITS;
        if let Some(end) = self.region_as_worker().and_then(|region| ends.get(region)) {
            let later_ns = (end.wrapping_sub(self.time.0) << UNUSED_BITS) as i64 >> UNUSED_BITS;
            self.time.0 += later_ns.max(0) as u64;
            self.end_from(Some(0), &mut pass_on);
        }
    }
}
