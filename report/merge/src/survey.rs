//! The first reading of the rank files, which decides how the second changes them.

use crate::clocks::{Correction, align};
use crate::evidence::{Evidence, Gatherer, orders};
use crate::notes::describe_ranks;
use crate::run::{Job, RankFile};
use omnitrace_analysis::{Census, count, duration};
use omnitrace_events::{Event, Note, Origin, Sink};
use omnitrace_perfetto::{Scope, read};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::fs::File;

/// Each holds a file, its stacks and a block, and the file system sets the pace before more would help.
const MOST_THREADS: usize = 16;

/// How to bring each file to the clock of the first.
#[derive(Clone)]
pub struct Timing {
    /// For each file, an index into `corrections`.
    clocks: Vec<usize>,
    corrections: Vec<Correction>,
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

fn survey_file(file: &RankFile, mut census: Option<&mut Census>, mut gatherer: Option<Gatherer>) -> Option<Evidence> {
    let mut sink = |event: Event<'_>| {
        census.iter_mut().for_each(|census| census.accept(event));
        if let (Event::Slices { track, edges, details }, Some(gatherer)) = (event, &mut gatherer) {
            gatherer.gather(track, edges, details);
        }
    };
    // What is wrong with a file is noted when it is read again.
    let _ = File::open(&file.path).map(|file| read(file, Scope::Timeline, &mut sink));
    gatherer.map(|gatherer| gatherer.evidence)
}

impl Job {
    /// Enough for a profile, which has no times but those of its notes.
    pub(crate) fn timing_by_wall_clocks(&self) -> Timing {
        let (clocks, wall_offsets_ns) = clocks_of(self);
        Timing { clocks, corrections: align(&wall_offsets_ns, Vec::new()).corrections, notes: Vec::new() }
    }

    pub(crate) fn timing(&self) -> &Timing {
        self.timing.get_or_init(|| self.survey(false).0)
    }

    /// The census is empty unless it `counts`.
    pub(crate) fn survey(&self, counts: bool) -> (Timing, Census) {
        let (clocks, wall_offsets_ns) = clocks_of(self);
        let has_several = wall_offsets_ns.len() > 1;
        if !has_several && !counts {
            return (self.timing_by_wall_clocks(), Census::default());
        }
        let total = std::sync::Mutex::new(Census::default());
        let survey = |(file, &clock): (&RankFile, &usize)| {
            let (mut census, gatherer) = (Census::default(), has_several.then(|| Gatherer::new(clock, clocks.len())));
            let evidence = survey_file(file, counts.then_some(&mut census), gatherer);
            total.lock().unwrap().add(&census.to_numbers());
            evidence
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
        let evidence: Vec<_> = match rayon::ThreadPoolBuilder::new().num_threads(threads).build() {
            Ok(pool) => pool.install(|| self.files.par_iter().zip(&clocks).filter_map(survey).collect()),
            Err(_) => self.files.iter().zip(&clocks).filter_map(survey).collect(),
        };
        let alignment = align(&wall_offsets_ns, orders(&{ evidence }));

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
        (Timing { clocks, corrections: alignment.corrections, notes }, total.into_inner().unwrap())
    }
}
