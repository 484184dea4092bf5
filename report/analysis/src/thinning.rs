//! Leaves the shortest slices out of a timeline. A begin is held back until its slice is known to be long enough.

use omnitrace_events::{Batch, Detail, Edge, Event, Fact, Facts, Name, NameTable, Nanos, Sink, Track, Turn, key};
use rustc_hash::FxHashMap;

/// A histogram of slice durations, with eight steps for each doubling.
#[derive(Clone)]
pub struct Durations(pub(crate) [u64; Self::BUCKETS]);

impl Default for Durations {
    fn default() -> Self {
        Self([0; Self::BUCKETS])
    }
}

impl Durations {
    pub(crate) const BUCKETS: usize = 512;

    #[inline]
    pub(crate) fn bucket(nanoseconds: u64) -> usize {
        let shift = (nanoseconds | 8).ilog2() - 3;
        (8 * shift as usize + (nanoseconds >> shift) as usize) % Self::BUCKETS
    }

    /// The least that is in the bucket.
    pub(crate) fn start_of(bucket: usize) -> u64 {
        match bucket as u64 {
            small @ ..16 => small,
            large => (large % 8 + 8).saturating_mul(1 << (large / 8 - 1)),
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, nanoseconds: u64, slices: u64) {
        self.0[Self::bucket(nanoseconds)] += slices;
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// How many slices a threshold from [`Self::threshold_for`] leaves out.
    pub(crate) fn count_below(&self, threshold_ns: u64) -> u64 {
        self.0[..Self::bucket(threshold_ns)].iter().sum()
    }

    /// The lowest threshold that would have let at most `allowed` slices through.
    pub fn threshold_for(&self, allowed: u64) -> u64 {
        let mut longer = 0;
        let overflowing = self.0.iter().rposition(|count| {
            longer += count;
            longer > allowed
        });
        overflowing.map_or(0, |bucket| Self::start_of(bucket + 1))
    }
}

/// Hands out a batch's details edge by edge, and says what those of an end mean for thinning.
#[derive(Clone, Copy)]
pub(crate) struct DetailCursor<'a> {
    rest: &'a [Detail],
    repeated_poll: Name,
}

#[derive(Clone, Copy)]
pub(crate) struct EdgeDetails<'a> {
    all: &'a [Detail],
    /// It ends a poll that found nothing, like the one just before it.
    pub is_repeat: bool,
    /// The trace gives the arrows to an end a slice of their own, which stays or goes with the one that ends.
    pub slices: u64,
}

impl<'a> DetailCursor<'a> {
    pub fn new(details: &'a [Detail]) -> Self {
        Self { rest: details, repeated_poll: key!("repeated_poll") }
    }

    /// It must be called for each edge in turn.
    #[inline(always)]
    pub fn take(&mut self, edge: usize) -> EdgeDetails<'a> {
        let (all, mut is_repeat, mut has_arrival) = (self.rest, false, false);
        while let [detail, rest @ ..] = self.rest
            && detail.edge as usize == edge
        {
            is_repeat |= matches!(detail.fact, Fact::Argument(key, _) if key == self.repeated_poll);
            has_arrival |= matches!(detail.fact, Fact::FlowIn(_));
            self.rest = rest;
        }
        EdgeDetails { all: &all[..all.len() - self.rest.len()], is_repeat, slices: 1 + u64::from(has_arrival) }
    }
}

#[derive(Default)]
struct Open {
    begins: Vec<Edge>,
    /// How many of `begins` have been let through.
    passed: usize,
    /// How many of `begins` must be kept whatever their length.
    required: usize,
    /// The same before the latest begin, for when that turns out to be a repeated poll's.
    required_before: usize,
    /// Of those that have not been let through, with an index into `begins`.
    details: Vec<Detail>,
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

    /// Sends a batch up to `ended`, before which nothing is left out, as it is. It holds back the edges from there up to
    /// `index`, which are the innermost of `begins`.
    fn send_unchanged(&mut self, batch: Slices<'_>, ended: usize, index: usize, sink: &mut dyn Sink) {
        let Slices { track, edges, details } = batch;
        let [sent, seen] = [ended, index].map(|end| details.partition_point(|detail| (detail.edge as usize) < end));
        if ended > 0 {
            sink.accept(Event::Slices { track, edges: &edges[..ended], details: &details[..sent] });
        }
        let shift = self.begins.len().wrapping_sub(index) as u32;
        self.details.extend(details[sent..seen].iter().map(|it| Detail { edge: it.edge.wrapping_add(shift), ..*it }));
    }

