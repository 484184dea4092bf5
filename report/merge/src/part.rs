//! Makes one rank's part of the merged trace, and adds it to the file when its turn has come.
//!
//! If neither its times nor its ids change and nothing is left out, the rank's timeline is copied as it is, and only its
//! profile and its names are written again. Otherwise all of it is.

use crate::clocks::Correction;
use crate::ids::RankIds;
use crate::joining::{Joint, RankTitle};
use crate::rank_filter::{RankEnding, RankFilter};
use crate::run::Job;
use crate::turns::Turn;
use crate::writing::Merged;
use anyhow::Result;
use omnitrace_analysis::{Fit, LeftOut, Overview};
use omnitrace_events::{Event, Name, Nanos, Note, Owner, Reading, Sink};
use omnitrace_perfetto::{CopyableTimeline, IdSpace, Index, Scope, Timeline, TraceWriter, read_on_one_thread};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};
use tempfile::SpooledTempFile;

/// A larger part waits for its turn in a temporary file.
const MOST_BYTES_IN_MEMORY: usize = 16 << 20;
/// A rank with more of these events goes on only when its turn has come.
const MOST_HELD_EVENTS: usize = 1 << 18;

/// What the parts are added to.
pub struct MergedFile {
    file: Arc<File>,
    /// It writes what belongs to the whole job.
    writer: TraceWriter,
    joint: Joint,
    slices: u64,
    arrivals: u64,
    left_out: LeftOut,
    error: Option<io::Error>,
}

impl MergedFile {
    /// Whatever the file had is dropped.
    pub fn start(file: &Arc<File>, job: &Job) -> io::Result<Self> {
        if (&**file).stream_position()? > 0 {
            file.set_len(0)?;
            (&**file).rewind()?;
        }
        let mut writer = TraceWriter::new(Arc::clone(file))?;
        writer.accept(Event::Origin(job.origin()));
        writer.order_processes();
        writer.pause();
        let (joint, slices, arrivals, left_out, error) = Default::default();
        Ok(Self { file: Arc::clone(file), writer, joint, slices, arrivals, left_out, error })
    }

    fn join(&mut self, title: &RankTitle, events: &mut Vec<JobEvent>) {
        let mut has_written = false;
        let mut write = |event: Event<'_>| {
            has_written = true;
            self.writer.wait_for_room();
            self.writer.accept(event);
        };
        events.drain(..).for_each(|event| self.joint.join(title, event.as_event(), &mut write));
        if has_written {
            self.writer.pause();
        }
    }

    fn append(&mut self, part: WrittenPart, title: &RankTitle) -> io::Result<()> {
        let WrittenPart { bytes, timeline, slices, arrivals, left_out, mut job_events, ending } = part;
        match bytes.into_inner() {
            tempfile::SpooledData::InMemory(bytes) => (&*self.file).write_all(bytes.get_ref())?,
            tempfile::SpooledData::OnDisk(mut file) => {
                file.rewind()?;
                io::copy(&mut file, &mut &*self.file)?;
            }
        }
        timeline.map_or(Ok(()), |timeline| timeline.copy_to(&self.file))?;
        self.join(title, &mut job_events);
        self.joint.end_rank(title, ending);
        (self.slices, self.arrivals) = (self.slices.saturating_add(slices), self.arrivals.saturating_add(arrivals));
        self.left_out.slices += left_out.slices;
        self.left_out.readings += left_out.readings;
        Ok(())
    }

    pub fn finish(mut self, job: &Job, fit: Option<Fit>) -> Result<Merged> {
        self.error.map_or(Ok(()), Err)?;
        let (mut notes, mut losses) = (job.timing().notes.clone(), Vec::new());
        notes.extend(fit.map(|fit| fit.describe(self.left_out)));
        self.joint.finish(job, &notes, &mut |event: Event<'_>| {
            if let Event::Note { note, .. } = event
                && note.kind.is_loss()
            {
                losses.push(note.clone());
            }
            self.writer.accept(event);
        });
        self.writer.finish()?;
        let (bytes, budgeted_slices) = (self.file.metadata()?.len(), self.slices.saturating_add(self.arrivals));
        Ok(Merged { bytes, slices: self.slices, notes, losses, budgeted_slices })
    }
}

/// One of a rank's events whose track belongs to the whole job.
enum JobEvent {
    Reading(Reading),
    Throttled(Name, Nanos),
    Note(Note, Nanos),
}

