//! The files under `instrumentation/`, with Omnitrace's names, columns and keys.

use crate::inventory::{Entry, Inventory, List, one_line};
use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ListFormat {
    Text,
    Json,
    Xml,
}

#[derive(Serialize)]
struct Function<'a> {
    start_address: String,
    address_range: u64,
    num_instructions: u32,
    module: &'a str,
    function: &'a str,
    signature: &'a str,
    heuristics: Heuristics<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    instructions: &'a [String],
}

#[derive(Serialize)]
struct Heuristics<'a> {
    should_instrument: bool,
    should_coverage_instrument: bool,
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'a str,
}

impl<'a> From<&'a Entry> for Function<'a> {
    fn from(entry: &'a Entry) -> Self {
        Self {
            start_address: format!("{:#x}", entry.address),
            address_range: entry.bytes,
            num_instructions: entry.instruction_count,
            module: &entry.module,
            function: &entry.name,
            signature: entry.label(),
            heuristics: Heuristics {
                should_instrument: entry.is_timed,
                should_coverage_instrument: entry.is_counted,
                reason: &entry.reason,
            },
            instructions: &entry.instructions,
        }
    }
}

const HEADINGS: &str =
    "StartAddress AddressRange #Instructions  Ratio Linkage Visibility  Module  Function  FunctionSignature  Reason\n";

/// `write!` pads a character at a time, which for a large library takes longer than planning for it.
fn push_right_aligned(parts: &[&str], width: usize, output: &mut Vec<u8>) {
    output.resize(output.len() + width.saturating_sub(parts.iter().map(|part| part.len()).sum()), b' ');
    parts.iter().for_each(|part| output.extend(part.as_bytes()));
}

fn push_text(entry: &Entry, output: &mut Vec<u8>) {
    let (number, count) = (&mut itoa::Buffer::new(), u64::from(entry.instruction_count));
    let hundredths = (entry.bytes * 100 + count / 2) / count.max(1);
    push_right_aligned(&[&format!("{:#x}", entry.address)], 12, output);
    push_right_aligned(&[" ", number.format(entry.bytes)], 13, output);
    push_right_aligned(&[" ", number.format(count)], 14, output);
    push_right_aligned(&[" ", number.format(hundredths / 100), "."], 5, output);
    output.extend(&number.format(100 + hundredths % 100).as_bytes()[1..]);
    push_right_aligned(&[" ", &entry.linkage], 8, output);
    push_right_aligned(&[" ", &entry.visibility], 11, output);
    let reason = Some(&*entry.reason).filter(|reason| !reason.is_empty());
    for text in [&entry.module, &entry.name, entry.label()].into_iter().chain(reason) {
        push_right_aligned(&["  ", &one_line(text)], 0, output);
    }
    output.push(b'\n');
    for instruction in &entry.instructions {
        push_right_aligned(&[instruction, "\n"], 15 + instruction.len(), output);
    }
}

impl ListFormat {
    fn extension(self) -> &'static str {
        ["txt", "json", "xml"][self as usize]
    }

    /// What comes before the entries, between two and after them.
    fn frame(self, list: List) -> (String, &'static str, String) {
        let key = format!("{}_module_functions", list.name());
        match self {
            Self::Text => (HEADINGS.into(), "", String::new()),
            Self::Json => (format!(r#"{{"omnitrace":{{"{key}":{{"module_functions":["#), ",", "]}}}".into()),
            Self::Xml => {
                (format!("<timemory_xml><omnitrace><{key}>"), "", format!("</{key}></omnitrace></timemory_xml>"))
            }
        }
    }

    fn push(self, entry: &Entry, output: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Text => push_text(entry, output),
            Self::Json => serde_json::to_writer(output, &Function::from(entry))?,
            Self::Xml => {
                output.extend(quick_xml::se::to_string_with_root("module_functions", &Function::from(entry))?.bytes())
            }
        }
        Ok(())
    }
}

/// The lists in one format, with the offset at which the entries of each end, once it has any.
struct Files {
    format: ListFormat,
    ends: [Option<u64>; List::ALL.len()],
}

impl Files {
    fn add(&mut self, inventories: &[Inventory], lists: &[List], folder: &Path) -> Result<()> {
        let mut open = Vec::new();
        for &list in lists {
            let (end, has_new) = (self.ends[list as usize], list.of(inventories).next().is_some());
            // That for coverage is left out if it is empty.
            if has_new || end.is_none() && list != List::Coverage {
                let path = folder.join(list.name()).with_extension(self.format.extension());
                let file = File::options().write(true).create(true).truncate(end.is_none()).open(path)?;
                let (mut output, (head, between, tail)) =
                    (BufWriter::with_capacity(1 << 18, file), self.format.frame(list));
                match end {
                    Some(end) => output.seek(SeekFrom::Start(end)).map(drop),
                    None => output.write_all(head.as_bytes()),
                }?;
                open.push((list, output, end.is_some(), between, tail));
            }
        }
        let mut text = Vec::new();
        for entry in List::Available.of(inventories) {
            text.clear();
            self.format.push(entry, &mut text)?;
            for (_, output, has_entries, between, _) in open.iter_mut().filter(|(list, ..)| list.has(entry)) {
                output.write_all(if std::mem::replace(has_entries, true) { between.as_bytes() } else { b"" })?;
                output.write_all(&text)?;
            }
        }
        for (list, mut output, has_entries, _, tail) in open {
            self.ends[list as usize] = Some(output.stream_position()?).filter(|_| has_entries);
            output.write_all(tail.as_bytes())?;
            output.flush()?;
        }
        Ok(())
    }
}

/// They are whole after each addition.
pub struct ListFiles {
    pub folder: PathBuf,
    files: Vec<Files>,
}

impl ListFiles {
    pub fn new(folder: PathBuf, formats: impl Iterator<Item = ListFormat>) -> Self {
        let formats = BTreeSet::from_iter(formats).into_iter();
        Self { folder, files: formats.map(|format| Files { format, ends: Default::default() }).collect() }
    }

    /// Adds each function to those of the `lists` that it belongs in.
    pub fn add(&mut self, inventories: &[Inventory], lists: &[List]) -> Result<()> {
        let Self { folder, files } = self;
        let written = fs::create_dir_all(&folder)
            .map_err(Into::into)
            .and_then(|()| files.par_iter_mut().try_for_each(|files| files.add(inventories, lists, folder)));
        written.with_context(|| format!("cannot write the lists of functions to {}", folder.display()))
    }
}
