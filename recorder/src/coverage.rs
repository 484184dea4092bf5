//! Which functions or basic blocks ran: `coverage.txt`, `coverage.json` and three figures.

use crate::output::{COVERAGE_JSON, COVERAGE_TEXT, OutputFolder};
use omnitrace_analysis::printable;
use omnitrace_events::LinkAddress;
use rustc_hash::FxHashMap;
use serde_json::json;
use std::fs::File;
use std::hash::Hash;
use std::io::{self, BufWriter, Write};

pub struct Block {
    function: String,
    module: String,
    /// `file:line`, or empty.
    source: String,
    address: LinkAddress,
    count: u64,
    /// The count is a lower bound.
    is_throttled: bool,
}

impl Block {
    /// `name` is as the plan has it.
    pub fn new(name: &[u8], address: LinkAddress, count: u64, is_throttled: bool) -> Self {
        let mut parts = name.split(|&byte| byte == 0).map(|part| String::from_utf8_lossy(part).into_owned());
        let [function, module, source] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Self { function, module, source, address, count, is_throttled }
    }
}

/// The share of the groups of blocks, by `key`, in which any ran.
fn share<'a, K: Eq + Hash>(blocks: &'a [Block], key: impl Fn(&'a Block) -> K) -> f64 {
    let mut ran = FxHashMap::<K, bool>::default();
    blocks.iter().for_each(|block| *ran.entry(key(block)).or_default() |= block.count > 0);
    ran.values().filter(|&&ran| ran).count() as f64 / ran.len() as f64
}

/// Writes both files and returns the lines for the summary.
pub fn write(mut blocks: Vec<Block>, folder: &OutputFolder) -> io::Result<Vec<String>> {
    blocks.sort_by_key(|block| std::cmp::Reverse(block.count));
    let code = share(&blocks, std::ptr::from_ref);
    let modules = share(&blocks, |block| &block.module);
    let functions = share(&blocks, |block| (&block.module, &block.function));

    let mut text = BufWriter::new(File::create(folder.file(COVERAGE_TEXT))?);
    for Block { function, source, address, count, is_throttled, .. } in &blocks {
        let count = format!("{}{count}", if *is_throttled { ">" } else { "" });
        let place = if source.is_empty() { function.clone() } else { format!("{function} [{source}]") };
        writeln!(text, "{count:>12} {:>#12x}  {}", address.0, printable(&place, usize::MAX))?;
    }
    text.flush()?;

    let covered = blocks.iter().filter(|block| block.count > 0).count();
    let summary = json!({"count": covered, "size": blocks.len(), "code_coverage": code, "module_coverage": modules, "function_coverage": functions});
    let details = blocks.iter().map(|Block { function, module, source, address, count, is_throttled }| {
        json!({"count": count, "address": address.0, "function": function, "module": module, "source": source, "throttled": is_throttled})
    });
    let tree = json!({"omnitrace": {"coverage": {"summary": summary, "details": details.collect::<Vec<_>>()}}});
    std::fs::write(folder.file(COVERAGE_JSON), tree.to_string())?;

    let figures = [("code", code), ("module", modules), ("function", functions)];
    Ok(figures.map(|(what, share)| format!("{:<17} :: {:6.2}%", format!("{what} coverage"), 100.0 * share)).into())
}
