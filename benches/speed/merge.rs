//! Merging the files of a large job, and what recording adds to a small one.

use crate::measure::{Bench, heading, row};
use omnitrace_events::{Batch, Edge, Event, Fact, Name, Nanos, Origin, Rank, Sink, Task, Track, Turn, category, key};
use omnitrace_perfetto::TraceWriter;
use std::path::Path;
use std::time::Duration;

const RANKS_PER_HOST: u32 = 8;
const ROUNDS: u64 = 1000;
const ROUND_NS: u64 = 1_000_000;
const CALLS_PER_ROUND: u64 = 8;

/// In each round a rank computes, and then trades messages with its like on the two hosts beside its own. Hosts have
/// the same pids, and clocks that are seconds apart and drift.
fn write_rank(folder: &Path, number: u32, count: u32) {
    let (host, mut random) = (number / RANKS_PER_HOST, fastrand::Rng::with_seed(number.into()));
    let mut of_host = fastrand::Rng::with_seed(host.into());
    let (ahead_ns, rate) = (of_host.u64(..10_000_000_000), 1.0 + (of_host.f64() - 0.5) * 100e-6);
    let mut writer =
        TraceWriter::new(std::fs::File::create(folder.join(format!("perfetto-trace-{number}.proto"))).unwrap())
            .unwrap();
    writer.accept(Event::Origin(Origin {
        host: format!("node{host}").leak(),
        clock: host.into(),
        wall_offset_ns: 0,
        rank: Some(Rank { job: 1, number, count: Some(count) }),
    }));
    let task = Task::main_thread(1000 + number % RANKS_PER_HOST);
    writer.accept(Event::Process { pid: task.pid, parent: 0, name: "app" });
    writer.accept(Event::Thread { task, number: 0, name: "app" });
    let functions: Vec<_> = (0..200).map(|index| Name::new(category::HOST, &format!("function_{index}"))).collect();
    let [send, receive] = ["MPI_Send", "MPI_Recv"].map(|name| Name::new("mpi", name));
    let peers = [RANKS_PER_HOST, count - RANKS_PER_HOST].map(|distance| (number + distance) % count);
    let mut batch = Batch::default();
    for round in 0..ROUNDS {
        let edge = |name, turn, within_ns: u64| Edge {
            time: Nanos(ahead_ns + ((round * ROUND_NS + within_ns) as f64 * rate) as u64),
            name,
            turn,
        };
        let flow =
            |from: u32, to: u32| fastrand::Rng::with_seed(round << 40 | u64::from(from) << 20 | u64::from(to)).u64(..);
        for start in (0..CALLS_PER_ROUND).map(|call| call * 100_000) {
            let name = functions[random.usize(..functions.len())];
            batch.push(edge(name, Turn::Begin, start + random.u64(..1000)));
            batch.push(edge(name, Turn::End, start + random.u64(1000..100_000)));
        }
        for (index, name) in [send, send, receive, receive].into_iter().enumerate() {
            let (peer, start) = (peers[index % 2], 900_000 + index as u64 * 4000);
            let mut begin = batch.push(edge(name, Turn::Begin, start + random.u64(..500)));
            begin.unsigned(key!("communicator"), u64::MAX / 3).integer(key!("peer"), peer).integer(key!("tag"), 0);
            begin.unsigned(key!("bytes"), random.u64(..100_000));
            if name == send {
                begin.add(Fact::FlowOut(flow(number, peer)));
            }
            let mut end = batch.push(edge(name, Turn::End, start + random.u64(500..4000)));
            if name == receive {
                end.add(Fact::FlowIn(flow(peer, number)));
            }
        }
        batch.send(Track::Calls(task), &mut writer);
    }
    [Event::ThreadEnd(task), Event::ProcessEnd(task.pid), Event::End]
        .into_iter()
        .for_each(|event| writer.accept(event));
    writer.finish().unwrap();
}

pub fn merge(bench: &Bench) {
    heading(&["Ranks", "slices", "files", "time", "CPU time for each slice", "peak memory"]);
    for count in [256, 512, 1024] {
        let folder = tempfile::tempdir().unwrap();
        (0..count).for_each(|number| write_rank(folder.path(), number, count));
        let bytes: u64 = folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
        let [runs] = bench.compare(3, [&format!("ulimit -n 64; omnitrace-report --merge {}", folder.path().display())]);
        let slices = (u64::from(count) * ROUNDS * (CALLS_PER_ROUND + 4)) as f64;
        row(&[
            &count.to_string(),
            &format!("{:.1} million", slices / 1e6),
            &format!("{:.0} MB", bytes as f64 / 1e6),
            &format!("{:.2} s", runs.seconds()),
            &format!("{:.0} ns", runs.median(|timing| timing.cpu_seconds) * 1e9 / slices),
            &format!("{:.0} MB", runs.median(|timing| timing.peak_bytes) / 1e6),
        ]);
    }
}

pub fn lammps(bench: &Bench) {
    const MELT: &str = "lmp -in $ROOT/tests/workloads/melt.lammps -log none -screen none -var rounds";
    const MPIRUN: &str =
        "mpirun.openmpi -n 2 --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader";
    heading(&["LAMMPS under `omnitrace-run`", "plain", "slower by, with the merge"]);
    for (name, launcher, rest) in
        [("2 ranks", MPIRUN, "100"), ("2 OpenMP threads", "env OMP_NUM_THREADS=2", "50 -var dumps 1")]
    {
        let lines = ["", "omnitrace-run --"].map(|tool| format!("{launcher} {tool} {MELT} {rest}"));
        let [plain, traced] = bench.compare_for(Duration::from_secs(62), [&lines[0], &lines[1]]);
        let [plain_energy, traced_energy] = [&plain, &traced]
            .map(|runs| runs.median(|timing| timing.stdout.replace("energy", "").trim().parse().unwrap()));
        assert_eq!(plain_energy, traced_energy);
        row(&[name, &format!("{:.2} s", plain.seconds()), &traced.percent_above(&plain, |timing| timing.seconds)]);
    }
}
