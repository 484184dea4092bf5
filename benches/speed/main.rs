//! Our commands beside their peers and the floor, in one run. docs/performance.md has the method and the figures.
//!
//!     cargo bench --bench speed -- [full-node] [recorder-time] [long-job [ten-minutes]] [probes] [regions] [start] [openmp] [mpi] [hip] [python] [rewrite] [overhead] [scaling] [report] [merge] [job] [exports] [growth] [sampling [python3.11] [clang] [LAMMPS]]

mod exports;
mod full_node;
mod gpu;
mod measure;
mod merge;
mod mpi;
mod openmp;
mod probes;
mod programs;
mod python;
mod regions;
mod report;
mod sampling;
mod scaling;
mod traces;
mod wide_round;

type Part = fn(&measure::Bench);

fn main() {
    let parts: [(&str, Part); _] = [
        ("full-node", full_node::slowdowns),
        ("recorder-time", full_node::recorder_time),
        ("long-job", full_node::long_job),
        ("probes", probes::calls),
        ("regions", regions::regions_and_pauses),
        ("hip", gpu::hip_calls),
        ("start", probes::start),
        ("openmp", openmp::events),
        ("report", report::profiles),
        ("rewrite", programs::rewrite),
        ("overhead", programs::overhead),
        ("scaling", scaling::scaling),
        ("sampling", sampling::sampling),
        ("python", python::samples_and_calls),
        ("mpi", mpi::calls),
        ("merge", merge::merge),
        ("job", merge::lammps),
        ("exports", exports::exports),
        ("growth", exports::growth),
    ];
    for (_, part) in parts.iter().filter(|(name, _)| measure::is_chosen(name, &parts.map(|(name, _)| name))) {
        part(&measure::Bench::new());
    }
}
