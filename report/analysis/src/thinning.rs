//! Leaves the shortest slices out of a timeline. A begin is held back until its slice is known to be long enough.

use omnitrace_events::{Batch, Detail, Edge, Event, Fact, Facts, Name, NameTable, Nanos, Sink, Track, Turn, key, runs};
use rustc_hash::FxHashMap;

/// A histogram of slice durations, with eight steps for each doubling.
pub struct Durations([u64; 512]);

impl Default for Durations {
    fn default() -> Self {
        Self([0; 512])
    }
}

impl Durations {
    #[inline]
    fn add(&mut self, nanoseconds: u64) {
        let shift = (nanoseconds | 8).ilog2() - 3;
        self.0[(8 * shift as usize + (nanoseconds >> shift) as usize) % 512] += 1;
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// The lowest threshold that would have let at most `allowed` slices through.
    pub fn threshold_for(&self, allowed: u64) -> u64 {
        let mut longer = 0;
        let overflowing = self.0.iter().rposition(|count| {
            longer += count;
            longer > allowed
        });
        overflowing.map_or(0, |bucket| match bucket as u64 + 1 {
            next @ ..16 => next,
            next => (next % 8 + 8).saturating_mul(1 << (next / 8 - 1)),
        })
    }
}

#[derive(Default)]
struct Open {
    begins: Vec<Edge>,
    /// How many of `begins` have been let through.
    passed: usize,
    /// Of the others, with an index into `begins`.
    details: Vec<Detail>,
}

/// On the end of a poll that found nothing, like the one just before it.
fn marks_repeat(detail: &Detail) -> bool {
    matches!(detail.fact, Fact::Argument(key, _) if key == key!("repeated_poll"))
}

impl Open {
    #[inline]
    fn forget_innermost(&mut self) {
        self.begins.pop();
        while self.details.pop_if(|detail| detail.edge as usize == self.begins.len()).is_some() {}
    }

    fn pass(&mut self, depth: usize, output: &mut Batch) {
        if self.passed < depth {
            if !self.details.is_empty() {
                self.pass_details(depth, output);
            }
            output.edges.extend(&self.begins[self.passed..depth]);
            self.passed = depth;
        }
    }

    fn pass_details(&mut self, depth: usize, output: &mut Batch) {
        let due = self.details.partition_point(|detail| (detail.edge as usize) < depth);
        let shift = output.edges.len().wrapping_sub(self.passed) as u32;
        let moved = |detail: Detail| Detail { edge: detail.edge.wrapping_add(shift), ..detail };
        output.details.extend(self.details.drain(..due).map(moved));
    }
}

pub struct Thinner {
    /// Shorter slices are left out.
    pub threshold_ns: u64,
    /// Of the slices that ended, kept or not, for choosing the threshold.
    pub durations: Durations,
    pub kept: u64,
    pub left_out: u64,
    /// These are left out whatever their length, and are not among `left_out`.
    pub repeats_left_out: u64,
    may_thin: fn(Name) -> bool,
    known: NameTable<Option<bool>>,
    tracks: FxHashMap<Track, Open>,
    output: Batch,
}

impl Thinner {
    /// A slice for which `may_thin` is false is always kept, and so are those around it.
    pub fn new(may_thin: fn(Name) -> bool) -> Self {
        let (durations, known, tracks, output) = Default::default();
        Self { threshold_ns: 0, durations, kept: 0, left_out: 0, repeats_left_out: 0, may_thin, known, tracks, output }
    }

    pub fn thin(&mut self, track: Track, edges: &[Edge], details: &[Detail], sink: &mut dyn Sink) {
        let open = self.tracks.entry(track).or_default();
        for (run, details) in runs(edges, details) {
            let (mut is_kept, is_repeat) = (false, details.iter().any(marks_repeat));
            let mut last_ns = 0;
            for edge in run {
                if edge.turn == Turn::Begin {
                    open.begins.push(*edge);
                    continue;
                }
                let Some(begin) = open.begins.last() else {
                    is_kept = false;
                    continue;
                };
                let (nanoseconds, depth) = (edge.time.since(begin.time), open.begins.len());
                let is_spare = is_repeat && open.passed < depth && std::ptr::eq(edge, &run[run.len() - 1]);
                if is_spare {
                    (self.repeats_left_out, is_kept) = (self.repeats_left_out + 1, false);
                    open.forget_innermost();
                    continue;
                }
                self.durations.add(nanoseconds);
                last_ns = nanoseconds;
                let mut may_thin = || *self.known.entry(edge.name).get_or_insert_with(|| (self.may_thin)(edge.name));
                is_kept = !(open.passed < depth && nanoseconds < self.threshold_ns && may_thin());
                if is_kept {
                    self.kept += 1;
                    open.pass(depth, &mut self.output);
                    open.passed = depth - 1;
                    self.output.edges.push(*edge);
                    open.begins.pop();
                } else {
                    self.left_out += 1;
                    open.forget_innermost();
                }
            }
            if run[run.len() - 1].turn == Turn::Begin {
                Facts::about(open.begins.len() - 1, &mut open.details).copy(details);
                continue;
            }
            // The trace gives an arrow to an end a slice of its own, which stays or goes with this one.
            if details.iter().any(|detail| matches!(detail.fact, Fact::FlowIn(_))) {
                self.durations.add(last_ns);
            }
            if is_kept {
                Facts::about(self.output.edges.len() - 1, &mut self.output.details).copy(details);
            }
        }
        self.output.send(track, sink);
    }

    /// Lets through the begins of slices that are long enough by `now`, so that a cut-off trace has them.
    pub fn pass_long_ones(&mut self, now: Nanos, sink: &mut dyn Sink) {
        for (&track, open) in &mut self.tracks {
            let depth = open.begins.partition_point(|begin| now.since(begin.time) >= self.threshold_ns);
            open.pass(depth, &mut self.output);
            self.output.send(track, sink);
        }
    }

    /// Forgets the tracks that end with `event`, if it is the end of a thread or a process.
    pub fn end_tracks(&mut self, event: Event<'_>) {
        match event {
            Event::ThreadEnd(task) => Track::of_thread(task).iter().for_each(|track| drop(self.tracks.remove(track))),
            Event::ProcessEnd(pid) => self.tracks.retain(|track, _| !track.is_lane_of(pid)),
            _ => {}
        }
    }
}
