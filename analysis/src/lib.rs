//! What can be computed from the event stream, whether it comes from a running program or from a trace.

mod figures;
mod flat_profile;
mod overview;
mod profiler;
mod sample_slices;
mod thinning;
mod windows;

pub use figures::{bytes, count, duration, printable};
pub use flat_profile::{FlatProfile, Row, cell};
pub use overview::{Census, Overview};
pub use profiler::Profiler;
pub use sample_slices::SampleSlices;
pub use thinning::{Durations, Thinner};
pub use windows::Windows;
