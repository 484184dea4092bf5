//! CSV in which names stay text.

use crate::{FlatProfile, Row};
use omnitrace_events::{Statistics, Sums, category};
use std::collections::BTreeSet;
use std::io::{self, Write};

/// Columns that are a clock as a percentage of the wall time.
const UTILISATIONS: [(&str, &str); 2] = [("cpu_util", "cpu_clock_ns"), ("thread_cpu_util", "thread_cpu_clock_ns")];

const ESTIMATED: &str = "estimated";

pub const STATISTICS_COLUMNS: [&str; 5] = ["mean_ns", "median_ns", "min_ns", "max_ns", "stddev_ns"];

pub fn statistics_fields(statistics: Option<Statistics>) -> [String; 5] {
    let fields = statistics.map(|it| [it.mean, it.median, it.min, it.max, it.deviation].map(|ns| format!("{ns:.0}")));
    fields.unwrap_or_default()
}

/// Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first.
pub fn text_field(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{guard}{text}")
}

impl Row {
    /// The first columns of every profile.
    pub const COLUMNS: [&str; 6] = ["name", "category", "calls", "total_ns", "self_ns", "throttled"];

    pub fn fields(&self) -> Vec<String> {
        let Sums { calls, total_ns, self_ns, .. } = self.sums;
        let mut fields = vec![text_field(self.name), text_field(self.category)];
        fields.extend([calls, total_ns, self_ns].map(|figure| figure.to_string()));
        fields.push(self.is_throttled.to_string());
        fields
    }
}

pub struct CsvFile<W: Write> {
    writer: csv::Writer<W>,
    /// What the next row ends with, if the figures are estimates: first the column's name, and then its value.
    estimate_field: Option<&'static str>,
}

impl<W: Write> CsvFile<W> {
    /// Estimates get a last column `estimated`, so that the other columns keep their places.
    pub fn new(output: W, is_estimate: bool) -> Self {
        Self { writer: csv::Writer::from_writer(output), estimate_field: is_estimate.then_some(ESTIMATED) }
    }

    /// The error is the output's own, so that a closed pipe is known as one.
    pub fn row(&mut self, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
        let last = self.estimate_field.as_mut().map(|field| std::mem::replace(field, "true"));
        let written = fields.into_iter().try_for_each(|field| self.writer.write_field(field));
        written.and_then(|()| self.writer.write_record(last)).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            other => io::Error::other(format!("{other:?}")),
        })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.writer.flush()
    }

    /// Each profile comes with its fields for the `last_columns`.
    pub fn flat_profiles(
        mut self,
        profiles: &[(&FlatProfile, Vec<String>)],
        last_columns: &[&str],
        has_statistics: bool,
    ) -> io::Result<()> {
        let metrics: BTreeSet<_> = profiles.iter().flat_map(|(profile, _)| profile.metrics.keys().copied()).collect();
        let utilisations: Vec<_> = UTILISATIONS.into_iter().filter(|(_, clock)| metrics.contains(clock)).collect();
        let mut columns = Row::COLUMNS.map(str::to_owned).to_vec();
        columns.extend(metrics.iter().flat_map(|metric| [format!("total_{metric}"), format!("self_{metric}")]));
        let statistics = STATISTICS_COLUMNS.iter().filter(|_| has_statistics);
        columns.extend(
            utilisations.iter().map(|(name, _)| name).chain(statistics).chain(last_columns).map(|it| it.to_string()),
        );
        // Unless all rows are estimates, each says whether it is one.
        let marks_rows = self.estimate_field.is_none() && profiles.iter().any(|(it, _)| !it.estimated.is_empty());
        columns.extend(marks_rows.then(|| ESTIMATED.to_owned()));
        self.row(columns)?;
        for (profile, last_fields) in profiles {
            for row in profile.rows() {
                let measured = |metric: &str| profile.metrics.get(metric)?.get(row.name).copied();
                let mut fields = row.fields();
                let sums = metrics.iter().map(|metric| measured(metric).unwrap_or_default());
                fields.extend(sums.flat_map(|sums| [sums.total_ns, sums.self_ns]).map(|it| (it as i64).to_string()));
                let percent = |cpu: Sums| super::percent(cpu.total_ns, row.sums.total_ns);
                fields.extend(utilisations.iter().map(|(_, clock)| {
                    measured(clock).filter(|_| category::is_timed(row.category)).map(percent).unwrap_or_default()
                }));
                fields.extend(statistics_fields(row.statistics).into_iter().filter(|_| has_statistics));
                let mark = marks_rows.then(|| row.is_estimated.to_string());
                self.row(fields.iter().chain(last_fields).chain(&mark))?;
            }
        }
        self.finish()
    }
}
