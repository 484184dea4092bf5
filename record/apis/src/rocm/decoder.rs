use super::devices::Devices;
use super::hip_arguments::{HipCall, Transfer};
use super::kernels::{InFlight, Launch, Loaded};
use super::operation::*;
use super::{Record, command, hsa_calls};
use crate::gpu::{Activity, Backlog, Operation, Work};
use crate::{Decoder, Message, Timeline};
use omnitrace_events::gpu::{BuiltInOperation, Runtime};
use omnitrace_events::message::Phase;
use omnitrace_events::{Name, Nanos, Note, NoteKind, Recent, category, key};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

static HSA_CALLS: LazyLock<Vec<Name>> = LazyLock::new(|| {
    hsa_calls::names().map(|name| Name::with_role("rocm_hsa", &name.to_string_lossy(), hsa_calls::role(name))).collect()
});
static DISPATCH_NAME: LazyLock<Name> = LazyLock::new(|| Name::new("rocm_hsa", "HSA dispatch"));

#[derive(Default)]
struct Thread {
    /// The operation and the correlation of the call that it is in.
    call: Option<(u16, u64)>,
    record_name: Option<Name>,
}

enum Ended {
    NamedKernel(Name),
    Dispatch,
    BuiltIn(BuiltInOperation),
}

#[derive(Default)]
pub struct RocmDecoder {
    calls: FxHashMap<u16, HipCall>,
    functions: FxHashMap<u64, Name>,
    threads: FxHashMap<u32, Thread>,
    devices: Devices,
    loaded: Loaded,
    in_flight: InFlight,
    /// By correlation.
    transfers: Recent<u64, Transfer, { 1 << 16 }>,
    /// With their correlations.
    records: Backlog<(u64, Record, Ended)>,
    activity: Activity,
}

/// HIP relabels copies of pinned memory as these commands, at times wrongly, and then reports an offset as their bytes.
/// So what the call asked for counts for more than the record.
const UNSURE_OF_BYTES: [u32; 2] = [0x11f3, 0x11f4];

fn hip_operation(kind: u32) -> BuiltInOperation {
    match kind {
        // Buffers, images and rectangles each have their own commands.
        0x11f3 | 0x11f6 | 0x1201 => BuiltInOperation::DeviceToHost,
        0x11f4 | 0x11f7 | 0x1202 => BuiltInOperation::HostToDevice,
        0x11f5 | 0x11f8..=0x11fa | 0x1203 => BuiltInOperation::DeviceToDevice,
        0x1207 | 0x1208 => BuiltInOperation::Fill,
        command::MARKER => BuiltInOperation::Barrier,
        _ => BuiltInOperation::Copy,
    }
}

fn sdk_operation(kind: u32) -> BuiltInOperation {
    let by_kind = [
        BuiltInOperation::Copy,
        BuiltInOperation::HostToHost,
        BuiltInOperation::HostToDevice,
        BuiltInOperation::DeviceToHost,
        BuiltInOperation::DeviceToDevice,
    ];
    by_kind.get(kind as usize).copied().unwrap_or(BuiltInOperation::Copy)
}

/// What one of HIP's own kernels does, which is all that the SDK and some graphs report of a copy or a fill.
fn work_of_helper(kernel: &str) -> Option<BuiltInOperation> {
    let task = kernel.strip_prefix("__amd_rocclr_")?;
    let kinds = [("copy", BuiltInOperation::Copy), ("fill", BuiltInOperation::Fill)];
    kinds.into_iter().find(|(start, _)| task.starts_with(start)).map(|(_, built_in)| built_in)
}

impl RocmDecoder {
    fn thread(&mut self, timeline: &Timeline) -> &mut Thread {
        self.threads.entry(timeline.task().tid).or_default()
    }

    fn leave(&mut self, operation: u16, name: Option<Name>, timeline: &mut Timeline) {
        self.thread(timeline).call.take_if(|(entered, _)| *entered == operation);
        if let Some(name) = name {
            timeline.end_named(name);
        }
    }

