//! The time that tracing adds to an MPI call, beside two bare `rdtsc`.

use crate::measure::{Bench, heading, row};
use crate::probes::{cpu_per_call, two_rdtsc};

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
    let two_rdtsc = two_rdtsc(bench);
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
