//! Merging the files of a large job, and what recording adds to a small one.

use crate::measure::{Bench, heading, row};
use crate::traces::{RANKS_PER_HOST, SLICES_PER_ROUND, job, prepare_ranks};
use std::time::Duration;

/// The ranks, how many of them share a host, and their rounds.
const JOBS: [(u32, u32, u64); 4] =
    [(32, 32, 8000), (32, 32, 32_000), (256, RANKS_PER_HOST, 1000), (1024, RANKS_PER_HOST, 1000)];

pub fn merge(bench: &Bench) {
    heading(&["Ranks", "Hosts", "Slices", "Files", "Time", "`cp` of the result", "Peak memory", "Unprepared"]);
    for (count, per_host, rounds) in JOBS {
        let folder = tempfile::tempdir().unwrap();
        job(folder.path(), count, per_host, rounds);
        let bytes: u64 = folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
        let line = format!("ulimit -n 64; omnitrace-report --merge {}", folder.path().display());
        let [unprepared] = bench.compare(3, [&line]);
        prepare_ranks(folder.path());
        let [runs, copies] = bench.compare(3, [&line, &format!("cp {}/merged.proto copy", folder.path().display())]);
        row(&[
            &count.to_string(),
            &(count / per_host).to_string(),
            &format!("{:.1} million", (u64::from(count) * rounds * SLICES_PER_ROUND) as f64 / 1e6),
            &format!("{:.0} MB", bytes as f64 / 1e6),
            &format!("{:.2} s", runs.seconds()),
            &format!("{:.2} s", copies.seconds()),
            &format!("{:.0} MB", runs.median(|timing| timing.peak_bytes) / 1e6),
            &format!("{:.2} s", unprepared.seconds()),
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
