use super::Construct::{self, *};
use super::TaskSwitch;
use super::names::{Names, title};
use crate::{Api, Decoder, FlowKind, Message, Timeline};
use omnitrace_events::message::Phase;
use omnitrace_events::{Fact, Name, Nanos, Recent, key};
use rustc_hash::FxHashMap;

/// Only a damaged buffer nests deeper.
const DEEPEST: usize = 1 << 20;
/// A barrier's object is its region's number, followed by this many bits that count the region's barriers.
const BARRIER_BITS: u32 = 24;

#[derive(Clone, Copy)]
struct Open {
    construct: Construct,
    name: Name,
    value: u64,
    /// These two are passed on to what is inside.
    function: Option<Name>,
    region: u64,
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

/// The constructs that a thread is in, outermost first.
#[derive(Default)]
struct Thread(Vec<Open>);

impl Thread {
    fn end_from(&mut self, depth: usize, timeline: &mut Timeline) {
        self.0.drain(depth..).rev().for_each(|open| _ = timeline.end_named(open.name));
    }

    /// The depth of the innermost construct that `is_meant`, within the current task.
    fn within_task(&self, is_meant: impl Fn(Construct) -> bool) -> Option<usize> {
        let depth = self.0.iter().rposition(|open| is_meant(open.construct) || open.construct.is_task())?;
        is_meant(self.0[depth].construct).then_some(depth)
    }

    /// Zero stands for the innermost share, or outside regions for the program itself. Gives the depth of its contents.
    fn inside_task(&self, number: u64) -> Option<usize> {
        let is_meant = |open: &Open| open.construct == Task && open.value == number;
        match self.0.iter().rposition(|open| open.construct == Share || is_meant(open)) {
            Some(depth) if number == 0 || is_meant(&self.0[depth]) => Some(depth + 1),
            _ => (number == 0).then_some(0),
        }
    }

    /// Ends the tasks that were started from this one. Says whether the thread is in it at all.
    fn return_to(&mut self, number: u64, timeline: &mut Timeline) -> bool {
        let Some(inside) = self.inside_task(number) else { return false };
        if let Some(further) = self.0[inside..].iter().position(|open| open.construct == Task) {
            self.end_from(inside + further, timeline);
        }
        true
    }

    fn end(&mut self, construct: Construct, value: u64, timeline: &mut Timeline) {
        let depth = match construct {
            Parallel | Teams | Share => {
                self.0.iter().rposition(|open| open.construct == construct && open.value == value)
            }
            Task => self.inside_task(value).filter(|_| value != 0).map(|inside| inside - 1),
            _ if construct.is_worksharing() => self.within_task(Construct::is_worksharing),
            _ => self.within_task(|open| open == construct),
        };
        if let Some(depth) = depth {
            self.end_from(depth, timeline);
        }
    }

    /// A worker's share is outermost. The primary thread's is inside the region.
    fn region_as_worker(&self) -> Option<u64> {
        self.0.first().filter(|open| open.construct == Share).map(|share| share.region)
    }

    fn next_barrier(&mut self) -> Option<u64> {
        let share = self.0.iter_mut().rfind(|open| open.construct == Share)?;
        share.barriers = (share.barriers + 1) % (1 << BARRIER_BITS);
        Some(share.region << BARRIER_BITS | u64::from(share.barriers))
    }

