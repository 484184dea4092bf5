//! What GPUs do, in terms that every vendor's back end shares.

use crate::{FlowKind, Timeline};
use omnitrace_events::gpu::{BuiltInOperation, Queue, Runtime};
use omnitrace_events::{Fact, Name, Nanos, Recent, Role, key};
use rustc_hash::FxHashMap;

/// HIP and CUDA name their functions alike. Those with one of these words block, unless they also have `Async`.
const BLOCKING_WORDS: [&str; 4] = ["Synchronize", "Memcpy", "Memset", "Free"];

/// The role of one of HIP's or CUDA's functions. The libraries tell their names at run time, so no table lists them.
pub fn role_of_call(name: &[u8]) -> Role {
    let has = |word: &str| memchr::memmem::find(name, word.as_bytes()).is_some();
    if BLOCKING_WORDS.into_iter().any(has) && !has("Async") { Role::GpuWait } else { Role::Plain }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Device {
    /// As the program counts, which depends on `ROCR_VISIBLE_DEVICES` and the like.
    pub index: u32,
    /// Such as `0000:03:00.0`.
    pub pci_address: Name,
}

/// What a back end does not know is `None`, and is left out.
#[derive(Clone, Copy, Default)]
pub struct Resources {
    /// In work-items.
    pub grid: Option<[u64; 3]>,
    pub workgroup: Option<[u32; 3]>,
    /// For each workgroup.
    pub lds_bytes: Option<u32>,
    /// For each work-item.
    pub scratch_bytes: Option<u32>,
    pub vector_registers: Option<u32>,
    pub accumulation_registers: Option<u32>,
    pub scalar_registers: Option<u32>,
    pub wave_size: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Operation {
    /// The name is from [`Timeline::kernel`].
    Kernel(Name, Resources),
    /// With its bytes, if it moves any.
    Other(BuiltInOperation, Option<u64>),
}

#[derive(Clone, Copy)]
pub struct Work {
    pub runtime: Runtime,
    pub device: Device,
    pub queue: u64,
    pub begin: Nanos,
    pub end: Nanos,
    /// That of the call that asked for it.
    pub correlation: u64,
    pub operation: Operation,
}

/// Holds things back for a round, by when all that other threads sent before them has been read.
pub struct Backlog<T> {
    arrived: Vec<T>,
    due: Vec<T>,
}

impl<T> Default for Backlog<T> {
    fn default() -> Self {
        Self { arrived: Vec::new(), due: Vec::new() }
    }
}

impl<T> Backlog<T> {
    pub fn push(&mut self, thing: T) {
        self.arrived.push(thing);
    }

    /// For [`crate::Decoder::settle`].
    pub fn take_due(&mut self) -> Vec<T> {
        std::mem::replace(&mut self.due, std::mem::take(&mut self.arrived))
    }
}

/// One process's work on GPUs.
#[derive(Default)]
pub struct Activity {
    /// By correlation: the thread and the time.
    launches: Recent<u64, (u32, Nanos), { 1 << 17 }>,
    backlog: Backlog<Work>,
    lanes: FxHashMap<Queue, Name>,
}

impl Activity {
    /// The call that begins now gives the GPU work. The result belongs on its slice.
    pub fn launch(&mut self, correlation: u64, timeline: &Timeline) -> Fact {
        self.launches.insert(correlation, (timeline.task().tid, timeline.time()));
        Fact::FlowOut(timeline.flow(FlowKind::GpuLaunch, correlation))
    }

    /// For a back end that keeps its launches itself, as very many later calls may have pushed this one out.
    pub fn recall_launch(&mut self, correlation: u64, tid: u32, time: Nanos) {
        if self.launches.get_mut(&correlation).is_none() {
            self.launches.insert(correlation, (tid, time));
        }
    }

    pub fn add(&mut self, work: Work) {
        self.backlog.push(work);
    }

    /// For [`crate::Decoder::settle`].
    pub fn settle(&mut self, timeline: &mut Timeline) {
        self.backlog.take_due().into_iter().for_each(|work| self.draw(work, timeline));
    }

    /// For work that has been through a [`Backlog`].
    pub fn draw(&mut self, work: Work, timeline: &mut Timeline) {
        let Work { runtime, device, queue, begin, end, correlation, operation } = work;
        let place = Queue { runtime, device: device.index, pci_address: device.pci_address, id: queue };
        let lane = *self.lanes.entry(place).or_insert_with(|| place.lane());
        let name = match operation {
            Operation::Kernel(name, _) => name,
            Operation::Other(built_in, _) => {
                timeline.name_with_role(runtime.category(), built_in.text().as_bytes(), built_in.role())
            }
        };
        let launch = self.launches.get_mut(&correlation).copied();
        // The device's clock is only ever aligned approximately, but work cannot start before it is asked for.
        let early_ns = launch.map_or(0, |(_, time)| Nanos(time.0 + 1).since(begin));
        let flow = timeline.flow(FlowKind::GpuLaunch, correlation);
        let mut facts = timeline.span(lane, name, Nanos(begin.0 + early_ns), Nanos(end.0.saturating_add(early_ns)));
        facts
            .unsigned(key!("device"), device.index)
            .text(key!("pci"), device.pci_address)
            .unsigned(key!("queue"), queue);
        match operation {
            Operation::Kernel(_, resources) => {
                let grid = [key!("grid_x"), key!("grid_y"), key!("grid_z")]
                    .into_iter()
                    .zip(resources.grid.into_iter().flatten());
                let workgroup = [key!("workgroup_x"), key!("workgroup_y"), key!("workgroup_z")]
                    .into_iter()
                    .zip(resources.workgroup.into_iter().flatten());
                let others = [
                    (key!("lds_bytes"), resources.lds_bytes),
                    (key!("scratch_bytes"), resources.scratch_bytes),
                    (key!("vector_registers"), resources.vector_registers),
                    (key!("accumulation_registers"), resources.accumulation_registers),
                    (key!("scalar_registers"), resources.scalar_registers),
                    (key!("wave_size"), resources.wave_size),
                ];
                let small = workgroup.chain(others.into_iter().filter_map(|(key, value)| Some((key, value?))));
                for (key, value) in grid.chain(small.map(|(key, value)| (key, value.into()))) {
                    facts.unsigned(key, value);
                }
            }
            Operation::Other(_, Some(bytes)) => _ = facts.unsigned(key!("bytes"), bytes),
            Operation::Other(_, None) => {}
        }
        if let Some((tid, _)) = launch {
            facts.unsigned(key!("tid"), tid).add(Fact::FlowIn(flow));
        }
        facts.unsigned(key!("corr_id"), correlation);
    }
}
