//! The kernels that a process has loaded, and those that it has launched and we have not heard the end of.

use super::{Descriptor, Packet};
use crate::gpu::Resources;
use omnitrace_events::{Name, Nanos};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// An address can go from one kernel to the next while records of the earlier ones are still on their way.
const MOST_KERNELS_AT_ADDRESS: usize = 256;
/// Far more than the queues hold. It is only reached if records have stopped coming.
const MOST_LAUNCHES: usize = 1 << 20;

pub struct Kernel {
    pub symbol: Box<[u8]>,
    descriptor: Descriptor,
    loaded: Nanos,
}

#[derive(Default)]
pub struct Loaded {
    by_object: FxHashMap<u64, VecDeque<Kernel>>,
    /// By the SDK's ids.
    pub objects: FxHashMap<u64, u64>,
}

impl Loaded {
    pub fn add(&mut self, object: u64, descriptor: Descriptor, symbol: &[u8], time: Nanos) {
        let kernels = self.by_object.entry(object).or_insert_with(|| VecDeque::with_capacity(1));
        if kernels.len() == MOST_KERNELS_AT_ADDRESS {
            kernels.pop_front();
        }
        let symbol = symbol.strip_suffix(b".kd").unwrap_or(symbol).into();
        kernels.push_back(Kernel { symbol, descriptor, loaded: time });
    }

    pub fn kernel(&self, launch: &Launch) -> Option<&Kernel> {
        let object = self.objects.get(&launch.packet.kernel).unwrap_or(&launch.packet.kernel);
        let kernels = self.by_object.get(object)?.iter();
        kernels.filter(|kernel| kernel.loaded <= launch.time).max_by_key(|kernel| kernel.loaded)
    }
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub packet: Packet,
    pub tid: u32,
    pub time: Nanos,
    pub is_from_hip: bool,
    /// Whether the packet may be that of another launch of the same kernel, whose sizes differ.
    pub has_doubtful_sizes: bool,
}

impl Launch {
    pub fn resources(&self, kernel: Option<&Kernel>, processor: Option<&str>) -> Resources {
        let registers = kernel.zip(processor).and_then(|(kernel, processor)| kernel.descriptor.registers(processor));
        if self.has_doubtful_sizes {
            return registers.unwrap_or_default();
        }
        Resources {
            grid: Some(self.packet.grid.map(u64::from)),
            workgroup: Some(self.packet.workgroup.map(u32::from)),
            lds_bytes: Some(self.packet.lds_bytes),
            scratch_bytes: Some(self.packet.scratch_bytes),
            ..registers.unwrap_or_default()
        }
    }
}

impl Descriptor {
    /// As many as the hardware sets aside, which it does in blocks. `None` for a processor whose blocks we do not know.
    fn registers(self, processor: &str) -> Option<Resources> {
        let (vector_blocks, scalar_blocks) = (self.resources_1 % 64 + 1, (self.resources_1 >> 6) % 16 + 1);
        let is_narrow = self.properties & 1 << 10 != 0;
        let gcn_scalars = scalar_blocks.next_multiple_of(2) * 8;
        let (vector, accumulation, scalar) = match processor.strip_prefix("gfx")?.as_bytes() {
            // One file of registers, which each kernel divides between the two kinds.
            b"90a" | [b'9', b'4' | b'5', _] => {
                let vector = (self.resources_3 % 64 + 1) * 4;
                (vector, Some((vector_blocks * 8).saturating_sub(vector)), gcn_scalars)
            }
            b"908" => (vector_blocks * 4, Some(vector_blocks * 4), gcn_scalars),
            [b'9', b'0', _] => (vector_blocks * 4, None, gcn_scalars),
            [b'1', b'0' | b'1', _, _] | [b'1', b'2', b'0', _] => {
                (vector_blocks * if is_narrow { 8 } else { 4 }, None, 128)
            }
            _ => return None,
        };
        Some(Resources {
            vector_registers: Some(vector),
            accumulation_registers: accumulation,
            scalar_registers: Some(scalar),
            wave_size: Some(if is_narrow { 32 } else { 64 }),
            ..Resources::default()
        })
    }
}

/// How the packets of one kernel differ within a call.
struct Variation {
    first: Packet,
    in_queue: bool,
    in_sizes: bool,
}

/// The launches of one call, of which a graph's has many.
#[derive(Default)]
struct Launches {
    in_order: VecDeque<Launch>,
    /// By kernel, from the second launch on. HIP's records name no packet, and a graph's branches report in any order.
    variations: FxHashMap<u64, Variation>,
}

impl Launches {
    fn add(&mut self, launch: Launch) {
        let sizes = |it: Packet| (it.grid, it.workgroup, it.lds_bytes, it.scratch_bytes);
        for packet in self.in_order.back().into_iter().flat_map(|previous| [previous.packet, launch.packet]) {
            let first = Variation { first: packet, in_queue: false, in_sizes: false };
            let variation = self.variations.entry(packet.kernel).or_insert(first);
            variation.in_queue |= packet.queue != variation.first.queue;
            variation.in_sizes |= sizes(packet) != sizes(variation.first);
        }
        self.in_order.reserve_exact(self.in_order.is_empty().into());
        self.in_order.push_back(launch);
    }

