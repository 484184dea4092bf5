//! The kernel's side of sampling: for each CPU, one ring and the inherited events that write to it.

mod countable;
mod counter;
mod cpus;
mod events;
mod native;
mod open;
mod rates;
mod record;
mod ring;
mod ring_sizes;

pub use countable::check_events;
pub use cpus::{cpus_of, own_cpus};
pub use events::CpuEvent;
pub use rates::SampleBudget;
pub use record::Record;

use crate::clocks::perf_clock_offset_ns;
use crate::procfs::{descendants_of, threads_of};
use anyhow::{Context, Result};
use countable::{check_countable, is_refusal, open_privileged};
use counter::Counter;
use cpus::{online_cpus, reachable_cpus};
use events::Encoding;
use omnitrace_events::Nanos;
use omnitrace_log::SampleCause;
use open::{Attributes, Event, Pace, explain};
use ring::Ring;
use ring_sizes::{OWN_RING_BYTES, RingSize};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, ErrorKind::NotFound};
use std::os::fd::OwnedFd;

/// How often the share of the time that each counter had the hardware is worked out again.
const SCALING_INTERVAL_NS: u64 = 100_000_000;

/// What makes the kernel take a sample.
#[derive(Clone, Default)]
pub enum Trigger {
    /// Nothing: there is only news of threads and mappings.
    #[default]
    None,
    /// One of these numbers of nanoseconds of a thread's CPU time, at first the first. They are in rising order.
    Clock(Vec<u64>),
    /// This many occurrences of an event.
    Overflow(CpuEvent, u64),
}

#[derive(Clone, Default)]
pub struct Request {
    pub trigger: Trigger,
    pub counters: Vec<CpuEvent>,
    /// How often each counter is put down to a stack.
    pub counter_hz: u64,
    /// Whether somebody has to look at a thread the moment that it has been sampled.
    pub wakes_at_each_sample: bool,
}

struct CpuRing {
    cpu: u32,
    ring: Ring,
    stack_bytes: u32,
}

/// The events that take samples at one period of CPU time.
struct Clock {
    period_ns: u64,
    attributes: Attributes,
    events: Vec<Event>,
}

pub struct Rings {
    rings: Vec<CpuRing>,
    /// The events that own the rings. They tell of threads and mappings, so they have to stay on.
    leader: Attributes,
    /// That of the leading events' samples, which they take if there is only one period.
    leaders_cause: Option<SampleCause>,
    /// One for each period if there are several, shortest first.
    clocks: Vec<Clock>,
    clock_by_id: FxHashMap<u64, usize>,
    /// The index of the clock whose samples count.
    clock: usize,
    /// The leading events of threads that were running already.
    borrowed: Vec<Event>,
    counters: Vec<Counter>,
    counter_by_id: FxHashMap<u64, usize>,
    scaled_at: Nanos,
    /// What turns the times in the records into ours.
    offset_ns: i64,
    /// It takes privileges.
    pub includes_kernel: bool,
    /// As requested.
    pub wakes_at_each_sample: bool,
    /// Why some counter is not counted.
    pub notes: Vec<String>,
}

/// How full a ring is when the kernel wakes us. The rest must last until we have a core.
fn watermark(ring_bytes: usize) -> usize {
    if ring_bytes == *OWN_RING_BYTES.end() { ring_bytes / 2 } else { ring_bytes / 4 }
}

/// `None` if they do not fit in the memory that we may lock.
fn map_rings(leader: Attributes, cpus: impl Iterator<Item = (u32, RingSize)>) -> Result<Option<Vec<CpuRing>>> {
    let map = |(cpu, RingSize { bytes, stack_bytes })| {
        let event = leader.leading(watermark(bytes)).open(0, cpu, stack_bytes).map_err(explain)?;
        Ok(Ring::map(event.0, bytes).ok().map(|ring| CpuRing { cpu, ring, stack_bytes }))
    };
    cpus.map(map).collect()
}

impl Rings {
    /// Watches every program that the calling thread starts from now on, with all its descendants, from its `exec`.
    pub fn open(request: &Request) -> Result<Self> {
        Self::open_on(request, &own_cpus(), &reachable_cpus())
    }

