//! `--tree`.

use super::{Answer, grouping, place_columns, place_fields, write, write_parts};
use crate::input::{Input, NameFilter};
use anyhow::Result;
use omnitrace_analysis::{
    CallTree, CsvFile, Grouped, Layout, Part, STATISTICS_COLUMNS, STATISTICS_HEADINGS, Table, TreeRow, bounded, count,
    duration, percent, statistics_cells, statistics_fields, text_field,
};
use omnitrace_events::{CallPath, Name, Sums, Total, category};
use omnitrace_settings::Settings;
use std::cell::RefCell;
use std::io::{self, Write};

/// Each tree's title, and what it counts.
const KINDS: [(&str, &str); 3] = [("timed calls", "calls"), ("sampled calls", "samples"), ("work on GPUs", "times")];

/// Times that overlap are in trees of their own.
#[derive(Default)]
pub struct Trees([CallTree; KINDS.len()]);

impl Part for Trees {
    fn add(&mut self, total: &Total, _: Option<u32>) {
        let category = total.name.category();
        let kind = usize::from(category::is_sampled(category))
            + 2 * usize::from(category.starts_with(category::DEVICE_PREFIX));
        if total.metric.is_none() {
            self.0[kind].add(total);
        }
    }
}

impl Trees {
    /// With their titles, and what they count.
    pub fn iter(&self) -> impl Iterator<Item = (&CallTree, (&'static str, &'static str))> {
        self.0.iter().zip(KINDS)
    }
}

/// The trees with every name, and with a note on what was folded.
pub fn read(input: &Input, settings: &Settings) -> Result<Grouped<Trees>> {
    let grouping = grouping(settings.split);
    let mut trees = Grouped::<Trees>::new(grouping);
    input.feed_totals(true, true, &mut trees)?;
    let nodes = trees.parts.values().flat_map(|trees| &trees.0).flat_map(CallTree::nodes);
    let folded_ns =
        nodes.filter(|node| node.0 == CallPath::FOLDED).fold(0, |all, node| node.2.sums.self_ns.saturating_add(all));
    trees.notes.extend((folded_ns > 0).then(|| {
        format!(
            "Folded: the call tree had no room for the paths of {} of calls. They are in {}, so the rows beside that \
             are lower bounds. The flat profile is exact.",
            duration(folded_ns),
            TreeRow::FOLDED
        )
    }));
    Ok(trees)
}

struct Shown<'a> {
    trees: Grouped<Trees>,
    names: RefCell<NameFilter<'a>>,
    deepest: usize,
}

pub fn report(input: &Input, settings: &Settings) -> Result<()> {
    let (trees, names) = (read(input, settings)?, NameFilter::new(settings).into());
    let shown = Shown { trees, names, deepest: settings.max_depth as usize };
    write(&shown, &format!("Call tree of {}", input.path().display()), &shown.trees.notes, settings)
}

impl Shown<'_> {
    /// Those that the filters keep and what leads to them; and the time of the whole tree.
    fn rows(&self, tree: &CallTree) -> (Vec<TreeRow>, u64) {
        let (mut rows, mut names) = (tree.rows(true), self.names.borrow_mut());
        let roots = rows.iter().filter(|row| row.depth == 0);
        let all_ns = roots.fold(0, |all, row| row.figures.sums.inclusive_ns.saturating_add(all));
        let mut kept_depth = 0;
        rows.reverse();
        rows.retain(|row| {
            let is_kept = row.depth < kept_depth || row.name.is_none_or(|name| names.keeps(name));
            kept_depth = if is_kept { row.depth } else { kept_depth };
            is_kept && row.depth <= self.deepest
        });
        rows.reverse();
        (rows, all_ns)
    }

    fn is_throttled(&self, row: &TreeRow) -> bool {
        row.name.is_some_and(|name| self.trees.throttled.contains(&name))
    }

    fn table(&self, tree: &CallTree, (title, counted): (&str, &str), layout: Layout) -> Table {
        let (rows, all_ns) = self.rows(tree);
        // The longest rows make a tree too, as no callee is longer than its caller.
        let mut longest: Vec<_> = (0..rows.len()).collect();
        longest.sort_by_key(|&at| !rows[at].figures.sums.inclusive_ns);
        longest[..layout.most_rows.min(rows.len())].sort_unstable();
        let statistics = STATISTICS_HEADINGS.into_iter().filter(|_| layout.has_statistics);
        let mut table = Table::new(["total %", "total", "self", counted].into_iter().chain(statistics), title);
        for row in longest.into_iter().map(|at| &rows[at]) {
            let Sums { inclusive_ns, self_ns, .. } = row.figures.sums;
            let calls = if row.name.is_some() { count(row.count()) } else { "-".to_owned() };
            let figures =
                [duration(inclusive_ns), duration(self_ns), calls].map(|it| bounded(self.is_throttled(row), it));
            let statistics =
                statistics_cells(row.figures.spread.statistics()).into_iter().filter(|_| layout.has_statistics);
            table.add(
                [percent(inclusive_ns, all_ns)].into_iter().chain(figures).chain(statistics),
                row.depth,
                row.label(),
            );
        }
        table
    }
}

impl Answer for Shown<'_> {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        write_parts(&self.trees, output, |trees, output| {
            trees.iter().try_for_each(|(tree, kind)| self.table(tree, kind, layout).write(output, layout))
        })
    }

    fn write_csv(&self, mut csv: CsvFile<&mut dyn Write>, has_statistics: bool) -> io::Result<()> {
        let columns = ["name", "category", "calls", "total_ns", "self_ns", "throttled", "depth"].iter();
        csv.row(columns.chain(STATISTICS_COLUMNS.iter().filter(|_| has_statistics)).chain(place_columns(&self.trees)))?;
        for (&place, trees) in &self.trees.parts {
            for row in trees.iter().flat_map(|(tree, _)| self.rows(tree).0) {
                let mut fields = [row.label(), row.name.map_or("", Name::category)].map(text_field).to_vec();
                let Sums { inclusive_ns, self_ns, .. } = row.figures.sums;
                fields.extend([row.count(), inclusive_ns, self_ns].map(|figure| figure.to_string()));
                fields.extend([self.is_throttled(&row).to_string(), row.depth.to_string()]);
                fields
                    .extend(statistics_fields(row.figures.spread.statistics()).into_iter().filter(|_| has_statistics));
                csv.row(fields.into_iter().chain(place_fields(place)))?;
            }
        }
        csv.finish()
    }
}
