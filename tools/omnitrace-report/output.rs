//! Where an answer goes.

use anyhow::{Context, Result, ensure};
use omnitrace_analysis::{Layout, printable};
use omnitrace_settings::Settings;
use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const WIDTH: usize = 80;

/// Tells the user something beside the answer.
pub fn say(text: &str) {
    // A closed stream changes nothing.
    let _ = writeln!(io::stderr(), "omnitrace-report: {}", printable(text, usize::MAX));
}

/// What `-o` names. A recording cannot be made again, so it is never one of our traces.
pub fn path(settings: &Settings) -> Result<Option<&Path>> {
    let Some(path) = settings.report_path.as_deref() else { return Ok(None) };
    let is_trace = path.is_file() && File::open(path).ok().and_then(omnitrace_perfetto::format_version).is_some();
    ensure!(!is_trace, "-o would overwrite the trace {}; give another name, or remove it first", path.display());
    Ok(Some(path))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// A file gets its name only when it is complete, so a damaged trace leaves no half answer, and spoils no older one.
pub fn replace<T>(path: &Path, fill: impl FnOnce(File) -> Result<T>) -> Result<T> {
    // Such as a pipe, a device or a link, which must stay what it is.
    if path.symlink_metadata().is_ok_and(|there| !there.is_file()) {
        return fill(File::create(path).with_context(|| cannot_write(path))?);
    }
    let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |older| older.permissions());
    let draft = tempfile::Builder::new().prefix(".omnitrace-").permissions(permissions).tempfile_in(folder_of(path));
    let (file, draft) = draft.with_context(|| cannot_write(path) + "; name another place with -o")?.into_parts();
    let outcome = fill(file)?;
    draft.persist(path).with_context(|| cannot_write(path))?;
    Ok(outcome)
}

/// Gives `fill` the file that `-o` names, or else the standard output.
pub fn into_file(settings: &Settings, fill: impl FnOnce(File) -> Result<()>) -> Result<()> {
    match path(settings)? {
        Some(path) => replace(path, fill),
        None => fill(io::stdout().as_fd().try_clone_to_owned()?.into()),
    }
}

/// The same, with a buffer.
pub fn write(settings: &Settings, answer: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    into_file(settings, |file| {
        let mut output = BufWriter::with_capacity(1 << 16, file);
        answer(&mut output)?;
        Ok(output.flush()?)
    })
}

pub fn layout(settings: &Settings, is_for_stdout: bool) -> Layout {
    let terminal = || rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|_| is_for_stdout);
    let width = settings.width.or_else(|| Some(terminal()?.ws_col.into()));
    Layout {
        width: width.filter(|&width| width > 0).map_or(WIDTH, |width| width as usize),
        most_rows: settings.top.map_or(usize::MAX, |top| top as usize),
        has_statistics: settings.statistics,
        has_full_names: settings.full_names,
        is_estimate: false,
    }
}

/// Breaks lines between words.
pub fn write_paragraph(output: &mut dyn Write, text: &str, width: usize) -> io::Result<()> {
    let mut column = 0;
    for word in printable(text, usize::MAX).split(' ') {
        let length = word.chars().count();
        let before = match column {
            0 => "",
            _ if column + 1 + length > width => "\n  ",
            _ => " ",
        };
        column = length + if before.len() > 1 { 2 } else { column + before.len() };
        write!(output, "{before}{word}")?;
    }
    writeln!(output)
}
