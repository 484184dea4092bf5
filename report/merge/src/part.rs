//! Makes one rank's part of the merged trace, and adds it to the file when its turn has come.
//!
//! If neither its times nor its ids change and nothing is left out, the rank's timeline is copied as it is, and only its
//! profile and its names are written again. Otherwise all of it is, from the rank's excerpt if that has enough. A share
//! that the rank has fitted itself is treated like a timeline of which nothing is left out.

use crate::clocks::Correction;
use crate::excerpt::Excerpt;
use crate::held_events::HeldEvent;
use crate::ids::RankIds;
use crate::joining::{Joint, RankTitle};
use crate::rank_filter::{RankEnding, RankFilter};
use crate::run::Job;
use crate::spool::Spool;
use crate::turns::Turn;
use crate::writing::Merged;
use anyhow::Result;
use omnitrace_analysis::{Fit, LeftOut, Overview};
use omnitrace_events::{Event, Nanos, Owner, Reading, Sink};
use omnitrace_perfetto::{IdSpace, Index, Scope, Timeline, TraceWriter, read_on_one_thread};
use prost::bytes::Bytes;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use tempfile::SpooledData;

/// A rank with more events for the whole job's tracks goes on only when its turn has come.
const MOST_HELD_EVENTS: usize = 1 << 18;

/// A larger part waits for its turn on disk.
const MOST_BYTES_IN_MEMORY: usize = 16 << 20;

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

    fn join(&mut self, title: &RankTitle, events: &mut Vec<HeldEvent>) {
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
        let WrittenPart { bytes, copy_timeline, slices, arrivals, left_out, mut job_events, ending } = part;
        match bytes {
            SpooledData::InMemory(bytes) => (&*self.file).write_all(bytes.get_ref())?,
            SpooledData::OnDisk(mut file) => {
                file.rewind()?;
                io::copy(&mut file, &mut &*self.file)?;
            }
        }
        copy_timeline.map_or(Ok(()), |copy| copy(&self.file))?;
        self.join(title, &mut job_events);
        self.joint.end_rank(title, ending);
        (self.slices, self.arrivals) = (self.slices.saturating_add(slices), self.arrivals.saturating_add(arrivals));
        self.left_out += left_out;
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

/// Whether the event's track belongs to the whole job.
fn is_for_job(event: Event<'_>) -> bool {
    matches!(
        event,
        Event::Reading(Reading { owner: Owner::Machine, .. }) | Event::Throttled { .. } | Event::Note { .. }
    )
}

/// What a part is made from.
#[derive(Clone, Copy)]
enum Source<'a> {
    File,
    Excerpt(&'a [u8]),
}

type Copying = Box<dyn FnOnce(&File) -> io::Result<()>>;

struct WrittenPart {
    bytes: SpooledData,
    /// It adds what follows the bytes.
    copy_timeline: Option<Copying>,
    slices: u64,
    arrivals: u64,
    left_out: LeftOut,
    job_events: Vec<HeldEvent>,
    ending: RankEnding,
}

pub struct Part<'a> {
    pub path: &'a Path,
    pub title: &'a RankTitle,
    pub ids: &'a RankIds<'a>,
    pub correction: &'a Correction,
    pub space: IdSpace,
    pub fit: Option<Fit>,
    /// Whether the rank's own share is taken in place of its file.
    pub is_share: bool,
    /// How far the job's windows may be from those of the rank's own wall clock.
    pub clock_error_ns: u64,
    /// Where a large part waits for its turn.
    pub spill_folder: &'a Path,
}

/// Adds what the excerpt had left out already. `None` if it has turned out to be damaged.
fn of_excerpt(mut part: io::Result<WrittenPart>, excerpt: &Excerpt) -> Option<io::Result<WrittenPart>> {
    part.iter_mut().for_each(|part| part.left_out += excerpt.left_out());
    Some(part).filter(|part| !part.as_ref().is_ok_and(|part| part.ending.fault.is_some()))
}

