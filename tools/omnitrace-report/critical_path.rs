//! `--critical-path`.

use crate::exports::trace_writer;
use crate::input::{Input, NameFilter};
use crate::output::{self, cannot_write, say};
use anyhow::{Context, Result, ensure};
use omnitrace_analysis::Layout;
use omnitrace_critical_path::{Clipper, Dependencies};
use omnitrace_events::{Event, Sink};
use omnitrace_exports::Export;
use omnitrace_merge::CRITICAL_PATH;
use omnitrace_perfetto::Scope;
use omnitrace_settings::{ReportFormat, Settings};

/// Unless `--top` says otherwise.
const MOST_ROWS: usize = 20;

pub fn write(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(
        settings.format == ReportFormat::Text,
        "--critical-path prints text and writes a trace; leave out --format"
    );
    let beside = input.run().beside(CRITICAL_PATH);
    let trace = output::path(settings)?.unwrap_or(&beside);
    ensure!(trace != input.path(), "{} has its path already; name the run that it was made from", trace.display());

    let mut dependencies = Dependencies::default();
    input.feed_every_name(Scope::Timeline, &mut dependencies)?;
    let path = dependencies.walk();
    ensure!(!path.steps.is_empty(), "{} has no timeline to find a path in", input.path().display());

    let layout =
        Layout { most_rows: settings.top.map_or(MOST_ROWS, |top| top as usize), ..output::layout(settings, true) };
    let clipped = output::replace(trace, |file| {
        let (mut clipper, mut writer) = (Clipper::new(path), trace_writer(input, settings, file)?);
        input.feed_every_name(Scope::Everything, &mut |event: Event<'_>| {
            clipper.accept(event);
            if !matches!(event, Event::End) {
                writer.accept(event);
            }
        })?;
        let clipped = clipper.finish(layout.most_rows, &mut *writer);
        writer.accept(Event::End);
        writer.finish().with_context(|| cannot_write(trace))?;
        Ok(clipped)
    })?;
    let mut names = NameFilter::new(settings);
    clipped.write_text(&mut std::io::stdout().lock(), layout, |name| names.keeps(name))?;
    say(&format!("{} is the trace with the path as a track of its own", trace.display()));
    Ok(())
}
