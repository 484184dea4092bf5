//! `--critical-path`.

use crate::exports::trace_writer;
use crate::input::{Input, NameFilter};
use crate::output::{self, cannot_write, say, write_paragraph};
use anyhow::{Context, Result, ensure};
use omnitrace_analysis::Layout;
use omnitrace_critical_path::{Clipper, Dependencies};
use omnitrace_events::{Event, Note, Sink};
use omnitrace_exports::Export;
use omnitrace_merge::CRITICAL_PATH;
use omnitrace_perfetto::Scope;
use omnitrace_settings::{ReportFormat, Settings};
use std::io::Write;

/// Unless `--top` says otherwise.
const MOST_ROWS: usize = 20;

const ESTIMATED: &str = "The critical path is an estimate, as the timeline lacks some calls. Their time counts for their \
    callers, and the path does not follow their waits. Record with --exact to keep them.";

pub fn write(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(
        settings.format == ReportFormat::Text,
        "--critical-path prints text and writes a trace; leave out --format"
    );
    let beside = input.run().beside(CRITICAL_PATH);
    let trace = output::path(settings)?.unwrap_or(&beside);
    ensure!(trace != input.path(), "{} has its path already; name the run that it was made from", trace.display());

    let (mut dependencies, mut caveat) = (Dependencies::default(), None);
    input.feed_every_name(Scope::Timeline, &mut |event: Event<'_>| {
        if let Event::Note { time, note } = event
            && note.kind.is_thinning()
        {
            caveat = Some((time, Note::remark(ESTIMATED)));
        }
        dependencies.accept(event);
    })?;
    let path = dependencies.walk();
    ensure!(!path.steps.is_empty(), "{} has no timeline to find a path in", input.path().display());

    let most_rows = settings.top.map_or(MOST_ROWS, |top| top as usize);
    let layout = Layout { most_rows, is_estimate: caveat.is_some(), ..output::layout(settings, true) };
    let clipped = output::replace(trace, |file| {
        let (mut clipper, mut writer) = (Clipper::new(path), trace_writer(input, settings, file)?);
        input.feed_every_name(Scope::Everything, &mut |event: Event<'_>| {
            clipper.accept(event);
            if !matches!(event, Event::End) {
                writer.accept(event);
            }
        })?;
        let clipped = clipper.finish(layout.most_rows, &mut *writer);
        caveat.iter().for_each(|(time, note)| writer.accept(Event::Note { time: *time, note }));
        writer.accept(Event::End);
        writer.finish().with_context(|| cannot_write(trace))?;
        Ok(clipped)
    })?;
    let (mut names, mut output) = (NameFilter::new(settings), std::io::stdout().lock());
    clipped.write_text(&mut output, layout, |name| names.keeps(name))?;
    if let Some((_, note)) = caveat {
        writeln!(output)?;
        write_paragraph(&mut output, &note.to_string(), layout.width)?;
    }
    say(&format!("{} is the trace with the path as a track of its own", trace.display()));
    Ok(())
}
