//! What tracks are called, in the trace and in every export.

use omnitrace_events::{Name, Track, category};

/// `number` is its thread's. A track of samples is named for the kind of its `first` slice.
pub fn track_name(track: Track, number: u32, first: Option<Name>) -> String {
    match track {
        Track::Calls(_) => format!("Thread {number}"),
        Track::Regions(_) => format!("Thread {number} regions"),
        Track::Samples(task) => {
            let kind = if first.is_some_and(|first| first.category() == category::OVERFLOW) { " Overflow" } else { "" };
            format!("Thread {number}{kind} (S) {}", task.tid)
        }
        Track::Lane { name, .. } => name.text().to_owned(),
    }
}
