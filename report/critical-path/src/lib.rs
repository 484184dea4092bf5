//! The chain of work that set a run's length.
//!
//! It takes two readings of the events. In the first, [`Dependencies`] notes each wait and each moment that can end one,
//! going by the slices' `roles`. The `walk` goes back from the end of the run, and changes track wherever a wait was
//! ended by another. In the second, a [`Clipper`] takes the slices that lie on that [`Path`].

mod clipping;
mod cuts;
mod dependencies;
mod packed_edges;
mod polls;
mod releases;
mod text;
mod walk;

pub use clipping::{Clipped, Clipper};
pub use dependencies::Dependencies;
pub use text::Share;
pub use walk::{Path, Step};

#[cfg(test)]
mod tests;
