//! From capture's rounds to the finished trace.
//!
//! The rounds wait in the `backlog`, in memory. `decoding` works that off while there are `spare_cores`, and otherwise
//! after the program has ended. Meanwhile `logging` keeps a copy on disk, from which `recovery` completes the trace if
//! the recorder is killed.

mod backlog;
mod decoding;
mod logging;
mod recovery;
mod spare_cores;

pub use recovery::complete_traces;

use crate::sinks::{SinkConfig, Sinks, Written};
use anyhow::Result;
use backlog::Backlog;
use logging::Logging;
use omnitrace_capture::{Outlet, Urgency};
use omnitrace_decode::{Config, Decoder};
use omnitrace_events::{Event, Name, Note, Origin, Rank, Sink, category};
use omnitrace_log::{LogWriter, Round};
use omnitrace_perfetto::{IncompleteMark, TraceWriter};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

/// All that decides what becomes of a log. It is stored in the log's header.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipe {
    pub decode: Config,
    pub sinks: SinkConfig,
    /// What was known before the program started.
    notes: Vec<Note>,
    host: String,
    clock: u64,
    rank: Option<Rank>,
    probe_cost_ns: u32,
}

impl Recipe {
    pub fn new(decode: Config, sinks: SinkConfig, notes: Vec<Note>, origin: Origin) -> Self {
        let Origin { host, clock, rank, probe_cost_ns, .. } = origin;
        Self { decode, sinks, notes, host: host.to_owned(), clock, rank, probe_cost_ns }
    }

    fn origin(&self) -> Origin {
        let (host, wall_offset_ns) = (Name::new(category::TEXT, &self.host).text(), self.sinks.windows.wall_offset_ns);
        Origin { host, clock: self.clock, wall_offset_ns, rank: self.rank, probe_cost_ns: self.probe_cost_ns }
    }

    /// The trace at `path` is to be written to `file`.
    fn start_trace(&self, file: File, path: &Path) -> Result<Sinks> {
        let mut sinks = Sinks::new(TraceWriter::new(file)?, path, &self.sinks);
        sinks.accept(Event::Origin(self.origin()));
        Ok(sinks)
    }
}

/// The hidden folder beside a trace that has its log.
pub fn log_folder(trace: &Path) -> PathBuf {
    trace.with_file_name([".".as_ref(), trace.file_name().unwrap_or_default(), ".log".as_ref()].join("".as_ref()))
}

/// Capture's end of the pipeline.
pub struct Inlet {
    backlog: Arc<Backlog>,
    logging: Arc<Logging>,
}

impl Outlet for Inlet {
    fn send(&mut self, round: Round, urgency: Urgency) {
        let (bytes, round) = (round.bytes(), Arc::new(round));
        self.logging.add(Arc::clone(&round), bytes, urgency.is_flush);
        self.backlog.push(round, bytes, urgency);
    }
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.backlog.close();
    }
}

pub struct Pipeline {
    backlog: Arc<Backlog>,
    logging: Arc<Logging>,
    decoding: JoinHandle<Vec<Sinks>>,
    mark: Option<(IncompleteMark, File)>,
}

impl Pipeline {
    pub fn start(recipe: Recipe, file: File, trace: &Path) -> Result<(Self, Inlet)> {
        let (mut sinks, start) = (recipe.start_trace(file.try_clone()?, trace)?, recipe.decode.start);
        // A flight recorder is there to bound the files, and replaces its own as it goes.
        let writer = recipe.sinks.ring_bytes.is_none().then(|| LogWriter::new(log_folder(trace), &recipe));
        let mark = writer.is_some().then(|| {
            let text = "the recorder was killed or is still running, so this file lacks what had not been decoded, up to \
                        the last ten seconds. omnitrace-report adds that from the log beside it.";
            (sinks.mark_incomplete(start, text), file)
        });
        recipe.notes.iter().for_each(|note| sinks.note(note));
        let backlog = Arc::new(Backlog::new());
        let logging = Logging::start(writer, backlog.most_bytes)?;
        let (theirs, their_logging) = (Arc::clone(&backlog), Arc::clone(&logging));
        let decode = move || decoding::run(Decoder::new(recipe.decode, sinks), &theirs, &their_logging);
        let decoding = std::thread::Builder::new().name("decode".into()).spawn(decode)?;
        let inlet = Inlet { backlog: Arc::clone(&backlog), logging: Arc::clone(&logging) };
        Ok((Self { backlog, logging, decoding, mark }, inlet))
    }

    /// Decodes what is left once the [`Inlet`] is gone, and ends the trace with `notes`. `None` if decoding has failed,
    /// in which case the log stays.
    pub fn finish(self, notes: &[Note]) -> Option<Written> {
        self.backlog.show_progress();
        let mut outputs = self.decoding.join().ok()?;
        notes.iter().chain(&self.logging.note()).for_each(|note| outputs[0].note(note));
        let mut written = Sinks::finish(outputs);
        if let Some((mark, file)) = self.mark.filter(|_| written.trace_bytes.is_ok()) {
            written.trace_bytes = mark.erase(&file).and(written.trace_bytes);
        }
        self.logging.remove();
        Some(written)
    }
}
