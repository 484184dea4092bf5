//! Joins the traces of a job's ranks into one stream, on one clock.
//!
//! A `survey` of every file counts its slices and gathers `evidence` of what came before what, from which the `clocks`
//! are aligned. Then `joining` reads the files one after the other, so memory and descriptors do not grow with the job.

mod clocks;
mod evidence;
mod finding;
mod ids;
mod joining;
mod notes;
mod run;
mod survey;
mod writing;

pub use finding::find_run;
pub use notes::describe_ranks;
pub use run::{CRITICAL_PATH, Job, MERGED, OVERVIEW, RankFile, Run};
pub use writing::Merged;