    /// The threads are expected on the `own` CPUs, and can get to the `reachable` ones.
    fn open_on(request: &Request, own: &[u32], reachable: &[u32]) -> Result<Self> {
        // It takes a descriptor for each event on each CPU.
        crate::raise_descriptor_limit();
        // This one also keeps the kernel's perf machinery up, which is slow to start, while others come and go.
        let privileged = open_privileged(*reachable.first().context("cannot list the CPUs")?);
        let includes_kernel = privileged.is_some();
        let clock = |pace| Attributes::new(Encoding::CPU_CLOCK, pace, includes_kernel);
        let (leader, leaders_cause, periods) = match &request.trigger {
            Trigger::Clock(periods) if let &[period_ns] = &periods[..] => {
                (clock(Pace::Every(period_ns)), Some(SampleCause::Clock { period_ns }), &[][..])
            }
            Trigger::Clock(periods) => (clock(Pace::Never), None, &periods[..]),
            Trigger::None | Trigger::Overflow(..) => (clock(Pace::Never), None, &[][..]),
        };
        let has_samples = !matches!(request.trigger, Trigger::None) || !request.counters.is_empty();
        let choices = ring_sizes::choices(own.len(), reachable.len().saturating_sub(own.len()), has_samples);
        let sized =
            |sizes: [RingSize; 2]| reachable.iter().map(move |&cpu| (cpu, sizes[usize::from(!own.contains(&cpu))]));
        let rings = choices.map(|sizes| map_rings(leader, sized(sizes))).find_map(Result::transpose);
        let rings = rings.context("perf's buffers do not fit in the locked memory that `ulimit -l` allows")??;

        let (mut counters, mut notes) = (Vec::new(), Vec::new());
        let mut count = |event: &CpuEvent, pace| {
            check_countable(event, includes_kernel, reachable)?;
            let counter = |&(encoding, weight): &_| {
                Counter::new(&event.name, Attributes::new(encoding, pace, includes_kernel), weight)
            };
            counters.extend(event.terms.iter().map(counter));
            anyhow::Ok(())
        };
        if let Trigger::Overflow(event, period) = &request.trigger {
            count(event, Pace::Every(*period))?;
        }
        for event in &request.counters {
            notes.extend(
                count(event, Pace::Hertz(request.counter_hz)).err().map(|why| format!("Not counted: {why:#}.")),
            );
        }
        let clock =
            |&period_ns: &u64| Clock { period_ns, attributes: clock(Pace::Every(period_ns)), events: Vec::new() };
        let mut opened = Self {
            rings,
            leader: leader.leading(0),
            leaders_cause,
            clocks: periods.iter().map(clock).collect(),
            clock_by_id: FxHashMap::default(),
            clock: 0,
            borrowed: Vec::new(),
            counters,
            counter_by_id: FxHashMap::default(),
            scaled_at: Nanos(0),
            offset_ns: perf_clock_offset_ns(),
            includes_kernel,
            wakes_at_each_sample: request.wakes_at_each_sample,
            notes,
        };
        opened.open_followers(0).map_err(explain)?;
        Ok(opened)
    }

    /// Watches a running process and its descendants, with every thread and process that they start from now on.
    pub fn open_for_running(pid: u32, request: &Request) -> Result<Self> {
        let (descendants, mut rings) = (descendants_of(pid), Self::open_on(request, &cpus_of(pid), &online_cpus())?);
        rings.watch(pid).map_err(explain)?;
        let refused = descendants.into_iter().filter(|&pid| rings.watch(pid).is_err_and(|it| it.kind() != NotFound));
        if let refused @ 1.. = refused.count() {
            rings.notes.push(format!("Not sampled: {refused} of its descendants, which run with other rights."));
        }
        Ok(rings)
    }

    /// Adds a running process that has inherited none of our events.
    pub fn watch(&mut self, pid: u32) -> io::Result<()> {
        for tid in threads_of(pid)? {
            let leaders = self.open_on_each_cpu(self.leader, tid, true);
            match leaders.map(|events| self.borrowed.extend(events)).and_then(|()| self.open_followers(tid)) {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                opened => opened?,
            }
        }
        Ok(())
    }

    /// Leaves out the CPUs that have no such counter. If the events `are_on`, they start at the next `exec` of the
    /// calling thread (`tid` 0), and in any other thread now.
    fn open_on_each_cpu(&self, mut attributes: Attributes, tid: u32, are_on: bool) -> io::Result<Vec<Event>> {
        attributes.0.set_enable_on_exec((are_on && tid == 0).into());
        if self.wakes_at_each_sample {
            attributes.0.set_watermark(0);
            attributes.0.wakeup_events = 1;
        }
        let open = |CpuRing { cpu, ring, stack_bytes }: &CpuRing| {
            let event = attributes.open(tid, *cpu, *stack_bytes)?;
            event.write_to_ring_of(&ring.event)?;
            if are_on && tid != 0 { event.enable().map(|()| event) } else { Ok(event) }
        };
        self.rings.iter().map(open).filter(|opened| !opened.as_ref().is_err_and(is_refusal)).collect()
    }

