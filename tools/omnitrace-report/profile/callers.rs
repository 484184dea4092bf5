//! `--callers`.

use super::tree::{self, Trees};
use super::{Answer, paths, write, write_parts};
use crate::input::{Input, NameFilter};
use anyhow::{Result, ensure};
use omnitrace_analysis::{CsvFile, Figures, Grouped, Layout, Row, Table, TreeRow, text_field, titles};
use omnitrace_events::{CallPath, Name, Sums};
use omnitrace_settings::Settings;
use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::io::{self, Write};

/// The caller of what is outermost on its thread.
const NOBODY: &str = "[none]";

struct Callers {
    trees: Grouped<Trees>,
    chosen: FxHashSet<Name>,
}

struct Callee {
    name: Name,
    total_ns: u64,
    /// The longest first. Their totals add up to the callee's, so a recursive call has none.
    callers: Vec<(&'static str, Figures)>,
}

pub fn report(pattern: &Regex, input: &Input, settings: &Settings) -> Result<()> {
    let (trees, mut filter) = (tree::read(input, settings)?, NameFilter::new(settings));
    let nodes = trees.parts.values().flat_map(Trees::iter).flat_map(|(tree, _)| tree.nodes());
    let mut chosen: FxHashSet<_> = nodes.map(|&(_, name, _)| name).collect();
    chosen.retain(|&name| filter.keeps(name) && pattern.is_match(name.text()));
    ensure!(!chosen.is_empty(), "no name in the profile matches --callers {pattern}; --full-names lists them whole");
    let callers = Callers { trees, chosen };
    write(&callers, &format!("Callers in {}", input.path().display()), &callers.trees.notes, settings)
}

impl Callers {
    fn callees(&self, trees: &Trees) -> Vec<Callee> {
        let mut callees = FxHashMap::<Name, FxHashMap<_, Figures>>::default();
        let nodes = trees.iter().flat_map(|(tree, _)| tree.nodes());
        for (path, name, figures) in nodes.filter(|node| self.chosen.contains(&node.1)) {
            let unnamed = if *path == CallPath::ROOT { NOBODY } else { TreeRow::FOLDED };
            let caller = path.split_last().map_or(unnamed, |(_, caller)| caller.text());
            let sum = callees.entry(*name).or_default().entry(caller).or_default();
            sum.sums += figures.sums;
            sum.spread.add(&figures.spread);
        }
        let callee = |(name, callers): (Name, FxHashMap<_, Figures>)| {
            let mut callers = Vec::from_iter(callers.into_iter().filter(|(_, it)| it.sums != Sums::default()));
            callers.sort_by_key(|(caller, figures)| (Reverse(figures.sums.total_ns), *caller));
            Callee { name, total_ns: callers.iter().fold(0, |all, it| it.1.sums.total_ns.saturating_add(all)), callers }
        };
        let mut callees: Vec<_> = callees.into_iter().map(callee).collect();
        callees.sort_by_key(|callee| (callee.name.category(), Reverse(callee.total_ns), callee.name.text()));
        callees
    }

    fn row(&self, name: Name, Figures { sums, spread }: Figures) -> Row {
        let is_throttled = self.trees.throttled.contains(&name);
        Row {
            name: name.text(),
            category: name.category(),
            role: name.role(),
            sums,
            statistics: spread.statistics(),
            is_throttled,
            is_estimated: false,
        }
    }

    fn table(&self, Callee { name, total_ns, callers }: Callee, layout: Layout) -> Table {
        let mut table = paths::table(&format!("callers of {}", name.text()), titles(name.category()).1, layout);
        for (caller, figures) in callers {
            table.add(paths::cells(self.row(name, figures), total_ns, layout), 0, caller);
        }
        table
    }
}

impl Answer for Callers {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        write_parts(&self.trees, output, |trees, output| {
            self.callees(trees).into_iter().try_for_each(|callee| self.table(callee, layout).write(output, layout))
        })
    }

    fn write_csv(&self, csv: CsvFile<&mut dyn Write>, has_statistics: bool) -> io::Result<()> {
        let rows = |Callee { name, callers, .. }| {
            callers.into_iter().map(move |(caller, figures)| (self.row(name, figures), text_field(caller)))
        };
        paths::write_csv(csv, &self.trees, "caller", has_statistics, |trees| {
            self.callees(trees).into_iter().flat_map(rows)
        })
    }
}
