//! What has to be known of all rank files before any is changed: how many slices they have, and how their clocks differ.
//!
//! That takes a reading of each file, unless its rank has done that when it ended and left the result at the file's end.

use crate::clocks::{Correction, align};
use crate::evidence::{Evidence, Gatherer, RankEvidence, orders};
use crate::excerpt::Excerpt;
use crate::ids::Ids;
use crate::notes::describe_ranks;
use crate::rank_filter::RankFilter;
use crate::run::{Job, RankFile};
use crate::turns::in_turns;
use omnitrace_analysis::{Census, count, duration};
use omnitrace_events::{Event, Note, Origin, Rank, Sink};
use omnitrace_perfetto::{Index, Scope, append_survey, read_on_one_thread};
use prost::Message;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io;
use std::path::Path;

/// In a job of at least this many ranks, each gathers its own evidence. A smaller one is mostly on one host, where none
/// is needed, and otherwise the merge has a thread for each file.
const LEAST_RANKS_TO_GATHER: u32 = 16;

#[derive(Clone, PartialEq, Message)]
struct Survey {
    /// Empty if it was not taken.
    #[prost(uint64, repeated, tag = "1")]
    census: Vec<u64>,
    #[prost(message, optional, tag = "2")]
    evidence: Option<Evidence>,
}

impl Survey {
    fn stored(index: &Index) -> Option<Self> {
        Self::decode(&*index.survey()?).ok()
    }
}

/// The windows of these go by each host's own wall clock.
#[derive(Default)]
pub struct JobCensus {
    pub all: Census,
    /// Of the ranks that have the job's clock.
    pub first_host: Census,
}

/// How to bring each file to the clock of the first.
#[derive(Clone)]
pub struct Timing {
    /// For each file, an index into `corrections`.
    clocks: Vec<usize>,
    corrections: Vec<Correction>,
    /// The most by which a host's wall clock is wrong against the first.
    pub wall_clock_error_ns: u64,
    pub notes: Vec<Note>,
}

impl Timing {
    pub fn correction(&self, file: usize) -> &Correction {
        &self.corrections[self.clocks[file]]
    }
}

/// Each file's index among the clocks, and each clock's distance from the wall clock.
fn clocks_of(job: &Job) -> (Vec<usize>, Vec<i64>) {
    let (mut indices, mut wall_offsets_ns) = (FxHashMap::default(), Vec::new());
    let index = |&RankFile { origin: Origin { clock, wall_offset_ns, .. }, .. }: &RankFile| {
        *indices.entry(clock).or_insert_with(|| {
            wall_offsets_ns.push(wall_offset_ns);
            wall_offsets_ns.len() - 1
        })
    };
    (job.files.iter().map(index).collect(), wall_offsets_ns)
}

/// What is wrong with the file is noted when it is read again.
fn survey_file(file: &File, mut census: Option<&mut Census>, mut gatherer: Option<Gatherer>) -> Survey {
    let _ = read_on_one_thread(file, Scope::Timeline, &mut |event: Event<'_>| {
        census.iter_mut().for_each(|census| census.accept(event));
        if let (Event::Slices { track, edges, details }, Some(gatherer)) = (event, &mut gatherer) {
            gatherer.gather(track, edges, details);
        }
    });
    Survey {
        census: census.map(|census| census.to_numbers()).unwrap_or_default(),
        evidence: gatherer.map(Gatherer::finish),
    }
}

/// Surveys a rank's finished `trace` and makes its excerpt, as far as the merge is likely to need them, and adds them to it.
/// All ranks do this at once on their own cores, where the merge would have only those of one host.
pub fn prepare_rank(trace: &Path, rank: Rank, slice_budget: Option<u64>) -> io::Result<()> {
    let (file, ranks) = (File::options().read(true).write(true).open(trace)?, rank.count.unwrap_or(1));
    let Some(contents) = Index::read(&file).contents else { return Ok(()) };
    let gatherer = (ranks >= LEAST_RANKS_TO_GATHER).then(|| Gatherer::new(ranks as usize));
    let share = slice_budget.map_or(u64::MAX, |budget| budget / u64::from(ranks.max(1)));
    if gatherer.is_none() && contents.fits(share) {
        return Ok(());
    }
    let mut census = Census::default();
    let survey = survey_file(&file, Some(&mut census), gatherer);
    let excerpt = Excerpt::make(&file, trace.parent().unwrap_or(trace), &census, share);
    append_survey(&file, &survey.encode_to_vec(), excerpt.unwrap_or_default())
}

