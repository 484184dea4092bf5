//! Where an answer goes.

use anyhow::{Context, Result, ensure};
use omnitrace_analysis::printable;
use omnitrace_settings::Settings;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

/// Tells the user something beside the answer.
pub fn say(text: &str) {
    // A closed stream changes nothing.
    let _ = writeln!(std::io::stderr(), "omnitrace-report: {}", printable(text, usize::MAX));
}

/// What `-o` names. A recording cannot be made again, so it is never one of our traces.
pub fn path(settings: &Settings) -> Result<Option<&Path>> {
    let Some(path) = settings.report_path.as_deref() else { return Ok(None) };
    let is_trace = path.is_file() && File::open(path).ok().and_then(omnitrace_perfetto::format_version).is_some();
    ensure!(!is_trace, "-o would overwrite the trace {}; give another name, or remove it first", path.display());
    Ok(Some(path))
}

/// Gives `answer` the file that `-o` names, or else the standard output.
pub fn write<T>(settings: &Settings, answer: impl FnOnce(&mut BufWriter<File>) -> Result<T>) -> Result<T> {
    let file = match path(settings)? {
        Some(path) => File::create(path).with_context(|| format!("cannot write {}", path.display()))?,
        None => std::io::stdout().as_fd().try_clone_to_owned()?.into(),
    };
    let mut output = BufWriter::with_capacity(1 << 16, file);
    let outcome = answer(&mut output)?;
    output.flush()?;
    Ok(outcome)
}
