//! Writes a log's files. Its calls may wait for the file system, so capture never makes them.

use super::*;
use crate::{Job, Round, Workers};
use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A batch gets a further stripe for each this many bytes. Less is not worth waking a thread for.
const STRIPE_BYTES: usize = 512 << 10;
/// The log leaves this much of the disk to the trace, and to the program, beyond twice its own size.
const SPARE_BYTES: u64 = 64 << 20;

/// Some of a round's records.
type Part = (Arc<Round>, std::ops::Range<usize>);

struct Segment {
    number: u64,
    bytes: u64,
    stripes: usize,
    lasting: Vec<Record>,
}

pub struct LogWriter {
    folder: PathBuf,
    /// It is written with the first batch, so a short run never touches the disk.
    header: Vec<u8>,
    locked_header: Option<File>,
    /// Those that have not been deleted, oldest first.
    segments: VecDeque<Segment>,
    /// The rounds that have not been written, with their segments.
    waiting: Vec<(u64, Arc<Round>)>,
    checkpoint: Option<Checkpoint>,
    batches: u64,
    workers: Workers<io::Result<()>>,
}

/// Counts and checks what is written to it.
#[derive(Default)]
struct Checksum(u32, crc32fast::Hasher);

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u32;
        self.1.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It encodes the value twice, as fresh memory for a copy of its blocks would cost more.
fn write_frame(value: &impl Serialize, output: impl Write) -> io::Result<()> {
    let sums = postcard::to_io(value, BufWriter::new(Checksum::default())).map_err(io::Error::other)?;
    let (Checksum(len, hasher), mut output) = (sums.into_inner()?, BufWriter::with_capacity(64 << 10, output));
    output.write_all([len, hasher.finalize()].map(u32::to_le_bytes).as_flattened())?;
    postcard::to_io(value, output).map_err(io::Error::other)?.flush()
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

impl LogWriter {
    pub fn new(folder: PathBuf, header: &impl Serialize) -> Self {
        let mut framed = Vec::new();
        write_frame(&(FORMAT, header), &mut framed).expect("writing to memory does not fail");
        Self {
            folder,
            header: framed,
            locked_header: None,
            segments: [Segment { number: 0, bytes: 0, stripes: 0, lasting: Vec::new() }].into(),
            waiting: Vec::new(),
            checkpoint: None,
            batches: 0,
            workers: Workers::new("log"),
        }
    }

    /// Takes the next round, without writing anything yet.
    pub fn add(&mut self, round: Arc<Round>) {
        let latest = self.segments.back().expect("the latest segment is never deleted").number;
        if round.starts_segment {
            self.segments.push_back(Segment { number: latest + 1, bytes: 0, stripes: 0, lasting: Vec::new() });
        }
        let segment = self.segments.back_mut().expect("there is one");
        for record in round.records.iter().filter(|record| record.is_lasting()) {
            // A copy through its encoding lets go of the mapped files and the slabs that the record keeps alive.
            let encoded = postcard::to_stdvec(record).expect("writing to memory does not fail");
            segment.lasting.extend(postcard::from_bytes(&encoded).ok());
        }
        self.waiting.push((segment.number, round));
    }

    /// The segments before the checkpoint's are no longer needed. The round that starts its own must have been added.
    pub fn set_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.waiting.retain(|&(segment, _)| segment >= checkpoint.segment);
        self.checkpoint = Some(checkpoint);
    }

    /// Brings the files up to date. After an error the log is of no use, and should be removed.
    pub fn write(&mut self) -> io::Result<()> {
        let waiting_bytes: usize = self.waiting.iter().map(|(_, round)| round.bytes()).sum();
        let bytes = waiting_bytes as u64 + self.segments.iter().map(|segment| segment.bytes).sum::<u64>();
        let disk = rustix::fs::statvfs(self.folder.parent().unwrap_or(&self.folder))?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 2 * bytes + SPARE_BYTES {
            return Err(ErrorKind::StorageFull.into());
        }
        if self.locked_header.is_none() {
            // An earlier run with the same names may have left one.
            let _ = fs::remove_dir_all(&self.folder);
            DirBuilder::new().mode(0o700).create(&self.folder)?;
            let header = open(&self.folder.join(HEADER))?;
            let _ = header.try_lock();
            self.locked_header.insert(header).write_all(&self.header)?;
        }
        self.checkpoint.take().map_or(Ok(()), |checkpoint| self.delete_segments(&checkpoint))?;
        let waiting = std::mem::take(&mut self.waiting);
        waiting.chunk_by(|a, b| a.0 == b.0).try_for_each(|batch| self.write_batch(batch))
    }

    fn delete_segments(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        let count = self.segments.iter().take_while(|segment| segment.number < checkpoint.segment).count();
        let deleted: Vec<_> = self.segments.drain(..count).collect();
        let lasting: Vec<_> = deleted.iter().flat_map(|segment| &segment.lasting).collect();
        write_frame(&(lasting, checkpoint), open(&self.folder.join(CHECKPOINTS))?)?;
        let mut stripes = deleted.iter().flat_map(|it| (0..it.stripes).map(|stripe| stripe_name(it.number, stripe)));
        stripes.try_for_each(|name| fs::remove_file(self.folder.join(name)))
    }

    fn write_batch(&mut self, batch: &[(u64, Arc<Round>)]) -> io::Result<()> {
        let (number, bytes) = (batch[0].0, batch.iter().map(|(_, round)| round.bytes()).sum::<usize>());
        let count = (bytes / STRIPE_BYTES).clamp(1, self.workers.count());
        let (mut stripes, mut taken) = (vec![Vec::new(); count], 0);
        for (_, round) in batch {
            let mut start = 0;
            loop {
                let stripe = (taken * count / bytes.max(1)).min(count - 1);
                let fits = |record: &&Record| {
                    let is_in_stripe = taken * count / bytes == stripe;
                    taken += if is_in_stripe { record.bytes() } else { 0 };
                    is_in_stripe
                };
                let end = start + round.records[start..].iter().take_while(fits).count();
                stripes[stripe].push((Arc::clone(round), std::mem::replace(&mut start, end)..end));
                if end == round.records.len() {
                    break;
                }
            }
        }
        self.batches += 1;
        let serial = self.batches;
        let job = |(worker, parts): (usize, Vec<Part>)| {
            let path = self.folder.join(stripe_name(number, worker));
            let write = move || {
                let parts = parts.iter().map(|(round, records)| RoundPart {
                    time: round.time,
                    is_first: records.start == 0,
                    records: round.records[records.clone()].into(),
                });
                let stripe = Stripe { batch: serial, count: count as u32, parts: parts.collect() };
                write_frame(&stripe, open(&path)?)
            };
            Job { worker, work: Box::new(write) }
        };
        let results = self.workers.run(stripes.into_iter().enumerate().map(job).collect(), count > 1);
        if let Some(segment) = self.segments.iter_mut().find(|segment| segment.number == number) {
            (segment.bytes, segment.stripes) = (segment.bytes + bytes as u64, segment.stripes.max(count));
        }
        results.into_iter().collect()
    }

    pub fn remove(self) {
        if self.locked_header.is_some() {
            let _ = fs::remove_dir_all(&self.folder);
        }
    }
}
