//! `--critical-path`.

use crate::input::{Input, NameFilter};
use crate::output::{self, say};
use anyhow::{Context, Result, ensure};
use omnitrace_critical_path::{Clipper, Dependencies};
use omnitrace_events::{Event, Name, Sink};
use omnitrace_perfetto::{Scope, TraceWriter};
use omnitrace_settings::{ReportFormat, Settings};
use std::fs::File;

const MOST_ROWS: usize = 20;

pub fn write(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(
        settings.format == ReportFormat::Text,
        "--critical-path prints text and writes a trace; leave out --format"
    );
    let mut dependencies = Dependencies::default();
    input.feed_every_name(Scope::Everything, &mut dependencies)?;
    let path = dependencies.walk();
    ensure!(!path.steps.is_empty(), "{} has no timeline to find a path in", input.path().display());

    let beside = input.run().beside(omnitrace_merge::CRITICAL_PATH);
    let trace = output::path(settings)?.unwrap_or(&beside);
    let file =
        File::create(trace).with_context(|| format!("cannot write {}; name another place with -o", trace.display()))?;
    let (mut clipper, mut writer) = (Clipper::new(path), TraceWriter::new(file)?);
    input.feed_every_name(Scope::Everything, &mut |event: Event<'_>| {
        clipper.accept(event);
        if !matches!(event, Event::End) {
            writer.accept(event);
        }
    })?;
    let clipped = clipper.finish();
    clipped.draw(&mut writer);
    writer.accept(Event::End);
    writer.finish().with_context(|| format!("cannot write {}", trace.display()))?;
    let (layout, mut names) = (crate::profile::layout(settings, MOST_ROWS), NameFilter::new(settings));
    clipped.write_text(&mut std::io::stdout().lock(), layout, |it| names.keeps(Name::new(it.category, it.name)))?;
    say(&format!("{} is the trace with the path as a track of its own", trace.display()));
    Ok(())
}
