//! The time that tracing adds to each OpenMP event, on both runtimes.

use crate::measure::{Bench, heading, row};
use crate::probes::{cpu_per_call, two_rdtsc};

/// In the program's order, each with the slices that it makes. LLVM's runtime has no barrier in a team of one.
const CONSTRUCTS: [(&str, [f64; 2]); 5] = [
    ("Parallel region", [3.0, 2.0]),
    ("Barrier", [1.0, 1.0]),
    ("Task", [2.0, 2.0]),
    ("Critical section", [2.0, 2.0]),
    ("Lock and unlock", [2.0, 2.0]),
];
const REPEATS: u32 = 300_000;

pub fn events(bench: &Bench) {
    bench.run(
        "gcc -O2 -fopenmp $ROOT/benches/programs/omp_events.c -o libgomp && \
         clang-14 -O2 -fopenmp $ROOT/benches/programs/omp_events.c -o libomp",
    );
    let two_rdtsc = two_rdtsc(bench);
    heading(&[&format!("CPU time added per slice; two rdtsc take {two_rdtsc:.1} ns"), "libgomp", "libomp"]);
    for (kind, (title, slices)) in CONSTRUCTS.iter().enumerate() {
        let [gcc, llvm] = [("libgomp", slices[0]), ("libomp", slices[1])].map(|(program, slices)| {
            let line = format!("./{program} {REPEATS} {kind}");
            let [plain, traced] = bench.compare(3, [&line, &format!("omnitrace-run -- {line}")]);
            let added = (cpu_per_call(&traced) - cpu_per_call(&plain)) / slices;
            format!("{added:.0} ns, {:.1} x", added / two_rdtsc)
        });
        row(&[title, &gcc, &llvm]);
    }
}
