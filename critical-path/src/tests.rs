//! Runs whose path is known by construction.

use crate::{Clipped, Clipper, Dependencies};
use omnitrace_events::{Batch, Edge, Event, Fact, Name, Nanos, Sink, Task, Track, Turn, Value, category, key};
use std::collections::BTreeMap;

#[derive(Default)]
struct Run(BTreeMap<Track, Batch>);

fn thread(pid: u32, tid: u32) -> Track {
    Track::Calls(Task { pid, tid })
}

fn object(address: u64) -> Fact {
    Fact::Argument(key!("object"), Value::Pointer(address))
}

impl Run {
    /// `name` is a category, a colon and a text.
    fn edge(&mut self, track: Track, name: &str, time: u64, turn: Turn, facts: &[Fact]) {
        let (category, text) = name.split_once(':').unwrap();
        let mut added =
            self.0.entry(track).or_default().push(Edge { time: Nanos(time), name: Name::new(category, text), turn });
        facts.iter().for_each(|&fact| _ = added.add(fact));
    }

    fn slice(&mut self, track: Track, name: &str, [begin, end]: [u64; 2], at_begin: &[Fact], at_end: &[Fact]) {
        self.edge(track, name, begin, Turn::Begin, at_begin);
        self.edge(track, name, end, Turn::End, at_end);
    }

    fn work(&mut self, track: Track, name: &str, times: [u64; 2]) {
        self.slice(track, &format!("host:{name}"), times, &[], &[]);
    }

    fn feed(&self, sink: &mut dyn Sink) {
        for (&track, batch) in &self.0 {
            sink.accept(Event::Slices { track, edges: &batch.edges, details: &batch.details });
        }
    }

