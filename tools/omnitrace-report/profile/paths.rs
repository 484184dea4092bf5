//! The columns that `--tree` and `--callers` share. Each row is the part of a name's calls that came one way.

use super::{place_columns, place_fields};
use omnitrace_analysis::{
    CsvFile, Grouped, Layout, Row, STATISTICS_COLUMNS, STATISTICS_HEADINGS, Table, bounded, count, duration, percent,
    statistics_cells, statistics_fields,
};
use std::io::{self, Write};

/// Among the [`cells`].
pub const CALLS_COLUMN: usize = 3;

pub fn table(title: &str, counted: &str, layout: Layout) -> Table {
    let statistics = STATISTICS_HEADINGS.into_iter().filter(|_| layout.has_statistics);
    Table::new(["total %", "total", "self", counted].into_iter().chain(statistics), title)
}

pub fn cells(Row { sums, statistics, is_throttled, .. }: Row, whole_ns: u64, layout: Layout) -> Vec<String> {
    let figures = [duration(sums.total_ns), duration(sums.self_ns), count(sums.calls)];
    let mut cells = vec![percent(sums.total_ns, whole_ns)];
    cells.extend(figures.map(|figure| bounded(is_throttled, figure)));
    cells.extend(statistics_cells(statistics).into_iter().filter(|_| layout.has_statistics));
    cells
}

/// Each of a part's `rows` comes with its field for the `column` that says which way it was.
pub fn write_csv<'a, P, Rows: Iterator<Item = (Row, String)>>(
    mut csv: CsvFile<&mut dyn Write>,
    grouped: &'a Grouped<P>,
    column: &str,
    has_statistics: bool,
    rows: impl Fn(&'a P) -> Rows,
) -> io::Result<()> {
    let statistics = STATISTICS_COLUMNS.iter().filter(|_| has_statistics);
    csv.row(Row::COLUMNS.iter().chain([&column]).chain(statistics).chain(place_columns(grouped)))?;
    for (&place, part) in &grouped.parts {
        for (row, way) in rows(part) {
            let statistics = statistics_fields(row.statistics).into_iter().filter(|_| has_statistics);
            csv.row(row.fields().into_iter().chain([way]).chain(statistics).chain(place_fields(place)))?;
        }
    }
    csv.finish()
}
