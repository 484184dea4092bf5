//! The time that tracing adds to each OpenMP event, on both runtimes.

use crate::measure::{Bench, Runs, heading, row};

/// In the program's order, each with the slices that it makes. LLVM's runtime has no barrier in a team of one.
const CONSTRUCTS: [(&str, [f64; 2]); 5] = [
    ("Parallel region", [3.0, 2.0]),
    ("Barrier", [1.0, 1.0]),
    ("Task", [2.0, 2.0]),
    ("Critical section", [2.0, 2.0]),
    ("Lock and unlock", [2.0, 2.0]),
];
const REPEATS: u32 = 300_000;

fn cpu_per_repeat(runs: &Runs) -> f64 {
    runs.median(|timing| timing.printed(1) / timing.printed(0))
}

pub fn events(bench: &Bench) {
    bench.run(
        "gcc -O2 -DFLOOR $ROOT/benches/programs/tiny_calls.c -o floor && \
         gcc -O2 -fopenmp $ROOT/benches/programs/omp_events.c -o libgomp && \
         clang-14 -O2 -fopenmp $ROOT/benches/programs/omp_events.c -o libomp",
    );
    let two_rdtsc = cpu_per_repeat(&bench.compare(3, ["./floor"])[0]);
    heading(&[&format!("CPU time added per slice; two rdtsc take {two_rdtsc:.1} ns"), "libgomp", "libomp"]);
    for (kind, (title, slices)) in CONSTRUCTS.iter().enumerate() {
        let [gcc, llvm] = [("libgomp", slices[0]), ("libomp", slices[1])].map(|(program, slices)| {
            let line = format!("./{program} {REPEATS} {kind}");
            let [plain, traced] = bench.compare(3, [&line, &format!("omnitrace-run -- {line}")]);
            let added = (cpu_per_repeat(&traced) - cpu_per_repeat(&plain)) / slices;
            format!("{added:.0} ns, {:.1} x", added / two_rdtsc)
        });
        row(&[title, &gcc, &llvm]);
    }
}