    fn hip_call(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let Message { operation, value: correlation, .. } = message;
        let name = self.calls.get(&operation)?.name;
        if message.phase == Phase::End {
            self.leave(operation, name, timeline);
            return Some(());
        }
        if correlation != 0 {
            self.thread(timeline).call = Some((operation, correlation));
            if let Some(transfer) = self.calls[&operation].transfer(message.payload) {
                self.transfers.insert(correlation, transfer);
            }
        }
        let Some(name) = name else { return Some(()) };
        let flow = (correlation != 0).then(|| self.activity.launch(correlation, timeline));
        let mut facts = timeline.begin(name);
        if let Some(flow) = flow {
            facts.add(flow).unsigned(key!("corr_id"), correlation);
        }
        self.calls[&operation].add_arguments(message.payload, &self.functions, &mut facts)
    }

    fn dispatch(&mut self, message: Message<'_>, timeline: &mut Timeline) {
        let correlation = message.value;
        if message.phase == Phase::End {
            self.leave(DISPATCH, Some(*DISPATCH_NAME), timeline);
        } else if self.thread(timeline).call.is_none_or(|(_, of_call)| of_call != correlation) {
            self.thread(timeline).call = Some((DISPATCH, correlation));
            let flow = self.activity.launch(correlation, timeline);
            timeline.begin(*DISPATCH_NAME).add(flow).unsigned(key!("corr_id"), correlation);
        }
    }

    fn draw(&mut self, (correlation, record, ended): (u64, Record, Ended), timeline: &mut Timeline) -> Option<()> {
        let (loaded, processor) = (&self.loaded, self.devices.processor(record.node));
        // The arrow has a start only if the call has a slice.
        let has_slices = self.calls.values().next().is_none_or(|call| call.name.is_some());
        let mut recall =
            |launch: &Launch| has_slices.then(|| self.activity.recall_launch(correlation, launch.tid, launch.time));
        let (runtime, operation) = match ended {
            Ended::NamedKernel(name) => {
                let found = self
                    .in_flight
                    .take_named(correlation, name, loaded, |symbol| timeline.kernel(Runtime::Hip, symbol));
                found.iter().for_each(|(launch, _)| _ = recall(launch));
                let resources = found.map(|(launch, _)| launch.resources(loaded.kernel(&launch), processor));
                (Runtime::Hip, Operation::Kernel(found.map_or(name, |(_, name)| name), resources.unwrap_or_default()))
            }
            Ended::Dispatch => {
                // One without a packet was launched during a pause.
                let launch = self.in_flight.take(correlation, |launch| launch.packet.kernel == record.subject)?;
                recall(&launch);
                let (runtime, kernel) =
                    (if launch.is_from_hip { Runtime::Hip } else { Runtime::Hsa }, loaded.kernel(&launch));
                let name = timeline.kernel(runtime, kernel.map_or(b"[unknown kernel]", |it| &it.symbol));
                (runtime, Operation::Kernel(name, launch.resources(kernel, processor)))
            }
            Ended::BuiltIn(built_in) => {
                self.in_flight.forget_helpers(correlation, loaded);
                let runtime = if self.calls.is_empty() { Runtime::Hsa } else { Runtime::Hip };
                let is_copy = !matches!(built_in, BuiltInOperation::Fill | BuiltInOperation::Barrier)
                    && record.kind >= command::KERNEL;
                // The SDK takes any memory that the GPU can reach in a copy of rows for the GPU's own.
                let is_doubtful = is_copy || built_in == BuiltInOperation::DeviceToDevice;
                let asked = self.transfers.get_mut(&correlation).copied().filter(|_| is_doubtful).unwrap_or_default();
                let told = Some(record.subject).filter(|&bytes| bytes != 0 && !UNSURE_OF_BYTES.contains(&record.kind));
                (runtime, Operation::Other(asked.direction.unwrap_or(built_in), told.or(asked.bytes)))
            }
        };
        if record.begin_ns == 0 || record.end_ns < record.begin_ns {
            timeline.note_once("Untimed: some of the GPU's work has no slice, as it failed or never began.");
            return None;
        }
        let operation = match operation {
            Operation::Kernel(name, _) if let Some(built_in) = work_of_helper(name.text()) => {
                let asked = self.transfers.get_mut(&correlation).copied().unwrap_or_default();
                Operation::Other(asked.direction.unwrap_or(built_in), asked.bytes)
            }
            other => other,
        };
        let device = self.devices.describe(record.node, runtime == Runtime::Hip);
        let (begin, end) = (Nanos(record.begin_ns), Nanos(record.end_ns));
        self.activity.draw(Work { runtime, device, queue: record.queue, begin, end, correlation, operation }, timeline);
        Some(())
    }
}

