//! From a command line and the environment to [`Settings`].

use crate::assignment::Environment;
use crate::help::{OPERANDS, command};
use crate::resolve::{Flags, resolve};
use crate::respell::respell;
use crate::sources::Given;
use crate::table::TABLE;
use crate::value::Value;
use crate::{Settings, Tool};
use clap::ColorChoice;
use clap::error::ErrorKind;
use std::ffi::{OsStr, OsString};

pub struct Invocation {
    pub settings: Settings,
    /// The program and its arguments, or what else the tool works on. Empty only with a pid.
    pub operands: Vec<OsString>,
}

/// Errors and the help are all that has colour, and they come before the settings are known.
fn is_monochrome(flags: &[OsString], environment: &Environment) -> bool {
    let flag = flags.iter().rev().find_map(|word| word.to_str()?.strip_prefix("--monochrome=")).map(OsStr::new);
    let variables = ["OMNITRACE_MONOCHROME", "ROCPROFSYS_MONOCHROME"];
    let variable = || variables.iter().find_map(|name| environment.get(OsStr::new(name))).map(|value| &**value);
    flag.or_else(variable).is_some_and(|word| bool::parse(word) == Ok(true))
}

/// `words` does not include the tool's own name. `baked_in` gives the [`Sources::baked`](crate::Sources::baked) of the
/// program that it is told. The error also stands for `--help` and `--version`.
pub fn parse(
    tool: Tool,
    words: &[OsString],
    environment: Environment,
    baked_in: impl FnOnce(&OsStr) -> Vec<u8>,
) -> Result<Invocation, clap::Error> {
    let respelt = respell(tool, words);
    let is_plain = is_monochrome(respelt.as_ref().map_or(&[], |respelt| &respelt.words), &environment);
    let mut command = command(tool).color(if is_plain { ColorChoice::Never } else { ColorChoice::Auto });
    let respelt = respelt.map_err(|message| command.error(ErrorKind::UnknownArgument, message))?;
    let matches = command.try_get_matches_from_mut([tool.name().into()].into_iter().chain(respelt.words))?;
    let words_of = |id: &str| matches.get_many::<OsString>(id).map(|words| words.cloned().collect::<Vec<_>>());
    let rows = TABLE.iter().filter_map(|entry| {
        let long = entry.flag(tool)?.long;
        words_of(entry.name).map(|words| Given { name: entry.name, words, origin: format!("--{long}"), is_flag: true })
    });
    let flags = Flags { rows: rows.collect(), assignments: respelt.assignments, foreign: respelt.foreign };
    let mut refuse = |message| command.error(ErrorKind::InvalidValue, message);
    let operands = match (words_of(OPERANDS), flags.words("command").and_then(|lines| lines.last())) {
        (None, Some(line)) => line.to_str().and_then(shlex::split).filter(|words| !words.is_empty()).map_or_else(
            || Err(refuse(format!("--command is {line:?}, but it must be a command as a shell reads it"))),
            |words| Ok(words.into_iter().map(OsString::from).collect()),
        )?,
        (Some(_), Some(_)) => return Err(refuse("name the program either with --command or after --".into())),
        (operands, None) => operands.unwrap_or_default(),
    };
    let program = if tool.runs_program() { &operands[..] } else { &[] };
    let baked = program.first().map(|program| baked_in(program)).unwrap_or_default();
    let mut settings = resolve(Some(tool), flags, environment, program, &baked).map_err(refuse)?;
    settings.sources.flags = respelt.passed_on;
    Ok(Invocation { settings, operands })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Coverage, Frequency, Output};

    fn parse_line(tool: Tool, line: &str, variables: &[(&str, &str)]) -> Result<Invocation, String> {
        let words: Vec<_> = line.split(' ').map(OsString::from).collect();
        let environment = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        parse(tool, &words, environment, |_| Vec::new()).map_err(|error| error.to_string())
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
        assert_eq!((settings.realtime.values.0, operands), (Some(Frequency(50.0)), vec!["./app".into(), "7".into()]));
        assert_eq!([0, 1, 2, 3, 4].map(|number| threads.contains(number)), [true, false, true, true, false]);
        for (value, is_on) in [("1", true), ("OFF", false)] {
            let timer =
                parse_line(Tool::Run, "app", &[("OMNITRACE_SAMPLING_REALTIME", value)]).unwrap().settings.realtime;
            assert_eq!((timer.is_on, timer.values.0), (is_on, None));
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
