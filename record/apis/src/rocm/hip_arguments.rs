//! Reads the arguments of HIP's calls.

use super::call_flag;
use super::hip_calls::{self, Parameter};
use crate::Timeline;
use crate::gpu::role_of_call;
use omnitrace_events::gpu::BuiltInOperation;
use omnitrace_events::{Facts, Name, category, key};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::LazyLock;

/// By `hipMemcpyKind`, each with its spelling in the names of calls.
const DIRECTIONS: [(BuiltInOperation, &str); 4] = [
    (BuiltInOperation::HostToHost, "HtoH"),
    (BuiltInOperation::HostToDevice, "HtoD"),
    (BuiltInOperation::DeviceToHost, "DtoH"),
    (BuiltInOperation::DeviceToDevice, "DtoD"),
];
static KINDS: LazyLock<[Name; 5]> = LazyLock::new(|| {
    ["HostToHost", "HostToDevice", "DeviceToHost", "DeviceToDevice", "Default"].map(|it| Name::new(category::TEXT, it))
});

/// What a call asks to have copied.
#[derive(Clone, Copy, Default)]
pub struct Transfer {
    pub direction: Option<BuiltInOperation>,
    /// `None` for several rows, which HIP may copy one by one.
    pub bytes: Option<u64>,
}

pub struct HipCall {
    /// `None` if it is to have no slice.
    pub name: Option<Name>,
    layout: Vec<(Parameter, Range<usize>)>,
    /// For a copy, as far as its name tells.
    transfer: Option<Transfer>,
}

/// A number, or the start of three.
fn word(field: &[u8]) -> u64 {
    field.iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl HipCall {
    pub fn new(name: &[u8], flags: u64, timeline: &mut Timeline) -> Self {
        let transfer = str::from_utf8(name).ok().and_then(|name| name.strip_prefix("hipMemcpy")).map(|rest| {
            let rest = if rest.starts_with("Peer") { "DtoD" } else { rest };
            Transfer { direction: DIRECTIONS.iter().find(|it| rest.starts_with(it.1)).map(|it| it.0), bytes: None }
        });
        Self {
            name: (flags & call_flag::HIDDEN == 0)
                .then(|| timeline.name_with_role("rocm_hip", name, role_of_call(name))),
            layout: hip_calls::layout(hip_calls::parameters(name), flags & call_flag::FROM_SDK != 0).collect(),
            transfer,
        }
    }

    pub fn transfer(&self, payload: &[u8]) -> Option<Transfer> {
        let mut transfer = self.transfer?;
        for (parameter, place) in &self.layout {
            let word = word(payload.get(place.clone())?);
            match parameter {
                Parameter::Bytes => transfer.bytes = Some(word),
                Parameter::Rows => transfer.bytes = transfer.bytes.filter(|_| word == 1),
                Parameter::Direction => transfer.direction = DIRECTIONS.get(word as usize).map(|it| it.0),
                _ => {}
            }
        }
        Some(transfer)
    }

    pub fn add_arguments(&self, payload: &[u8], functions: &FxHashMap<u64, Name>, facts: &mut Facts<'_>) -> Option<()> {
        let mut bytes = None::<u64>;
        for (parameter, place) in &self.layout {
            let field = payload.get(place.clone())?;
            let word = word(field);
            let mut add_sizes = |keys: [Name; 3]| {
                for (key, &size) in keys.into_iter().zip(field.as_chunks().0) {
                    facts.unsigned(key, u32::from_le_bytes(size));
                }
            };
            match *parameter {
                Parameter::Word | Parameter::Int | Parameter::Indirect => {}
                Parameter::Stub | Parameter::Function => match functions.get(&word) {
                    Some(&name) => _ = facts.text(key!("kernel"), name),
                    None => _ = facts.pointer(key!("function"), word),
                },
                Parameter::Blocks => add_sizes([key!("blocks_x"), key!("blocks_y"), key!("blocks_z")]),
                Parameter::Threads => add_sizes([key!("threads_x"), key!("threads_y"), key!("threads_z")]),
                Parameter::WorkItems => add_sizes([key!("grid_x"), key!("grid_y"), key!("grid_z")]),
                Parameter::SharedBytes | Parameter::SharedBytesInt => _ = facts.unsigned(key!("shared_bytes"), word),
                Parameter::Bytes => bytes = Some(word),
                Parameter::Elements(size) => bytes = word.checked_mul(size.into()),
                Parameter::Rows => bytes = bytes.and_then(|bytes| bytes.checked_mul(word)),
                Parameter::Direction => match KINDS.get(word as usize) {
                    Some(&name) => _ = facts.text(key!("kind"), name),
                    None => _ = facts.unsigned(key!("kind"), word),
                },
                Parameter::Device => _ = facts.integer(key!("device"), word as i32),
                Parameter::Stream => _ = facts.pointer(key!("stream"), word),
                Parameter::Event => _ = facts.pointer(key!("event"), word),
                Parameter::Graph => _ = facts.pointer(key!("graph"), word),
                Parameter::Address => _ = facts.pointer(key!("address"), word),
            }
        }
        if let Some(bytes) = bytes {
            facts.unsigned(key!("bytes"), bytes);
        }
        Some(())
    }
}
