//! `--callers`.

use super::tree::{self, Trees};
use super::{Answer, place_columns, place_fields, write, write_parts};
use crate::input::{Input, NameFilter};
use anyhow::{Result, ensure};
use omnitrace_analysis::{
    CsvFile, Figures, Grouped, Layout, STATISTICS_COLUMNS, STATISTICS_HEADINGS, Table, TreeRow, bounded, count,
    duration, percent, statistics_cells, statistics_fields, text_field, titles,
};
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

    fn table(&self, Callee { name, total_ns, callers }: Callee, layout: Layout) -> Table {
        let statistics = STATISTICS_HEADINGS.into_iter().filter(|_| layout.has_statistics);
        let headings = ["total %", "total", "self", titles(name.category()).1].into_iter().chain(statistics);
        let mut table = Table::new(headings, &format!("callers of {}", name.text()));
        for (caller, Figures { sums, spread }) in callers {
            let figures = [duration(sums.total_ns), duration(sums.self_ns), count(sums.calls)];
            let figures = figures.map(|figure| bounded(self.trees.throttled.contains(&name), figure));
            let statistics = statistics_cells(spread.statistics()).into_iter().filter(|_| layout.has_statistics);
            table.add([percent(sums.total_ns, total_ns)].into_iter().chain(figures).chain(statistics), 0, caller);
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

    fn write_csv(&self, mut csv: CsvFile<&mut dyn Write>, has_statistics: bool) -> io::Result<()> {
        let columns = ["name", "category", "calls", "total_ns", "self_ns", "throttled", "caller"].iter();
        csv.row(columns.chain(STATISTICS_COLUMNS.iter().filter(|_| has_statistics)).chain(place_columns(&self.trees)))?;
        for (&place, trees) in &self.trees.parts {
            for Callee { name, callers, .. } in self.callees(trees) {
                for (caller, Figures { sums, spread }) in callers {
                    let mut fields = [name.text(), name.category()].map(text_field).to_vec();
                    fields.extend([sums.calls, sums.total_ns, sums.self_ns].map(|figure| figure.to_string()));
                    fields.extend([self.trees.throttled.contains(&name).to_string(), text_field(caller)]);
                    fields.extend(statistics_fields(spread.statistics()).into_iter().filter(|_| has_statistics));
                    csv.row(fields.into_iter().chain(place_fields(place)))?;
                }
            }
        }
        csv.finish()
    }
}
