//! Counts what a trace has, and works out from that how an [`Overview`] of it keeps to a budget.

use crate::counter_thinning::CounterCensus;
use crate::overview::{Fit, Overview, WindowCursor};
use crate::thinning::{DetailCursor, Durations, forget_ended_tracks};
use omnitrace_events::{Detail, Edge, Event, Nanos, Sink, Track, Turn};
use rustc_hash::FxHashMap;

/// A window's length is a multiple of this.
const WINDOW_UNIT_NS: u64 = 256;
/// The starts of two windows are less than two seconds apart, which this many rows cover.
const ROWS: usize = 176;
/// The row of the slices that are open when a window starts.
const SPANNING: usize = 0;

/// The shortest windows in which the slices of that row do not begin.
fn window_ns_before(row: usize) -> u64 {
    Durations::start_of(row.saturating_sub(1)) * WINDOW_UNIT_NS
}

pub struct Census {
    /// The slices' durations, by how long after the start of a window they begin.
    rows: [Option<Box<Durations>>; ROWS],
    /// Polls that found nothing, which an overview never has.
    repeats: u64,
    samples: u64,
    counters: CounterCensus,
    windows: WindowCursor,
    begins: FxHashMap<Track, Vec<Nanos>>,
}

impl Default for Census {
    fn default() -> Self {
        let (repeats, samples, counters, windows, begins) = Default::default();
        Self { rows: [const { None }; ROWS], repeats, samples, counters, windows, begins }
    }
}

impl Sink for Census {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Slices { track, edges, details } => self.count_slices(track, edges, details),
            Event::Sample(_) => self.samples += 1,
            Event::Origin(origin) => self.windows = WindowCursor::new(origin),
            _ => {
                self.counters.accept(event);
                forget_ended_tracks(&mut self.begins, event);
            }
        }
    }
}

impl Census {
    fn count_slices(&mut self, track: Track, edges: &[Edge], details: &[Detail]) {
        let (begins, mut cursor) = (self.begins.entry(track).or_default(), DetailCursor::new(details));
        for (index, edge) in edges.iter().enumerate() {
            let own = cursor.take(index);
            if edge.turn == Turn::Begin {
                begins.push(edge.time);
                continue;
            }
            let Some(begin) = begins.pop() else { continue };
            if own.is_repeat {
                self.repeats += 1;
                continue;
            }
            let start = self.windows.start_before(edge.time);
            let row = if begin < start { SPANNING } else { 1 + Durations::bucket(begin.since(start) / WINDOW_UNIT_NS) };
            self.rows[row.min(ROWS - 1)].get_or_insert_default().add(edge.time.since(begin), own.slices);
        }
    }

    /// The counts as a list, to be stored or given to [`Self::add`].
    pub fn to_numbers(&self) -> Vec<u64> {
        let mut numbers = vec![self.repeats, self.samples];
        numbers.extend(self.counters.numbers());
        for (row, durations) in self.rows.iter().enumerate().filter_map(|(row, it)| Some((row, it.as_ref()?))) {
            let cells = (row * Durations::BUCKETS..).zip(&durations.0).filter(|&(_, &count)| count > 0);
            numbers.extend(cells.flat_map(|(cell, &count)| [cell as u64, count]));
        }
        numbers
    }

    /// Adds the counts of another trace. `None` if they are not from [`Self::to_numbers`], and nothing was added.
    pub fn add(&mut self, numbers: &[u64]) -> Option<()> {
        /// No trace has this many of anything, and sums of such counts do not overflow.
        const MOST: u64 = 1 << 44;
        let (&[repeats, samples], rest) = numbers.split_first_chunk()?;
        let (counters, cells) = rest.split_first_chunk()?;
        let cells = cells.as_chunks().0;
        let is_in_range = cells.iter().all(|&[cell, _]| cell < (ROWS * Durations::BUCKETS) as u64);
        (is_in_range && numbers.iter().all(|&number| number < MOST)).then_some(())?;
        (self.repeats, self.samples) = (self.repeats + repeats, self.samples + samples);
        self.counters.add(counters);
        for &[cell, count] in cells {
            let (row, bucket) = (cell as usize / Durations::BUCKETS, cell as usize % Durations::BUCKETS);
            self.rows[row].get_or_insert_default().0[bucket] += count;
        }
        Some(())
    }

    fn slices_by_row(&self, count: impl Fn(&Durations) -> u64) -> impl Iterator<Item = u64> {
        self.rows.iter().map(move |row| row.as_deref().map_or(0, &count))
    }

    /// Without the polls that found nothing, and with the instants for arrows to the ends of slices.
    pub fn slices(&self) -> u64 {
        self.slices_by_row(Durations::count).sum()
    }

    pub fn fits(&self, slice_budget: u64) -> bool {
        let slices = self.slices() + self.repeats;
        [slices, self.samples, self.counters.readings()].into_iter().all(|count| count <= slice_budget)
    }

