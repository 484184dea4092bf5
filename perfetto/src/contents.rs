//! What a merge needs to know of a rank's file without reading its timeline, and the copying of that timeline.

use crate::blocks::{Inflater, OuterPackets, Skip};
use crate::file::{compress, wrap_ours};
use crate::id_space::IdSpace;
use crate::messages::Ours;
use crate::reader::event_time;
use flate2::Compression;
use omnitrace_events::{Event, Task};
use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

/// A rank's writer stores this just before its last ledger.
#[derive(Clone, PartialEq, Message)]
pub struct Contents {
    #[prost(uint64, tag = "1")]
    pub slices: u64,
    /// The instants for arrows to the ends of slices.
    #[prost(uint64, tag = "2")]
    pub arrivals: u64,
    #[prost(uint64, tag = "3")]
    pub samples: u64,
    #[prost(uint64, tag = "4")]
    pub readings: u64,
    /// Every pid and thread id, once.
    #[prost(uint32, repeated, tag = "5")]
    pub ids: Vec<u32>,
    /// Whether a process has the pid of one that ended before it. Their names could not be told apart in a copy.
    #[prost(bool, tag = "6")]
    pub(crate) reuses_pids: bool,
    /// The file's [`IdSpace`].
    #[prost(uint32, tag = "7")]
    pub(crate) space_index: u32,
    #[prost(uint32, tag = "8")]
    pub(crate) space_count: u32,
    /// The CRC-32 of the blocks that a merge copies.
    #[prost(fixed32, tag = "9")]
    pub(crate) checksum: u32,
    /// That of the latest slice, sample or reading, leaving aside the slices of the writer's branches.
    #[prost(uint64, tag = "10")]
    pub last_time: u64,
}

impl Contents {
    /// Whether the slices, the samples and the readings are each within the budget.
    pub fn fits(&self, slice_budget: u64) -> bool {
        [self.slices.saturating_add(self.arrivals), self.samples, self.readings].iter().all(|&it| it <= slice_budget)
    }

    pub fn add_counts(&mut self, other: &Self) {
        let counts = [&mut self.slices, &mut self.arrivals, &mut self.samples, &mut self.readings];
        for (count, more) in counts.into_iter().zip([other.slices, other.arrivals, other.samples, other.readings]) {
            *count = count.saturating_add(more);
        }
    }
}

/// Gathers the contents while a file is written.
#[derive(Default)]
pub(crate) struct ContentsRecorder {
    contents: Contents,
    ids: BTreeSet<u32>,
    ended_pids: FxHashSet<u32>,
}

impl ContentsRecorder {
    #[inline]
    pub fn follow(&mut self, event: Event<'_>) {
        let time = match event {
            Event::Slices { edges, .. } => edges.last().map(|edge| edge.time),
            _ => event_time(event),
        };
        self.contents.last_time = self.contents.last_time.max(time.unwrap_or_default().0);
        match event {
            Event::Sample(_) => self.contents.samples += 1,
            Event::Reading(_) => self.contents.readings += 1,
            Event::Thread { task: Task { pid, tid }, .. } => self.ids.extend([pid, tid]),
            Event::Process { pid, .. } => {
                self.ids.insert(pid);
                self.contents.reuses_pids |= self.ended_pids.contains(&pid);
            }
            Event::ProcessEnd(pid) => _ = self.ended_pids.insert(pid),
            _ => {}
        }
    }

    pub fn finish(self, slices: u64, arrivals: u64, space: IdSpace) -> Contents {
        let (ids, IdSpace { index: space_index, count: space_count }) = (self.ids.into_iter().collect(), space);
        Contents { slices, arrivals, ids, space_index, space_count, ..self.contents }
    }
}

/// What the outer packets of a file say. They are taken up to the first that is damaged.
#[derive(Default)]
pub struct Index {
    pub contents: Option<Contents>,
    /// See [`append_survey`].
    survey: Vec<u8>,
    pub excerpt: Bytes,
    /// The blocks that a merge copies.
    blocks: Vec<Range<u64>>,
    first_time: Option<u64>,
}

impl Index {
    pub fn read(file: impl Read + Seek) -> Self {
        let mut index = Self::default();
        let Ok(mut packets) = OuterPackets::open(file, Skip::CopyableBlocks) else { return index };
        while let Some(packet) = packets.next().ok().flatten()
            && let Ok(ours) = packet.ours()
        {
            index.contents = ours.contents.or(index.contents);
            index.first_time = ours.first_time.into_iter().chain(index.first_time).min();
            if !ours.survey.is_empty() {
                (index.survey, index.excerpt) = (ours.survey, ours.excerpt.into());
            }
        }
        Self { blocks: packets.skipped, ..index }
    }

    /// What [`append_survey`] was given, unless it was not called or the result is damaged.
    pub fn survey(&self) -> Option<Vec<u8>> {
        Some(&self.survey).filter(|it| !it.is_empty()).and_then(|it| Some(Inflater::default().inflate(it)?.to_vec()))
    }

    /// The file's timeline, if it is as it was written and has its ids from that `space`.
    pub fn copyable_timeline<F: Read + Seek>(self, mut file: F, space: IdSpace) -> Option<CopyableTimeline<F>> {
        let contents = self
            .contents
            .filter(|it| IdSpace { index: it.space_index, count: it.space_count } == space && !it.reuses_pids)?;
        let (mut checksum, mut buffer) = (crc32fast::Hasher::new(), vec![0; 64 << 10]);
        for block in &self.blocks {
            file.seek(SeekFrom::Start(block.start)).ok()?;
            for start in block.clone().step_by(buffer.len()) {
                let len = buffer.len().min((block.end - start) as usize);
                file.read_exact(&mut buffer[..len]).ok()?;
                checksum.update(&buffer[..len]);
            }
        }
        let Self { blocks, first_time, .. } = self;
        (checksum.finalize() == contents.checksum).then_some(CopyableTimeline { contents, file, blocks, first_time })
    }
}

/// All of a rank's timeline but the names of its processes, the machine's counters and the notes.
pub struct CopyableTimeline<F> {
    pub contents: Contents,
    file: F,
    blocks: Vec<Range<u64>>,
    first_time: Option<u64>,
}

impl<F: Read + Seek> CopyableTimeline<F> {
    pub fn copy_to(mut self, mut output: &File) -> io::Result<()> {
        for block in self.blocks {
            self.file.seek(SeekFrom::Start(block.start))?;
            if io::copy(&mut (&mut self.file).take(block.end - block.start), &mut output)? < block.end - block.start {
                return Err(io::Error::other("a rank's trace was shortened while it was being copied"));
            }
        }
        output.write_all(&wrap_ours(Ours { first_time: self.first_time, ..Default::default() }))
    }
}

/// Adds what a merge has worked out from a finished trace to its end, where no other reader looks. The `excerpt` may be
/// empty.
pub fn append_survey(mut trace: &File, survey: &[u8], excerpt: Vec<u8>) -> io::Result<()> {
    let len = trace.seek(SeekFrom::End(0))?;
    let packet = wrap_ours(Ours { survey: compress(survey, Compression::fast()), excerpt, ..Default::default() });
    trace.write_all(&packet).or_else(|error| trace.set_len(len).and(Err(error)))
}