impl Decoder for RocmDecoder {
    fn decode(&mut self, message: Message<'_>, timeline: &mut Timeline) -> Option<()> {
        let Message { phase, operation, value, payload, .. } = message;
        match operation {
            ..HSA_CALL => self.hip_call(message, timeline)?,
            HSA_CALL..DISPATCH => {
                let name = *HSA_CALLS.get(usize::from(operation - HSA_CALL))?;
                _ = if phase == Phase::Begin { timeline.begin(name) } else { timeline.end_named(name) };
            }
            DISPATCH => self.dispatch(message, timeline),
            CALL_NAME => _ = self.calls.insert(value as u16, HipCall::new(payload, value, timeline)),
            FUNCTION_NAME => _ = self.functions.insert(value, timeline.symbol(category::TEXT, payload)),
            AGENT => self.devices.add(value as u32, message.read()?),
            VISIBLE_DEVICES => self.devices.set_visible(payload),
            KERNEL => {
                let (descriptor, symbol) = message.split()?;
                self.loaded.add(value, descriptor, symbol, timeline.time());
            }
            KERNEL_ID => _ = self.loaded.objects.insert(value, message.read()?),
            PACKET => {
                let (caller, correlation) = self.thread(timeline).call.unwrap_or((0, value));
                let (tid, time) = (timeline.task().tid, timeline.time());
                let launch = Launch {
                    packet: message.read()?,
                    tid,
                    time,
                    is_from_hip: caller != DISPATCH,
                    has_doubtful_sizes: false,
                };
                self.in_flight.add(correlation, launch, &self.loaded);
            }
            RECORD_NAME => self.thread(timeline).record_name = Some(timeline.kernel(Runtime::Hip, payload)),
            HIP_RECORD | DISPATCH_RECORD | COPY_RECORD => {
                let record: Record = message.read()?;
                let ended = match (operation, record.kind) {
                    (DISPATCH_RECORD, _) => Ended::Dispatch,
                    (COPY_RECORD, kind) => Ended::BuiltIn(sdk_operation(kind)),
                    (_, command::KERNEL | command::GRAPH_KERNEL) => {
                        Ended::NamedKernel(self.thread(timeline).record_name.take()?)
                    }
                    (_, kind) => Ended::BuiltIn(hip_operation(kind)),
                };
                self.records.push((value, record, ended));
            }
            _ => return None,
        }
        Some(())
    }

    fn settle(&mut self, timeline: &mut Timeline) {
        for record in self.records.take_due() {
            self.draw(record, timeline);
        }
    }

    fn finish(&mut self, timeline: &mut Timeline) {
        let (count, pid) = (self.in_flight.count(&self.loaded), timeline.task().pid);
        if count > 0 {
            timeline.note(Note::new(
                NoteKind::Lost,
                format!(
                    "{count} of the kernels that process {pid} launched, as ROCm had not reported their ends by the \
                 time that it ended. ROCm does that when the program waits for the GPU."
                ),
            ));
        }
    }
}
