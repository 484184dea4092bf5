//! Stored totals, put together again: by name or as a call tree, and for the whole run or for its parts.

mod flat;
mod grouped;
mod tree;
mod unseen_time;

pub use flat::{FlatProfile, GpuUse, Row};
pub use grouped::{Grouped, Grouping, Part, Place};
pub use tree::{CallTree, Figures, TreeRow};
