//! Profiles of 5 million calls, beside `uftrace report`.

use crate::measure::{Bench, heading, row};

const CALLS: u32 = 5_000_000;

pub fn profiles(bench: &Bench) {
    for program in ["tiny_calls", "varied_calls"] {
        bench.run(&format!(
            "gcc -O2 $ROOT/benches/programs/{program}.c -o app && omnitrace-instrument -i 0 -o app.inst -- ./app && \
             omnitrace-run --exact -o {program} -- ./app.inst {CALLS} && uftrace record -d peer -P . --no-libcall ./app {CALLS}"
        ));
        let [peer] = bench.compare(3, ["uftrace report -d peer"]);
        heading(&[program, "Time", "Of uftrace's", "Peak memory"]);
        let print = |line: &str, seconds: f64, bytes: f64| {
            let share = format!("{:.3}", seconds / peer.seconds());
            row(&[&format!("`{line}`"), &format!("{seconds:.3} s"), &share, &format!("{:.0} MB", bytes / 1e6)]);
        };
        print("uftrace report", peer.seconds(), peer.median(|timing| timing.peak_bytes));
        for view in ["--stats", "--tree", "--from 0"] {
            let [ours] = bench.compare(5, [&format!("omnitrace-report {view} {program}")]);
            print(view, ours.seconds(), ours.median(|timing| timing.peak_bytes));
        }
    }
}
