//! The log between capture and decode. It has all that is needed to decode a run once its processes are gone.
//!
//! A log is a series of [`Round`]s of [`Record`]s. Nearly all of its bytes are threads' calls (`block`) and copies of
//! their stacks (`stack_image`). Decode gets the rounds in memory. The `files` are for a recorder that is killed.

mod block;
mod files;
mod records;
mod scheduling;
mod stack_image;
mod workers;

pub use block::{Item, Packer, Probe, Unpacker};
pub use files::{Checkpoint, LogReader, LogWriter, OpenFrame, ThreadCheckpoint};
pub use records::*;
pub use scheduling::ask_for_short_slice;
pub use stack_image::{StackCopy, StackImage};
pub use workers::{Job, Workers};
