//! Each tool's flags as clap knows them. `--help`, the completions and the man pages come from here.

use crate::Tool;
use crate::table::{Entry, Flag, TABLE, VARIABLE_PREFIX};
use crate::value::Arity;
use clap::{Arg, ArgAction, Command, ValueHint, value_parser};
use std::ffi::OsString;

pub const OPERANDS: &str = "operands";

pub const HELP_TEMPLATE: &str = "{about}\n\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}";
const BRIEF_END: &str = "These are the usual flags; --help lists them all.";
/// A longer list of choices goes into the description.
const LONGEST_SHAPE: usize = 24;
const MORE: &str = "Every variable also has a flag: --sampling-delay 2 stands for OMNITRACE_SAMPLING_DELAY=2.\n\
    `omnitrace-avail` lists the settings, and says what works on this machine.";

fn option(entry: &Entry, flag: &Flag) -> Arg {
    let mut help = entry.help.to_owned();
    help.extend((flag.short.len() > 1).then(|| format!(" [short: -{}]", flag.short)));
    let is_long = entry.shape.contains('|') && entry.shape.len() > LONGEST_SHAPE;
    help.extend(is_long.then(|| format!(" [choices: {}]", entry.shape.replace('|', ", "))));
    help.extend((!["", "off"].contains(&entry.default)).then(|| format!(" [default: {}]", entry.default)));
    help.extend(entry.variable().map(|variable| format!(" [env: {VARIABLE_PREFIX}{variable}]")));
    let option = Arg::new(entry.name).long(flag.long).short(flag.short.parse::<char>().ok()).help(help);
    let shape = if is_long { "CHOICE" } else { entry.shape };
    let option = option.value_name(shape).value_parser(value_parser!(OsString)).action(ArgAction::Append);
    match entry.arity {
        Arity::Switch => option.num_args(0..=1).require_equals(true).default_missing_value(""),
        Arity::Optional | Arity::Many | Arity::Fitting(_) => option.num_args(0..=1).default_missing_value(""),
        Arity::One => option,
    }
}

/// The few settings that `omnitrace-report` shares with the others do another job there.
fn heading(tool: Tool, entry: &Entry) -> &'static str {
    match (tool, entry.section) {
        (Tool::Report, "Recording" | "Jobs") => "Merging a job",
        (Tool::Report, "Profile files") => "Profiles in reports",
        (_, section) => section,
    }
}

pub fn command(tool: Tool) -> Command {
    let rows = || TABLE.iter().filter_map(|entry| Some((entry, entry.flag(tool)?)));
    let (operand, help) = tool.operand();
    let operands = Arg::new(OPERANDS).value_name(operand).help(help).value_parser(value_parser!(OsString));
    let stand_ins: Vec<_> =
        rows().map(|(entry, _)| entry.name).filter(|name| ["pid", "command"].contains(name)).collect();
    let operands = match stand_ins.is_empty() {
        true => operands.required(true),
        false => operands.required_unless_present_any(stand_ins),
    };
    let operands = if tool.runs_program() { operands.num_args(1..) } else { operands };
    let common = tool.common_flags().iter().filter_map(|long| rows().find(|(_, flag)| flag.long == *long));
    let others = rows().filter(|(_, flag)| !tool.common_flags().contains(&flag.long));
    let usage = if tool.runs_program() { "[--] PROGRAM [ARGUMENTS]..." } else { operand };
    Command::new(tool.name())
        .version(env!("CARGO_PKG_VERSION"))
        .about(tool.about())
        .max_term_width(110)
        .override_usage(format!("{} [OPTIONS] {usage}", tool.name()))
        .help_template(HELP_TEMPLATE)
        .before_help(format!("Examples:\n{}", tool.examples()))
        .after_help(BRIEF_END)
        .after_long_help(if tool.runs_program() { MORE } else { "" })
        .arg_required_else_help(true)
        .arg(operands.value_hint(ValueHint::AnyPath))
        .args(common.map(|(entry, flag)| option(entry, flag)))
        .args(others.map(|(entry, flag)| option(entry, flag).help_heading(heading(tool, entry)).hide_short_help(true)))
}

#[test]
fn the_short_help_is_short_and_the_long_one_has_every_flag_within_the_width() {
    for tool in Tool::ALL {
        let [short, long] = [command(tool).render_help(), command(tool).render_long_help()].map(|it| it.to_string());
        assert!(short.lines().count() < 50, "{short}");
        assert!(tool.common_flags().iter().all(|flag| short.contains(&format!("--{flag}"))), "{short}");
        assert!(TABLE.iter().filter_map(|entry| entry.flag(tool)).all(|flag| long.contains(flag.long)), "{long}");
        assert!(long.lines().all(|line| line.len() <= 110), "{long}");
    }
}

#[test]
fn no_tool_has_clashing_flags() {
    Tool::ALL.into_iter().for_each(|tool| command(tool).debug_assert());
}