    fn pass_details(&mut self, depth: usize, output: &mut Batch) {
        let due = self.details.partition_point(|detail| (detail.edge as usize) < depth);
        let shift = output.edges.len().wrapping_sub(self.passed) as u32;
        let moved = |detail: Detail| Detail { edge: detail.edge.wrapping_add(shift), ..detail };
        output.details.extend(self.details.drain(..due).map(moved));
    }
}

#[derive(Clone, Copy)]
struct Slices<'a> {
    track: Track,
    edges: &'a [Edge],
    details: &'a [Detail],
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
        self.thin_except(track, edges, details, |_| false, sink);
    }

    /// The same, but `must_keep` is asked about each begin in turn. If it says so, the slice is kept however short it is,
    /// and so are those around it, unless it is a repeated poll.
    ///
    /// Up to the first slice that is left out, the batch goes to the sink without being copied.
    pub fn thin_except(
        &mut self,
        track: Track,
        edges: &[Edge],
        details: &[Detail],
        mut must_keep: impl FnMut(&Edge) -> bool,
        sink: &mut dyn Sink,
    ) {
        let (open, batch) = (self.tracks.entry(track).or_default(), Slices { track, edges, details });
        let (mut cursor, open_before) = (DetailCursor::new(details), open.begins.len());
        // While nothing has been left out, this is how many edges there are up to the latest end.
        let mut unchanged = Some(0);
        let mut next = 0;
        while let Some(edge) = edges.get(next) {
            let (index, own) = (next, cursor.take(next));
            next += 1;
            // A long enough slice with nothing in it need not be held back at all.
            if edge.turn == Turn::Begin
                && let (Some(1..), Some(end)) = (unchanged, edges.get(next).filter(|end| end.turn != Turn::Begin))
                && end.time.since(edge.time) >= self.threshold_ns
                && let mut after = cursor
                && let EdgeDetails { is_repeat: false, slices, .. } = after.take(next)
            {
                must_keep(edge);
                self.durations.add(end.time.since(edge.time), slices);
                (cursor, next, unchanged) = (after, next + 1, Some(next + 1));
                (open.passed, self.kept) = (open.begins.len(), self.kept + 1);
                continue;
            }
            if edge.turn == Turn::Begin {
                if unchanged.is_none() && !own.all.is_empty() {
                    Facts::about(open.begins.len(), &mut open.details).copy(own.all);
                }
                open.begins.push(*edge);
                open.required_before = open.required;
                if must_keep(edge) {
                    open.required = open.begins.len();
                }
                continue;
            }
            let depth = open.begins.len();
            let is_kept = match open.begins.last() {
                None => false,
                Some(_) if own.is_repeat && open.passed < depth => {
                    open.required = open.required_before;
                    self.repeats_left_out += 1;
                    false
                }
                Some(begin) => {
                    let nanoseconds = edge.time.since(begin.time);
                    self.durations.add(nanoseconds, own.slices);
                    let is_kept = nanoseconds >= self.threshold_ns
                        || open.passed.max(open.required) >= depth
                        || !*self.known.entry(edge.name).get_or_insert_with(|| (self.may_thin)(edge.name));
                    *(if is_kept { &mut self.kept } else { &mut self.left_out }) += 1;
                    is_kept
                }
            };
            open.required = open.required.min(depth.saturating_sub(1));
            if !is_kept {
                if let Some(ended) = unchanged.take() {
                    open.send_unchanged(batch, ended, index, sink);
                }
                open.forget_innermost();
                continue;
            }
            match &mut unchanged {
                Some(ended) => {
                    if std::mem::replace(ended, index + 1) == 0 {
                        open.pass(open_before, &mut self.output);
                        self.output.send(track, sink);
                    }
                }
                None => {
                    open.pass(depth, &mut self.output);
                    let mut facts = self.output.push(*edge);
                    if !own.all.is_empty() {
                        facts.copy(own.all);
                    }
                }
            }
            open.passed = depth - 1;
            open.begins.pop();
        }
        match unchanged {
            Some(ended) => open.send_unchanged(batch, ended, edges.len(), sink),
            None => self.output.send(track, sink),
        }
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
        forget_ended_tracks(&mut self.tracks, event);
    }
}

