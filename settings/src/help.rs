//! Each tool's flags as clap knows them. `--help`, the completions and the man pages come from here.

use crate::Tool;
use crate::table::{Entry, Flag, TABLE, VARIABLE_PREFIX};
use crate::value::Arity;
use clap::{Arg, ArgAction, Command, ValueHint, value_parser};
use std::ffi::OsString;

pub const OPERANDS: &str = "operands";

pub const HELP_TEMPLATE: &str = "{about}\n\n{usage-heading} {usage}\n\n{before-help}{all-args}{after-help}";
const MORE: &str = "Every variable also has a flag: --sampling-delay 2 stands for OMNITRACE_SAMPLING_DELAY=2.\n\
    `omnitrace-avail` lists the settings, and says what works on this machine.";

fn option(entry: &Entry, flag: &Flag) -> Arg {
    let mut help = entry.help.to_owned();
    help.extend((flag.short.len() > 1).then(|| format!(" [short: -{}]", flag.short)));
    help.extend((!entry.default.is_empty()).then(|| format!(" [default: {}]", entry.default)));
    help.extend(entry.variable().map(|variable| format!(" [env: {VARIABLE_PREFIX}{variable}]")));
    let option = Arg::new(entry.name).long(flag.long).short(flag.short.parse::<char>().ok()).help(help);
    let option = option.value_name(entry.shape).value_parser(value_parser!(OsString)).action(ArgAction::Append);
    match entry.arity {
        Arity::Switch => option.num_args(0..=1).require_equals(true).default_missing_value(""),
        Arity::Optional | Arity::Many | Arity::Fitting(_) => option.num_args(0..=1).default_missing_value(""),
        Arity::One => option,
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
        .after_help(if tool.runs_program() { MORE } else { "" })
        .arg_required_else_help(true)
        .arg(operands.value_hint(ValueHint::AnyPath))
        .args(common.map(|(entry, flag)| option(entry, flag)))
        .args(others.map(|(entry, flag)| option(entry, flag).help_heading(entry.section)))
}

#[test]
fn no_tool_has_clashing_flags() {
    Tool::ALL.into_iter().for_each(|tool| command(tool).debug_assert());
}
