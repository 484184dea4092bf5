//! Other tools' formats.

use crate::input::Input;
use crate::output::{self, say};
use anyhow::{Context, Result, ensure};
use omnitrace_events::Nanos;
use omnitrace_exports::{Ctf, Export, FlameGraph, Folded, Json, KernelsCsv, Perfetto, Sqlite};
use omnitrace_perfetto::Scope;
use omnitrace_settings::{Seconds, Settings};
use std::fs::{File, Permissions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

fn run(input: &Input, mut export: Box<dyn Export + '_>) -> Result<()> {
    input.feed(Scope::Everything, &mut *export)?;
    export.finish().context("cannot write the output")?.iter().for_each(|remark| say(remark));
    Ok(())
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A file gets its name only when it is complete, so a damaged trace leaves no half export, and spoils no older one.
fn into_file(settings: &Settings, export: impl FnOnce(File) -> Result<()>) -> Result<()> {
    let Some(path) = output::path(settings)? else { return export(io::stdout().as_fd().try_clone_to_owned()?.into()) };
    // Such as a pipe, a device or a link, which must stay what it is.
    if path.symlink_metadata().is_ok_and(|there| !there.is_file()) {
        return export(File::create(path).with_context(|| cannot_write(path))?);
    }
    let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |older| older.permissions());
    let draft = tempfile::Builder::new().prefix(".omnitrace-").permissions(permissions).tempfile_in(folder_of(path));
    let (file, draft) = draft.with_context(|| cannot_write(path))?.into_parts();
    export(file)?;
    draft.persist(path).with_context(|| cannot_write(path))
}

pub fn kernels_csv(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Box::new(KernelsCsv::new(&mut file))))
}

pub fn json(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Box::new(Json::new(&mut file))))
}

pub fn folded(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Box::new(Folded::new(&mut file))))
}

pub fn flame_graph(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |mut file| run(input, Box::new(FlameGraph::new(&mut file))))
}

pub fn sqlite(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(settings.report_path.is_some(), "a database needs a file; name one with -o");
    into_file(settings, |file| run(input, Box::new(Sqlite::new(file))))
}

pub fn ctf(input: &Input, settings: &Settings) -> Result<()> {
    let path = settings.report_path.as_deref().context("a CTF trace is a folder; name one with -o")?;
    let is_free = !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{} exists, and is not an empty folder; give -o another name, or remove it", path.display());
    let draft = tempfile::Builder::new().prefix(".omnitrace-").tempdir_in(folder_of(path));
    let draft = draft.with_context(|| cannot_write(path))?;
    run(input, Box::new(Ctf::new(draft.path())))?;
    std::fs::rename(draft.path(), path).with_context(|| cannot_write(path))
}

/// Writes what the filters leave to `file`, as a trace.
pub fn cut(input: &Input, settings: &Settings, file: File) -> Result<()> {
    let edge = |seconds: Option<Seconds>, otherwise| match seconds {
        Some(seconds) => input.start().map(|start| Nanos(start.0.saturating_add(seconds.0.as_nanos() as u64))),
        None => Ok(Nanos(otherwise)),
    };
    let window = edge(settings.window_start, 0)?..=edge(settings.window_end, u64::MAX)?;
    run(input, Box::new(Perfetto::new(file, window)?))
}

pub fn perfetto(input: &Input, settings: &Settings) -> Result<()> {
    into_file(settings, |file| {
        ensure!(!file.is_terminal(), "a trace is not text; name a file for it with -o");
        cut(input, settings, file)
    })
}
