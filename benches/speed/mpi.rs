//! The time that tracing adds to an MPI call, beside two bare `rdtsc`.

use crate::measure::{Bench, Runs, heading, row};

/// In the order of the program's own list.
const WORKS: [&str; 5] = [
    "`MPI_Send`, `MPI_Recv`",
    "`MPI_Irecv`, `MPI_Isend`, `MPI_Waitall`",
    "`MPI_Allreduce`",
    "`MPI_Bcast`",
    "`MPI_Iprobe`",
];
const CALLS: u32 = 1_200_000;
const ALONE: &str = "OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self UCX_TLS=self";

pub fn calls(bench: &Bench) {
    let cpu_per_call = |runs: &Runs| runs.median(|timing| timing.printed(1) / timing.printed(0));
    bench.run("gcc -O2 -DFLOOR $ROOT/benches/programs/tiny_calls.c -o floor");
    let two_rdtsc = cpu_per_call(&bench.compare(5, ["./floor"])[0]);
    println!("\nTwo rdtsc take {two_rdtsc:.1} ns.");
    for mpi in ["openmpi", "mpich"] {
        bench.run(&format!("mpicc.{mpi} -O2 $ROOT/benches/programs/mpi_calls.c -o app"));
        heading(&[mpi, "Plain call", "CPU time added", "In two rdtsc", "Whole run, added", "Trace size per call"]);
        for (work, name) in WORKS.iter().enumerate() {
            let [plain, ours] = ["", "omnitrace-run -- "].map(|tool| format!("{ALONE} {tool}./app {CALLS} {work}"));
            let [plain, ours] = bench.compare(3, [&plain, &ours]);
            let added = cpu_per_call(&ours) - cpu_per_call(&plain);
            row(&[
                name,
                &format!("{:.0} ns", cpu_per_call(&plain)),
                &format!("{added:.0} ns"),
                &format!("{:.1}", added / two_rdtsc),
                &format!("{:.0} ns", (ours.seconds() - plain.seconds()) * 1e9 / f64::from(CALLS)),
                &format!("{:.1} B", ours.median(|timing| timing.output_bytes) / f64::from(CALLS)),
            ]);
        }
    }
}
