//! From a command line and the environment to [`Settings`].

use crate::table::{Entry, TABLE, VARIABLE_PREFIX};
use crate::value::{Arity, Value};
use crate::{Settings, Tool};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Command, value_parser};
use std::ffi::{OsStr, OsString};

const OPERANDS: &str = "operands";

pub struct Invocation {
    pub settings: Settings,
    /// The program and its arguments, or what else the tool works on. Empty only with a pid.
    pub operands: Vec<OsString>,
}

fn command(tool: Tool) -> Command {
    let (operand, help) = tool.operand();
    let operands = Arg::new(OPERANDS).value_name(operand).help(help).value_parser(value_parser!(OsString));
    let can_attach = TABLE.iter().any(|entry| entry.name == "pid" && entry.flag(tool).is_some());
    let operands = if can_attach { operands.required_unless_present("pid") } else { operands.required(true) };
    let options = TABLE.iter().filter_map(|entry| {
        let flag = entry.flag(tool)?;
        let mut help = entry.help.to_owned();
        help.extend((flag.short.len() > 1).then(|| format!(" [short: -{}]", flag.short)));
        help.extend((!entry.default.is_empty()).then(|| format!(" [default: {}]", entry.default)));
        help.extend(
            entry
                .variables
                .iter()
                .min_by_key(|name| name.len())
                .map(|variable| format!(" [env: {VARIABLE_PREFIX}{variable}]")),
        );
        let option = Arg::new(entry.name)
            .long(flag.long)
            .short(flag.short.parse::<char>().ok())
            .help(help)
            .help_heading(entry.section);
        let option = option.value_name(entry.shape).value_parser(value_parser!(OsString)).action(ArgAction::Append);
        Some(match entry.arity {
            Arity::Switch => option.num_args(0..=1).require_equals(true).default_missing_value(""),
            Arity::Optional | Arity::Many | Arity::Fitting(_) => option.num_args(0..=1).default_missing_value(""),
            Arity::One => option,
        })
    });
    let command = Command::new(tool.name()).version(env!("CARGO_PKG_VERSION")).about(tool.about()).max_term_width(110);
    let usage = format!(
        "{} [OPTIONS] {}",
        tool.name(),
        if tool == Tool::Report { "DIR" } else { "[--] PROGRAM [ARGUMENTS]..." }
    );
    let command = command
        .override_usage(usage)
        .after_help(format!("Examples:\n{}", tool.examples()))
        .arg_required_else_help(true);
    command.arg(if tool == Tool::Report { operands } else { operands.num_args(1..) }).args(options)
}

fn find_flag(tool: Tool, word: &OsStr) -> Option<(&'static Entry, &'static str)> {
    let name = word.to_str()?.strip_prefix('-').filter(|name| !name.is_empty())?;
    TABLE.iter().find_map(|entry| {
        entry
            .flag(tool)
            .filter(|flag| flag.short == name || Some(flag.long) == name.strip_prefix('-'))
            .map(|flag| (entry, flag.long))
    })
}

/// Respells Omnitrace's forms as clap reads them: `-MI a b` as `--module-include=a --module-include=b`, `--use-pid off`
/// as `--use-pid=off`. The first word that belongs to no flag starts the program, whose own flags are not ours.
fn respell(tool: Tool, words: &[OsString]) -> Vec<OsString> {
    let is_flag =
        |word: &OsString| word.as_encoded_bytes().starts_with(b"-") && word.to_string_lossy().parse::<f64>().is_err();
    // Without a `--`, a list could not tell its end from the program.
    let longest_list = if words.iter().any(|word| word == "--") { usize::MAX } else { 1 };
    let mut respelt = vec![OsString::from(tool.name())];
    let mut rest = words;
    while let Some((word, after)) =
        rest.split_first().filter(|(word, _)| *word != "--" && (is_flag(word) || tool == Tool::Report))
    {
        rest = after;
        let Some((entry, long)) = find_flag(tool, word) else {
            respelt.push(word.clone());
            continue;
        };
        let most = match entry.arity {
            // `-o ./app` and `--exact true` name a program if nothing else does.
            Arity::Switch => rest.first().filter(|next| rest.len() > 1 && bool::parse(next).is_ok()).map_or(0, |_| 1),
            Arity::Optional => usize::from(rest.len() > 1),
            Arity::One => 1,
            Arity::Many => longest_list,
            Arity::Fitting(fits) => rest.iter().take_while(|next| fits(next)).count(),
        };
        let values;
        (values, rest) = rest.split_at(rest.iter().take(most).take_while(|next| !is_flag(next)).count());
        let with_value =
            |value: &OsStr| [OsStr::new("--"), long.as_ref(), "=".as_ref(), value].into_iter().collect::<OsString>();
        respelt.extend(values.iter().map(|value| with_value(value)));
        respelt.extend(values.is_empty().then(|| {
            if matches!(entry.arity, Arity::One) { format!("--{long}").into() } else { with_value("".as_ref()) }
        }));
    }
    respelt.extend(rest.first().is_some_and(|word| word != "--").then(|| "--".into()));
    respelt.extend_from_slice(rest);
    respelt
}

