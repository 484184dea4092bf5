//! Starts each window with the value that every counter has at that moment.

use crate::CounterTracks;
use omnitrace_events::{Event, Nanos, Reading, Sink};
use std::ops::Range;

struct Held {
    latest: Reading,
    /// The first window that starts after it, and has not been given its value.
    window: usize,
}

impl Held {
    /// The value was still the same just before `time`.
    fn carry_to(&mut self, time: Nanos, spans: &[Range<Nanos>], sink: &mut dyn Sink) {
        while let Some(span) = spans.get(self.window).filter(|span| span.start < time) {
            sink.accept(Event::Reading(Reading { time: span.start, ..self.latest }));
            self.window += 1;
        }
    }
}

#[derive(Default)]
pub struct Counters {
    tracks: CounterTracks<Held>,
    /// The end of a thread or a process has no time, so it is taken to be the latest one of its recording so far.
    reached: Nanos,
    /// The same over all of a job's recordings, which share their hosts' tracks.
    furthest: Nanos,
}

impl Counters {
    pub fn reach(&mut self, time: Nanos) {
        (self.reached, self.furthest) = (self.reached.max(time), self.furthest.max(time));
    }

    pub fn carry_to(&mut self, time: Nanos, spans: &[Range<Nanos>], sink: &mut dyn Sink) {
        self.tracks.values_mut().for_each(|held| held.carry_to(time, spans, sink));
    }

    pub fn finish(&mut self, spans: &[Range<Nanos>], sink: &mut dyn Sink) {
        self.tracks.take_all().iter_mut().for_each(|held| held.carry_to(self.furthest, spans, sink));
    }

    /// Sends what has to come before `event`.
    #[inline]
    pub fn follow(&mut self, event: Event<'_>, spans: &[Range<Nanos>], sink: &mut dyn Sink) {
        match event {
            Event::Slices { edges, .. } => edges.last().into_iter().for_each(|edge| self.reach(edge.time)),
            Event::Sample(sample) => self.reach(sample.time),
            // Notes may come ahead of the timeline, so they only tell how long the run was.
            Event::Note { time, .. } => self.furthest = self.furthest.max(time),
            Event::Origin(_) => self.reached = Nanos(0),
            Event::Reading(reading) => {
                self.reach(reading.time);
                let new = || Held { latest: reading, window: spans.partition_point(|span| span.start <= reading.time) };
                let held = self.tracks.entry(&reading).or_insert_with(new);
                if reading.time >= held.latest.time {
                    held.carry_to(reading.time, spans, sink);
                    *held = new();
                }
            }
            Event::End => self.finish(spans, sink),
            _ => self.tracks.take_ended(event).iter_mut().for_each(|held| held.carry_to(self.reached, spans, sink)),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Windows, thread_counter};
    use omnitrace_events::{Event, Name, Nanos, Owner, Reading, Task, category};

    #[test]
    fn each_window_starts_with_the_values_of_what_is_alive() {
        let [power, memory] = ["power", "memory"].map(|name| Name::new(category::METRIC, name));
        let (task, faults) = (Task { pid: 1, tid: 2 }, thread_counter("faults", 7));
        let at = |time, owner, name, value| Event::Reading(Reading { owner, name, unit: "", time: Nanos(time), value });
        let (mut windows, mut kept) = (Windows::default(), Vec::new());
        for start in [10, 30, 50, 70] {
            windows.open(Nanos(start));
            windows.close(Nanos(start + 10));
        }
        for event in [
            at(1, Owner::Machine, power, 187.0),
            at(2, Owner::Process(1), memory, 1.0),
            at(3, Owner::Thread(task), faults, 9.0),
            at(4, Owner::Process(1), memory, 2.0),
            at(15, Owner::Process(1), memory, 3.0),
            Event::ThreadEnd(task),
            at(30, Owner::Process(1), memory, 4.0),
            at(45, Owner::Process(1), memory, 5.0),
            Event::ProcessEnd(1),
            at(65, Owner::Process(2), memory, 6.0),
            Event::End,
        ] {
            windows.filter(event, &mut |event: Event<'_>| {
                kept.extend(if let Event::Reading(reading) = event { Some(reading) } else { None })
            });
        }
        let points = |name| Vec::from_iter(kept.iter().filter(|it| it.name == name).map(|it| (it.time.0, it.value)));
        assert_eq!(points(power), [(10, 187.0), (30, 187.0), (50, 187.0)]);
        assert_eq!(points(memory), [(10, 2.0), (15, 3.0), (30, 4.0)]);
        assert_eq!(points(faults), [(10, 9.0)]);
    }
}
