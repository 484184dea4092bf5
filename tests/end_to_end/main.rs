//! The tools as users run them. What a trace holds is asked of Perfetto's own trace processor.

mod attaching;
mod bad_input;
mod damaged_files;
mod differential;
mod hard_cases;
mod real_programs;
mod recording;
mod rewriting;
mod selection;
mod signals;
mod support;
mod volume;
