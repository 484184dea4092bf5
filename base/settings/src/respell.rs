//! Respells Omnitrace's forms as clap reads them: `-MI a b` as `--module-include=a --module-include=b`, `--use-pid off`
//! as `--use-pid=off`, `-TH` as `--trace= --host=`. The first word that belongs to no flag starts the program, whose own
//! flags are not ours.

use crate::Tool;
use crate::assignment::{Assignment, entry_of, known_names, nearest, plain_name};
use crate::foreign::{self, Fate};
use crate::table::TABLE;
use crate::value::{Arity, Value};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Default)]
pub struct Respelt {
    /// For clap, without the tool's name.
    pub words: Vec<OsString>,
    /// From flags that are spelt like a variable.
    pub assignments: Vec<Assignment>,
    /// Omnitrace's flags that have no row, as they were typed.
    pub foreign: Vec<(String, Fate)>,
    /// The flags as they were typed, without `--launcher`.
    pub passed_on: Vec<OsString>,
}

#[derive(Clone, Copy)]
enum Meaning {
    Row { name: &'static str, long: &'static str },
    Variable,
    Foreign(Fate),
}

fn find(tool: Tool, spelling: &str) -> Option<(Meaning, Arity)> {
    let name = foreign::usual_spelling(spelling).strip_prefix('-').filter(|name| !name.is_empty())?;
    let is_it = |long, short| short == name || Some(long) == name.strip_prefix('-');
    let row = TABLE.iter().find_map(|entry| {
        let flag = entry.flag(tool).filter(|flag| is_it(flag.long, flag.short))?;
        Some((Meaning::Row { name: entry.name, long: flag.long }, entry.arity))
    });
    let variable = || name.starts_with('-').then(|| plain_name(name)).filter(|_| tool.runs_program());
    let of_row = || {
        let entry = entry_of(&variable()?)?;
        Some((Meaning::Variable, if entry.has_switch_variable() { Arity::Switch } else { entry.arity }))
    };
    // Such as `--sample-realtime`, which is `omnitrace-run`'s, given to `omnitrace-sample`.
    let of_sibling = || {
        let entry =
            TABLE.iter().find(|entry| entry.flags.iter().any(|flag| Some(flag.long) == name.strip_prefix('-')))?;
        Some((Meaning::Row { name: entry.name, long: entry.flag(tool)?.long }, entry.arity))
    };
    let foreign_flag = || {
        let flag = foreign::flags(tool).find(|flag| is_it(flag.long, flag.short))?;
        Some((Meaning::Foreign(flag.fate), flag.arity))
    };
    let of_foreign_setting = || {
        let setting = foreign::setting(&variable()?).filter(|setting| setting.fate != Fate::NoSetting)?;
        Some((Meaning::Variable, if ["on", "off"].contains(&setting.default) { Arity::Switch } else { Arity::Many }))
    };
    row.or_else(of_sibling).or_else(of_row).or_else(foreign_flag).or_else(of_foreign_setting)
}

/// The flags in a word such as `-PTDH`, of which only the last may need a value.
fn split_bundle(tool: Tool, spelling: &str) -> Option<Vec<(String, Meaning, Arity)>> {
    let letters = spelling.strip_prefix('-')?.chars().map(|letter| format!("-{letter}"));
    let flags = letters.map(|flag| find(tool, &flag).map(|(meaning, arity)| (flag, meaning, arity)));
    let flags = flags.collect::<Option<Vec<_>>>()?;
    let stand_alone =
        flags.split_last()?.1.iter().all(|(.., arity)| matches!(arity, Arity::Switch | Arity::Fitting(_)));
    stand_alone.then_some(flags)
}

fn describe_unknown(tool: Tool, spelling: &str) -> String {
    let rows = TABLE.iter().filter_map(|entry| Some(entry.flag(tool)?.long));
    let longs = rows.chain(foreign::flags(tool).map(|flag| flag.long)).chain(["help", "version"]).map(str::to_owned);
    let generated = known_names().filter(|_| tool.runs_program()).map(|name| name.to_lowercase().replace('_', "-"));
    let long = nearest(&spelling[2..], longs.chain(generated)).unwrap_or_default();
    format!("{} is not a flag of {}; the nearest is --{long}", spelling.escape_debug(), tool.name())
}

fn is_flag(word: &OsString) -> bool {
    word.as_bytes().starts_with(b"-") && word.to_string_lossy().parse::<f64>().is_err()
}

