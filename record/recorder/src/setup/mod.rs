//! From the settings to what is sampled and hooked, and to what the program needs for that.

mod environment;
mod hooks;
mod runtime_files;
mod sampling;

pub use environment::{keep_sensor_locks_private, offer_as_tool, preload, variable};
pub use hooks::{decoder_config, rocm_note, switches};
pub use runtime_files::{RUNTIME_NAME, Runtime};
pub use sampling::{Sampling, Width, metrics_end};
