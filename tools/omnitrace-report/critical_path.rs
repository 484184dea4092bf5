//! `--critical-path`.

use crate::input::Input;
use crate::output::{self, say};
use anyhow::{Context, Result, ensure};
use omnitrace_critical_path::{Clipper, Dependencies};
use omnitrace_events::{Event, Sink};
use omnitrace_perfetto::{Scope, TraceWriter};
use omnitrace_settings::{ReportFormat, Settings};
use std::fs::File;

const WIDTH: usize = 80;

pub fn write(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(
        settings.format == ReportFormat::Text,
        "--critical-path prints text and writes a trace; leave out --format"
    );
    let mut dependencies = Dependencies::default();
    input.feed_every_name(Scope::Everything, &mut dependencies)?;
    let path = dependencies.walk();
    ensure!(!path.steps.is_empty(), "{} has no timeline to find a path in", input.path().display());

    let beside = input.path().with_file_name("critical-path.proto");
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
    clipped.write_text(&mut std::io::stdout().lock(), WIDTH, |_| true)?;
    say(&format!("{} is the trace with the path as a track of its own", trace.display()));
    Ok(())
}
