//! Real programs: how long rewriting them takes, and how much the defaults slow them.

use crate::measure::{Bench, heading, row};
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    /// A few seconds of work.
    pub command: &'static str,
    /// The system libraries that do the work.
    pub libraries: &'static str,
}

pub const PYTHON: Workload =
    Workload { name: "python3.11", command: "python3.11 $ROOT/tests/workloads/mixed.py 60", libraries: "" };
pub const SQLITE: Workload = Workload {
    name: "sqlite3",
    command: "sqlite3 -cmd '.parameter set @rounds 55' < $ROOT/tests/workloads/mixed.sql",
    libraries: "-MI libsqlite3",
};
pub const LUA: Workload =
    Workload { name: "lua5.4", command: "lua5.4 $ROOT/tests/workloads/mixed.lua 55", libraries: "" };
pub const CLANG: Workload = Workload {
    name: "clang",
    command: "clang++-14 -O2 -std=c++17 -DROUNDS=7 -c $ROOT/tests/workloads/templates.cpp -o templates.o",
    libraries: "-MI libLLVM libclang-cpp",
};
pub const LAMMPS: Workload = Workload {
    name: "LAMMPS",
    command: "lmp -in $ROOT/tests/workloads/melt.lammps -var rounds 45 -log none -screen none",
    libraries: "-MI liblammps",
};

pub fn rewrite(bench: &Bench) {
    heading(&["Rewriting with `-i 0`", "omnitrace", "`objdump -d`", "ratio", "peak memory", "functions with probes"]);
    let libraries = "/usr/lib/x86_64-linux-gnu";
    for (file, rounds) in [
        ("/usr/bin/python3.11", 7),
        (&format!("{libraries}/liblammps.so.0"), 3),
        ("/usr/lib/gcc/x86_64-linux-gnu/12/cc1plus", 1),
        (&format!("{libraries}/libLLVM-14.so.1"), 1),
    ] {
        let [peer, ours] = bench.compare(
            rounds,
            [&format!("objdump -d {file} > /dev/null"), &format!("omnitrace-instrument -i 0 -o out/copy -- {file}")],
        );
        let counts = bench.run(&format!(
            "omnitrace-instrument -i 0 --simulate -o -- {file}; cd out/instrumentation; grep -c 0x instrumented.txt; grep 0x available.txt | grep -vc 'a piece of some'"
        ));
        let peak = ours.median(|timing| timing.peak_bytes);
        row(&[
            file.rsplit('/').next().unwrap(),
            &format!("{:.2} s", ours.seconds()),
            &format!("{:.1} s", peer.seconds()),
            &format!("1/{:.1}", peer.seconds() / ours.seconds()),
            &format!("{:.0} MB, {:.1} x the file", peak / 1e6, peak / std::fs::metadata(file).unwrap().len() as f64),
            &format!("{:.2}%", 100.0 * counts.printed(0) / counts.printed(1)),
        ]);
    }
}

fn with_and_without_libraries(workload: Workload) -> impl Iterator<Item = Workload> {
    [Workload { libraries: "", ..workload }].into_iter().chain((!workload.libraries.is_empty()).then_some(workload))
}

pub fn overhead(bench: &Bench) {
    heading(&["`omnitrace-instrument --`, with the defaults", "plain", "slower by", "first run, which plans"]);
    for Workload { name, command, libraries } in
        [PYTHON, SQLITE, LUA, CLANG, LAMMPS].into_iter().flat_map(with_and_without_libraries)
    {
        let traced = format!("omnitrace-instrument {libraries} -- {command}");
        let first = bench.run(&traced).seconds;
        let [plain, ours] = bench.compare_for(Duration::from_secs(50), [command, &traced]);
        row(&[
            format!("{name} {libraries}").trim(),
            &format!("{:.2} s", plain.seconds()),
            &ours.percent_above(&plain, |timing| timing.seconds),
            &format!("{first:.2} s"),
        ]);
    }
}
