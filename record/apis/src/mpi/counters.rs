//! The bytes that a process has sent and received so far.

use crate::Timeline;
use omnitrace_events::{Name, Nanos};
use std::sync::LazyLock;

/// A reading for every message would be a large part of the trace.
const SPACING_NS: u64 = 100_000;

static NAMES: LazyLock<[Name; 2]> =
    LazyLock::new(|| ["MPI Comm Send", "MPI Comm Recv"].map(|name| Name::new("comm_data", name)));

#[derive(Default)]
struct Counter {
    bytes: u64,
    /// When `bytes` was reached, if there is no reading of it yet.
    unread_since: Option<Nanos>,
    read_at: Nanos,
}

impl Counter {
    fn flush(&mut self, name: Name, timeline: &mut Timeline) {
        if let Some(time) = self.unread_since.take() {
            timeline.reading_at(name, "bytes", time, self.bytes as f64);
            self.read_at = time;
        }
    }
}

#[derive(Default)]
pub struct Counters([Counter; 2]);

impl Counters {
    pub fn add(&mut self, sent: u64, received: u64, time: Nanos, timeline: &mut Timeline) {
        for ((counter, name), bytes) in self.0.iter_mut().zip(*NAMES).zip([sent, received]) {
            if bytes > 0 {
                if time.since(counter.read_at) >= SPACING_NS {
                    counter.flush(name, timeline);
                }
                counter.bytes = counter.bytes.wrapping_add(bytes);
                counter.unread_since = Some(time);
            }
        }
    }

    pub fn flush(&mut self, timeline: &mut Timeline) {
        self.0.iter_mut().zip(*NAMES).for_each(|(counter, name)| counter.flush(name, timeline));
    }
}
