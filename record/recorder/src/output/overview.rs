//! Writes a trace again, fitted to the slice budget.

use anyhow::Result;
use omnitrace_analysis::Census;
use omnitrace_events::{Event, Sink};
use omnitrace_perfetto::{Scope, TraceWriter, read};
use std::fs::File;
use std::path::Path;

/// Returns the overview's size.
pub fn write_overview(trace: &Path, overview: &Path, slice_budget: u64) -> Result<u64> {
    let mut census = Census::default();
    read(File::open(trace)?, Scope::Timeline, &mut census)?;
    let mut writer = TraceWriter::new(File::create(overview)?)?;
    let mut sink = |event: Event<'_>| {
        writer.wait_for_room();
        writer.accept(event);
    };
    read(File::open(trace)?, Scope::Everything, &mut census.fit(slice_budget, &mut sink))?;
    Ok(writer.finish()?)
}
