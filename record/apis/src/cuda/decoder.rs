use super::records::{COPY, FILL, Head, KERNEL, Kernel, PEER_COPY, Transfer};
use super::{FLUSH_PERIOD_MS, Function, Report, contains};
use crate::gpu::{Activity, Device, Operation, Resources, Work, role_of_call};
use crate::{Decoder, Message, Timeline};
use omnitrace_events::gpu::{BuiltInOperation, Runtime};
use omnitrace_events::message::Phase;
use omnitrace_events::{Name, Nanos, Note, NoteKind, category, key};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
struct Callee {
    name: Name,
    gives_work: bool,
}

#[derive(Default)]
pub struct CudaDecoder {
    activity: Activity,
    callees: FxHashMap<u16, Callee>,
    /// By thread.
    next_bytes: FxHashMap<u32, u64>,
    pci_addresses: FxHashMap<u32, Name>,
    symbols: FxHashMap<u64, Name>,
    last_launch: Nanos,
    flushed: Nanos,
    dropped: u64,
    untimed: u64,
}

/// Without the `_v2` or `_ptsz` that the headers' macros add.
fn plain_name(name: &[u8]) -> &[u8] {
    let start = name.iter().take_while(|&&byte| byte == b'_').count();
    name[start..].split(|&byte| byte == b'_').next().unwrap_or(name)
}

fn copy_operation(direction: u8) -> BuiltInOperation {
    // Arrays are in the device's memory.
    match direction {
        1 | 3 => BuiltInOperation::HostToDevice,
        2 | 4 => BuiltInOperation::DeviceToHost,
        5..=8 | 10 => BuiltInOperation::DeviceToDevice,
        9 => BuiltInOperation::HostToHost,
        _ => BuiltInOperation::Copy,
    }
}

fn resources(kernel: &Kernel) -> Resources {
    Resources {
        grid: Some(std::array::from_fn(|axis| u64::from(kernel.grid[axis]) * u64::from(kernel.block[axis]))),
        workgroup: Some(kernel.block),
        lds_bytes: Some(kernel.shared_bytes[0].saturating_add(kernel.shared_bytes[1])),
        scratch_bytes: Some(kernel.local_bytes_per_thread),
        vector_registers: Some(kernel.head.registers.into()),
        ..Resources::default()
    }
}

/// Whether it names a call, a device or a kernel.
pub fn is_definition(message: &Message<'_>) -> bool {
    match message.phase {
        Phase::Begin => !message.payload.is_empty(),
        Phase::End => false,
        Phase::Other => {
            matches!(Report::ALL.get(usize::from(message.operation)), Some(Report::Device | Report::Symbol))
        }
    }
}

impl CudaDecoder {
    fn begin_call(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        if !message.payload.is_empty() {
            let category = if Function(message.operation).is_in_driver() { "cuda_driver" } else { "cuda_runtime" };
            let name = plain_name(message.payload);
            let gives_work = ["Launch", "Memcpy", "Memset"].iter().any(|word| contains(name, word));
            let name = timeline.name_with_role(category, name, role_of_call(name));
            self.callees.insert(message.operation, Callee { name, gives_work });
        }
        let (callee, bytes) = (*self.callees.get(&message.operation)?, self.next_bytes.remove(&timeline.task().tid));
        let flow = callee.gives_work.then(|| {
            self.last_launch = self.last_launch.max(timeline.time());
            self.activity.launch(message.value, timeline)
        });
        let mut facts = timeline.begin(callee.name);
        if let Some(bytes) = bytes {
            facts.unsigned(key!("bytes"), bytes);
        }
        if let Some(flow) = flow {
            facts.add(flow);
        }
        Some(())
    }

    /// A call may have begun before we were listening, and then has no slice to end.
    fn end_call(&mut self, message: Message<'_>, timeline: &mut Timeline) {
        if let Some(callee) = self.callees.get(&message.operation) {
            let mut facts = timeline.end_named(callee.name);
            if message.value != 0 {
                facts.unsigned(key!("error"), message.value);
            }
        }
    }

    fn add_record(&mut self, message: Message<'_>) -> Option<()> {
        let head: Head = message.read()?;
        let transfer = |operation| {
            let transfer: Transfer = message.read()?;
            Some((transfer.place, transfer.correlation(), Operation::Other(operation, Some(head.bytes))))
        };
        let (place, correlation, operation) = match head.kind {
            KERNEL => {
                let kernel: Kernel = message.read()?;
                let name = *self.symbols.get(&kernel.name)?;
                (kernel.place, kernel.correlation, Operation::Kernel(name, resources(&kernel)))
            }
            COPY | PEER_COPY => transfer(copy_operation(head.direction))?,
            FILL => transfer(BuiltInOperation::Fill)?,
            _ => return None,
        };
        if !head.has_times() {
            self.untimed += 1;
            return Some(());
        }
        let pci_address =
            self.pci_addresses.entry(place.device).or_insert_with(|| Name::new(category::TEXT, "unknown"));
        self.activity.add(Work {
            runtime: Runtime::Cuda,
            device: Device { index: place.device, pci_address: *pci_address },
            queue: place.stream.into(),
            begin: Nanos(head.start),
            end: Nanos(head.end),
            correlation: correlation.into(),
            operation,
        });
        Some(())
    }

    fn take_report(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        match Report::ALL.get(usize::from(message.operation))? {
            Report::Bytes => _ = self.next_bytes.insert(timeline.task().tid, message.value),
            Report::Device => {
                let [domain, bus, device]: [u32; 3] = message.read()?;
                let address =
                    timeline.name(category::TEXT, format!("{domain:04x}:{bus:02x}:{device:02x}.0").as_bytes());
                self.pci_addresses.insert(message.value as u32, address);
            }
            Report::Symbol => _ = self.symbols.insert(message.value, timeline.kernel(Runtime::Cuda, message.payload)),
            Report::Record => self.add_record(message)?,
            Report::Dropped => self.dropped = self.dropped.saturating_add(message.value),
            Report::Flushed => self.flushed = timeline.time(),
        }
        Some(())
    }
}

impl Decoder for CudaDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        match message.phase {
            Phase::Begin => self.begin_call(message, timeline)?,
            Phase::End => self.end_call(message, timeline),
            Phase::Other => self.take_report(message, timeline)?,
        }
        Some(())
    }

    fn settle(&mut self, timeline: &mut Timeline) {
        self.activity.settle(timeline);
    }

    fn finish(&mut self, timeline: &mut Timeline) {
        let pid = timeline.task().pid;
        if self.last_launch > self.flushed {
            let seconds = f64::from(FLUSH_PERIOD_MS) / 1e3;
            timeline.note(Note::new(
                NoteKind::Lost,
                format!(
                    "what the GPU did for process {pid} in about its last {seconds} s, as it ended before CUPTI's \
                 last records could be fetched."
                ),
            ));
        }
        if self.untimed > 0 {
            timeline.note(Note::new(
                NoteKind::Lost,
                format!(
                    "{} of the kernels, copies and fills of process {pid}, for which CUPTI has no times. They had not \
                 ended when tracing did, or the GPU's memory was full.",
                    self.untimed
                ),
            ));
        }
        if self.dropped > 0 {
            let dropped = self.dropped;
            timeline.note(Note::new(
                NoteKind::Lost,
                format!("{dropped} GPU records of process {pid}, for which CUPTI had no room."),
            ));
        }
    }
}
