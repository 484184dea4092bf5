//! Joins the traces of a job's ranks into one stream, on one clock.
//!
//! A `survey` of every file counts its slices and gathers `evidence` of what came before what, from which the `clocks`
//! are aligned. A report then gets the files one after the other by `joining`. For `writing` the merged trace, several
//! threads each make the `part` of a rank, by copying if they can. Memory and descriptors do not grow with the job.

mod clocks;
mod evidence;
mod excerpt;
mod finding;
mod held_events;
mod ids;
mod joining;
mod notes;
mod part;
mod rank_filter;
mod run;
mod spool;
mod survey;
#[cfg(test)]
mod tests;
mod turns;
mod writing;

pub use finding::find_run;
pub use notes::describe_ranks;
pub use run::{CRITICAL_PATH, Job, MERGED, OVERVIEW, RankFile, Run};
pub use survey::prepare_rank;
pub use writing::Merged;
