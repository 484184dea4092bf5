//! One table of settings, from which the flags, the environment variables and the reference all come.
//!
//! A flag beats a variable, which beats the default.

mod command_line;
mod reference;
mod sampling;
mod table;
mod tool;
mod value;

pub use command_line::{Invocation, parse};
pub use reference::reference;
pub use sampling::{Numbers, Timer};
pub use table::Settings;
pub use tool::Tool;
pub use value::{
    Clock, Component, Coverage, Format, Frequency, LabelPart, Linkage, Listing, Mode, Output, ReportFormat, Seconds,
    TimerKind, Visibility,
};
