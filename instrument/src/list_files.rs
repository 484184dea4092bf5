//! The files under `instrumentation/`, with Omnitrace's names, columns and keys.

use crate::inventory::{Entry, Inventory, List, one_line};
use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

#[derive(Clone, Copy)]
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

fn write_text<'a>(entries: impl Iterator<Item = &'a Entry>, output: &mut impl Write) -> Result<()> {
    writeln!(
        output,
        "StartAddress AddressRange #Instructions  Ratio Linkage Visibility  Module  Function  FunctionSignature  Reason"
    )?;
    for entry in entries {
        let Entry { address, bytes, instruction_count, linkage, visibility, reason, .. } = entry;
        let ratio = *bytes as f64 / f64::from(*instruction_count.max(&1));
        let [module, name, label] = [&entry.module, &entry.name, entry.label()].map(one_line);
        let gap = if reason.is_empty() { "" } else { "  " };
        write!(
            output,
            "{address:>#12x} {bytes:>12} {instruction_count:>13} {ratio:>6.2} {linkage:>7} {visibility:>10}"
        )?;
        writeln!(output, "  {module}  {name}  {label}{gap}{reason}")?;
        entry.instructions.iter().try_for_each(|instruction| writeln!(output, "{:14}{instruction}", ""))?;
    }
    Ok(())
}

fn write_list(list: List, format: ListFormat, inventories: &[Inventory], folder: &Path) -> Result<()> {
    let extension = ["txt", "json", "xml"][format as usize];
    let mut output =
        BufWriter::with_capacity(1 << 16, File::create(folder.join(list.name()).with_extension(extension))?);
    let tree = || {
        let functions =
            BTreeMap::from([("module_functions", list.of(inventories).map(Function::from).collect::<Vec<_>>())]);
        BTreeMap::from([("omnitrace", BTreeMap::from([(format!("{}_module_functions", list.name()), functions)]))])
    };
    match format {
        ListFormat::Text => write_text(list.of(inventories), &mut output)?,
        ListFormat::Json => serde_json::to_writer(&mut output, &tree())?,
        ListFormat::Xml => output.write_all(quick_xml::se::to_string_with_root("timemory_xml", &tree())?.as_bytes())?,
    }
    Ok(output.flush()?)
}

/// Writes each of `lists`, in each format, into `folder`. That for coverage is left out if it is empty.
pub fn write_lists(inventories: &[Inventory], lists: &[List], formats: &[ListFormat], folder: &Path) -> Result<()> {
    let lists = lists.iter().copied().filter(|&list| list != List::Coverage || list.of(inventories).next().is_some());
    let files: Vec<_> = lists.flat_map(|list| formats.iter().map(move |&format| (list, format))).collect();
    let written = fs::create_dir_all(folder).map_err(Into::into).and_then(|()| {
        files.into_par_iter().try_for_each(|(list, format)| write_list(list, format, inventories, folder))
    });
    written.with_context(|| format!("cannot write the lists of functions to {}", folder.display()))
}
