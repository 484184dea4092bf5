//! Which functions or basic blocks ran: `coverage.txt`, `coverage.json` and three figures.

use super::folder::{COVERAGE_JSON, COVERAGE_TEXT, OutputFolder};
use crate::plans::Registry;
use omnitrace_analysis::printable;
use omnitrace_capture::FunctionCount;
use omnitrace_events::plan::Function;
use omnitrace_events::{LinkAddress, Note};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use serde_json::json;
use std::fs::File;
use std::hash::Hash;
use std::io::{self, BufWriter, Write};

pub struct Block {
    /// The function, the module and `file:line` or nothing, with NULs between.
    name: Box<str>,
    address: LinkAddress,
    count: u64,
    /// The count is a lower bound.
    is_throttled: bool,
}

#[derive(Serialize)]
struct Detail<'a> {
    address: u64,
    count: u64,
    function: &'a str,
    module: &'a str,
    source: &'a str,
    throttled: bool,
}

/// Every block that was probed, whether it ran or not. `counts` go by id.
pub fn blocks(registry: &Registry, counts: &[FunctionCount]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for loaded in registry.all() {
        let plan = loaded.plan();
        for (id, block) in
            (loaded.first_id as usize..).zip(plan.functions).filter(|(_, it)| it.flags & Function::BLOCK != 0)
        {
            let FunctionCount { calls: count, is_throttled, .. } = counts.get(id).copied().unwrap_or_default();
            let (name, address) = (String::from_utf8_lossy(plan.name(block)).into(), plan.address(block.offset.into()));
            blocks.push(Block { name, address, count, is_throttled });
        }
    }
    blocks
}

impl Block {
    fn detail(&self) -> Detail<'_> {
        let mut parts = self.name.split('\0');
        let [function, module, source] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Detail { address: self.address.0, count: self.count, function, module, source, throttled: self.is_throttled }
    }
}

/// The share of the groups of blocks, by `key`, in which any ran.
fn share<'a, K: Eq + Hash>(blocks: &'a [Block], key: impl Fn(Detail<'a>) -> K) -> f64 {
    let mut ran = FxHashMap::<K, bool>::default();
    blocks.iter().for_each(|block| *ran.entry(key(block.detail())).or_default() |= block.count > 0);
    ran.values().filter(|&&ran| ran).count() as f64 / ran.len() as f64
}

fn write_text(blocks: &[Block], output: &mut impl Write) -> io::Result<()> {
    for Detail { address, count, function, source, throttled, .. } in blocks.iter().map(Block::detail) {
        let count = format!("{}{count}", if throttled { ">" } else { "" });
        let place = if source.is_empty() { function.to_owned() } else { format!("{function} [{source}]") };
        writeln!(output, "{count:>12} {address:>#12x}  {}", printable(&place, usize::MAX))?;
    }
    output.flush()
}

fn write_json(blocks: &[Block], summary: &serde_json::Value, output: &mut impl Write) -> io::Result<()> {
    write!(output, r#"{{"omnitrace":{{"coverage":{{"summary":{summary},"details":"#)?;
    serde_json::Serializer::new(&mut *output).collect_seq(blocks.iter().map(Block::detail))?;
    output.write_all(b"}}}")?;
    output.flush()
}

/// Writes both files and returns the lines for the summary.
pub fn write(mut blocks: Vec<Block>, folder: &OutputFolder) -> io::Result<Vec<Note>> {
    blocks.sort_by_key(|block| std::cmp::Reverse(block.count));
    let covered = blocks.partition_point(|block| block.count > 0);
    let code = covered as f64 / blocks.len() as f64;
    let modules = share(&blocks, |block| block.module);
    let functions = share(&blocks, |block| (block.module, block.function));
    let summary = json!({"count": covered, "size": blocks.len(), "code_coverage": code, "module_coverage": modules, "function_coverage": functions});
    let create = |name| File::create(folder.file(name)).map(|file| BufWriter::with_capacity(1 << 16, file));
    write_text(&blocks, &mut create(COVERAGE_TEXT)?)?;
    write_json(&blocks, &summary, &mut create(COVERAGE_JSON)?)?;

    let figures = [("code", code), ("module", modules), ("function", functions)];
    Ok(figures
        .map(|(what, share)| Note::remark(format!("{:<17} :: {:6.2}%", format!("{what} coverage"), 100.0 * share)))
        .into())
}
