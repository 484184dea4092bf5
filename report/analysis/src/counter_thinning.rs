//! Thins counter tracks by time. Each is cut into buckets, from its first reading on, and keeps the last reading of each.
//! So no value is shown for more than a bucket too long, and the final one is always there.

use crate::CounterTracks;
use omnitrace_events::{Event, Nanos, Reading, Sink};
use std::collections::btree_map::Entry;

struct Track {
    start: Nanos,
    latest: Reading,
}

/// A bucket lasts for 2^`scale` nanoseconds.
const SCALES: usize = u64::BITS as usize;

impl Track {
    fn new(reading: Reading) -> Self {
        Self { start: reading.time, latest: reading }
    }

    /// The smallest scale at which `time` shares its bucket with the latest reading.
    fn shared_scale(&self, time: Nanos) -> usize {
        SCALES - (self.latest.time.since(self.start) ^ time.since(self.start)).leading_zeros() as usize
    }
}

/// Counts what each scale would keep.
pub struct CounterCensus {
    tracks: CounterTracks<Track>,
    /// The readings by the scale from which on they replace the one before. The last are those that start a track.
    counts: [u64; SCALES + 2],
}

impl Default for CounterCensus {
    fn default() -> Self {
        Self { tracks: CounterTracks::default(), counts: [0; SCALES + 2] }
    }
}

impl Sink for CounterCensus {
    fn accept(&mut self, event: Event<'_>) {
        let Event::Reading(reading) = event else { return drop(self.tracks.take_ended(event)) };
        let mut scale = SCALES + 1;
        let replace = |track: &mut Track| {
            scale = track.shared_scale(reading.time);
            track.latest = reading;
        };
        self.tracks.entry(&reading).and_modify(replace).or_insert(Track::new(reading));
        self.counts[scale] += 1;
    }
}

impl CounterCensus {
    pub fn numbers(&self) -> [u64; SCALES + 2] {
        self.counts
    }

    pub fn add(&mut self, numbers: &[u64; SCALES + 2]) {
        self.counts.iter_mut().zip(numbers).for_each(|(ours, theirs)| *ours += theirs);
    }

    pub fn readings(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// That of the shortest buckets that keep to the budget, or else to one reading for each track.
    pub fn scale_for(&self, budget: u64) -> usize {
        let kept = |scale: usize| self.counts[scale + 1..].iter().sum::<u64>();
        (0..SCALES).find(|&scale| kept(scale) <= budget.max(kept(SCALES))).unwrap_or(SCALES - 1)
    }
}

pub struct CounterThinner {
    tracks: CounterTracks<Track>,
    scale: usize,
    pub left_out: u64,
}

impl CounterThinner {
    pub fn new(scale: usize) -> Self {
        Self { tracks: CounterTracks::default(), scale, left_out: 0 }
    }

    pub fn thin(&mut self, reading: Reading, sink: &mut dyn Sink) {
        let track = match self.tracks.entry(&reading) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Track::new(reading));
                return;
            }
        };
        if track.shared_scale(reading.time) > self.scale {
            return sink.accept(Event::Reading(std::mem::replace(&mut track.latest, reading)));
        }
        self.left_out += 1;
        // In a job, a later rank may add an earlier reading to its host's track.
        if reading.time >= track.latest.time {
            track.latest = reading;
        }
    }

    /// Sends the readings that are held back.
    pub fn finish(&mut self, sink: &mut dyn Sink) {
        self.tracks.take_all().into_iter().for_each(|track| sink.accept(Event::Reading(track.latest)));
    }

    /// To be called before `event` goes to the sink.
    pub fn end_tracks(&mut self, event: Event<'_>, sink: &mut dyn Sink) {
        self.tracks.take_ended(event).into_iter().for_each(|track| sink.accept(Event::Reading(track.latest)));
    }
}

#[cfg(test)]
mod tests {
    use crate::Census;
    use omnitrace_events::{Event, Name, Nanos, Owner, Reading, Sink, category};

    #[test]
    fn an_overview_keeps_the_steps_of_a_sparse_track_beside_a_busy_one() {
        let [busy, sparse] = ["busy", "sparse"].map(|name| Name::new(category::METRIC, name));
        let steps = [(0, 5.7), (2_000, 7.05), (5_000, 112.05), (5_001, 112.2), (9_000, 112.31)];
        let feed = |sink: &mut dyn Sink| {
            for time in 0..10_000 {
                let step = steps.iter().filter(|step| step.0 == time).map(|step| (sparse, step.1));
                for (name, value) in step.chain([(busy, time as f64)]) {
                    sink.accept(Event::Reading(Reading {
                        owner: Owner::Process(1),
                        name,
                        unit: "",
                        time: Nanos(time),
                        value,
                    }));
                }
            }
            sink.accept(Event::ProcessEnd(1));
        };
        let (mut census, mut kept) = (Census::default(), Vec::new());
        feed(&mut census);
        feed(&mut census.fit(300, &mut |event: Event<'_>| {
            kept.extend(if let Event::Reading(reading) = event { Some(reading) } else { None })
        }));
        let values = |name| Vec::from_iter(kept.iter().filter(|it| it.name == name).map(|it| it.value));
        assert_eq!(values(sparse), [5.7, 7.05, 112.2, 112.31]);
        assert_eq!(values(busy), Vec::from_iter((255..10_000).step_by(256).chain([9_999]).map(f64::from)));
    }
}
