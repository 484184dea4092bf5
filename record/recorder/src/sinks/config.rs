//! What the settings say about the sinks.

use crate::setup::metrics_end;
use omnitrace_apis::summary::Budget;
use omnitrace_events::{DetailWindows, Nanos};
use omnitrace_settings::{FillPolicy, Settings};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct SinkConfig {
    /// When the recording began.
    pub start: Nanos,
    pub windows: DetailWindows,
    /// `None` in an exact run.
    pub slice_budget: Option<u64>,
    /// The room of a flight recorder.
    pub ring_bytes: Option<u64>,
    pub sample_category: String,
    /// In lower case.
    pub enabled_categories: Vec<String>,
    pub disabled_categories: Vec<String>,
    pub has_timeline: bool,
    pub has_arguments: bool,
    /// Of the counters that are read in the background. Polling stops then, but perf's counters and the starts of
    /// windows do not.
    pub metrics_end: Nanos,
    /// The number that rank 0 of our `MPI_COMM_WORLD` has in the job, which is not 0 if another rank has spawned it.
    pub first_rank: u32,
}

impl SinkConfig {
    pub fn new(settings: &Settings, sample_category: &str, start: Nanos, windows: DetailWindows) -> Self {
        let lower = |names: &[String]| names.iter().map(|name| name.to_ascii_lowercase()).collect();
        Self {
            start,
            windows,
            slice_budget: (!settings.exact).then_some(settings.slice_budget.into()),
            ring_bytes: (settings.fill_policy == FillPolicy::Ring).then(|| u64::from(settings.buffer_size_kb) * 1000),
            sample_category: sample_category.to_owned(),
            enabled_categories: lower(&settings.enable_categories.0),
            disabled_categories: lower(&settings.disable_categories.0),
            has_timeline: settings.trace,
            has_arguments: settings.annotations,
            metrics_end: metrics_end(settings, start),
            first_rank: 0,
        }
    }

    /// For API calls. A flight recorder has none, as it is to have the run's last part whole.
    pub fn budget(&self) -> Option<Budget> {
        self.slice_budget
            .filter(|_| self.ring_bytes.is_none())
            .map(|slices| Budget::new(slices, self.windows, self.start))
    }
}
