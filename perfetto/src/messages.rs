//! The few of Perfetto's protobuf messages that we use, with only the fields that v52 reads, and one of our own.

use crate::contents::Contents;
use prost::Message;

/// The field of `Trace` that holds each packet.
pub const PACKET_FIELD: u32 = 1;
pub const COMPRESSED_PACKETS_FIELD: u32 = 50;
/// [`Packet::ours`].
pub const OURS_FIELD: u32 = 7878;
/// The field of [`Ours`] that fills the place of something that was erased.
pub const PADDING_FIELD: u32 = 17;

pub const STATE_CLEARED: u32 = 1;
pub const NEEDS_STATE: u32 = 2;

pub const BOOTTIME_CLOCK: u32 = 6;
/// The first of the ids that belong to one sequence. Ours counts from the previous packet.
pub const DELTA_CLOCK: u32 = 64;

pub const SLICE_BEGIN: u32 = 1;
pub const SLICE_END: u32 = 2;
pub const INSTANT: u32 = 3;
pub const COUNTER: u32 = 4;

pub const USER_MODE: u32 = 2;
/// Perfetto's "memory invalid", which is the nearest that it has to a stack that was partly inferred.
pub const INFERRED: u32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct Packet {
    #[prost(message, optional, tag = "2")]
    pub process_tree: Option<ProcessTree>,
    #[prost(message, optional, tag = "6")]
    pub clock_snapshot: Option<ClockSnapshot>,
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    /// A [`TrackEvent`].
    #[prost(bytes, optional, tag = "11")]
    pub track_event: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "12")]
    pub interned: Option<Box<InternedData>>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, tag = "59")]
    pub defaults: Option<Defaults>,
    #[prost(message, optional, boxed, tag = "60")]
    pub track: Option<Box<TrackDescriptor>>,
    #[prost(message, optional, tag = "61")]
    pub symbols: Option<ModuleSymbols>,
    #[prost(message, optional, tag = "66")]
    pub perf_sample: Option<PerfSample>,
    #[prost(message, optional, boxed, tag = "7878")]
    pub ours: Option<Box<Ours>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProcessTree {
    #[prost(message, repeated, tag = "1")]
    pub processes: Vec<Process>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Process {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub parent: u32,
    /// The first is its name. Perfetto cuts that at a space, unless there is a second.
    #[prost(string, repeated, tag = "3")]
    pub words: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClockSnapshot {
    #[prost(message, repeated, tag = "1")]
    pub clocks: Vec<Clock>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Clock {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint64, required, tag = "2")]
    pub timestamp: u64,
    #[prost(bool, tag = "3")]
    pub is_incremental: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Defaults {
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEventDefaults>,
    #[prost(uint32, tag = "58")]
    pub clock: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackEventDefaults {
    #[prost(uint64, tag = "11")]
    pub track: u64,
}

/// For writing notes and the machine's counters. `event_fields` writes all other events, and reads all.
#[derive(Clone, PartialEq, Message)]
pub struct TrackEvent {
    #[prost(uint32, tag = "9")]
    pub kind: u32,
    #[prost(uint64, tag = "11")]
    pub track: u64,
    #[prost(string, tag = "22")]
    pub category: String,
    #[prost(string, tag = "23")]
    pub name: String,
    #[prost(double, optional, tag = "44")]
    pub value: Option<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackDescriptor {
    #[prost(uint64, required, tag = "1")]
    pub uuid: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub parent: u64,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<CounterDescriptor>,
    /// Whether Perfetto joins it to its siblings of the same name, as it does by default.
    #[prost(uint32, tag = "15")]
    pub merging: u32,
    /// A process's place among the others, if the track with uuid 0 has `orders_processes`. Both are from v57.
    #[prost(uint32, tag = "12")]
    pub place: u32,
    #[prost(bool, tag = "19")]
    pub orders_processes: bool,
}

pub const NEVER_MERGED: u32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "5")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct CounterDescriptor {
    #[prost(string, tag = "2")]
    pub category: String,
    #[prost(string, tag = "6")]
    pub unit: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<InternedText>,
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<EventName>,
    #[prost(message, repeated, tag = "3")]
    pub annotation_names: Vec<InternedText>,
    #[prost(message, repeated, tag = "29")]
    pub annotation_texts: Vec<InternedText>,
    #[prost(message, repeated, tag = "5")]
    pub function_names: Vec<InternedText>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub stacks: Vec<Stack>,
    #[prost(message, repeated, tag = "17")]
    pub mapping_paths: Vec<InternedText>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InternedText {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct EventName {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub text: String,
    /// Our own, from format 4 on: the code of the name's role.
    #[prost(uint32, tag = "7878")]
    pub role: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "7")]
    pub path_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub function_name_id: u64,
    #[prost(uint64, tag = "3")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "4")]
    pub address: u64,
    /// Our own: Perfetto takes this from [`ModuleSymbols`], which come later.
    #[prost(message, optional, tag = "7878")]
    pub source: Option<Line>,
    /// Our own: a counter triggered its samples, and no timer.
    #[prost(bool, tag = "7879")]
    pub is_overflow: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModuleSymbols {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(message, repeated, tag = "3")]
    pub addresses: Vec<AddressSymbols>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AddressSymbols {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    #[prost(message, optional, tag = "2")]
    pub line: Option<Line>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Line {
    #[prost(string, tag = "1")]
    pub function: String,
    #[prost(string, tag = "2")]
    pub file: String,
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Stack {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    pub frame_ids: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PerfSample {
    #[prost(uint32, optional, tag = "1")]
    pub cpu: Option<u32>,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub stack_id: u64,
    #[prost(uint32, tag = "5")]
    pub mode: u32,
    #[prost(uint32, tag = "16")]
    pub unwind_error: u32,
    /// Our own.
    #[prost(uint64, tag = "7878")]
    pub weight_ns: u64,
}

/// What Perfetto has no field for. It skips this one, as it does any that it does not know.
#[derive(Clone, PartialEq, Message)]
pub struct Ours {
    /// In the file's first packet.
    #[prost(uint32, tag = "1")]
    pub format_version: u32,
    /// A [`Ledger`], in zlib format. These packets are not inside compressed ones, so reports find them quickly.
    #[prost(bytes, tag = "2")]
    pub ledger: Vec<u8>,
    /// Beside a thread's descriptor.
    #[prost(uint32, tag = "3")]
    pub thread_number: u32,
    /// In the first packet of a sequence of slices.
    #[prost(message, optional, tag = "4")]
    pub calls_of: Option<ThreadDescriptor>,
    #[prost(message, optional, tag = "5")]
    pub samples_of: Option<ThreadDescriptor>,
    #[prost(message, optional, tag = "6")]
    pub thread_end: Option<ThreadDescriptor>,
    #[prost(message, optional, tag = "7")]
    pub process_end: Option<ProcessDescriptor>,
    /// Like `calls_of`.
    #[prost(message, optional, tag = "8")]
    pub regions_of: Option<ThreadDescriptor>,
    #[prost(message, optional, tag = "9")]
    pub lane: Option<LaneDescriptor>,
    /// Outside the compressed packets, like the ledgers.
    #[prost(message, optional, tag = "10")]
    pub origin: Option<OriginRecord>,
    /// Outside too, from format 3 on: the time of the earliest slice, sample or reading so far.
    #[prost(uint64, optional, tag = "11")]
    pub first_time: Option<u64>,
    /// Beside a counter's descriptor, from format 4 on: the code of its name's role.
    #[prost(uint32, tag = "12")]
    pub counter_role: u32,
    /// There too, if the counter belongs to a thread.
    #[prost(message, optional, tag = "13")]
    pub counter_of: Option<ThreadDescriptor>,
    /// Beside a ledger, from format 4 on: it numbers its names and paths afresh, as each rank's does in a merged trace.
    #[prost(bool, tag = "14")]
    pub is_first_ledger: bool,
    /// Outside the compressed packets of a rank's file, from format 4 on.
    #[prost(message, optional, tag = "15")]
    pub contents: Option<Contents>,
    /// After the last ledger of a rank's file, if at all: its census and its evidence about clocks, in zlib format.
    #[prost(bytes, tag = "16")]
    pub survey: Vec<u8>,
    /// Beside that: a whole trace, which is a thinned copy of the rank's.
    #[prost(bytes, tag = "18")]
    pub excerpt: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OriginRecord {
    #[prost(string, tag = "1")]
    pub host: String,
    #[prost(fixed64, tag = "2")]
    pub clock: u64,
    #[prost(int64, tag = "3")]
    pub wall_offset_ns: i64,
    #[prost(uint32, optional, tag = "4")]
    pub rank: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub rank_count: Option<u32>,
    #[prost(fixed64, tag = "6")]
    pub job: u64,
    #[prost(uint32, tag = "7")]
    pub probe_cost_ns: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct LaneDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, tag = "3")]
    pub row: u32,
    /// From format 4 on, if the lane shows a GPU's queue.
    #[prost(message, optional, tag = "4")]
    pub queue: Option<QueueDescriptor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct QueueDescriptor {
    #[prost(uint32, tag = "1")]
    pub runtime: u32,
    #[prost(uint32, tag = "2")]
    pub device: u32,
    #[prost(string, tag = "3")]
    pub pci_address: String,
    #[prost(uint64, tag = "4")]
    pub id: u64,
}

/// What a report needs, as additions to the ledgers before it.
#[derive(Clone, PartialEq, Message)]
pub struct Ledger {
    /// Names count from zero through all ledgers, up to one that is a first again.
    #[prost(message, repeated, tag = "1")]
    pub names: Vec<LedgerName>,
    #[prost(message, repeated, tag = "2")]
    pub totals: Vec<LedgerTotal>,
    #[prost(message, repeated, tag = "3")]
    pub throttled: Vec<LedgerThrottle>,
    #[prost(message, repeated, tag = "4")]
    pub notes: Vec<LedgerNote>,
    #[prost(bool, tag = "5")]
    pub is_last: bool,
    /// Paths count from two: 0 is one that was not kept, as in all of format 1, and 1 is the empty stack.
    #[prost(message, repeated, tag = "6")]
    pub paths: Vec<LedgerPath>,
    #[prost(message, repeated, tag = "7")]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = "8")]
    pub threads: Vec<LedgerThread>,
    #[prost(message, repeated, tag = "9")]
    pub traffic: Vec<LedgerTraffic>,
}

/// A [`Ledger`] without its profile, which is most of it.
#[derive(Clone, PartialEq, Message)]
pub struct LedgerRemarks {
    #[prost(message, repeated, tag = "1")]
    pub names: Vec<LedgerName>,
    #[prost(message, repeated, tag = "3")]
    pub throttled: Vec<LedgerThrottle>,
    #[prost(message, repeated, tag = "4")]
    pub notes: Vec<LedgerNote>,
    #[prost(bool, tag = "5")]
    pub is_last: bool,
}

impl From<LedgerRemarks> for Ledger {
    fn from(LedgerRemarks { names, throttled, notes, is_last }: LedgerRemarks) -> Self {
        Self { names, throttled, notes, is_last, ..Self::default() }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerPath {
    #[prost(uint32, tag = "1")]
    pub caller: u32,
    #[prost(uint32, tag = "2")]
    pub name: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerThread {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(uint32, tag = "3")]
    pub number: u32,
    #[prost(string, tag = "4")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerName {
    #[prost(string, tag = "1")]
    pub category: String,
    #[prost(string, tag = "2")]
    pub text: String,
    /// From format 4 on, the code of its role.
    #[prost(uint32, tag = "3")]
    pub role: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerTotal {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(uint32, tag = "3")]
    pub name: u32,
    #[prost(uint64, tag = "4")]
    pub calls: u64,
    #[prost(uint64, tag = "5")]
    pub total_ns: u64,
    #[prost(uint64, tag = "6")]
    pub self_ns: u64,
    /// The name of what is counted, if not time.
    #[prost(uint32, optional, tag = "7")]
    pub metric: Option<u32>,
    /// A path.
    #[prost(uint32, tag = "8")]
    pub caller: u32,
    /// The inclusive time less the total.
    #[prost(sint64, tag = "9")]
    pub recursive_ns: i64,
    /// The inclusive time less that of the calls that have ended, which the rest describes.
    #[prost(sint64, tag = "10")]
    pub open_ns: i64,
    #[prost(double, tag = "11")]
    pub squares: f64,
    #[prost(sint64, tag = "12")]
    pub min: i64,
    #[prost(sint64, tag = "13")]
    pub max: i64,
    /// In pairs: how many buckets on from the one before, and the count there.
    #[prost(uint64, repeated, tag = "14")]
    pub histogram: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerThrottle {
    #[prost(uint32, tag = "1")]
    pub name: u32,
    #[prost(uint64, tag = "2")]
    pub time: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerNote {
    /// Before format 4 this is the whole sentence. Since then it lacks the kind's opening words.
    #[prost(string, tag = "1")]
    pub text: String,
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// From format 4 on, the code of its kind.
    #[prost(uint32, tag = "3")]
    pub kind: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct LedgerTraffic {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub peer: u32,
    #[prost(uint64, tag = "3")]
    pub sent_messages: u64,
    #[prost(uint64, tag = "4")]
    pub sent_bytes: u64,
    #[prost(uint64, tag = "5")]
    pub received_messages: u64,
    #[prost(uint64, tag = "6")]
    pub received_bytes: u64,
}
