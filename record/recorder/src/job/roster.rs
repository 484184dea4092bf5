//! Which ranks of a job have started and which have finished: a hidden folder with files that are created, never
//! locked or waited for, so it works on any shared file system and whoever dies.

use super::handover::Handover;
use super::place::Place;
use crate::output::{OutputFolder, cannot_write};
use anyhow::{Context, Result};
use omnitrace_events::{Note, NoteKind, Rank};
use omnitrace_settings::Settings;
use prost::Message;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const JOB: &str = "job-";
const FINISHED: &str = "finished-";
const SPAWNED: &str = "spawned-from-";
const ENDED: &str = "ended-after-";

/// What a rank leaves for the job's summary.
#[derive(Clone, Message)]
pub struct Outcome {
    #[prost(fixed64, tag = "1")]
    pub job: u64,
    #[prost(string, tag = "2")]
    pub program: String,
    /// As `wait` gives it, once the program has ended.
    #[prost(int32, optional, tag = "3")]
    pub status: Option<i32>,
    #[prost(uint64, tag = "4")]
    pub elapsed_ns: u64,
    #[prost(uint64, tag = "5")]
    pub processes: u64,
    #[prost(uint64, tag = "6")]
    pub threads: u64,
    #[prost(message, repeated, tag = "8")]
    pub results: Vec<StoredNote>,
    /// How many ranks the launcher has started, without any that those spawn.
    #[prost(uint32, tag = "9")]
    pub launched_ranks: u32,
}

impl Outcome {
    /// The lines that the rank's own summary would have ended with.
    pub fn results(&self) -> impl Iterator<Item = Note> {
        self.results.iter().map(|stored| {
            let kind = u16::try_from(stored.kind).ok().and_then(NoteKind::from_code);
            Note::new(kind.unwrap_or(NoteKind::Remark), &stored.text)
        })
    }
}

#[derive(Clone, Message)]
pub struct StoredNote {
    #[prost(uint32, tag = "1")]
    kind: u32,
    #[prost(string, tag = "2")]
    text: String,
}

impl From<Note> for StoredNote {
    fn from(Note { kind, text }: Note) -> Self {
        Self { kind: kind.code().into(), text }
    }
}

pub struct Roster(PathBuf);

fn suffix(token: Option<u64>) -> String {
    token.map(|token| format!("-for-{token:016x}")).unwrap_or_default()
}

#[derive(Default)]
pub struct Attendance {
    pub started: BTreeSet<u32>,
    pub finished: usize,
    /// Whether someone has taken on the job's ending.
    pub has_ended: bool,
}

impl Attendance {
    pub fn is_anyone_running(&self) -> bool {
        self.finished < self.started.len()
    }
}

/// One rank's entry.
pub struct Seat {
    pub roster: Roster,
    pub rank: Rank,
    /// Whether a recorder around the launcher will end the job.
    pub is_handed_over: bool,
    /// The number in the job of rank 0 of its `MPI_COMM_WORLD`. Spawned ranks are numbered on from those before them.
    pub first_rank: u32,
}

impl Roster {
    /// Those of the jobs that were handed `folder` with `token`.
    pub fn all_for(folder: &Path, token: u64) -> Vec<Self> {
        let is_subfolder =
            |entry: &DirEntry| entry.depth() == 1 && entry.file_name().as_bytes().starts_with(JOB.as_bytes());
        let is_roster = |entry: &DirEntry| entry.file_name().as_bytes().ends_with(suffix(Some(token)).as_bytes());
        let entries = WalkDir::new(folder).min_depth(1).max_depth(2).sort_by_file_name().into_iter();
        let entries = entries.filter_entry(|entry| is_subfolder(entry) || is_roster(entry)).flatten();
        entries.filter(is_roster).map(|entry| Self(entry.into_path())).collect()
    }

    /// The job's.
    pub fn folder(&self) -> &Path {
        self.0.parent().expect("a roster is in a folder")
    }