/// How many of the words in `rest` are the flag's.
fn count_values(meaning: Meaning, arity: Arity, rest: &[OsString], has_separator: bool) -> usize {
    let most = match arity {
        // `-o PATH PREFIX`, but not `-o PATH git log -- FILE`.
        _ if matches!(meaning, Meaning::Row { name: "output_path", long: "output" }) => {
            1 + usize::from(has_separator && rest.get(2).is_some_and(is_flag))
        }
        // `-o ./app` and `--exact true` name a program if nothing else does.
        Arity::Switch => usize::from(rest.len() > 1 && bool::parse(&rest[0]).is_ok()),
        Arity::Optional => usize::from(rest.len() > 1),
        Arity::One => 1,
        // Without a `--`, a list could not tell its end from the program.
        Arity::Many if has_separator => usize::MAX,
        Arity::Many => 1,
        Arity::Fitting(fits) => rest.iter().take_while(|next| fits(next)).count(),
    };
    rest.iter().take(most).take_while(|next| !is_flag(next)).count()
}

impl Respelt {
    fn add(&mut self, spelling: &str, meaning: Meaning, arity: Arity, values: &[OsString]) -> Result<(), String> {
        let with_value = |long: &str, value: &OsStr| -> OsString {
            [OsStr::new("--"), long.as_ref(), "=".as_ref(), value].into_iter().collect()
        };
        match (meaning, values) {
            (Meaning::Row { name: "output_path", .. }, [path, prefix]) => {
                self.words.extend([with_value("output", path), with_value("output-prefix", prefix)]);
            }
            (Meaning::Row { long, .. }, []) if matches!(arity, Arity::One) => {
                return Err(format!("--{long} needs a value"));
            }
            (Meaning::Row { long, .. }, []) => self.words.push(with_value(long, "".as_ref())),
            (Meaning::Row { long, .. }, _) => self.words.extend(values.iter().map(|value| with_value(long, value))),
            (Meaning::Variable, []) if matches!(arity, Arity::Switch) => {
                self.assignments.push(Assignment::new(spelling, "on", ""));
            }
            (Meaning::Variable, []) => return Err(format!("{spelling} needs a value")),
            (Meaning::Variable, _) => {
                let mut assignment = Assignment::new(spelling, "", "");
                let is_list = matches!(arity, Arity::Many | Arity::Fitting(_));
                let earlier = self.assignments.iter().rfind(|earlier| is_list && earlier.name == assignment.name);
                let values = earlier.map(|earlier| &earlier.value).into_iter().chain(values).cloned();
                let separator = entry_of(&assignment.name).map_or(",", |entry| entry.separator());
                assignment.value = values.collect::<Vec<_>>().join(separator.as_ref());
                self.assignments.push(assignment);
            }
            (Meaning::Foreign(fate), _) => self.foreign.push((spelling.into(), fate)),
        }
        Ok(())
    }
}

pub fn respell(tool: Tool, words: &[OsString]) -> Result<Respelt, String> {
    let has_separator = words.iter().any(|word| word == "--");
    let (mut respelt, mut rest) = (Respelt::default(), words);
    while let Some((word, after)) =
        rest.split_first().filter(|(word, _)| *word != "--" && (is_flag(word) || !tool.runs_program()))
    {
        let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (spelling, attached) = (halves.next().unwrap_or_default().to_string_lossy(), halves.next());
        let whole = find(tool, &spelling).map(|(meaning, arity)| vec![(spelling.to_string(), meaning, arity)]);
        let flags = whole.or_else(|| split_bundle(tool, &spelling)).unwrap_or_default();
        let mut taken = 0;
        match flags.split_last() {
            Some(((last, meaning, arity), others)) => {
                others.iter().try_for_each(|(flag, meaning, arity)| respelt.add(flag, *meaning, *arity, &[]))?;
                taken = if attached.is_some() { 0 } else { count_values(*meaning, *arity, after, has_separator) };
                let values = attached.map_or_else(|| after[..taken].to_vec(), |value| vec![value.into()]);
                respelt.add(last, *meaning, *arity, &values)?;
            }
            None if spelling.starts_with("--") && !["--help", "--version"].contains(&&*spelling) => {
                return Err(describe_unknown(tool, &spelling));
            }
            None => respelt.words.push(if word == "-?" { "--help".into() } else { word.clone() }),
        }
        if !matches!(flags[..], [(_, Meaning::Row { name: "launcher" | "command", .. }, _)]) {
            respelt.passed_on.extend_from_slice(&rest[..=taken]);
        }
        rest = &after[taken..];
    }
    respelt.words.extend(rest.first().is_some_and(|word| word != "--").then(|| "--".into()));
    respelt.words.extend_from_slice(rest);
    Ok(respelt)
}
