//! Other tools' formats.

use crate::input::Input;
use crate::output::{cannot_write, folder_of, into_file, say};
use anyhow::{Context, Result, ensure};
use omnitrace_events::Nanos;
use omnitrace_exports::{Ctf, Export, FlameGraph, Folded, Json, KernelsCsv, Perfetto, Sqlite};
use omnitrace_perfetto::Scope;
use omnitrace_settings::{Seconds, Settings};
use std::fs::File;
use std::io::IsTerminal;

fn run(input: &Input, scope: Scope, mut export: Box<dyn Export + '_>) -> Result<()> {
    input.feed(scope, &mut *export)?;
    export.finish().context("cannot write the output")?.iter().for_each(|remark| say(remark));
    Ok(())
}

pub fn kernels_csv(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Scope::Timeline, Box::new(KernelsCsv::new(&mut file))))
}

pub fn json(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Scope::Timeline, Box::new(Json::new(&mut file))))
}

pub fn folded(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Scope::Timeline, Box::new(Folded::new(&mut file))))
}

pub fn flame_graph(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Scope::Timeline, Box::new(FlameGraph::new(&mut file))))
}

pub fn sqlite(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(settings.report_path.is_some(), "a database needs a file; name one with -o");
    into_file(settings, |file| run(input, Scope::Everything, Box::new(Sqlite::new(file))))
}

pub fn ctf(input: &Input, settings: &Settings) -> Result<()> {
    let path = settings.report_path.as_deref().context("a CTF trace is a folder; name one with -o")?;
    let is_free = !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists, and is not an empty folder; give -o another name, or remove it", path.display());
    let draft = tempfile::Builder::new().prefix(".omnitrace-").tempdir_in(folder_of(path));
    let draft = draft.with_context(|| cannot_write(path))?;
    run(input, Scope::Timeline, Box::new(Ctf::new(draft.path())))?;
    std::fs::rename(draft.path(), path).with_context(|| cannot_write(path))
}

pub fn trace_writer(input: &Input, settings: &Settings, file: File) -> Result<Box<Perfetto>> {
    let time = |seconds: Seconds| Nanos(input.start().0.saturating_add(seconds.0.as_nanos() as u64));
    let window = settings.window_start.map_or(Nanos(0), time)..=settings.window_end.map_or(Nanos(u64::MAX), time);
    Ok(Box::new(Perfetto::new(file, window)?))
}

/// Writes what the filters leave to `file`, as a trace.
pub fn cut(input: &Input, settings: &Settings, file: File) -> Result<()> {
    run(input, Scope::Everything, trace_writer(input, settings, file)?)
}

pub fn perfetto(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |file| {
        ensure!(!file.is_terminal(), "a trace is not text; name a file for it with -o");
        cut(input, settings, file)
    })
}
