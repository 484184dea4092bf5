//! Config files and presets, and the files that they include.

mod json;
#[cfg(test)]
mod tests;
mod text;
mod write;
mod xml;

pub use write::config_text;

use crate::Settings;
use crate::assignment::{Assignment, Environment, has_prefix, is_known, nearest};
use crate::value::list_words;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// In the home folder, weakest first.
const DEFAULT_FILES: [&str; 4] = [".rocprof-sys.cfg", ".rocprof-sys.json", ".omnitrace.cfg", ".omnitrace.json"];
const MOST_BYTES: u64 = 4 << 20;
const MOST_FILES: usize = 100;

macro_rules! presets {
    ($($name:literal),+) => {
        /// Each preset's name and text. The text's first line says what it is for.
        pub const PRESETS: &[(&str, &str)] = &[$(($name, include_str!(concat!("../../../../configs/", $name, ".cfg")))),+];
    };
}

presets!("balanced", "detailed", "profile-only", "waits", "fixed-names");

/// A line of a file, in any format.
#[derive(Debug, PartialEq, Eq)]
struct Item {
    line: usize,
    key: String,
    value: String,
    /// It is for the program's environment.
    is_export: bool,
}

/// The line, and what is wrong with it.
type Fault = (usize, String);

/// A run's metadata has the values that came from its files, which may be gone.
fn is_spent(key: &str, is_metadata: bool) -> bool {
    is_metadata && (key.ends_with("_CONFIG_FILE") || key.ends_with("_PRESET"))
}

/// Gives the line for an offset into `text`.
fn line_finder(text: &str) -> impl Fn(usize) -> usize + use<> {
    let ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    move |offset| 1 + ends.partition_point(|&end| end < offset)
}

pub struct Loader<'a> {
    /// For the keys in the files' names, and the environment.
    settings: &'a Settings,
    pub exports: Environment,
    /// The names that were written as exports, so that an unknown one is no error.
    pub lenient: HashSet<String>,
    open: Vec<PathBuf>,
    files_read: usize,
}

