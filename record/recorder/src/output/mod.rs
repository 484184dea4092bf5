//! The files of a run beside its trace, and the folder that they all go to.

pub mod coverage;
mod folder;
mod overview;

pub use folder::{LISTS, OutputFolder, cannot_write};
pub use overview::write_overview;