    /// Half of the budget goes to windows of full detail and the rest to the longest slices outside them. There are a
    /// fifth as many samples and readings.
    pub fn plan(&self, slice_budget: u64) -> Fit {
        // Notes are slices too, to Perfetto.
        let slices = slice_budget.saturating_mul(49) / 50;
        // How many rows fit, if each adds so many slices. The spanning slices alone make no window.
        let rows_within = |allowed: u64, counts: &mut dyn Iterator<Item = u64>| {
            let sums = counts.scan(0, |sum, count| {
                *sum += count;
                Some(*sum)
            });
            Some(sums.take_while(|&sum| sum <= allowed).count()).filter(|&rows| rows > SPANNING + 1).unwrap_or(0)
        };
        let rows = rows_within(slices / 2, &mut self.slices_by_row(Durations::count));
        let mut outside = Durations::default();
        self.rows[rows..].iter().flatten().for_each(|row| outside.add_all(row));
        let threshold_ns = outside.threshold_for(slices - self.slices_by_row(Durations::count).take(rows).sum::<u64>());
        // Where many slices are equally long the threshold leaves much of its half unspent, which the windows then get.
        let long: u64 = self.slices_by_row(|row| row.count() - row.count_below(threshold_ns)).sum();
        let rows =
            rows_within(slices.saturating_sub(long), &mut self.slices_by_row(|row| row.count_below(threshold_ns)));
        let others = (slices / 5).max(1);
        // An excerpt that has one sample in a smaller power of two then has all that this keeps.
        let least_stride = self.samples.div_ceil(others).max(1);
        let sample_stride = least_stride.next_multiple_of(1 << (least_stride / 4).max(1).ilog2());
        Fit {
            threshold_ns,
            window_ns: if threshold_ns == 0 { 0 } else { window_ns_before(rows) },
            sample_stride,
            counter_scale: self.counters.scale_for(others),
        }
    }

    /// A filter in front of `sink` that keeps to the budget.
    pub fn fit(self, slice_budget: u64, sink: &mut dyn Sink) -> Overview<'_> {
        Overview::new(self.plan(slice_budget), sink)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use omnitrace_events::{Batch, Fact, Name, Origin, Task, detailed};
    use std::collections::BTreeSet;

    const SECONDS: u64 = 20;
    const STEP_NS: u64 = 1_000_000;

    /// Two ranks whose clocks are apart trade a message in every step, by calls that are all short but for a few.
    fn feed(sink: &mut dyn Sink) {
        let mut random = fastrand::Rng::with_seed(1);
        let [send, receive] = ["send", "receive"].map(|name| Name::new("mpi", name));
        for (rank, ahead_ns) in [(0, 0), (1, 7_300_000_000)] {
            let wall_offset_ns = 1_800_000_000_000_000_000 - ahead_ns as i64;
            sink.accept(Event::Origin(Origin { host: "", clock: rank, wall_offset_ns, rank: None, probe_cost_ns: 0 }));
            let mut batch = Batch::default();
            for step in 0..SECONDS * 1000 {
                let edge =
                    |name, turn, after_ns| Edge { time: Nanos(ahead_ns + step * STEP_NS + after_ns), name, turn };
                batch.push(edge(send, Turn::Begin, 0)).add(Fact::FlowOut(2 * step + rank));
                batch.push(edge(send, Turn::End, random.u64(100..200)));
                batch.push(edge(receive, Turn::Begin, 1000));
                let waited_ns = if step % 1000 == 0 { 900_000 } else { random.u64(200..9000) };
                batch.push(edge(receive, Turn::End, 1000 + waited_ns)).add(Fact::FlowIn(2 * step + 1 - rank));
            }
            batch.send(Track::Calls(Task::main_thread(1 + rank as u32)), sink);
        }
    }

    #[test]
    fn an_overview_has_whole_arrows_in_every_second_and_the_longest_slices() {
        const BUDGET: u64 = 12_000;
        let (mut counted, mut census) = (Census::default(), Census::default());
        feed(&mut counted);
        census.add(&counted.to_numbers()).unwrap();
        let (mut sent, mut received, mut long) = (BTreeSet::new(), BTreeSet::new(), 0);
        feed(&mut census.fit(BUDGET, &mut |event: Event<'_>| {
            let Event::Slices { edges, details, .. } = event else { return };
            long += edges.chunks(2).filter(|slice| slice[1].time.since(slice[0].time) == 900_000).count() as u64;
            for detail in detailed(edges, details).flat_map(|(_, details)| details) {
                match detail.fact {
                    Fact::FlowOut(flow) => sent.insert(flow),
                    Fact::FlowIn(flow) => received.insert(flow),
                    _ => false,
                };
            }
        }));
        let slices = (sent.len() + 2 * received.len()) as u64;
        assert!((BUDGET * 8 / 10..=BUDGET).contains(&slices), "{slices}");
        assert_eq!(long, 2 * SECONDS);
        // An arrow takes three slices.
        let arrows: Vec<_> = sent.intersection(&received).collect();
        assert!(3 * arrows.len() as u64 > BUDGET * 4 / 10, "{}", arrows.len());
        assert_eq!(BTreeSet::from_iter(arrows.iter().map(|&flow| flow / 2000)).len() as u64, SECONDS);
    }

    #[test]
    fn numbers_that_are_no_census_are_refused() {
        let mut numbers = Census::default().to_numbers();
        assert_eq!(Census::default().add(&numbers[1..]), None);
        numbers.extend([(ROWS * Durations::BUCKETS) as u64, 1]);
        assert_eq!(Census::default().add(&numbers), None);
    }
}
