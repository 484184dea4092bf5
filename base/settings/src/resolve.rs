//! Lets the strongest source win each setting.
//!
//! Strongest first: flags, the environment, values baked into the program, config files, presets, the files at home.

use crate::assignment::{Assignment, Environment, PREFIXES, describe_unknown, entry_of, is_known, means_the_same};
use crate::config::Loader;
use crate::foreign::{self, CAUSAL, Fate};
use crate::idle::Idle;
use crate::sources::Given;
use crate::table::{Entry, TABLE};
use crate::value::{Arity, Value, list_words};
use crate::{Settings, Tool};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Default)]
pub struct Flags {
    pub rows: Vec<Given>,
    pub assignments: Vec<Assignment>,
    pub foreign: Vec<(String, Fate)>,
}

impl Flags {
    pub fn words(&self, field: &str) -> Option<&[OsString]> {
        self.rows.iter().find(|given| given.name == field).map(|given| &given.words[..])
    }
}

/// Within one, the later assignment wins.
type Layer = Vec<Assignment>;

fn from_environment(environment: &Environment, notes: &mut Vec<String>) -> Layer {
    let (mut layer, mut latest) = (Layer::new(), HashMap::new());
    for prefix in PREFIXES {
        let ours = environment
            .iter()
            .filter(|(name, value)| name.as_bytes().starts_with(prefix.as_bytes()) && !value.is_empty());
        let mut assignments: Layer =
            ours.map(|(name, value)| Assignment::new(&name.to_string_lossy(), value, "")).collect();
        // Old names first, so that they lose.
        assignments.sort_by_key(|assignment| assignment.spelling.ends_with(&assignment.name));
        for new in assignments {
            let rival = latest
                .insert(new.name.clone(), new.clone())
                .filter(|old| old.value != new.value && is_known(&old.name));
            notes.extend(rival.map(|old| format!("{} is ignored, as {} is set too", old.subject(), new.subject())));
            layer.push(new);
        }
    }
    layer
}

fn strongest<'a>(layers: &'a [Layer], name: &str) -> Option<&'a Assignment> {
    layers.iter().find_map(|layer| layer.iter().rfind(|assignment| assignment.name == name))
}

/// The strongest for each name.
fn winners(layers: &[Layer]) -> impl Iterator<Item = &Assignment> {
    let mut seen = HashSet::new();
    layers.iter().flat_map(move |layer| {
        let mut latest: Vec<_> = layer.iter().rev().filter(|assignment| seen.insert(&assignment.name)).collect();
        latest.reverse();
        latest
    })
}

/// The assignment that decides a row, and its layer. An empty value stands for the default.
fn winner<'a>(layers: &'a [Layer], entry: &Entry) -> Option<(usize, &'a Assignment)> {
    let latest = entry.variables.iter().filter_map(|name| {
        let mut layers = layers.iter().enumerate();
        layers.find_map(|(rank, layer)| Some((rank, layer.iter().rfind(|assignment| assignment.name == *name)?)))
    });
    latest
        .filter(|(_, assignment)| !assignment.value.is_empty() && !assignment.inherits())
        .min_by_key(|(rank, _)| *rank)
}

/// `None` if neither a flag nor a variable has the list. A flag without words gives an empty one.
fn list(flags: &Flags, layers: &[Layer], field: &str, variable: &str) -> Option<Vec<OsString>> {
    let from_variable = || strongest(layers, variable).map(|assignment| vec![assignment.value.clone()]);
    flags.words(field).map(<[_]>::to_vec).or_else(from_variable)
}

fn read_files(loader: &mut Loader<'_>, flags: &Flags, stronger: &[Layer]) -> Result<[Layer; 3], String> {
    let [mut named, mut preset, mut home] = Default::default();
    match list(flags, stronger, "config_files", "CONFIG_FILE") {
        Some(lists) => lists.iter().try_for_each(|files| loader.read_list(files, &mut named))?,
        None => loader.read_defaults(&mut home)?,
    }
    let presets = list(flags, stronger, "presets", "PRESET").unwrap_or_default();
    for name in presets.iter().flat_map(|names| list_words(names)) {
        loader.read_preset(&name, &mut preset)?;
    }
    Ok([named, preset, home])
}

fn read_baked(loader: &mut Loader<'_>, flags: &Flags, program: &OsStr, baked: &[u8]) -> Result<Layer, String> {
    let mut layer = Layer::new();
    for pair in baked.split(|&byte| byte == 0).filter(|pair| !pair.is_empty()) {
        loader.read_pair(OsStr::from_bytes(pair), &program.to_string_lossy(), false, &mut layer)?;
    }
    for files in flags.words("baked_files").unwrap_or_default() {
        loader.read_list(files, &mut layer).map_err(|error| match error.starts_with("cannot read") {
            true => format!("{error}\n-C names config files here; to count events, use --cpu-events"),
            false => error,
        })?;
    }
    for pair in flags.words("baked_variables").unwrap_or_default() {
        loader.read_pair(pair, "--env", true, &mut layer)?;
    }
    Ok(layer)
}

/// Those of `layer` that bear on a run, and the `exports`.
fn to_bake(layer: &Layer, exports: &Environment) -> Vec<u8> {
    let for_run = layer
        .iter()
        .filter(|assignment| entry_of(&assignment.name).is_some_and(|entry| entry.flag(Tool::Run).is_some()));
    let settings =
        for_run.map(|assignment| (format!("{}{}", PREFIXES[1], assignment.name).into(), assignment.value.clone()));
    let pairs = settings.chain(exports.clone());
    pairs.flat_map(|(name, value): (OsString, _)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat()).collect()
}

