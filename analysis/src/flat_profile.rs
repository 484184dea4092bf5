//! One row for each name, over all threads and processes.

use crate::figures::{count, duration, printable};
use omnitrace_events::{Event, Name, Sink, Sums, category};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub name: &'static str,
    pub category: &'static str,
    pub sums: Sums,
    /// Its probes were taken out during the run, so its figures are lower bounds.
    pub is_throttled: bool,
}

#[derive(Default)]
pub struct FlatProfile {
    sums: FxHashMap<Name, Sums>,
    throttled: FxHashSet<Name>,
    pub notes: Vec<String>,
}

impl Sink for FlatProfile {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Totals(totals) => {
                totals.iter().for_each(|total| *self.sums.entry(total.name).or_default() += total.sums)
            }
            Event::Throttled { name, .. } => drop(self.throttled.insert(name)),
            Event::Note { text, .. } => self.notes.push(text.to_owned()),
            _ => {}
        }
    }
}

impl FlatProfile {
    pub fn sums(&self, name: Name) -> Sums {
        self.sums.get(&name).copied().unwrap_or_default()
    }

    pub fn throttled_count(&self) -> usize {
        self.throttled.len()
    }

    /// By category, and within one by self time, most first.
    pub fn rows(&self) -> Vec<Row> {
        let row = |(name, &sums): (&Name, &Sums)| Row {
            name: name.text(),
            category: name.category(),
            sums,
            is_throttled: self.throttled.contains(name),
        };
        let mut rows: Vec<_> = self.sums.iter().map(row).collect();
        rows.sort_unstable_by_key(|row| {
            (row.category, Reverse(row.sums.self_ns), Reverse(row.sums.total_ns), row.name)
        });
        rows
    }

    pub fn write_csv(&self, output: impl Write) -> io::Result<()> {
        let mut csv = csv::Writer::from_writer(output);
        let mut write = |fields: &[&str]| {
            csv.write_record(fields).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
        };
        write(&["name", "category", "calls", "total_ns", "self_ns", "throttled"])?;
        for Row { name, category, sums, is_throttled } in self.rows() {
            let [calls, total, own] = [sums.calls, sums.total_ns, sums.self_ns].map(|figure| figure.to_string());
            write(&[&cell(name), &cell(category), &calls, &total, &own, &is_throttled.to_string()])?;
        }
        csv.flush()
    }

    /// A table for each category, of at most `most_rows` rows and `width` columns.
    pub fn write_tables(&self, output: &mut impl Write, most_rows: usize, width: usize) -> io::Result<()> {
        const FIGURES_WIDTH: usize = 44;
        for rows in self.rows().chunk_by(|a, b| a.category == b.category) {
            let (title, counted) = match rows[0].category {
                category::HOST => ("timed function", "calls"),
                category::SAMPLED => ("sampled function", "samples"),
                category::TRACER => ("added by omnitrace", "times"),
                other => (other, "calls"),
            };
            let all_ns: f64 = rows.iter().map(|row| row.sums.self_ns as f64).sum();
            let shown = if rows.len() > most_rows {
                format!(" (top {most_rows} of {})", count(rows.len() as u64))
            } else {
                String::new()
            };
            writeln!(
                output,
                "\n{:>7}{:>10}{:>10}{counted:>15}  {}{shown}",
                "self %",
                "self",
                "total",
                printable(title, 40)
            )?;
            for Row { name, sums, is_throttled, .. } in rows.iter().take(most_rows) {
                let bound = if *is_throttled { ">" } else { "" };
                let [own, total, calls] = [duration(sums.self_ns), duration(sums.total_ns), count(sums.calls)]
                    .map(|figure| format!("{bound}{figure}"));
                let share = 100.0 * sums.self_ns as f64 / all_ns.max(1.0);
                writeln!(
                    output,
                    "{share:>7.1}{own:>10}{total:>10}{calls:>15}  {}",
                    printable(name, width - FIGURES_WIDTH)
                )?;
            }
        }
        Ok(())
    }
}

/// Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first.
fn cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{guard}{text}")
}
