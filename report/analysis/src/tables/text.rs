//! Columns of figures, and a name that gets the rest of the line.

use super::names::shortened_apart;
use crate::figures::count;
use std::io::{self, Write};

/// Where less is left for the names, each goes on a line above its figures.
const NARROWEST_NAME: usize = 22;

#[derive(Clone, Copy)]
pub struct Layout {
    pub width: usize,
    pub most_rows: usize,
    pub has_statistics: bool,
    pub has_full_names: bool,
    /// The figures are estimates, which each table then says in its heading.
    pub is_estimate: bool,
}

/// Marks a lower bound.
pub fn bounded(is_lower_bound: bool, figure: String) -> String {
    if is_lower_bound { format!(">{figure}") } else { figure }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}", 100.0 * part as f64 / whole.max(1) as f64)
}

struct Line {
    cells: Vec<String>,
    depth: usize,
    name: String,
}

pub struct Table {
    headings: Vec<String>,
    title: String,
    lines: Vec<Line>,
    /// How many rows were not added, as they would not be shown.
    pub rows_left_out: usize,
}

impl Table {
    /// The title heads the names.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>, title: &str) -> Self {
        Self {
            headings: headings.into_iter().map(str::to_owned).collect(),
            title: title.to_owned(),
            lines: Vec::new(),
            rows_left_out: 0,
        }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>, depth: usize, name: &str) {
        self.lines.push(Line { cells: cells.into_iter().collect(), depth, name: name.to_owned() });
    }

    /// After an empty line, and only if it has rows.
    pub fn write(self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        let Self { headings, mut title, mut lines, rows_left_out } = self;
        let rows = lines.len() + rows_left_out;
        if rows == 0 {
            return Ok(());
        }
        if rows > layout.most_rows {
            title += &format!(" (top {} of {})", layout.most_rows, count(rows as u64));
            lines.truncate(layout.most_rows);
        }
        if layout.is_estimate {
            title.insert_str(0, "estimated: ");
        }
        lines.insert(0, Line { cells: headings, depth: 0, name: title });
        let widest = |column: usize| lines.iter().map(|line| line.cells.get(column).map_or(0, String::len)).max();
        let widths: Vec<_> = (0..lines[0].cells.len()).filter_map(widest).collect();
        let used = |gap: usize| widths.iter().map(|width| width + gap).sum::<usize>();
        let is_beside = layout.has_full_names || used(2) + 2 + NARROWEST_NAME <= layout.width;
        let gap = if is_beside || used(2) <= layout.width { 2 } else { 1 };
        let room =
            if is_beside { layout.width.saturating_sub(used(gap) + 2) } else { layout.width }.max(NARROWEST_NAME);
        writeln!(output)?;
        let deepest = if layout.has_full_names { usize::MAX } else { (room - NARROWEST_NAME).min(room / 2) };
        let indent =
            |depth| if depth <= deepest { " ".repeat(depth) } else { format!("{:>deepest$}", format!("{depth}: ")) };
        let room_at = |depth| if layout.has_full_names { usize::MAX } else { room - indent(depth).len() };
        let names = shortened_apart(&Vec::from_iter(lines.iter().map(|line| (&*line.name, room_at(line.depth)))));
        for (Line { cells, depth, .. }, name) in lines.iter().zip(names) {
            let figures: String =
                cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:>0$}", width + gap)).collect();
            let indent = indent(*depth);
            match is_beside {
                true => writeln!(output, "{figures}  {indent}{name}")?,
                false => writeln!(output, "{indent}{name}\n{figures}")?,
            }
        }
        Ok(())
    }
}