    pub fn attendance(&self) -> Attendance {
        let mut attendance = Attendance::default();
        for name in fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name()) {
            let name = name.to_string_lossy();
            attendance.started.extend(name.parse::<u32>());
            attendance.finished += usize::from(name.starts_with(FINISHED));
            attendance.has_ended |= name.starts_with(ENDED);
        }
        attendance
    }

    fn read(&self, name: String) -> Option<Outcome> {
        Outcome::decode(&*fs::read(self.0.join(name)).ok()?).ok().filter(|outcome| outcome.job != 0)
    }

    /// Of a rank that has not finished, it has only what was known at the start.
    pub fn outcome(&self, rank: u32) -> Option<Outcome> {
        self.read(format!("{FINISHED}{rank}")).or_else(|| self.read(rank.to_string()))
    }

    /// Reserves numbers for the ranks of a spawned job, and returns the first. All those ranks get the same answer.
    fn make_room(&self, place: &Place, mut first: u32) -> io::Result<u32> {
        // A link comes into being with its text, which a file does not.
        let claim = PathBuf::from(format!("{}+{}", place.job_name, place.rank.count.unwrap_or(1)));
        loop {
            let link = self.0.join(format!("{SPAWNED}{first}"));
            let _ = std::os::unix::fs::symlink(&claim, &link);
            match fs::read_link(link)? {
                owner if owner == claim => return Ok(first),
                owner => {
                    first += owner.to_string_lossy().rsplit('+').next().and_then(|it| it.parse().ok()).unwrap_or(1)
                }
            }
        }
    }

    fn enter(&self, number: u32, outcome: &Outcome) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        io::Write::write_all(&mut File::create_new(self.0.join(number.to_string()))?, &outcome.encode_to_vec())
    }

    /// Of those who find the same attendance, only the first gets to end the job.
    pub fn take_on_ending(&self, attendance: &Attendance) -> bool {
        File::create_new(self.0.join(format!("{ENDED}{}", attendance.finished))).is_ok()
    }
}

impl Seat {
    /// Also makes the rank's output folder. If the seat is taken, the step has run a command before this one, or an
    /// earlier job had the same name: the ranks then all go on to `NAME.2`.
    pub fn take(place: &Place, settings: &Settings, tag: &OsStr) -> Result<(Self, OutputFolder)> {
        let handover = Handover::received();
        let (base, has_subfolder) = match &handover {
            Some(handover) => (handover.folder(), handover.has_subfolders),
            None => (settings.expand(&settings.output_path, tag), settings.time_output),
        };
        let token = handover.map(|handover| handover.token);
        let program = tag.to_string_lossy().into_owned();
        let rosters = token.filter(|_| place.is_spawned).map(|token| Roster::all_for(&base, token)).unwrap_or_default();
        if let Some(roster) = rosters.into_iter().rfind(|roster| roster.attendance().is_anyone_running())
            && let Some(Outcome { job, launched_ranks, .. }) = roster.read(0.to_string())
        {
            let first_rank = roster.make_room(place, launched_ranks).with_context(|| cannot_write(&base))?;
            let count = place.rank.count.map(|count| first_rank + count);
            let rank = Rank { job, number: first_rank + place.rank.number, count };
            let outcome = Outcome { job, program, launched_ranks, ..Outcome::default() };
            roster.enter(rank.number, &outcome).with_context(|| cannot_write(&base))?;
            let aside = format!("earlier-than-{}", place.job_name);
            let folder = OutputFolder::of_rank(roster.folder(), settings, tag, rank, aside)?;
            return Ok((Self { roster, rank, is_handed_over: true, first_rank }, folder));
        }
        let launched_ranks = place.rank.count.unwrap_or(1);
        for attempt in 1.. {
            let name = if attempt == 1 { place.job_name.clone() } else { format!("{}.{attempt}", place.job_name) };
            let top = if has_subfolder { base.join(format!("{JOB}{name}")) } else { base.clone() };
            let roster = Roster(top.join(format!(".{JOB}{name}{}", suffix(token))));
            let rank = Rank {
                job: xxh3_64_with_seed(&place.rank.job.to_le_bytes(), attempt ^ token.unwrap_or(0)),
                ..place.rank
            };
            let outcome = Outcome { job: rank.job, program: program.clone(), launched_ranks, ..Outcome::default() };
            match roster.enter(rank.number, &outcome) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists && roster.0.is_dir() => continue,
                entered => entered.with_context(|| cannot_write(&base))?,
            }
            let seat = Self { roster, rank, is_handed_over: token.is_some(), first_rank: 0 };
            return Ok((seat, OutputFolder::of_rank(&top, settings, tag, rank, format!("earlier-than-{name}"))?));
        }
        unreachable!("numbers do not end")
    }

    /// The trace must be complete.
    pub fn leave(&self, outcome: &Outcome) -> io::Result<()> {
        // The program may have removed the folder.
        let _ = self.roster.enter(self.rank.number, outcome);
        let unfinished = self.roster.0.join(format!(".{}", self.rank.number));
        // On a full disk the others must still learn that we are done.
        let written = fs::write(&unfinished, outcome.encode_to_vec());
        fs::rename(unfinished, self.roster.0.join(format!("{FINISHED}{}", self.rank.number))).and(written)
    }
}

/// A rank whose recording has failed must not keep the job from ending.
impl Drop for Seat {
    fn drop(&mut self) {
        let _ = File::create_new(self.roster.0.join(format!("{FINISHED}{}", self.rank.number)));
    }
}
