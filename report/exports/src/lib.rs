//! Other tools' formats, each a sink on the event stream. `docs/exports.md` describes them.

mod ctf;
mod dispatches;
mod flame_graph;
mod folded;
mod json;
mod kernels_csv;
mod labels;
mod output;
mod perfetto;
pub mod profile_files;
mod server;
mod sqlite;
mod stacks;

pub use ctf::Ctf;
pub use flame_graph::FlameGraph;
pub use folded::Folded;
pub use json::Json;
pub use kernels_csv::KernelsCsv;
pub use perfetto::Perfetto;
pub use server::serve_once;
pub use sqlite::Sqlite;

/// A sink cannot fail, so an export keeps its first error for the end.
pub trait Export: omnitrace_events::Sink {
    /// Completes the output, and returns what the user should know about it.
    fn finish(self: Box<Self>) -> std::io::Result<Vec<String>>;
}