fn words_of(entry: &Entry, value: &OsStr) -> Vec<OsString> {
    let words = (entry.split)(value.into());
    let is_single = matches!(entry.arity, Arity::Switch | Arity::Optional | Arity::One);
    if is_single && words.len() != 1 { vec![value.into()] } else { words }
}

fn inherits(entry: &Entry, flag: &Given) -> bool {
    let as_variable = entry.variable().zip(flag.words.last());
    as_variable.is_some_and(|(name, word)| Assignment::new(name, word, "").inherits())
}

fn set(settings: &mut Settings, entry: &Entry, given: Given) -> Result<(), String> {
    let words = given.words.join(" ".as_ref());
    if entry.name == "mode" && words.eq_ignore_ascii_case("causal") {
        return Err(format!("{}: {CAUSAL}", given.origin));
    }
    (entry.set)(settings, &given.words)
        .map_err(|expected| format!("{} is {words:?}, but it must be {expected}", given.origin))?;
    settings.sources.given.push(given);
    Ok(())
}

/// Asking for samples turns them on whatever a weaker source says, as files that Omnitrace generated have them off.
fn imply_sampling(tool: Option<Tool>, flags: &Flags, layers: &mut [Layer]) {
    let on = |spelling: &str| Assignment { spelling: spelling.into(), ..Assignment::new("USE_SAMPLING", "on", "") };
    let flag = flags.rows.iter().find(|given| ["sample", "cputime", "realtime", "overflow"].contains(&given.name));
    if let Some(flag) = flag.filter(|_| flags.words("rewritten").is_none()) {
        layers[0].insert(0, on(&flag.origin));
    } else if tool == Some(Tool::Sample) {
        layers[1].insert(0, on(Tool::Sample.name()));
    }
}

/// Without a `tool`, every row is read. `command` is the program and its arguments, and `baked` what its file carries.
pub fn resolve(
    tool: Option<Tool>,
    mut flags: Flags,
    environment: Environment,
    command: &[OsString],
    baked: &[u8],
) -> Result<Settings, String> {
    if flags.words("profile_diff").is_some_and(|words| words.len() > 2) {
        return Err("--profile-diff takes a folder and a prefix, and no more".into());
    }
    let (mut settings, mut notes, mut idle) = (Settings::default(), Vec::new(), Idle::default());
    let by_flags = [crate::shorthands::assignments(&flags), std::mem::take(&mut flags.assignments)];
    let mut layers = vec![by_flags.concat(), from_environment(&environment, &mut notes)];
    (settings.sources.environment, settings.sources.command) = (environment, command.to_vec());

    imply_sampling(tool, &flags, &mut layers);

    let mut loader = Loader::new(&settings);
    layers.push(read_baked(&mut loader, &flags, command.first().map_or("".as_ref(), |program| program), baked)?);
    let (baked, baked_exports) = (to_bake(&layers[2], &loader.exports), std::mem::take(&mut loader.exports));
    layers.extend(read_files(&mut loader, &flags, &layers[..2])?);
    let Loader { mut exports, lenient, .. } = loader;
    exports.extend(baked_exports);
    let mut exports = Vec::from_iter(exports);

    for entry in TABLE {
        let flag = flags.rows.iter().find(|given| given.name == entry.name && !inherits(entry, given)).cloned();
        let winner = winner(&layers, entry);
        if tool.is_some_and(|tool| entry.flag(tool).is_none()) {
            let asks = winner.filter(|(_, assignment)| !means_the_same(&assignment.value, entry.default));
            idle.for_other_tools.extend(asks.map(|(_, assignment)| assignment.spelling.clone()));
            continue;
        }
        let from_variable = winner.map(|(rank, assignment)| {
            let words = words_of(entry, &assignment.value);
            Given { name: entry.name, words, origin: assignment.subject(), is_flag: rank == 0 }
        });
        let Some(mut given) = flag.or(from_variable) else { continue };
        idle.not_yet.extend(foreign::take_unsupported_words(&mut given));
        set(&mut settings, entry, given)?;
    }

    let is_strict = strongest(&layers, "STRICT_CONFIG").is_none_or(|strict| bool::parse(&strict.value) != Ok(false));
    for unknown in winners(&layers).filter(|assignment| !is_known(&assignment.name)) {
        // The environment is shared with other programs, so what is in it stops nothing.
        if is_strict && !unknown.place.is_empty() && !lenient.contains(&unknown.name) {
            return Err(describe_unknown(unknown));
        }
        notes.push(describe_unknown(unknown));
    }
    settings.sources.baked = baked;
    let Some(tool) = tool.filter(|tool| tool.runs_program()) else {
        settings.sources.notes = notes;
        return Ok(settings);
    };
    flags.foreign.iter().try_for_each(|(flag, fate)| idle.add(flag, flag, *fate))?;
    winners(&layers).try_for_each(|assignment| idle.add_if_foreign(assignment))?;
    notes.extend(idle.notes(tool, &settings).chain(settings.doubts_about_keys()));
    exports.retain(|(name, _)| !settings.sources.environment.contains_key(name));
    exports.extend(
        settings.hsa_interrupt.map(|is_on| ("HSA_ENABLE_INTERRUPT".into(), u8::from(is_on).to_string().into())),
    );
    (settings.sources.notes, settings.sources.exports) = (notes, exports);
    Ok(settings)
}

impl Settings {
    /// What the `environment` and the config files that it leads to say, for every tool at once.
    pub fn of(environment: Environment) -> Result<Self, String> {
        resolve(None, Flags::default(), environment, &[], &[])
    }
}
