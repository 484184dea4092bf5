//! The ruled table of Omnitrace's `.txt` files.

use super::sheet::{Sheet, indentation};
use omnitrace_analysis::{printable, shortened};
use omnitrace_settings::Settings;
use std::io::{self, Write};

const HEADINGS: [&str; 12] =
    ["LABEL", "COUNT", "DEPTH", "METRIC", "UNITS", "SUM", "MEAN", "MIN", "MAX", "VAR", "STDDEV", "% SELF"];
/// However deep it is, a name keeps this much.
const NARROWEST_NAME: usize = 24;
const MOST_DECIMALS: u32 = 17;

fn cells(sheet: &Sheet, settings: &Settings) -> Vec<Vec<String>> {
    let decimals = settings.timing_precision.min(MOST_DECIMALS) as usize;
    let widest = if settings.max_width == 0 { usize::MAX } else { settings.max_width as usize };
    let mut lines = Vec::new();
    for (thread, prefix) in sheet.threads.iter().zip(sheet.prefixes()) {
        let unit = sheet.unit_size(&thread.rows);
        for row in &thread.rows {
            let (start, sums) = (prefix.clone() + &indentation(row.depth), row.figures.sums);
            let name = shortened(row.label(), widest.saturating_sub(start.len()).max(NARROWEST_NAME));
            let mut cells = vec![start + &name, (row.count() as i64).to_string(), row.depth.to_string()];
            cells.extend([sheet.component.name, sheet.component.unit].map(str::to_owned));
            let figure = |value: f64| format!("{:.decimals$}", value / unit);
            let (own, whole) = (sums.self_ns as i64 as f64, sums.inclusive_ns as i64 as f64);
            cells.push(figure(whole));
            let statistics = row.figures.spread.statistics();
            let spread = statistics.map(|it| [it.mean, it.min, it.max, it.deviation.powi(2) / unit, it.deviation]);
            cells.extend(spread.map(|spread| spread.map(figure)).unwrap_or_default());
            cells.push(format!("{:.1}", if whole == 0.0 { 0.0 } else { 100.0 * own / whole }));
            lines.push(cells);
        }
    }
    lines
}

pub fn write(sheet: &Sheet, settings: &Settings, output: &mut impl Write) -> io::Result<()> {
    let (lines, mut widths) = (cells(sheet, settings), HEADINGS.map(str::len));
    for cells in &lines {
        widths.iter_mut().zip(cells).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let inside = widths.iter().map(|width| width + 3).sum::<usize>() - 1;
    let rule = "-".repeat(inside);
    let padded = |text: &str, width: usize| {
        let spare = width.saturating_sub(text.len());
        " ".repeat(spare / 2) + text + &" ".repeat(spare - spare / 2)
    };
    let headings: Vec<_> = HEADINGS.iter().zip(widths).map(|(heading, width)| padded(heading, width + 2)).collect();
    writeln!(output, "|{rule}|\n|{}|\n|{rule}|\n|{}|", padded(sheet.component.title, inside), headings.join("|"))?;
    writeln!(output, "|{}|", widths.map(|width| "-".repeat(width + 2)).join("|"))?;
    let spaces = " ".repeat(inside);
    for cells in &lines {
        for (column, (cell, width)) in cells.iter().zip(widths).enumerate() {
            let spare = &spaces[..width - cell.chars().count()];
            let parts = if column == 0 { ["| ", cell, spare, " "] } else { ["| ", spare, cell, " "] };
            parts.iter().try_for_each(|part| output.write_all(part.as_bytes()))?;
        }
        writeln!(output, "|")?;
    }
    writeln!(output, "|{rule}|")?;
    sheet.notes.iter().try_for_each(|note| writeln!(output, "{}", printable(note, usize::MAX)))
}
