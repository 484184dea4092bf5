//! The kernel's side of sampling: for each CPU, one ring and the inherited events that write to it.

mod countable;
mod counter;
mod cpus;
mod events;
mod open;
mod rates;
mod record;
mod ring;

pub use countable::check_events;
pub use cpus::own_cpus;
pub use events::CpuEvent;
pub use rates::SampleBudget;
pub use record::Record;

use anyhow::{Context, Result, bail};
use countable::{check_countable, open_privileged};
use counter::Counter;
use cpus::reachable_cpus;
use omnitrace_events::Nanos;
use omnitrace_log::SampleCause;
use open::{Attributes, Event, Pace, explain};
use ring::Ring;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::OwnedFd;

/// How much of the stack a sample copies, if the ring holds [`FEWEST_COPIES`] of those. The kernel stops at the stack's end.
const STACK_BYTES: usize = 63 << 10;
/// At 300 Hz, the reader may then be 40 ms late. Only a ring that would give copies under 8 KB holds fewer.
const FEWEST_COPIES: usize = 16;
/// Rings count against the user's locked memory. Smaller ones are tried until they fit.
const ALL_RINGS_BYTES: usize = 4 << 20;
/// Any user may lock this much for each CPU.
const USUAL_RING_BYTES: usize = 512 << 10;
const RING_BYTES: std::ops::RangeInclusive<usize> = 64 << 10..=2 << 20;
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
}

pub struct Rings {
    /// With its CPU.
    rings: Vec<(u32, Ring)>,
    leader: Attributes,
    /// That of the leading events' samples.
    trigger: Option<SampleCause>,
    /// If there are several periods, the events for each, shortest first. The leading events then take no samples, as
    /// they have to stay on.
    clocks: Vec<(u64, Vec<Event>)>,
    clock_by_id: FxHashMap<u64, usize>,
    /// The index of the clock whose samples count.
    clock: usize,
    /// The leading events of threads that were running already.
    borrowed: Vec<Event>,
    counters: Vec<Counter>,
    counter_by_id: FxHashMap<u64, usize>,
    scaled_at: Nanos,
    /// It takes privileges.
    pub includes_kernel: bool,
    /// Why some counter is not counted.
    pub notes: Vec<String>,
}

/// How full a ring is when the kernel wakes us. The rest must last until we have a core.
fn watermark(ring_bytes: usize) -> usize {
    if ring_bytes == *RING_BYTES.end() { ring_bytes / 2 } else { ring_bytes / 4 }
}

impl Rings {
    /// Watches every program that the calling thread starts from now on, with all its descendants, from its `exec`.
    pub fn open(request: &Request) -> Result<Self> {
        let (own, reachable) = (own_cpus(), reachable_cpus());
        let (event, pace, trigger) = match &request.trigger {
            Trigger::Clock(periods) if let &[period_ns] = &periods[..] => {
                (CpuEvent::cpu_clock(), Pace::Every(period_ns), Some(SampleCause::Clock { period_ns }))
            }
            Trigger::None | Trigger::Clock(_) => (CpuEvent::cpu_clock(), Pace::Never, None),
            Trigger::Overflow(event, period) => {
                let cause = SampleCause::Counter { name: event.name.clone().into(), amount: *period, is_trigger: true };
                (event.clone(), Pace::Every(*period), Some(cause))
            }
        };
        let first_cpu = *reachable.first().context("cannot list the CPUs")?;
        // This one also keeps the kernel's perf machinery up, which is slow to start, while others come and go.
        let privileged = open_privileged(first_cpu);
        let includes_kernel = privileged.is_some();
        check_countable(&event, includes_kernel, first_cpu)?;

        let is_idle = matches!(request.trigger, Trigger::None) && request.counters.is_empty();
        let mut largest =
            if is_idle { 0 } else { (ALL_RINGS_BYTES / own.len().max(1)).next_power_of_two().max(USUAL_RING_BYTES) };
        largest = largest.clamp(*RING_BYTES.start(), *RING_BYTES.end());
        let (rings, stack_bytes) = loop {
            let stack_bytes = STACK_BYTES.min(largest / FEWEST_COPIES).max(*RING_BYTES.start() / 8) as u32;
            let mut rings = Vec::new();
            for &cpu in &reachable {
                // A rank that is pinned to one core needs little on the others.
                let bytes = if own.contains(&cpu) { largest } else { (8 * stack_bytes as usize).next_power_of_two() };
                let event = Attributes::new(&event, pace, stack_bytes, includes_kernel)
                    .leading(watermark(bytes))
                    .open(0, cpu)
                    .map_err(explain)?;
                let Ok(ring) = Ring::map(event.0, bytes) else { break };
                rings.push((cpu, ring));
            }
            largest /= 2;
            if rings.len() == reachable.len() {
                break (rings, stack_bytes);
            } else if !RING_BYTES.contains(&largest) {
                bail!("perf's buffers do not fit in the locked memory that `ulimit -l` allows");
            }
        };
        let leader = Attributes::new(&event, pace, stack_bytes, includes_kernel).leading(0);
        let (clocks, clock_by_id, clock, borrowed, counters, counter_by_id, scaled_at, notes) = Default::default();
        let mut opened = Self {
            rings,
            leader,
            trigger,
            clocks,
            clock_by_id,
            clock,
            borrowed,
            counters,
            counter_by_id,
            scaled_at,
            includes_kernel,
            notes,
        };
        if let Trigger::Clock(periods) = &request.trigger
            && periods.len() > 1
        {
            for &period_ns in periods {
                let attributes = Attributes::new(&event, Pace::Every(period_ns), stack_bytes, includes_kernel);
                opened.add_clock(period_ns, attributes).map_err(explain)?;
            }
        }
        for event in &request.counters {
            let attributes = Attributes::new(event, Pace::Hertz(request.counter_hz), stack_bytes, includes_kernel);
            match check_countable(event, includes_kernel, first_cpu) {
                Ok(()) => opened.counters.push(Counter::new(event, attributes)),
                Err(error) => opened.notes.push(format!("Not counted: {error:#}.")),
            }
        }
        opened.open_counters(0).map_err(explain)?;
        Ok(opened)
    }

