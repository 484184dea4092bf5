//! Gives each process the plans for the files that it loads.
//!
//! The `service` answers the runtime. For each file, the `source` finds a plan in it, in the `disk_cache`, or by
//! planning; the `registry` gives that plan its ids.

mod disk_cache;
mod lists;
mod planning;
mod registry;
mod service;
mod source;
mod untraceable;

pub use lists::{Lister, list_files};
pub use planning::plan_file;
pub use registry::Registry;
pub use service::Service;
pub use source::PlanSource;
pub use untraceable::notes_on_untraceable_apis;
