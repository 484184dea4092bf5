//! One table of settings, from which the flags, the variables, the config files' keys and the reference all come.
//!
//! `command_line` and `config` turn what the user wrote into assignments, and `resolve` lets the strongest win.

mod assignment;
mod choices;
mod command_line;
mod config;
mod control;
mod foreign;
mod help;
mod idle;
mod keys;
mod profiles;
mod reference;
mod resolve;
mod respell;
mod sampling;
mod session_command;
mod shorthands;
mod sources;
mod table;
mod tool;
mod value;

pub use assignment::{Environment, PREFIXES};
pub use choices::*;
pub use command_line::{Invocation, parse};
pub use config::{PRESETS, config_pairs, config_text};
pub use control::{Period, PeriodClock};
pub use foreign::{CAUSAL, settings_without_effect};
pub use help::{HELP_TEMPLATE, command};
pub use keys::KEYS;
pub use reference::reference;
pub use sampling::{Numbers, Timer};
pub use session_command::session_command;
pub use sources::{Effective, Sources};
pub use table::Settings;
pub use tool::Tool;
pub use value::{Frequency, Output, Seconds};