    /// Watches a running process, with every thread and process that it starts from now on. A clock must have only one
    /// period.
    pub fn open_for_running(pid: u32, request: &Request) -> Result<Self> {
        // It takes a descriptor for each event of each thread on each CPU.
        crate::raise_descriptor_limit();
        let mut rings = Self::open(request)?;
        for tid in crate::threads_of(pid)? {
            match rings
                .open_on_each_cpu(rings.leader, tid)
                .map(|events| rings.borrowed.extend(events))
                .and_then(|()| rings.open_counters(tid))
            {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                opened => opened.map_err(explain)?,
            }
        }
        Ok(rings)
    }

    /// On the calling thread (`tid` 0) the events wait for an `exec`; on any other they start now.
    fn open_on_each_cpu(&self, mut attributes: Attributes, tid: u32) -> std::io::Result<Vec<Event>> {
        if tid != 0 {
            attributes.0.set_enable_on_exec(0);
        }
        let open = |(cpu, ring): &(u32, Ring)| {
            let event = attributes.open(tid, *cpu)?;
            event.write_to_ring_of(&ring.event)?;
            if tid == 0 { Ok(event) } else { event.enable().map(|()| event) }
        };
        self.rings.iter().map(open).collect()
    }

    fn add_clock(&mut self, period_ns: u64, mut attributes: Attributes) -> std::io::Result<()> {
        attributes.0.set_enable_on_exec(self.clocks.is_empty().into());
        let events = self.open_on_each_cpu(attributes, 0)?;
        for event in &events {
            self.clock_by_id.insert(event.id()?, self.clocks.len());
        }
        self.clocks.push((period_ns, events));
        Ok(())
    }

    /// Has the threads sampled at the period with this index in [`Trigger::Clock`].
    pub fn use_clock(&mut self, index: usize) {
        let events = |index: usize| self.clocks.get(index).into_iter().flat_map(|(_, events)| events);
        events(self.clock).for_each(|event| _ = event.disable());
        events(index).for_each(|event| _ = event.enable());
        self.clock = index;
    }

    fn open_counters(&mut self, tid: u32) -> std::io::Result<()> {
        for index in 0..self.counters.len() {
            let events = self.open_on_each_cpu(self.counters[index].attributes, tid)?;
            for event in &events {
                self.counter_by_id.insert(event.id()?, index);
            }
            self.counters[index].events.push(events);
        }
        Ok(())
    }

    /// For how long the watched threads have run in all, those that have ended included.
    pub fn cpu_time_ns(&self) -> u64 {
        let leaders = self.rings.iter().map(|(_, ring)| &ring.event).chain(self.borrowed.iter().map(|event| &event.0));
        leaders.filter_map(|event| open::times(event).ok()).map(|[_, running_ns]| running_ns).sum()
    }

    /// Each becomes readable whenever another watermark's worth has gone into its ring, even just after a drain.
    pub fn alarms(&self) -> Vec<OwnedFd> {
        self.rings.iter().filter_map(|(_, ring)| Some(ring.event.try_clone().ok()?.into())).collect()
    }

    /// Whether any ring is too full to wait for the next alarm.
    pub fn is_any_filling(&self) -> bool {
        self.rings.iter().any(|(_, ring)| ring.waiting_bytes() >= watermark(ring.bytes) / 2)
    }

    /// Hands over the records up to `until` with their CPUs, in time order, so that a mapping made on one CPU comes before the
    /// samples that another took in it.
    pub fn drain(&mut self, until: Nanos, mut take: impl FnMut(Nanos, u32, Record<'_>)) {
        if until.since(self.scaled_at) > SCALING_INTERVAL_NS {
            self.scaled_at = until;
            self.counters.iter_mut().for_each(Counter::update_scale);
        }
        let has_stray_samples = std::cell::Cell::new(false);
        let cause = |id: u64, period: &mut dyn FnMut() -> Option<u64>| {
            if let Some(&index) = self.counter_by_id.get(&id) {
                return Some(self.counters[index].cause(period()?));
            }
            match self.clock_by_id.get(&id) {
                Some(&index) if index == self.clock => Some(SampleCause::Clock { period_ns: self.clocks[index].0 }),
                None => self.trigger.clone(),
                other => {
                    has_stray_samples.set(has_stray_samples.get() || other == Some(&0));
                    None
                }
            }
        };
        let next_time = |ring: &mut Ring| ring.peek().map(record::time).filter(|&time| time <= until);
        let waiting =
            self.rings.iter_mut().enumerate().filter_map(|(index, (_, ring))| Some(Reverse((next_time(ring)?, index))));
        let mut waiting: BinaryHeap<_> = waiting.collect();
        while let Some(Reverse((time, index))) = waiting.pop() {
            let (cpu, ring) = &mut self.rings[index];
            if let Some(record) = ring.peek().and_then(|bytes| record::parse(bytes, cause)) {
                take(time, *cpu, record);
            }
            ring.advance();
            waiting.extend(next_time(ring).map(|time| Reverse((time, index))));
        }
        // Every `exec` turns the first clock on again for its thread.
        if has_stray_samples.get() {
            self.clocks[0].1.iter().for_each(|event| _ = event.disable());
        }
    }
}