impl Job {
    /// Enough for a profile, which has no times but those of its notes.
    pub(crate) fn timing_by_wall_clocks(&self) -> Timing {
        let (clocks, wall_offsets_ns) = clocks_of(self);
        let corrections = align(&wall_offsets_ns, Vec::new()).corrections;
        Timing { clocks, corrections, wall_clock_error_ns: 0, notes: Vec::new() }
    }

    pub(crate) fn timing(&self) -> &Timing {
        self.timing.get_or_init(|| self.align_clocks(&self.survey_files(false, self.has_several_clocks()).1))
    }

    fn has_several_clocks(&self) -> bool {
        self.files.iter().any(|file| file.origin.clock != self.files[0].origin.clock)
    }

    /// The same reading of the files settles the timing.
    pub(crate) fn census(&self) -> JobCensus {
        let gathers = self.has_several_clocks() && self.timing.get().is_none();
        let (census, evidence) = self.survey_files(true, gathers);
        self.timing.get_or_init(|| self.align_clocks(&evidence));
        census
    }

    /// Its windows go by the job's clock, as those of the merged trace do.
    pub(crate) fn census_on_one_clock(&self) -> Census {
        let timing = self.timing();
        in_turns(self.files.len(), Census::default(), |index, turn| {
            let (mut census, ids) = (Census::default(), Ids::default());
            census.accept(Event::Origin(self.origin()));
            let mut filter = RankFilter::new(String::new(), ids.for_rank(&[]), timing.correction(index), &mut census);
            let _ =
                File::open(&self.files[index].path).map(|file| read_on_one_thread(file, Scope::Timeline, &mut filter));
            let numbers = census.to_numbers();
            turn.wait().add(&numbers);
        })
    }

    fn survey_files(&self, counts: bool, gathers: bool) -> (JobCensus, Vec<RankEvidence>) {
        let (clocks, count) = (clocks_of(self).0, if counts || gathers { self.files.len() } else { 0 });
        in_turns(count, (JobCensus::default(), Vec::new()), |index, turn| {
            let Ok(file) = File::open(&self.files[index].path) else { return };
            let stored = Survey::stored(&Index::read(&file));
            let survey = stored.filter(|stored| !gathers || stored.evidence.is_some()).unwrap_or_else(|| {
                survey_file(&file, counts.then(Census::default).as_mut(), gathers.then(|| Gatherer::new(count)))
            });
            let (census, evidence) = turn.wait();
            census.all.add(&survey.census);
            if clocks[index] == 0 {
                census.first_host.add(&survey.census);
            }
            evidence.extend(survey.evidence.filter(|_| gathers).map(|it| (clocks[index], it)));
        })
    }

    fn align_clocks(&self, evidence: &[RankEvidence]) -> Timing {
        let (clocks, wall_offsets_ns) = clocks_of(self);
        let alignment = align(&wall_offsets_ns, orders(evidence));
        let by_wall = wall_offsets_ns.iter().map(|offset| offset.saturating_sub(wall_offsets_ns[0]));
        let wall_errors =
            alignment.corrections.iter().zip(by_wall).map(|(it, by_wall)| it.largest_distance_from(by_wall));
        let wall_clock_error_ns = wall_errors.max().unwrap_or(0);

        let ranks = self.files.iter().zip(&clocks).filter(|&(_, &clock)| clock != 0);
        let unbounded = ranks.filter(|&(_, &clock)| alignment.errors_ns[clock].is_none());
        let unbounded: Vec<_> = unbounded.map(|(file, _)| file.rank.number).collect();
        let worst_error_ns = alignment.errors_ns.iter().skip(1).flatten().max();
        let mut notes = Vec::from_iter(worst_error_ns.map(|&error| {
            Note::remark(format!("Clocks: the hosts' messages align them to within {}.", duration(error)))
        }));
        if alignment.backwards > 0 {
            notes.push(Note::remark(format!(
                "Clocks: {} messages seem to arrive before they were sent, and no steady clock would explain them.",
                count(alignment.backwards as u64)
            )));
        } else if !unbounded.is_empty() {
            notes.push(Note::remark(format!(
                "Clocks: the times of {} are only as right as the hosts' wall clocks, for want of messages both ways.",
                describe_ranks(unbounded)
            )));
        }
        Timing { clocks, corrections: alignment.corrections, wall_clock_error_ns, notes }
    }
}
