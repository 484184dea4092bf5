//! Reads the log that a killed recorder has left. Its files may be cut off anywhere, or damaged.

use super::*;
use crate::Round;
use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

struct Frames {
    path: PathBuf,
    /// `None` if there is no such file.
    file: Option<BufReader<File>>,
}

impl Frames {
    fn open(path: PathBuf) -> Result<Self> {
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            file => Some(BufReader::new(file.with_context(|| format!("cannot read {}", path.display()))?)),
        };
        Ok(Self { path, file })
    }

    fn damage(&self) -> anyhow::Error {
        anyhow!("{} is damaged", self.path.display())
    }

    /// `None` at the end of the file, or where it is cut off.
    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(file) = &mut self.file else { return Ok(None) };
        let mut take = |len: u32| {
            let mut bytes = Vec::new();
            let taken = file.by_ref().take(len.into()).read_to_end(&mut bytes)?;
            io::Result::Ok((taken == len as usize).then_some(bytes))
        };
        let Some(start) = take(8)? else { return Ok(None) };
        let [len, checksum] = [0, 1].map(|index| u32::from_le_bytes(start.as_chunks().0[index]));
        // A file system that was cut off may leave zeroes where the data never arrived.
        let Some(bytes) = take(len)?.filter(|_| len > 0) else { return Ok(None) };
        ensure!(crc32fast::hash(&bytes) == checksum, self.damage());
        Ok(Some(bytes))
    }

    fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.next_bytes()?.map(|bytes| postcard::from_bytes(&bytes).map_err(|_| self.damage())).transpose()
    }
}

pub struct LogReader {
    folder: PathBuf,
    /// The lock on it keeps a second reader out.
    header: Frames,
    segment: u64,
    latest_batch: Option<u64>,
    stripes: Vec<Frames>,
    rounds: VecDeque<Round>,
}

impl LogReader {
    /// `None` if there is no log, or if its recorder or another reader still holds it.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let header = Frames::open(folder.join(HEADER))?;
        let is_free = |file: &BufReader<File>| !matches!(file.get_ref().try_lock(), Err(TryLockError::WouldBlock));
        let (stripes, rounds) = Default::default();
        Ok(header.file.as_ref().is_some_and(is_free).then(|| Self {
            folder: folder.into(),
            header,
            segment: 0,
            latest_batch: None,
            stripes,
            rounds,
        }))
    }

    /// `None` if the recorder was killed while it wrote that.
    pub fn header<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(bytes) = self.header.next_bytes()? else { return Ok(None) };
        let (format, rest) = postcard::take_from_bytes::<u32>(&bytes).map_err(|_| self.header.damage())?;
        ensure!(
            format == FORMAT,
            "{} is in format {format}, from a newer release; update omnitrace",
            self.folder.display()
        );
        postcard::from_bytes(rest).map(Some).map_err(|_| self.header.damage())
    }

    /// When any of its files was last written to.
    pub fn modified(&self) -> Option<SystemTime> {
        self.folder.read_dir().ok()?.filter_map(|entry| entry.ok()?.metadata().ok()?.modified().ok()).max()
    }

    /// The size of its files.
    pub fn bytes(&self) -> u64 {
        self.folder.read_dir().into_iter().flatten().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).sum()
    }

    /// The latest checkpoint, if segments were deleted, and the lasting records of those. It comes before any round.
    pub fn checkpoint(&mut self) -> Result<Option<(Vec<Record>, Checkpoint)>> {
        let (mut frames, mut all, mut latest) = (Frames::open(self.folder.join(CHECKPOINTS))?, Vec::new(), None);
        while let Some((lasting, checkpoint)) = frames.next::<(Vec<Record>, Checkpoint)>()? {
            all.extend(lasting);
            self.segment = checkpoint.segment;
            latest = Some(checkpoint);
        }
        Ok(latest.map(|checkpoint| (all, checkpoint)))
    }

    /// `None` after the last batch that was written whole.
    pub fn next_round(&mut self) -> Result<Option<Round>> {
        while self.rounds.is_empty() {
            let is_new_segment = self.stripes.is_empty();
            match self.read_stripe(0)? {
                Some(first) => {
                    let Some(()) = self.read_batch(first)? else { return Ok(None) };
                }
                None if !is_new_segment => (self.segment, self.stripes) = (self.segment.wrapping_add(1), Vec::new()),
                None => return Ok(None),
            }
        }
        Ok(self.rounds.pop_front())
    }

    fn read_stripe(&mut self, index: usize) -> Result<Option<Stripe<'static>>> {
        if index == self.stripes.len() {
            self.stripes.push(Frames::open(self.folder.join(stripe_name(self.segment, index)))?);
        }
        self.stripes[index].next()
    }

    fn read_batch(&mut self, Stripe { batch, count, mut parts }: Stripe<'static>) -> Result<Option<()>> {
        let is_next = self.latest_batch.replace(batch).is_none_or(|latest| latest.wrapping_add(1) == batch);
        ensure!(is_next, "{} is damaged", self.folder.display());
        for index in 1..count as usize {
            let Some(stripe) = self.read_stripe(index)? else { return Ok(None) };
            parts.extend(stripe.parts);
        }
        for RoundPart { time, is_first, records } in parts {
            match self.rounds.back_mut().filter(|_| !is_first) {
                Some(round) => round.records.extend(records.into_owned()),
                None => self.rounds.push_back(Round { time, starts_segment: false, records: records.into_owned() }),
            }
        }
        Ok(Some(()))
    }
}
