//! Completes the trace of a recorder that was killed, from the log that it has left.

use super::backlog::progress_bar;
use super::{Recipe, log_folder};
use crate::job;
use crate::sinks::Sinks;
use anyhow::{Context, Result, ensure};
use omnitrace_decode::Decoder;
use omnitrace_events::{Event, Note, NoteKind};
use omnitrace_log::LogReader;
use omnitrace_perfetto::{Ending, Scope, read};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Some cluster file systems keep locks to one host. A recorder on another is taken to be gone after this much silence.
const SILENCE: Duration = Duration::from_secs(5);

/// Completes those of the traces that have logs. Returns an error for each that stays as it was for some fault.
pub fn complete_traces<'a>(traces: impl IntoIterator<Item = &'a PathBuf>) -> Vec<Note> {
    let describe = |trace: &Path, error: anyhow::Error| {
        let (trace, log) = (trace.display(), log_folder(trace));
        let text = format!(
            "cannot complete {trace} from its log: {error:#}. It stays as it was; to do without the rest, delete {}.",
            log.display()
        );
        Note::new(NoteKind::Error, text)
    };
    traces.into_iter().filter_map(|trace| Some(describe(trace, complete(trace).err()?))).collect()
}

fn complete(trace: &Path) -> Result<()> {
    let folder = log_folder(trace);
    let Some(mut log) = LogReader::open(&folder)? else { return Ok(()) };
    let modified = log.modified().unwrap_or_else(SystemTime::now);
    if let Some(recipe) = log.header::<Recipe>()? {
        if recipe.clock != job::origin(None).clock && modified.elapsed().is_ok_and(|silence| silence < SILENCE) {
            return Ok(());
        }
        if !read(File::open(trace)?, Scope::Profile, &mut |_: Event<'_>| {}).is_ok_and(|end| end == Ending::Whole) {
            let mut builder = tempfile::Builder::new();
            builder.prefix(".completing-").permissions(trace.metadata()?.permissions());
            let whole = builder.tempfile_in(trace.parent().unwrap_or(trace))?;
            decode(recipe, log, trace, whole.as_file().try_clone()?)?;
            // Runs are told apart by when they ended.
            whole.as_file().set_modified(modified)?;
            whole.persist(trace)?;
        }
    }
    Ok(fs::remove_dir_all(folder)?)
}

/// Writes the trace afresh to `file`.
fn decode(recipe: Recipe, mut log: LogReader, trace: &Path, file: File) -> Result<()> {
    let (mut sinks, checkpoint) = (recipe.start_trace(file, trace)?, log.checkpoint()?);
    let mut text =
        "the recorder was killed. The trace was completed from its log, and lacks at most the last second.".to_owned();
    if let Some((_, checkpoint)) = &checkpoint {
        ensure!(trace.metadata()?.len() >= checkpoint.trace_bytes, "the trace is shorter than the log says");
        let mut earlier = tempfile::tempfile_in(trace.parent().unwrap_or(trace))?;
        std::io::copy(&mut File::open(trace)?.take(checkpoint.trace_bytes), &mut earlier)?;
        read(earlier, Scope::Everything, &mut |event: Event<'_>| sinks.replay(event))?;
        sinks.add_omissions(postcard::from_bytes(&checkpoint.output).context("its checkpoint is damaged")?);
        text += " Where the log takes over, API calls are cut short, and MPI's messages have no arrows from there on.";
    } else {
        recipe.notes.iter().for_each(|note| sinks.note(note));
    }
    let mut decoder = Decoder::new(recipe.decode, sinks);
    checkpoint.iter().for_each(|(lasting, checkpoint)| decoder.resume(lasting, &checkpoint.threads));
    let bar = progress_bar(log.bytes());
    while let Some(round) = log.next_round()? {
        decoder.decode(&round);
        bar.inc(round.bytes() as u64);
    }
    bar.finish_and_clear();
    let mut outputs: Vec<_> = decoder.finish().collect();
    outputs[0].note(&Note::new(NoteKind::CutOff, text));
    Ok(Sinks::finish(outputs).trace_bytes.map(drop)?)
}
