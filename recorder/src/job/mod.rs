//! The ranks of a parallel job. Each has a recorder of its own, and they meet only in the output folder.

mod place;

pub use place::{Place, origin};
