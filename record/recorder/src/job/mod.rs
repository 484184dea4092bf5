//! The ranks of a parallel job. Each has a recorder of its own, and they meet only in the output folder.
//!
//! A recorder learns its `place` from the launcher's variables, and enters it in the job's `roster`. The last to leave
//! that sees to the `ending`. Where the launcher itself runs under us, the `handover` gets each rank its recorder.

mod ending;
mod handover;
mod launcher;
mod place;
mod roster;

pub use ending::{end_jobs, end_rank};
pub use handover::{Offer, offer, received_beacon, take_over};
pub use launcher::run_launcher;
pub use place::{Place, origin};
pub use roster::{Outcome, Seat};