impl<'a> Loader<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self { settings, exports: Environment::new(), lenient: HashSet::new(), open: Vec::new(), files_read: 0 }
    }

    pub fn read_defaults(&mut self, layer: &mut Vec<Assignment>) -> Result<(), String> {
        let Some(home) = self.settings.sources.environment.get(OsStr::new("HOME")) else { return Ok(()) };
        let files = DEFAULT_FILES.iter().map(|name| Path::new(home).join(name));
        files.filter(|path| path.exists()).try_for_each(|path| self.read_file(&path, layer))
    }

    /// `files` are set apart by `:` or `;`, unless they name one file as they stand.
    pub fn read_list(&mut self, files: &OsStr, layer: &mut Vec<Assignment>) -> Result<(), String> {
        let program = self.settings.sources.command.first().and_then(|program| Path::new(program).file_name());
        let is_one = Path::new(files).exists();
        let names = files.as_bytes().split(|byte| !is_one && b":;".contains(byte)).map(<[u8]>::trim_ascii);
        for name in names.filter(|name| !name.is_empty()).map(OsStr::from_bytes) {
            let path = if is_one { files.into() } else { self.settings.expand(name, program.unwrap_or_default()) };
            // A file that includes another finds it in the working folder, or else beside itself.
            let beside = self.open.last().map(|includer| includer.with_file_name(&path));
            let path = beside.filter(|beside| !path.exists() && beside.exists()).unwrap_or(path);
            // Generated files list the default ones, whether or not they exist.
            let is_default = !self.open.is_empty() && DEFAULT_FILES.iter().any(|name| path.ends_with(name));
            if !is_default || path.exists() {
                self.read_file(&path, layer)?;
            }
        }
        Ok(())
    }

    pub fn read_preset(&mut self, name: &str, layer: &mut Vec<Assignment>) -> Result<(), String> {
        let Some((name, text)) = PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
            let names: Vec<_> = PRESETS.iter().map(|(name, _)| *name).collect();
            let nearest = nearest(name, names.iter()).unwrap_or(&"");
            return Err(format!("{name:?} is not a preset; the nearest is {nearest}, of {}", names.join(", ")));
        };
        self.read_bytes(&format!("preset {name}"), text.as_bytes(), layer)
    }

    /// `NAME=VALUE`, which is a setting if it has our prefix and otherwise a variable for the program.
    pub fn read_pair(
        &mut self,
        pair: &OsStr,
        place: &str,
        is_typed: bool,
        layer: &mut Vec<Assignment>,
    ) -> Result<(), String> {
        let at = pair.as_bytes().iter().position(|&byte| byte == b'=').filter(|&at| at > 0);
        let (name, value) = pair.as_bytes().split_at(at.ok_or_else(|| format!("{place}: {pair:?} is not NAME=VALUE"))?);
        let assignment = Assignment::new(&String::from_utf8_lossy(name), OsStr::from_bytes(&value[1..]), place);
        self.add_variable(assignment, !is_typed, layer)
    }

    fn add_variable(
        &mut self,
        assignment: Assignment,
        is_lenient: bool,
        layer: &mut Vec<Assignment>,
    ) -> Result<(), String> {
        if !has_prefix(&assignment.spelling) || is_lenient && !is_known(&assignment.name) {
            self.exports.insert(assignment.spelling.clone().into(), assignment.value.clone());
        }
        if has_prefix(&assignment.spelling) {
            self.lenient.extend(is_lenient.then(|| assignment.name.clone()));
            self.add(assignment, layer)?;
        }
        Ok(())
    }

    fn add(&mut self, assignment: Assignment, layer: &mut Vec<Assignment>) -> Result<(), String> {
        let included = match &*assignment.name {
            "CONFIG_FILE" => self.read_list(&assignment.value, layer),
            "PRESET" => list_words(&assignment.value).iter().try_for_each(|name| self.read_preset(name, layer)),
            _ => {
                layer.push(assignment);
                return Ok(());
            }
        };
        included.map_err(|error| format!("{}: {error}", assignment.place))
    }

    fn read_file(&mut self, path: &Path, layer: &mut Vec<Assignment>) -> Result<(), String> {
        let cannot_read =
            |why: &dyn std::fmt::Display| format!("cannot read the config file {}: {why}", path.display());
        // A pipe, as from the shell's `<(...)`, has no such name.
        let identity = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.open.contains(&identity) {
            return Ok(());
        }
        self.files_read += 1;
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| cannot_read(&error))? as u64 > MOST_BYTES {
            return Err(cannot_read(&"it has more than 4 MB, so it is something else"));
        } else if self.files_read > MOST_FILES {
            return Err(cannot_read(&"more than 100 files have been included"));
        }
        self.open.push(identity);
        self.read_bytes(&path.to_string_lossy(), &bytes, layer)?;
        self.open.pop();
        Ok(())
    }

    fn read_bytes(&mut self, name: &str, bytes: &[u8], layer: &mut Vec<Assignment>) -> Result<(), String> {
        let variable = |name: &str| {
            let exported = self.exports.get(OsStr::new(name));
            let value = self.settings.sources.environment.get(OsStr::new(name)).or(exported);
            value.map(|value| value.to_string_lossy().into_owned())
        };
        for item in items(name, bytes, variable).map_err(|(line, fault)| format!("{name}:{line}: {fault}"))? {
            let assignment = Assignment::new(&item.key, item.value, format!("{name}:{}", item.line));
            if item.is_export { self.add_variable(assignment, true, layer) } else { self.add(assignment, layer) }?;
        }
        Ok(())
    }
}

/// No line of the text format starts as JSON or XML does, so those are also read from a pipe or under any name.
fn items(name: &str, bytes: &[u8], variable: impl Fn(&str) -> Option<String>) -> Result<Vec<Item>, Fault> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let items = match (text.trim_start().bytes().next(), name.rsplit_once('.')) {
        (Some(b'{'), _) | (_, Some((_, "json"))) => json::items(&text),
        (Some(b'<'), _) | (_, Some((_, "xml"))) => xml::items(&text),
        _ => text::items(&text, variable),
    }?;
    let is_garbled =
        |item: &&Item| [&item.key, &item.value].iter().any(|text| text.contains(['\0', char::REPLACEMENT_CHARACTER]));
    match items.iter().find(is_garbled) {
        Some(item) => Err((item.line, "this is not text in UTF-8; save the file as that".into())),
        None => Ok(items),
    }
}

/// The keys and values in a config file, or what is wrong with it. It follows no include.
pub fn config_pairs(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let items = items("", bytes, |_| None).map_err(|(line, fault)| format!("{line}: {fault}"))?;
    Ok(items.into_iter().map(|item| (item.key, item.value)).collect())
}
