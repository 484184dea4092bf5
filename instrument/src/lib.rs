//! From an ELF file to a plan of probes, for the rewriter and the live patcher alike.
//!
//! [`plan`] takes the file through `analysis` (its functions, and every way into them), `selection` (which get
//! probes), `sites` (where), `layout` (what must move to make room), `x86_64::emit` (the code) and `link` (the plan).

mod analysis;
mod candidate;
mod hooks;
mod inventory;
mod layout;
mod link;
mod list_files;
mod loops;
mod piece;
mod planner;
mod reason;
mod rewrite;
mod scope;
mod selection;
mod sites;
mod support;
mod tail_calls;
mod x86_64;

pub use hooks::calls_hooks;
pub use inventory::{Entry, Inventory, List, Naming};
pub use list_files::{ListFiles, ListFormat};
pub use planner::{Input, Planned, plan, plan_for_hooks, with_passing_threads};
use reason::Reason;
pub use rewrite::{
    checked_plan, embedded_plan, embedded_settings, verified_plan, write_rewritten, write_with_settings,
};
pub use scope::{Links, only_for_vendors};
pub use selection::{Coverage, Label, Patterns, Selection, SizeLimit};
pub use support::check as check_supported;
pub use x86_64::probe::renumber;