/// `words` does not include the tool's own name. The error also stands for `--help` and `--version`.
pub fn parse(
    tool: Tool,
    words: &[OsString],
    environment: impl Fn(&str) -> Option<OsString>,
) -> Result<Invocation, clap::Error> {
    let mut command = command(tool);
    let matches = command.try_get_matches_from_mut(respell(tool, words))?;
    let given = |id: &str| matches.get_many::<OsString>(id).map(|words| words.cloned().collect::<Vec<_>>());
    let mut settings = Settings::default();
    for (entry, flag) in TABLE.iter().filter_map(|entry| Some((entry, entry.flag(tool)?))) {
        let from_variable = |name: &&str| {
            let name = format!("{VARIABLE_PREFIX}{name}");
            // Omnitrace writes -1 for "as the more general setting says".
            environment(&name).filter(|text| !text.is_empty() && text != "-1").map(|text| (name, (entry.split)(text)))
        };
        let from_flag = given(entry.name).map(|words| (format!("--{}", flag.long), words));
        let Some((source, words)) = from_flag.or_else(|| entry.variables.iter().find_map(from_variable)) else {
            continue;
        };
        (entry.set)(&mut settings, &words).map_err(|expected| {
            let words = words.join(" ".as_ref());
            command.error(ErrorKind::InvalidValue, format!("{source} is {words:?}, but it must be {expected}"))
        })?;
    }
    Ok(Invocation { settings, operands: given(OPERANDS).unwrap_or_default() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Coverage, Frequency, Output};

    fn parse_line(tool: Tool, line: &str, variables: &[(&str, &str)]) -> Result<Invocation, String> {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let environment =
            |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into());
        parse(tool, &words, environment).map_err(|error| error.to_string())
    }

    #[test]
    fn no_tool_has_clashing_flags() {
        Tool::ALL.into_iter().for_each(|tool| command(tool).debug_assert());
    }

    #[test]
    fn the_program_keeps_its_own_flags() {
        for line in ["-f 50 --exact ./app -f 9 --help", "--freq=50 --exact on -- ./app -f 9 --help"] {
            let Invocation { settings, operands } = parse_line(Tool::Sample, line, &[]).unwrap();
            assert_eq!((settings.sampling_freq, settings.exact), (Frequency(50.0), true));
            assert_eq!(operands, ["./app", "-f", "9", "--help"]);
        }
        assert_eq!(parse_line(Tool::Sample, "--exact true", &[]).unwrap().operands, ["true"]);
    }

    #[test]
    fn omnitraces_spellings_work() {
        let line = "-MI a b -o --use-pid off -l -MI c --coverage -i 0 -- ./app";
        let settings = parse_line(Tool::Instrument, line, &[]).unwrap().settings;
        assert_eq!(settings.module_include.iter().map(|pattern| pattern.as_str()).collect::<Vec<_>>(), ["a", "b", "c"]);
        assert_eq!(
            (settings.rewritten, settings.use_pid, settings.instrument_loops),
            (Some(Output::Default), false, true)
        );
        assert_eq!((settings.coverage, settings.min_instructions), (Coverage::Function, Some(0)));
    }

    #[test]
    fn a_timer_takes_its_numbers_and_leaves_the_program() {
        let Invocation { settings, operands } =
            parse_line(Tool::Sample, "--realtime 50 0.5 0 2-3 ./app 7", &[]).unwrap();
        let threads = settings.realtime.threads.unwrap();
        assert_eq!((settings.realtime.frequency, operands), (Some(Frequency(50.0)), vec!["./app".into(), "7".into()]));
        assert_eq!([0, 1, 2, 3, 4].map(|number| threads.contains(number)), [true, false, true, true, false]);
        for (value, is_on) in [("1", true), ("OFF", false)] {
            let timer =
                parse_line(Tool::Run, "app", &[("OMNITRACE_SAMPLING_REALTIME", value)]).unwrap().settings.realtime;
            assert_eq!((timer.is_on, timer.frequency), (is_on, None));
        }
    }

    #[test]
    fn a_flag_beats_a_variable_which_beats_the_default() {
        let variables = [("OMNITRACE_SAMPLING_FREQ", "7"), ("OMNITRACE_EXACT", "ON"), ("OMNITRACE_USE_PID", "")];
        let settings = parse_line(Tool::Run, "-f 8 app", &variables).unwrap().settings;
        assert_eq!((settings.sampling_freq, settings.exact, settings.use_pid), (Frequency(8.0), true, true));
    }

    #[test]
    fn a_bad_value_names_its_source_and_what_is_expected() {
        let error = parse_line(Tool::Run, "app", &[("OMNITRACE_EXACT", "maybe")]).err().unwrap();
        assert!(error.contains(r#"OMNITRACE_EXACT is "maybe", but it must be on or off"#), "{error}");
        let error = parse_line(Tool::Sample, "-f -3 app", &[]).err().unwrap();
        assert!(error.contains(r#"--freq is "-3", but it must be a frequency"#), "{error}");
    }
}
