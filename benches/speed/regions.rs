//! What a user region costs, and a probe while the recording is paused.

use crate::measure::{Bench, heading, row};
use crate::probes::{cpu_per_call, two_rdtsc};

pub fn regions_and_pauses(bench: &Bench) {
    let floor = two_rdtsc(bench);
    bench.run(
        "omnitrace-avail --install-user-api prefix && gcc -O2 $ROOT/benches/programs/regions.c -o regions \
         $(PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig pkg-config --cflags --libs omnitrace-user) && \
         gcc -O2 $ROOT/benches/programs/tiny_calls.c -o app && omnitrace-instrument -i 0 -o app.inst -- ./app",
    );
    heading(&["CPU time added", "", "ratio"]);
    let [plain, traced] = bench.compare(5, ["./regions 2000000", "omnitrace-run --exact -- ./regions 2000000"]);
    let added = cpu_per_call(&traced) - cpu_per_call(&plain);
    row(&["A user region", &format!("{added:.1} ns"), &format!("{:.2} x two rdtsc", added / floor)]);

    let lines = ["./app", "omnitrace-run --exact -- ./app.inst", "omnitrace-run -w 1000 -- ./app.inst 150000000"];
    let [plain, recording, paused] = bench.compare(5, lines).map(|runs| cpu_per_call(&runs));
    let [recording, paused] = [recording, paused].map(|per_call| (per_call - plain) / 2.0);
    row(&[
        "A probe during a pause",
        &format!("{paused:.1} ns"),
        &format!("1/{:.1} of a recording one", recording / paused),
    ]);
}
