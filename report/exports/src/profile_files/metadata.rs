//! `metadata.json`, which is also a config file that repeats the run.
//!
//! Results get passed around, so it has neither the program's arguments nor any variable that is not a setting.

use omnitrace_settings::{PREFIXES, Settings};
use serde::Serialize;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Info<'a> {
    omnitrace_version: &'static str,
    program: &'a str,
    launch_time: &'a str,
    hostname: Cow<'a, str>,
    kernel: Cow<'a, str>,
    machine: Cow<'a, str>,
}

#[derive(Serialize)]
struct Setting<'a> {
    value: &'a str,
}

#[derive(Serialize)]
struct Pair<T> {
    key: String,
    value: T,
}

#[derive(Serialize)]
struct Metadata<'a> {
    info: Info<'a>,
    settings: BTreeMap<&'a str, Setting<'a>>,
    environment: Vec<Pair<String>>,
    /// The other files, by their kind.
    output: BTreeMap<&'static str, Vec<Pair<[Cow<'a, str>; 1]>>>,
}

pub fn write(settings: &Settings, program: &str, files: &[PathBuf], output: &mut impl Write) -> io::Result<()> {
    let (effective, system) = (settings.effective(), rustix::system::uname());
    let is_setting = |name: &str| effective.iter().any(|it| it.name.split_once('_').is_some_and(|(_, it)| it == name));
    let environment = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.into_string().ok()?;
        let is_ours = PREFIXES.iter().any(|prefix| key.strip_prefix(prefix).is_some_and(is_setting));
        is_ours.then(|| Pair { key, value: value.to_string_lossy().into_owned() })
    });
    let of_kind = |extension: &str| {
        let files = files.iter().filter(|path| path.extension().is_some_and(|it| it == extension));
        let pairs = files.map(|path| Pair {
            key: path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            value: [path.to_string_lossy()],
        });
        pairs.collect()
    };
    let metadata = Metadata {
        info: Info {
            omnitrace_version: env!("CARGO_PKG_VERSION"),
            program,
            launch_time: settings.launch_time(),
            hostname: system.nodename().to_string_lossy(),
            kernel: system.release().to_string_lossy(),
            machine: system.machine().to_string_lossy(),
        },
        settings: effective.iter().map(|it| (&*it.name, Setting { value: &it.value })).collect(),
        environment: environment.collect(),
        output: [("text", of_kind("txt")), ("json", of_kind("json"))].into(),
    };
    serde_json::to_writer_pretty(
        &mut *output,
        &BTreeMap::from([("omnitrace", BTreeMap::from([("metadata", metadata)]))]),
    )?;
    writeln!(output)
}
