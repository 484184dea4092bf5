//! The flags of `omnitrace-avail`, which choose what to show and are no settings.

use clap::{Arg, ArgAction, Command, value_parser};
use std::path::PathBuf;

pub const NAME: &str = "omnitrace-avail";

const EXAMPLES: &str = "Examples:
  omnitrace-avail --check
  omnitrace-avail -S -bd -r SAMPLING
  omnitrace-avail -H -A
  omnitrace-avail -G ~/.omnitrace.cfg --all";

fn flag(long: &'static str, short: impl Into<Option<char>>, help: &'static str) -> Arg {
    Arg::new(long).long(long).short(short.into()).help(help)
}

fn switch(long: &'static str, short: impl Into<Option<char>>, help: &'static str) -> Arg {
    flag(long, short, help).action(ArgAction::SetTrue)
}

fn list(long: &'static str, short: impl Into<Option<char>>, shape: &'static str, help: &'static str) -> Arg {
    flag(long, short, help).value_name(shape).num_args(1..).action(ArgAction::Append)
}

fn path(long: &'static str, short: impl Into<Option<char>>, shape: &'static str, help: &'static str) -> Arg {
    flag(long, short, help).value_name(shape).value_parser(value_parser!(PathBuf))
}

fn width(long: &'static str, short: char, help: &'static str) -> Arg {
    flag(long, short, help).value_name("N").value_parser(value_parser!(usize))
}

pub fn command() -> Command {
    Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .about(
            "Lists the settings, components and counters, writes a config file, and says what works on this machine.",
        )
        .max_term_width(110)
        .help_template(omnitrace_settings::HELP_TEMPLATE)
        .before_help(EXAMPLES)
        .args_override_self(true)
        .arg(Arg::new("words").value_name("REGEX").num_args(0..).help("The same as --filter"))
        .args([
            switch("check", None, "Say what works on this machine, with the fix for what does not"),
            switch("settings", 'S', "List the settings, with their present values").alias("print-settings"),
            switch("components", 'C', "List what can be measured in each timed call").alias("print-components"),
            switch("hw-counters", 'H', "List the CPU's counters").alias("print-hw-counters"),
            switch("all", 'a', "All of those, with every column; with -G, describe each setting"),
            path("generate-config", 'G', "FILE", "Write the present settings as a config file")
                .num_args(0..=1)
                .default_missing_value("omnitrace-config"),
        ])
        .next_help_heading("Other lists")
        .args([
            switch("advanced", None, "Also list Omnitrace's settings that have no effect here"),
            switch("list-presets", None, "List the presets"),
            switch("list-categories", None, "List the settings' categories"),
            switch("list-keys", None, "List the keys for output paths"),
            switch("expand-keys", None, "Show what the keys stand for here"),
            flag("tag", 't', "The program's name for that").value_name("NAME").default_value("app"),
            list("preset", None, "NAME", "Start from these presets"),
        ])
        .next_help_heading("Rows")
        .args([
            switch("available", 'A', "Only what works on this machine"),
            list("filter", 'r', "REGEX", "Only rows that match; with ~ in front, that do not"),
            list("category-filter", 'R', "REGEX", "The same for their categories"),
            list("categories", 'c', "NAME", "Show the categories; with names, only the rows in those").num_args(0..),
            switch("ignore-case", 'i', "Match in any letter case"),
            switch("highlight", 'p', "Show the matches in bold").alias("hl"),
            switch("alphabetical", None, "Sort by name"),
        ])
        .next_help_heading("Columns")
        .args([
            switch("brief", 'b', "Only names, and the columns that are asked for"),
            switch("description", 'd', "Show descriptions"),
            switch("string", 's', "Show the other names of counters, and the flag for each"),
            switch("value", 'v', "Show the settings' values and the components' units"),
            switch("filename", 'f', "Show where each setting's value came from"),
            width("column-width", 'w', "Cut cells off at this width"),
            width("max-total-width", 'W', "Cut the widest cells off so that rows fit this width"),
        ])
        .next_help_heading("Output")
        .args([
            list("config-format", 'F', "FORMAT", "The formats for -G, if its file's name does not say")
                .value_parser(["txt", "json", "xml"])
                .ignore_case(true),
            switch("force", None, "Let -G replace a file"),
            path("output", 'O', "FILE", "Write the tables to this file"),
            switch("markdown", 'M', "Tables in Markdown"),
            switch("csv", None, "Tables as CSV").conflicts_with("markdown"),
            flag("csv-separator", None, "Its separator, if not a comma").value_name("CHARACTER").requires("csv"),
            switch("monochrome", None, "No bold").conflicts_with("highlight"),
            flag("completions", None, "Print every command's completions for this shell")
                .value_name("SHELL")
                .value_parser(value_parser!(clap_complete::Shell)),
            path(
                "install-user-api",
                None,
                "PREFIX",
                "Write the headers, library, CMake and pkg-config files for naming regions",
            ),
            path("write-manuals", None, "DIR", "Write man pages and completions under DIR, such as ~/.local/share"),
        ])
}