pub fn forget_ended_tracks<T>(tracks: &mut FxHashMap<Track, T>, event: Event<'_>) {
    match event {
        Event::ThreadEnd(task) => Track::of_thread(task).iter().for_each(|track| drop(tracks.remove(track))),
        Event::ProcessEnd(pid) => tracks.retain(|track, _| !track.is_lane_of(pid)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omnitrace_events::{Task, Value, category, detailed};

    type Edges = Vec<(Edge, Vec<Fact>)>;

    const THRESHOLD_NS: u64 = 12;

    /// Adds a random slice and all within it to `all`, and to `kept` as far as they are to be kept.
    fn add_slice(depth: u32, chance_of_short: u8, random: &mut fastrand::Rng, all: &mut Edges, kept: &mut Edges) {
        let name = Name::new(category::HOST, ["thin", "thin", "thin", "required", "fixed"][random.usize(..5)]);
        let now = |all: &Edges| all.last().map_or(0, |(edge, _)| edge.time.0);
        let facts = |random: &mut fastrand::Rng| Vec::from_iter((0..random.u64(..3)).map(Fact::FlowOut));
        let begin = (Edge { time: Nanos(now(all) + 1), name, turn: Turn::Begin }, facts(random));
        all.push(begin.clone());
        let mut inner = Edges::new();
        (0..random.u32(..=depth)).for_each(|_| add_slice(depth - 1, chance_of_short, random, all, &mut inner));
        let is_short = random.u8(..) < chance_of_short;
        let time = Nanos(now(all) + if is_short { 1 } else { THRESHOLD_NS });
        let is_repeat = is_short && now(all) == begin.0.time.0 && random.bool();
        let mut end = (Edge { time, name, turn: Turn::End }, facts(random));
        end.1.extend(is_repeat.then(|| Fact::Argument(key!("repeated_poll"), Value::Integer(1))));
        all.push(end.clone());
        if !is_repeat && (!inner.is_empty() || time.since(begin.0.time) >= THRESHOLD_NS || name.text() != "thin") {
            kept.extend([begin].into_iter().chain(inner).chain([end]));
        }
    }

    #[test]
    fn what_is_kept_does_not_depend_on_the_batches() {
        let (mut random, track) = (fastrand::Rng::with_seed(1), Track::Calls(Task::main_thread(1)));
        for chance_of_short in [0, 10, 250] {
            let (mut all, mut expected, mut found) = (Edges::new(), Edges::new(), Edges::new());
            (0..500).for_each(|_| add_slice(3, chance_of_short, &mut random, &mut all, &mut expected));
            let (mut thinner, mut rest, mut uncopied) = (Thinner::new(|name| name.text() != "fixed"), &all[..], 0);
            thinner.threshold_ns = THRESHOLD_NS;
            while !rest.is_empty() {
                let mut batch = Batch::default();
                for (edge, facts) in rest.split_off(..random.usize(..40).min(rest.len())).unwrap() {
                    let mut added = batch.push(*edge);
                    facts.iter().for_each(|&fact| _ = added.add(fact));
                }
                let must_keep = |begin: &Edge| begin.name.text() == "required";
                thinner.thin_except(track, &batch.edges, &batch.details, must_keep, &mut |event: Event<'_>| {
                    let Event::Slices { edges, details, .. } = event else { unreachable!() };
                    uncopied += if edges.as_ptr() == batch.edges.as_ptr() { edges.len() } else { 0 };
                    let facts = |details: &[Detail]| details.iter().map(|detail| detail.fact).collect();
                    found.extend(detailed(edges, details).map(|(edge, details)| (edge, facts(details))));
                });
            }
            assert!(found == expected, "{chance_of_short}");
            assert_eq!(thinner.kept as usize, expected.len() / 2);
            assert!(chance_of_short > 0 || uncopied > all.len() * 9 / 10, "{uncopied}");
        }
    }
}
