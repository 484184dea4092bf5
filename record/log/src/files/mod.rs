//! A log on disk, from which a trace can be completed after its recorder was killed.
//!
//! It is a folder that only its owner can enter, as copies of stacks hold the program's data:
//!
//! | File | Frames |
//! |---|---|
//! | `header` | One, with what the recorder needs to decode as it would have. A running recorder holds a lock on it |
//! | `SEGMENT.STRIPE` | Rounds. Each batch of them is cut into stripes, so that every core can write its share |
//! | `checkpoints` | One for each time that segments were deleted: their lasting records, and a [`Checkpoint`] |
//!
//! A frame is a length and a CRC-32 of four bytes each, and that many bytes in `postcard`'s encoding.

mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::LogReader;
pub use writer::LogWriter;

use crate::Record;
use omnitrace_events::{Nanos, Task};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

const FORMAT: u32 = 3;
const HEADER: &str = "header";
const CHECKPOINTS: &str = "checkpoints";

fn stripe_name(segment: u64, stripe: usize) -> String {
    format!("{segment}.{stripe}")
}

/// What a stripe's frame holds. A round may go on from one stripe to the next.
#[derive(Serialize, Deserialize)]
struct Stripe<'a> {
    /// The number of its batch, by which a gap is noticed.
    batch: u64,
    /// How many stripes the batch has.
    count: u32,
    parts: Vec<RoundPart<'a>>,
}

#[derive(Serialize, Deserialize)]
struct RoundPart<'a> {
    time: Nanos,
    is_first: bool,
    records: Cow<'a, [Record]>,
}

/// How far decoding had got when it reached the start of a segment.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub segment: u64,
    /// This much of the trace has everything from before that segment.
    pub trace_bytes: u64,
    /// Whatever the output wants to be told again.
    pub output: Vec<u8>,
    pub threads: Vec<ThreadCheckpoint>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ThreadCheckpoint {
    pub task: Task,
    pub stream: u32,
    pub origin: u32,
    pub is_muted: bool,
    /// Of its latest record.
    pub time: Nanos,
    /// The functions that it is in, outermost first.
    pub frames: Vec<OpenFrame>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OpenFrame {
    pub stack: u64,
    pub id: u32,
}
