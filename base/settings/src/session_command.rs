//! The command line of `omnitrace-session`, which has no settings.

use clap::{Arg, Command};

pub fn session_command() -> Command {
    Command::new("omnitrace-session")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Starts, stops or ends the recordings that were launched on this host with --session NAME.")
        .after_help("Example:\n  omnitrace-run --session solver -- ./app &\n  omnitrace-session solver start")
        .arg_required_else_help(true)
        .arg(Arg::new("name").value_name("NAME").required(true).help("The session's name"))
        .arg(
            Arg::new("order")
                .value_name("ORDER")
                .required(true)
                .value_parser(["start", "stop", "exit"])
                .help("`exit` completes the files and lets the program run on"),
        )
}
