//! `--tree`.

use super::{Answer, grouping, paths, write, write_parts};
use crate::input::{Input, NameFilter};
use anyhow::Result;
use omnitrace_analysis::{CallTree, CsvFile, Grouped, Layout, Part, Row, Table, TreeRow, duration};
use omnitrace_events::{CallPath, Name, Note, Role, Sums, Total, category};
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
        let kind = usize::from(category::is_sampled(category)) + 2 * usize::from(total.name.role().is_on_gpu());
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
        Note::remark(format!(
            "Folded: the call tree had no room for the paths of {} of calls. They are in {}, so the rows beside that \
             are lower bounds. The flat profile is exact.",
            duration(folded_ns),
            TreeRow::FOLDED
        ))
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

    /// Its total is the path's, recursive or not.
    fn flat(&self, row: &TreeRow) -> Row {
        let sums = row.figures.sums;
        Row {
            name: row.label(),
            category: row.name.map_or("", Name::category),
            role: row.name.map_or(Role::Plain, Name::role),
            sums: Sums { calls: row.count(), total_ns: sums.inclusive_ns, ..sums },
            statistics: row.figures.spread.statistics(),
            is_throttled: row.name.is_some_and(|name| self.trees.throttled.contains(&name)),
            is_estimated: false,
        }
    }

    fn table(&self, tree: &CallTree, (title, counted): (&str, &str), layout: Layout) -> Table {
        let (rows, all_ns) = self.rows(tree);
        // The longest rows make a tree too, as no callee is longer than its caller.
        let mut longest: Vec<_> = (0..rows.len()).collect();
        longest.sort_by_key(|&at| !rows[at].figures.sums.inclusive_ns);
        longest[..layout.most_rows.min(rows.len())].sort_unstable();
        let mut table = paths::table(title, counted, layout);
        table.rows_left_out = longest.len().saturating_sub(layout.most_rows);
        for row in longest.into_iter().take(layout.most_rows).map(|at| &rows[at]) {
            let mut cells = paths::cells(self.flat(row), all_ns, layout);
            if row.name.is_none() {
                cells[paths::CALLS_COLUMN] = "-".to_owned();
            }
            table.add(cells, row.depth, row.label());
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

    fn write_csv(&self, csv: CsvFile<&mut dyn Write>, has_statistics: bool) -> io::Result<()> {
        paths::write_csv(csv, &self.trees, "depth", has_statistics, |trees| {
            let rows = trees.iter().flat_map(|(tree, _)| self.rows(tree).0);
            rows.map(|row| (self.flat(&row), row.depth.to_string()))
        })
    }
}
