//! How hooks get between a program and its libraries.
//!
//! Exporting `MPI_Init` would make every weak-symbol check find MPI, and could not reach an `RTLD_LOCAL` library. So
//! nothing happens until the real library is mapped. Its `symbols` are then changed to name ours (`interposing`), or
//! it is handed a callback once it can be called (`starting`).

mod interposing;
mod protection;
mod starting;
mod symbols;

pub use interposing::{Around, Call, hide, interpose, redirect_bound_references};
pub use protection::{Segment, write_code};
pub use starting::when_relocated;
pub use symbols::{Import, find, refers_to, rename};

pub(crate) use interposing::{CAPACITY, enter};