    fn take(&mut self, is_meant: impl FnMut(&Launch) -> bool) -> Option<Launch> {
        let launch = self.in_order.remove(self.in_order.iter().position(is_meant)?)?;
        let variation = self.variations.get(&launch.packet.kernel);
        Some(Launch { has_doubtful_sizes: variation.is_some_and(|it| it.in_queue && it.in_sizes), ..launch })
    }
}

#[derive(Default)]
pub struct InFlight {
    /// By correlation.
    launches: FxHashMap<u64, Launches>,
    forgotten: usize,
    /// Our names for kernels that HIP has demangled in its own way, as ROCm 7 does for those of graphs.
    respelt: FxHashMap<Name, Name>,
}

impl InFlight {
    pub fn add(&mut self, correlation: u64, launch: Launch, loaded: &Loaded) {
        if self.launches.len() == MOST_LAUNCHES {
            self.forgotten = self.count(loaded);
            self.launches.clear();
        }
        self.launches.entry(correlation).or_default().add(launch);
    }

    pub fn take(&mut self, correlation: u64, is_meant: impl FnMut(&Launch) -> bool) -> Option<Launch> {
        let launches = self.launches.get_mut(&correlation)?;
        let launch = launches.take(is_meant);
        if launches.in_order.is_empty() {
            self.launches.remove(&correlation);
        }
        launch
    }

    /// The launch of the kernel that a record names, and our name for that. `spell` makes one of a symbol.
    pub fn take_named(
        &mut self,
        correlation: u64,
        name: Name,
        loaded: &Loaded,
        mut spell: impl FnMut(&[u8]) -> Name,
    ) -> Option<(Launch, Name)> {
        let mut name_of = |launch: &Launch| loaded.kernel(launch).map(|kernel| spell(&kernel.symbol));
        let ours = self.respelt.get(&name).copied().unwrap_or(name);
        if let Some(launch) = self.take(correlation, |launch| name_of(launch) == Some(ours)) {
            return Some((launch, ours));
        }
        let names = Vec::from_iter(self.launches.get(&correlation)?.in_order.iter().filter_map(&mut name_of));
        let ours = names[closest_spelling(name.text(), names.iter().map(|name| name.text()))?];
        self.respelt.insert(name, ours);
        Some((self.take(correlation, |launch| name_of(launch) == Some(ours))?, ours))
    }

    /// HIP copies and fills with kernels of its own, which have no records as such.
    pub fn forget_helpers(&mut self, correlation: u64, loaded: &Loaded) {
        while self.take(correlation, |launch| !is_programs(launch, loaded)).is_some() {}
    }

    /// Of the program's kernels.
    pub fn count(&self, loaded: &Loaded) -> usize {
        self.forgotten
            + self.launches.values().flat_map(|it| &it.in_order).filter(|launch| is_programs(launch, loaded)).count()
    }
}

/// Which of our `names` a whole signature is for. Demanglers differ over templates' arguments, so failing a full match
/// it is the first of that template.
fn closest_spelling<'a>(signature: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let has = |name: &str, next: char| {
        signature.match_indices(name).any(|(at, _)| {
            (at == 0 || signature[..at].ends_with(' ')) && signature[at + name.len()..].starts_with(next)
        })
    };
    let of_template = |name: &str| name.split_once('<').is_some_and(|(template, _)| has(template, '<'));
    names.clone().position(|name| has(name, '(')).or_else(|| names.clone().position(of_template))
}

fn is_programs(launch: &Launch, loaded: &Loaded) -> bool {
    loaded.kernel(launch).is_some_and(|kernel| !kernel.symbol.starts_with(b"__amd_"))
}

#[test]
fn registers_come_in_each_processors_blocks() {
    let count = |processor, properties| {
        let descriptor = Descriptor { resources_3: 2, resources_1: 2 << 6 | 4, resources_2: 0, properties };
        let it = descriptor.registers(processor)?;
        Some((it.vector_registers?, it.accumulation_registers, it.scalar_registers?, it.wave_size?))
    };
    assert_eq!(count("gfx942", 0), Some((12, Some(28), 32, 64)));
    assert_eq!(count("gfx906", 0), Some((20, None, 32, 64)));
    assert_eq!(count("gfx1100", 1 << 10), Some((40, None, 128, 32)));
    assert_eq!(count("gfx1300", 0), None);
}

#[test]
fn a_signature_finds_its_kernel() {
    let names = ["rescale", "scale<(int)1>", "scale<float>", "scale", "fill"];
    let signatures = ["scale(float*)", "void scale<float>(float*)", "void scale<1>(int)", "refill(int)"];
    assert_eq!(signatures.map(|it| closest_spelling(it, names.into_iter())), [Some(3), Some(2), Some(1), None]);
}