    fn path(&self) -> Clipped {
        let mut dependencies = Dependencies::default();
        self.feed(&mut dependencies);
        let mut clipper = Clipper::new(dependencies.walk());
        self.feed(&mut clipper);
        clipper.finish(20, &mut |_: Event<'_>| {})
    }

    /// The self time of each function and kernel on the path.
    fn times(&self) -> Vec<(&'static str, u64)> {
        let shares = self.path().shares().into_iter().filter(|share| ["host", "device_hip"].contains(&share.category));
        shares.map(|share| (share.name, share.self_ns)).collect()
    }
}

/// In each round every thread works for a random time, and all meet. The slowest of each round is the path.
#[test]
fn barriers_and_collectives_lead_to_the_last_arrival() {
    let mut random = fastrand::Rng::with_seed(4);
    for is_mpi in [false, true].repeat(50) {
        let tracks: Vec<_> =
            (1..random.u32(3..7)).map(|id| if is_mpi { thread(id, id) } else { thread(1, id) }).collect();
        let (mut run, mut free_at) = (Run::default(), vec![1; tracks.len()]);
        let mut expected = Vec::new();
        for round in 0..random.u64(1..30) {
            let mut lengths: Vec<_> = (1..=tracks.len() as u64).map(|place| 100 * place).collect();
            random.shuffle(&mut lengths);
            let arrivals: Vec<_> = free_at.iter().zip(&lengths).map(|(start, length)| start + length).collect();
            let last = *arrivals.iter().max().unwrap();
            expected.push(tracks[arrivals.iter().position(|&arrival| arrival == last).unwrap()]);
            for ((&track, start), arrival) in tracks.iter().zip(&mut free_at).zip(arrivals) {
                run.work(track, "step", [*start, arrival]);
                // Some wake up only after others have come to the next one.
                *start = last + if random.bool() { 1 + random.u64(..3) * 20 } else { 150 + track.task().tid as u64 };
                let instance = [(key!("communicator"), 7), (key!("sequence"), round)];
                let collective = instance.map(|(key, value)| Fact::Argument(key, Value::Unsigned(value)));
                let (name, facts) = if is_mpi {
                    ("mpi:MPI_Allreduce", &collective[..])
                } else {
                    ("pthread:pthread_barrier_wait", &[object(8)][..])
                };
                run.slice(track, name, [arrival, *start], facts, &[]);
            }
        }
        run.work(tracks[0], "report", [free_at[0], free_at[0] + 1000]);
        expected.push(tracks[0]);
        expected.dedup();
        let path = run.path();
        assert!(path.path.steps.windows(2).all(|pair| pair[0].end == pair[1].begin));
        assert_eq!(path.length_ns(), free_at[0] + 999);
        assert_eq!(path.shares().iter().map(|share| share.self_ns).sum::<u64>(), path.length_ns());
        assert_eq!(path.path.steps.iter().map(|step| step.track).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_message_that_came_early_is_not_on_the_path_and_a_late_receive_is() {
    let (mut run, [a, b]) = (Run::default(), [1, 2].map(|pid| thread(pid, pid)));
    run.slice(a, "mpi:MPI_Send", [1, 2], &[Fact::FlowOut(1)], &[]);
    run.slice(a, "mpi:MPI_Ssend", [2, 503], &[Fact::FlowOut(2)], &[]);
    run.work(a, "after", [503, 900]);
    run.work(b, "first", [1, 300]);
    run.slice(b, "mpi:MPI_Recv", [300, 301], &[], &[Fact::FlowIn(1)]);
    run.work(b, "second", [301, 500]);
    run.slice(b, "mpi:MPI_Recv", [500, 502], &[], &[Fact::FlowIn(2)]);
    assert_eq!(run.times(), [("after", 397), ("first", 299), ("second", 199)]);
}

#[test]
fn a_send_that_does_not_block_waits_for_no_receive() {
    let (mut run, [a, b]) = (Run::default(), [1, 2].map(|pid| thread(pid, pid)));
    run.work(a, "before", [1, 300]);
    run.slice(a, "mpi:MPI_Isend", [300, 310], &[Fact::FlowOut(1)], &[]);
    run.work(a, "after", [310, 900]);
    run.work(b, "aside", [1, 305]);
    run.slice(b, "mpi:MPI_Recv", [305, 320], &[], &[Fact::FlowIn(1)]);
    assert_eq!(run.times(), [("after", 590), ("before", 299)]);
}

#[test]
fn a_helper_that_only_waited_to_be_ended_is_on_the_path_for_no_longer_than_its_join() {
    let (mut run, [main, helper]) = (Run::default(), [1, 2].map(|tid| thread(1, tid)));
    run.slice(main, "pthread:pthread_create", [1, 2], &[Fact::FlowOut(1)], &[]);
    run.work(main, "solve", [2, 900]);
    run.slice(main, "pthread:pthread_join", [900, 920], &[], &[Fact::FlowIn(2)]);
    run.slice(helper, "pthread:start_thread", [3, 910], &[Fact::FlowIn(1)], &[Fact::FlowOut(2)]);
    assert_eq!(run.times(), [("solve", 898)]);
}

/// As a thread does that waits for signals until the main one sends it one. A longer wait for it is another matter.
#[test]
fn so_is_one_that_slept_in_a_timed_function() {
    for (solved, expected) in [(9000, "solve"), (5000, "sleep")] {
        let (mut run, [main, helper]) = (Run::default(), [1, 2].map(|tid| thread(1, tid)));
        run.slice(main, "pthread:pthread_create", [1, 2], &[Fact::FlowOut(1)], &[]);
        run.work(main, "solve", [2, solved]);
        run.slice(main, "pthread:pthread_join", [solved, 9020], &[], &[Fact::FlowIn(2)]);
        run.edge(helper, "pthread:start_thread", 3, Turn::Begin, &[Fact::FlowIn(1)]);
        run.work(helper, "sleep", [4, 9009]);
        run.edge(helper, "pthread:start_thread", 9010, Turn::End, &[Fact::FlowOut(2)]);
        let mut dependencies = Dependencies::default();
        run.feed(&mut dependencies);
        dependencies.tracks[0].running_ns = solved;
        let mut clipper = Clipper::new(dependencies.walk());
        run.feed(&mut clipper);
        assert_eq!(clipper.finish(20, &mut |_: Event<'_>| {}).shares()[0].name, expected);
    }
}

#[test]
fn gpu_work_waits_for_its_launch_its_queue_or_another_queue() {
    const US: u64 = 1000;
    let (mut run, host) = (Run::default(), thread(1, 1));
    let [first, second] = ["a", "b"].map(|name| Track::Lane { pid: 1, name: Name::new(category::TEXT, name), row: 0 });
    run.work(host, "prepare", [0, 100 * US]);
    for flow in 1..5 {
        run.slice(host, "rocm_hip:hipLaunchKernel", [(99 + flow) * US, (100 + flow) * US], &[Fact::FlowOut(flow)], &[]);
    }
    run.work(host, "overlapped", [110 * US, 2900 * US]);
    run.slice(host, "rocm_hip:hipDeviceSynchronize", [2900 * US, 3010 * US], &[], &[]);
    for (lane, name, flow, times) in [
        (first, "one", 1, [105, 1005]),
        (second, "aside", 2, [106, 300]),
        (first, "two", 3, [1010, 2010]),
        (second, "three", 4, [2020, 3000]),
    ] {
        run.slice(lane, &format!("device_hip:{name}"), times.map(|time| time * US), &[Fact::FlowIn(flow)], &[]);
    }
    assert_eq!(run.times(), [("two", 1000 * US), ("three", 980 * US), ("one", 900 * US), ("prepare", 100 * US)]);
}
