//! The tools as users run them. What a trace holds is asked of Perfetto's own trace processor.

mod amd_gpu_libraries;
mod annotations;
mod attaching;
mod avail;
mod bad_input;
mod control;
mod cramped;
mod damaged_files;
mod differential;
mod gpu_metrics;
mod hard_cases;
mod metrics;
mod mpi;
mod real_programs;
mod recording;
mod released;
mod rewriting;
mod sampling;
mod selection;
mod settings;
mod signals;
mod simulated_gpu;
mod support;
mod threads;
mod volume;
