//! Turns a log into events. It reads no clock and nothing of the live processes, only the files that the log names, so
//! it can run late, on any number of cores, and in tests.
//!
//! The `decoder` takes the records of each round in order. Threads' blocks go to their `shard`s, which work side by
//! side: there a `stream` unpacks its block, and its `call_stack` matches entries with exits. `samples` unwinds stacks.

mod call_stack;
mod decoder;
mod functions;
mod measurer;
mod roomy_vec;
mod sample_filter;
mod samples;
mod shard;
mod shards;
mod stream;
#[cfg(test)]
mod tests;

pub use decoder::Decoder;
pub use sample_filter::Wish;
pub use samples::SampleConfig;

use omnitrace_apis::DecoderConfig;
use omnitrace_events::{Nanos, Sink};
use serde::{Deserialize, Serialize};

/// All that decoding depends on besides the log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Config {
    /// When the recording began.
    pub start: Nanos,
    /// A random number, which keeps the ids of this run's arrows apart from those of the other ranks.
    pub flow_seed: u64,
    /// The bits of the metrics that probes measure.
    pub region_metrics: u32,
    pub samples: SampleConfig,
    pub decoders: DecoderConfig,
}

/// Where the events go.
pub trait Output: Sink + Send + Sized + 'static {
    /// A further output, which gets the calls and regions of some threads from another core. It also gets their
    /// `Thread` events, after this one, and their `ThreadEnd`s, before it, and every `ProcessEnd`. `None` if there can be none.
    fn branch(&mut self) -> Option<Self>;

    /// A window of recording opens or closes. No event so far was later than `time`.
    fn switch(&mut self, is_recording: bool, time: Nanos);

    /// Whatever ends from now on has lasted until `time`.
    fn reach(&mut self, time: Nanos);
}
