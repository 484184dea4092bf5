//! `metadata.json`, which is also a config file that repeats the run.
//!
//! Results get passed around, so it has neither the program's arguments nor any variable that is not a setting.

use omnitrace_settings::{PREFIXES, Settings};
use serde_json::{Map, json};
use std::io::{self, Write};
use std::path::PathBuf;

pub fn write(settings: &Settings, program: &str, files: &[PathBuf], output: &mut impl Write) -> io::Result<()> {
    let (effective, system) = (settings.effective(), rustix::system::uname());
    let info = json!({
        "OMNITRACE_VERSION": env!("CARGO_PKG_VERSION"),
        "PROGRAM": program,
        "LAUNCH_TIME": settings.launch_time(),
        "HOSTNAME": system.nodename().to_string_lossy(),
        "KERNEL": system.release().to_string_lossy(),
        "MACHINE": system.machine().to_string_lossy(),
    });
    let is_setting = |name: &str| effective.iter().any(|it| it.name.split_once('_').is_some_and(|(_, it)| it == name));
    let environment = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let is_ours = PREFIXES.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(is_setting));
        is_ours.then(|| json!({"key": name, "value": value.to_string_lossy()}))
    });
    let environment: Vec<_> = environment.collect();
    let values = Map::from_iter(effective.iter().map(|it| (it.name.clone(), json!({"value": it.value}))));
    let of_kind = |extension: &str| {
        let files = files.iter().filter(|path| path.extension().is_some_and(|it| it == extension));
        let file = |path: &PathBuf| json!({"key": path.file_stem().map(|it| it.to_string_lossy()), "value": [path.to_string_lossy()]});
        files.map(file).collect::<Vec<_>>()
    };
    let files = json!({"text": of_kind("txt"), "json": of_kind("json")});
    let metadata = json!({"info": info, "settings": values, "environment": environment, "output": files});
    writeln!(output, "{:#}", json!({"omnitrace": {"metadata": metadata}}))
}
