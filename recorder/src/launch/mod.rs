//! Starts the program and stands in for it: signals go on to it, and we end as it ended.

mod program;
mod shelter;
mod signals;
mod supervisor;
mod witness;

pub use program::Program;
pub use signals::{Inbox, describe as describe_signal, end_like, end_now};
pub use supervisor::Supervisor;
