//! Runs whose path is known by construction.

use crate::{Clipped, Clipper, Dependencies};
use omnitrace_analysis::Windows;
use omnitrace_events::*;
use std::collections::BTreeMap;

#[derive(Default)]
struct Run(BTreeMap<Track, Batch>, Vec<Sample<'static>>);

const MS: u64 = 1_000_000;

fn thread(pid: u32, tid: u32) -> Track {
    Track::Calls(Task { pid, tid })
}

fn object(address: u64) -> Fact {
    Fact::Argument(key!("object"), Value::Pointer(address))
}

/// The roles that the decoders declare for the names in these tests.
fn role(category: &str, text: &str) -> Role {
    match (category, text) {
        ("device_hip", _) => Role::GpuKernel,
        (_, "hipDeviceSynchronize") => Role::GpuWait,
        (_, "MPI_Iprobe") => Role::ProbePoll,
        (_, "MPI_Probe" | "MPI_Mprobe") => Role::Probe,
        (_, "MPI_Test") => Role::TestPoll,
        (_, "MPI_Isend") => Role::MpiStart,
        ("mpi", _) => Role::Mpi,
        (_, "omp barrier" | "pthread_barrier_wait") => Role::Barrier,
        (_, "omp task") => Role::Task,
        (_, "pthread_cond_wait") => Role::Acquire,
        (_, "pthread_join") => Role::Join,
        (_, "start_thread") => Role::Life,
        _ => Role::of_function(text),
    }
}

impl Run {
    /// `name` is a category, a colon and a text.
    fn edge(&mut self, track: Track, name: &str, time: u64, turn: Turn, facts: &[Fact]) {
        let (category, text) = name.split_once(':').unwrap();
        let mut added = self.0.entry(track).or_default().push(Edge {
            time: Nanos(time),
            name: Name::with_role(category, text, role(category, text)),
            turn,
        });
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
        self.1.iter().for_each(|&sample| sink.accept(Event::Sample(sample)));
    }

    /// Samples find the thread running from one millisecond to the other.
    fn sample(&mut self, track: Track, [begin, end]: [u64; 2]) {
        let [function, module] = [category::SAMPLED, category::FILE].map(|category| Name::new(category, "own"));
        let stack = &*vec![Frame::new(FrameInfo { function, module, address: LinkAddress(0), source: None })].leak();
        let sample = |ms| Sample {
            task: track.task(),
            time: Nanos(ms * MS),
            weight_ns: MS,
            cpu: None,
            stack,
            is_inferred: false,
        };
        self.1.extend((begin + 1..=end).map(sample));
    }

    fn failed_poll(&mut self, track: Track, name: &str, time: u64) {
        self.slice(track, name, [time, time + 100], &[], &[Fact::Argument(key!("found"), Value::Integer(0))]);
    }

    /// What is recorded of its slices in these windows, which are in milliseconds.
    fn within(&self, spans: &[[u64; 2]]) -> Self {
        let (mut windows, mut kept) = (Windows::default(), Self::default());
        for &[begin, end] in spans {
            windows.open(Nanos(begin * MS));
            windows.close(Nanos(end * MS));
        }
        let mut keep = |event: Event<'_>| {
            if let Event::Slices { track, edges, details } = event {
                let batch = kept.0.entry(track).or_default();
                detailed(edges, details).for_each(|(edge, details)| _ = batch.push(edge).copy(details));
            }
        };
        self.feed(&mut |event: Event<'_>| windows.filter(event, &mut keep));
        kept
    }

    /// [`Self::times`], to the nearest millisecond.
    fn milliseconds(&self) -> Vec<(&'static str, u64)> {
        self.times().into_iter().map(|(name, ns)| (name, (ns + MS / 2) / MS)).filter(|&(_, ms)| ms > 0).collect()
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

/// One rank works for 400 ms and sends, which takes until it is received. The other's track is still empty.
fn run_with_late_send() -> (Run, Track) {
    let (mut run, sender) = (Run::default(), thread(1, 1));
    run.work(sender, "produce", [0, 400 * MS]);
    run.slice(sender, "mpi:MPI_Send", [400 * MS, 402 * MS], &[Fact::FlowOut(1)], &[]);
    (run, thread(2, 2))
}

fn failures(count: u64) -> Fact {
    Fact::Argument(key!("failed_polls_before"), Value::Unsigned(count))
}

#[test]
fn a_probe_waits_for_the_message_that_was_sent_during_it() {
    for probe in ["mpi:MPI_Probe", "mpi:MPI_Mprobe"] {
        let ((mut run, receiver), other) = (run_with_late_send(), thread(3, 3));
        run.work(other, "aside", [0, 450 * MS]);
        run.slice(other, "mpi:MPI_Send", [450 * MS, 451 * MS], &[Fact::FlowOut(2)], &[]);
        run.slice(receiver, probe, [0, 401 * MS], &[], &[]);
        run.work(receiver, "prepare", [401 * MS, 501 * MS]);
        run.slice(receiver, "mpi:MPI_Recv", [501 * MS, 502 * MS], &[], &[Fact::FlowIn(2)]);
        run.slice(receiver, "mpi:MPI_Recv", [502 * MS, 503 * MS], &[], &[Fact::FlowIn(1)]);
        assert_eq!(run.milliseconds(), [("produce", 400), ("prepare", 100)]);
    }
}

#[test]
fn polls_are_a_wait_unless_there_is_work_between_them() {
    // How many fail, the function between them, whether samples find the thread running, and whether that is a wait.
    let cases = [
        (1_000_000, None, true, true),
        (1_000_000, Some("is_ready"), true, true),
        (400, None, false, true),
        (40, Some("usleep"), false, true),
        (400, None, true, false),
        (40, Some("chunk"), false, false),
        (40, Some("count_sleepers"), false, false),
        (1, None, false, false),
    ];
    for (case @ (count, between, is_running, is_wait), is_probe) in
        cases.iter().flat_map(|&it| [(it, false), (it, true)])
    {
        let ((mut run, receiver), poll) =
            (run_with_late_send(), if is_probe { "mpi:MPI_Iprobe" } else { "mpi:MPI_Test" });
        for time in (0..count.min(40)).map(|shown| (1 + 10 * shown) * MS) {
            run.failed_poll(receiver, poll, time);
            between.into_iter().for_each(|name| run.work(receiver, name, [time + 200, time + 10 * MS - 200]));
        }
        run.sample(receiver, [1, if is_running { 401 } else { 2 }]);
        let facts = [failures(count), Fact::FlowIn(1)];
        run.slice(receiver, poll, [401 * MS, 401 * MS + 100], &[], &facts[..2 - usize::from(is_probe)]);
        if is_probe {
            run.slice(receiver, "mpi:MPI_Recv", [401 * MS + 200, 401 * MS + 300], &[], &facts[1..]);
        }
        // The path goes through the poller, whichever of the two ends last.
        for (last, end) in [(receiver, 500), (thread(1, 1), 600)] {
            run.work(last, "finish", [402 * MS, end * MS]);
            assert_eq!(run.milliseconds().contains(&("produce", 400)), is_wait, "{poll} {case:?} {end}");
        }
    }
}

#[test]
fn a_poll_that_finds_no_message_ends_the_series_only_if_work_follows() {
    for (arrival, expected) in [(401 * MS, "produce"), (900 * MS, "solve")] {
        let (mut run, receiver) = run_with_late_send();
        run.failed_poll(receiver, "mpi:MPI_Test", MS);
        let done = if expected == "solve" { 300 * MS } else { arrival - 200 };
        run.slice(receiver, "mpi:MPI_Test", [done, done + 100], &[], &[failures(1_000_000)]);
        run.work(receiver, "solve", [done + 100, arrival]);
        run.slice(receiver, "mpi:MPI_Test", [arrival, arrival + 2 * MS], &[], &[Fact::FlowIn(1)]);
        assert_eq!(run.times()[0].0, expected);
    }
}

#[test]
fn a_task_starts_when_the_one_that_it_depends_on_ends() {
    let (mut run, threads) = (Run::default(), [1, 2, 3].map(|tid| thread(1, tid)));
    (1..=4).for_each(|task| run.slice(threads[0], "ompt:omp create task", [task, task], &[Fact::FlowOut(task)], &[]));
    threads.iter().for_each(|&track| run.edge(track, "ompt:omp barrier", 5, Turn::Begin, &[object(8)]));
    let tasks = [(1, "a", [10, 310]), (2, "sibling", [10, 110]), (2, "b", [312, 522]), (0, "c", [524, 724])];
    for (flow, (runner, name, times)) in (1..).zip(tasks) {
        run.edge(threads[runner], "ompt:omp task", times[0], Turn::Begin, &[Fact::FlowIn(flow)]);
        run.work(threads[runner], name, times);
        run.edge(threads[runner], "ompt:omp task", times[1], Turn::End, &[]);
    }
    threads.iter().for_each(|&track| run.edge(track, "ompt:omp barrier", 730, Turn::End, &[]));
    assert_eq!(run.times(), [("a", 300), ("b", 210), ("c", 200)]);
}

#[test]
fn a_wait_that_a_window_cuts_leads_to_the_thread_that_works_and_pauses_take_no_time() {
    let (mut run, [main, worker, blocked, idle]) = (Run::default(), [1, 2, 3, 4].map(|tid| thread(1, tid)));
    run.work(main, "setup", [0, 100 * MS]);
    run.slice(main, "pthread:pthread_create", [100 * MS, 100 * MS + 1], &[Fact::FlowOut(1)], &[]);
    run.slice(main, "pthread:pthread_join", [100 * MS + 1, 900 * MS], &[], &[Fact::FlowIn(2)]);
    run.edge(worker, "pthread:start_thread", 100 * MS + 2, Turn::Begin, &[Fact::FlowIn(1)]);
    run.edge(worker, "host:late", 100 * MS + 2, Turn::Begin, &[]);
    run.edge(worker, "host:throttled", 200 * MS, Turn::Begin, &[]);
    run.edge(worker, "host:throttled", 200 * MS + 1, Turn::Unfinished, &[]);
    run.edge(worker, "host:late", 899 * MS, Turn::End, &[]);
    run.edge(worker, "pthread:start_thread", 899 * MS, Turn::End, &[Fact::FlowOut(2)]);
    run.work(blocked, "aside", [0, 300 * MS]);
    run.slice(blocked, "pthread:pthread_cond_wait", [300 * MS, 900 * MS], &[object(8)], &[]);
    run.slice(idle, "pthread:start_thread", [0, 900 * MS], &[], &[]);
    assert_eq!(run.within(&[[0, 500]]).milliseconds(), [("late", 400), ("setup", 100)]);
    assert_eq!(run.within(&[[400, 500]]).milliseconds(), [("late", 100)]);
    let paused = run.within(&[[0, 400], [700, 800]]);
    assert_eq!((paused.milliseconds(), paused.path().length_ns()), (vec![("late", 400), ("setup", 100)], 500 * MS));
}

#[test]
fn a_wait_in_mpi_that_a_window_cuts_leads_to_the_rank_that_works() {
    for call in ["mpi:MPI_Recv", "mpi:MPI_Probe", "mpi:MPI_Barrier", "mpi:MPI_Test"] {
        let (mut run, receiver) = run_with_late_send();
        run.edge(receiver, "host:main", 0, Turn::Begin, &[]);
        match call {
            "mpi:MPI_Test" => (0..40).for_each(|shown| run.failed_poll(receiver, call, (1 + 10 * shown) * MS)),
            _ => run.slice(receiver, call, [MS, 401 * MS], &[], &[]),
        }
        run.edge(receiver, "host:main", 402 * MS, Turn::End, &[]);
        assert_eq!(run.within(&[[0, 300]]).milliseconds(), [("produce", 300)], "{call}");
    }
}

#[test]
fn a_thread_that_is_last_at_a_second_barrier_keeps_the_waits_of_its_tasks() {
    let (mut run, [main, helper]) = (Run::default(), [1, 2].map(|tid| thread(1, tid)));
    for (track, name, [begin, end], leaves) in
        [(main, "late", [1, 600 * MS], 900 * MS + 20), (helper, "final", [600 * MS + 1, 900 * MS], 900 * MS + 30)]
    {
        run.edge(track, "ompt:omp barrier", 0, Turn::Begin, &[object(8)]);
        run.edge(track, "ompt:omp task", begin, Turn::Begin, &[]);
        run.work(track, name, [begin, end]);
        run.edge(track, "ompt:omp task", end, Turn::End, &[]);
        run.edge(track, "ompt:omp barrier", leaves, Turn::End, &[]);
        run.slice(track, "ompt:omp barrier", [leaves, 900 * MS + 50], &[object(8)], &[]);
    }
    run.work(main, "report", [900 * MS + 50, 1000 * MS]);
    run.sample(main, [900, 1000]);
    assert_eq!(run.milliseconds(), [("late", 600), ("final", 300), ("report", 100)]);
}