impl JobEvent {
    fn of(event: Event<'_>) -> Option<Self> {
        match event {
            Event::Reading(reading) if reading.owner == Owner::Machine => Some(Self::Reading(reading)),
            Event::Throttled { name, time } => Some(Self::Throttled(name, time)),
            Event::Note { time, note } => Some(Self::Note(note.clone(), time)),
            _ => None,
        }
    }

    fn as_event(&self) -> Event<'_> {
        match *self {
            Self::Reading(reading) => Event::Reading(reading),
            Self::Throttled(name, time) => Event::Throttled { name, time },
            Self::Note(ref note, time) => Event::Note { time, note },
        }
    }
}

/// A part's bytes, which its writer's thread fills. They are taken out once that has ended.
#[derive(Clone)]
struct SharedBytes(Arc<Mutex<SpooledTempFile>>);

impl Write for SharedBytes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct WrittenPart {
    bytes: SpooledTempFile,
    /// It follows the bytes.
    timeline: Option<CopyableTimeline>,
    slices: u64,
    arrivals: u64,
    left_out: LeftOut,
    job_events: Vec<JobEvent>,
    ending: RankEnding,
}

pub struct Part<'a> {
    pub path: &'a Path,
    pub title: &'a RankTitle,
    pub ids: &'a RankIds<'a>,
    pub correction: &'a Correction,
    pub space: IdSpace,
    pub fit: Option<Fit>,
    /// Where a large part waits for its turn.
    pub spill_folder: &'a Path,
}

impl Part<'_> {
    pub fn add(&self, turn: &mut Turn<'_, MergedFile>) {
        let part = self.copy(turn).transpose().unwrap_or_else(|| self.write(Timeline::Written, turn));
        let merged = turn.wait();
        if merged.error.is_none() {
            merged.error = part.and_then(|part| merged.append(part, self.title)).err();
        }
    }

    /// `None` if the timeline has to change, or is not whole.
    fn copy(&self, turn: &mut Turn<'_, MergedFile>) -> io::Result<Option<WrittenPart>> {
        let is_unchanged = self.fit.is_none() && self.correction.changes_nothing() && self.ids.changes_nothing();
        let Some(Ok(file)) = is_unchanged.then(|| File::open(self.path)) else { return Ok(None) };
        let Some(timeline) = Index::read(&file).copyable_timeline(file, self.space) else { return Ok(None) };
        let mut part = self.write(Timeline::Copied, turn)?;
        let contents = &timeline.contents;
        (part.slices, part.arrivals) = (contents.slices, contents.arrivals);
        part.ending.latest = part.ending.latest.max(Nanos(contents.last_time));
        Ok(Some(WrittenPart { timeline: Some(timeline), ..part }))
    }

    fn write(&self, timeline: Timeline, turn: &mut Turn<'_, MergedFile>) -> io::Result<WrittenPart> {
        let bytes = SharedBytes(Arc::new(Mutex::new(SpooledTempFile::new_in(MOST_BYTES_IN_MEMORY, self.spill_folder))));
        let (mut writer, mut job_events) = (TraceWriter::part(bytes.clone(), self.space, timeline)?, Vec::new());
        let mut sink = |event: Event<'_>| {
            let Some(event) = JobEvent::of(event) else {
                writer.wait_for_room();
                return writer.accept(event);
            };
            job_events.push(event);
            if job_events.len() == MOST_HELD_EVENTS {
                turn.wait().join(self.title, &mut job_events);
            }
        };
        let scope = if timeline == Timeline::Copied { Scope::ProfileAndMachine } else { Scope::Everything };
        let (ending, left_out) = match self.fit {
            None => (self.read(scope, &mut sink), LeftOut::default()),
            Some(fit) => {
                let mut overview = Overview::new(fit, &mut sink);
                (self.read(scope, &mut overview), overview.finish_part())
            }
        };
        let (slices, arrivals) = (writer.slice_count(), writer.arrival_count());
        writer.finish()?;
        let bytes = std::mem::replace(&mut *bytes.0.lock().unwrap(), SpooledTempFile::new(0));
        Ok(WrittenPart { bytes, timeline: None, slices, arrivals, left_out, job_events, ending })
    }

    fn read(&self, scope: Scope, sink: &mut dyn Sink) -> RankEnding {
        sink.accept(Event::Origin(self.title.origin));
        let mut filter = RankFilter::new(self.title.label.clone(), self.ids.clone(), self.correction, sink);
        let outcome =
            File::open(self.path).map_err(Into::into).and_then(|file| read_on_one_thread(file, scope, &mut filter));
        filter.finish(self.path, outcome)
    }
}