    /// Opens the clocks and the counters on a thread that has its leading events.
    fn open_followers(&mut self, tid: u32) -> io::Result<()> {
        for index in 0..self.clocks.len() {
            for event in self.open_on_each_cpu(self.clocks[index].attributes, tid, index == self.clock)? {
                self.clock_by_id.insert(event.id()?, index);
                self.clocks[index].events.push(event);
            }
        }
        for index in 0..self.counters.len() {
            let events = self.open_on_each_cpu(self.counters[index].attributes, tid, true)?;
            for event in &events {
                self.counter_by_id.insert(event.id()?, index);
            }
            if tid == 0 && events.len() < self.rings.len() {
                let (name, cpus) = (&self.counters[index].name, events.len());
                self.notes
                    .push(format!("Only {cpus} of the CPUs can count {name}, so it is estimated for the others."));
            }
            self.counters[index].events.push(events);
        }
        Ok(())
    }

    /// Has the threads sampled at the period with this index in [`Trigger::Clock`].
    pub fn use_clock(&mut self, index: usize) {
        let events = |index: usize| self.clocks.get(index).into_iter().flat_map(|clock| &clock.events);
        events(self.clock).for_each(|event| _ = event.disable());
        events(index).for_each(|event| _ = event.enable());
        self.clock = index;
    }

    /// For how long the watched threads have run in all, those that have ended included.
    pub fn cpu_time_ns(&self) -> u64 {
        let leaders =
            self.rings.iter().map(|CpuRing { ring, .. }| &ring.event).chain(self.borrowed.iter().map(|event| &event.0));
        leaders.filter_map(|event| open::times(event).ok()).map(|[_, running_ns]| running_ns).sum()
    }

    /// Each becomes readable whenever another watermark's worth has gone into its ring, even just after a drain.
    pub fn alarms(&self) -> Vec<OwnedFd> {
        self.rings.iter().filter_map(|CpuRing { ring, .. }| Some(ring.event.try_clone().ok()?.into())).collect()
    }

    /// Whether any ring is too full to wait for the next alarm.
    pub fn is_any_filling(&self) -> bool {
        self.rings.iter().any(|CpuRing { ring, .. }| ring.waiting_bytes() >= watermark(ring.bytes) / 2)
    }

    /// Hands over the records up to `until` with their CPUs, in time order, so that a mapping made on one CPU comes before the
    /// samples that another took in it.
    pub fn drain(&mut self, until: Nanos, mut take: impl FnMut(Nanos, u32, Record<'_>)) {
        if until.since(self.scaled_at) > SCALING_INTERVAL_NS {
            self.scaled_at = until;
            self.counters.iter_mut().for_each(Counter::update_scale);
        }
        // The offset grows while the machine sleeps. Any smaller change is an error of measurement.
        self.offset_ns =
            Some(perf_clock_offset_ns()).filter(|&it| it > self.offset_ns + 1_000_000).unwrap_or(self.offset_ns);
        let offset_ns = self.offset_ns;
        let has_stray_samples = std::cell::Cell::new(false);
        let cause = |id: u64, period: &mut dyn FnMut() -> Option<u64>| {
            if let Some(&index) = self.counter_by_id.get(&id) {
                return self.counters[index].cause(period);
            }
            match self.clock_by_id.get(&id) {
                Some(&index) if index == self.clock => {
                    Some(SampleCause::Clock { period_ns: self.clocks[index].period_ns })
                }
                None => self.leaders_cause.clone(),
                other => {
                    has_stray_samples.set(has_stray_samples.get() || other == Some(&0));
                    None
                }
            }
        };
        let next_time =
            |ring: &mut Ring| ring.peek().map(|record| record::time(record, offset_ns)).filter(|&time| time <= until);
        let waiting = self
            .rings
            .iter_mut()
            .enumerate()
            .filter_map(|(index, CpuRing { ring, .. })| Some(Reverse((next_time(ring)?, index))));
        let mut waiting: BinaryHeap<_> = waiting.collect();
        while let Some(Reverse((time, index))) = waiting.pop() {
            let CpuRing { cpu, ring, .. } = &mut self.rings[index];
            if let Some(record) = ring.peek().and_then(|bytes| record::parse(bytes, cause)) {
                take(time, *cpu, record);
            }
            ring.advance();
            waiting.extend(next_time(ring).map(|time| Reverse((time, index))));
        }
        // Every `exec` turns the first clock on again for its thread.
        if has_stray_samples.get() {
            self.clocks[0].events.iter().for_each(|event| _ = event.disable());
        }
    }
}