    fn begin(&mut self, mut open: Open, is_resumed: bool, timeline: &mut Timeline) {
        let Open { construct, name, value, .. } = open;
        match construct {
            Parallel | Teams | Share => open.region = value,
            Barrier | Loop | Sections | Single | Workshare => self.end(Loop, 0, timeline),
            Critical => self.end(CriticalWait, 0, timeline),
            Ordered => self.end(OrderedWait, 0, timeline),
            _ => {}
        }
        let [team, task] = [FlowKind::OpenMpTeam, FlowKind::OpenMpTask].map(|kind| timeline.flow(kind, value));
        let mut facts = timeline.begin(name);
        if open.region != 0 {
            facts.unsigned(key!("region"), open.region);
        }
        match construct {
            Parallel | Teams => facts.add(Fact::FlowOut(team)),
            Share => facts.add(Fact::FlowIn(team)),
            Taskloop | CreateTask if value != 0 => facts.add(Fact::FlowOut(task)),
            Task if is_resumed => facts.add(Fact::Resumed),
            Task => facts.add(Fact::FlowIn(task)),
            Barrier if let Some(object) = self.next_barrier() => facts.pointer(key!("object"), object),
            OrderedWait | Ordered if value == 0 => facts.pointer(key!("object"), open.region << BARRIER_BITS),
            SetLock | UnsetLock | CriticalWait | OrderedWait | Critical | Ordered => {
                facts.pointer(key!("object"), value)
            }
            Target | TargetEnterData | TargetExitData | TargetUpdate => facts.integer(key!("device"), value as i32),
            TargetAllocate | TargetToDevice | TargetFromDevice => facts.unsigned(key!("bytes"), value),
            _ => &mut facts,
        };
        if matches!(construct, CreateTask | UnsetLock) {
            timeline.end_named(name);
        } else {
            self.0.push(open);
        }
    }

    /// For a worker that has slept since its region ended.
    fn end_late(&mut self, tid: u32, time: Nanos, timeline: &mut Timeline) {
        self.0.drain(..).rev().for_each(|open| timeline.end_late(tid, Api::OpenMp, open.name, time));
    }
}

#[derive(Default)]
pub struct OpenMpDecoder {
    threads: FxHashMap<u32, Thread>,
    names: Names,
    /// When each region ended, and in which round that was read.
    ends: Recent<u64, (Nanos, u64), { 1 << 18 }>,
    round: u64,
}

impl Decoder for OpenMpDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let (&(construct, _), value) = (Construct::ALL.get(usize::from(message.operation))?, message.value);
        let thread = self.threads.entry(timeline.task().tid).or_default();
        let mut is_resumed = false;
        match (message.phase, construct) {
            (Phase::End, _) => {
                if matches!(construct, Parallel | Teams) {
                    self.ends.insert(value, (timeline.time(), self.round));
                }
                thread.end(construct, value, timeline);
                return Some(());
            }
            (_, Task) if let Some(TaskSwitch { prior, .. }) = message.read() => {
                // The runtime does not report the end of every part of an untied task.
                thread.return_to(prior & !TaskSwitch::HAS_STARTED, timeline);
                is_resumed = prior & TaskSwitch::HAS_STARTED != 0;
                if (is_resumed || value == 0) && thread.return_to(value, timeline) {
                    return Some(());
                }
            }
            _ => {}
        }
        let (around, region) = thread.0.last().map_or((None, 0), |open| (open.function, open.region));
        let (name, function) = match message.read() {
            Some(address) => self.names.of(construct, address, around, timeline),
            None => (title(construct), around),
        };
        let open = Open { construct, name, value, function, region, barriers: 0 };
        (thread.0.len() < DEEPEST).then(|| thread.begin(open, is_resumed, timeline))
    }

    fn settle(&mut self, timeline: &mut Timeline) {
        for (&tid, thread) in &mut self.threads {
            let end = thread.region_as_worker().and_then(|region| self.ends.get_mut(&region));
            if let Some(&mut (time, _)) = end.filter(|(_, round)| *round < self.round) {
                thread.end_late(tid, time, timeline);
            }
        }
        self.round += 1;
    }

    fn awaits_others(&self, tid: u32) -> bool {
        self.threads.get(&tid).and_then(Thread::region_as_worker).is_some()
    }

    fn end_thread(&mut self, tid: u32, _: &mut Timeline) {
        self.threads.remove(&tid);
    }

    fn end_late(&mut self, tid: u32, timeline: &mut Timeline) {
        if let Some(thread) = self.threads.get_mut(&tid)
            && let Some(&mut (time, _)) = thread.region_as_worker().and_then(|region| self.ends.get_mut(&region))
        {
            thread.end_late(tid, time, timeline);
        }
    }
}
