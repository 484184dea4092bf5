//! What can be computed from the event stream, whether it comes from a running program or from a trace.

mod census;
mod counter_thinning;
mod counter_tracks;
mod figures;
mod overview;
mod profile;
mod profiler;
mod sample_slices;
mod tables;
mod thinning;
mod windows;

pub use census::Census;
pub use counter_tracks::{CounterTracks, thread_counter};
pub use figures::{bytes, count, duration, printable};
pub use overview::{Fit, LeftOut, Overview};
pub use profile::*;
pub use profiler::Profiler;
pub use sample_slices::SampleSlices;
pub use tables::*;
pub use thinning::{Durations, Thinner, forget_ended_tracks};
pub use windows::Windows;