impl Part<'_> {
    pub fn add(&self, turn: &mut Turn<'_, MergedFile>) {
        let part = if self.is_share { self.take_share(turn) } else { None };
        let part = part.or_else(|| self.copy(File::open(self.path).ok()?, Source::File, turn));
        let part = part.or_else(|| self.write_from_excerpt(turn));
        let part = part.unwrap_or_else(|| self.write(Source::File, Timeline::Written, self.fit, turn));
        let merged = turn.wait();
        if merged.error.is_none() {
            merged.error = part.and_then(|part| merged.append(part, self.title)).err();
        }
    }

    /// `None` if the timeline has to change, or is not whole.
    fn copy(
        &self,
        mut trace: impl Read + Seek + 'static,
        source: Source<'_>,
        turn: &mut Turn<'_, MergedFile>,
    ) -> Option<io::Result<WrittenPart>> {
        (self.fit.is_none() && self.correction.changes_nothing() && self.ids.changes_nothing()).then_some(())?;
        let timeline = Index::read(&mut trace).copyable_timeline(trace, self.space)?;
        Some(self.write(source, Timeline::Copied, None, turn).map(|mut part| {
            let contents = &timeline.contents;
            (part.slices, part.arrivals) = (contents.slices, contents.arrivals);
            part.ending.latest = part.ending.latest.max(Nanos(contents.last_time));
            WrittenPart { copy_timeline: Some(Box::new(|output| timeline.copy_to(output))), ..part }
        }))
    }

    fn excerpt(&self) -> Option<(Excerpt, Bytes)> {
        Excerpt::stored(&Index::read(File::open(self.path).ok()?))
    }

    /// `None` if it is damaged.
    fn take_share(&self, turn: &mut Turn<'_, MergedFile>) -> Option<io::Result<WrittenPart>> {
        let (excerpt, trace) = self.excerpt()?;
        let (source, whole) = (Source::Excerpt(&trace), Cursor::new(trace.clone()));
        let part = self.copy(whole, source, turn).unwrap_or_else(|| self.write(source, Timeline::Written, None, turn));
        of_excerpt(part, &excerpt)
    }

    /// `None` unless the rank has left an excerpt with all that the merged trace is to have.
    fn write_from_excerpt(&self, turn: &mut Turn<'_, MergedFile>) -> Option<io::Result<WrittenPart>> {
        let (fit, (excerpt, trace)) = (self.fit?, self.excerpt()?);
        let fit = excerpt.narrowed_to(fit, self.clock_error_ns)?;
        of_excerpt(self.write(Source::Excerpt(&trace), Timeline::Written, Some(fit), turn), &excerpt)
    }

    fn write(
        &self,
        source: Source<'_>,
        timeline: Timeline,
        fit: Option<Fit>,
        turn: &mut Turn<'_, MergedFile>,
    ) -> io::Result<WrittenPart> {
        let (spool, mut job_events) = (Spool::new(MOST_BYTES_IN_MEMORY, self.spill_folder), Vec::new());
        let scope = if timeline == Timeline::Copied { Scope::ProfileAndMachine } else { Scope::Everything };
        let mut writer = TraceWriter::part(spool.clone(), self.space, timeline)?;
        let mut sink = |event: Event<'_>| {
            if !is_for_job(event) {
                writer.wait_for_room();
                return writer.accept(event);
            }
            job_events.extend(HeldEvent::of(event));
            if job_events.len() == MOST_HELD_EVENTS {
                turn.wait().join(self.title, &mut job_events);
            }
        };
        let (ending, left_out) = match fit {
            None => (self.read(source, scope, &mut sink), LeftOut::default()),
            Some(fit) => {
                let mut overview = Overview::new(fit, &mut sink);
                (self.read(source, scope, &mut overview), overview.finish_part())
            }
        };
        let (slices, arrivals) = (writer.slice_count(), writer.arrival_count());
        writer.finish()?;
        Ok(WrittenPart { bytes: spool.take(), copy_timeline: None, slices, arrivals, left_out, job_events, ending })
    }

    fn read(&self, source: Source<'_>, scope: Scope, sink: &mut dyn Sink) -> RankEnding {
        sink.accept(Event::Origin(self.title.origin));
        let mut filter = RankFilter::new(self.title.label.clone(), self.ids.clone(), self.correction, sink);
        let outcome = match source {
            Source::Excerpt(trace) => read_on_one_thread(Cursor::new(trace), scope, &mut filter),
            Source::File => {
                File::open(self.path).map_err(Into::into).and_then(|file| read_on_one_thread(file, scope, &mut filter))
            }
        };
        filter.finish(self.path, outcome)
    }
}
