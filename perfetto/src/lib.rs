//! Writes the event stream as a Perfetto trace, and reads it back. `docs/trace-format.md` describes the file.

mod blocks;
mod contents;
mod deflate;
mod event_fields;
mod file;
mod id_space;
mod incomplete;
mod lane_reader;
mod lane_writer;
mod ledger;
mod meanings;
mod messages;
mod old_formats;
mod origin;
mod packets;
mod reader;
mod sample_packets;
mod short_bytes;
mod slice_packets;
mod templates;
#[cfg(test)]
mod tests;
mod track_names;
mod tracks;
mod wire;
mod writer;

pub use contents::{Contents, CopyableTimeline, Index, append_survey};
pub use event_fields::ending;
pub use id_space::IdSpace;
pub use incomplete::IncompleteMark;
pub use origin::{format_version, read_origin};
pub use reader::{Ending, Scope, first_time, read, read_on_one_thread};
pub use track_names::track_name;
pub use writer::{Timeline, TraceWriter};

/// Goes up when a reader has to tell new files from old ones.
const FORMAT_VERSION: u32 = 4;
/// Earlier formats have no totals of MPI messages by peer.
pub const FIRST_FORMAT_WITH_TRAFFIC: u32 = 4;

/// Perfetto never ends slices nested deeper than 511, so a track continues on another after this many levels.
pub const LEVELS_PER_TRACK: usize = 500;
