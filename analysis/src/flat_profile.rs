//! One row for each name, over all threads and processes.

use crate::figures::{bytes, count, duration, printable};
use omnitrace_events::{Event, Name, Sink, Sums, Total, category, gpu};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Columns that are a clock as a percentage of the wall time.
const UTILISATIONS: [(&str, &str); 2] = [("cpu_util", "cpu_clock_ns"), ("thread_cpu_util", "thread_cpu_clock_ns")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub name: &'static str,
    pub category: &'static str,
    pub sums: Sums,
    /// Its probes were taken out during the run, so its figures are lower bounds.
    pub is_throttled: bool,
}

impl Row {
    fn is_gpu_chore(&self) -> bool {
        self.category.starts_with(category::DEVICE_PREFIX) && !gpu::is_kernel(self.name)
    }
}

#[derive(Default)]
pub struct FlatProfile {
    sums: FxHashMap<Name, Sums>,
    /// By the metric's name, and then by the function's own whether it was timed or sampled.
    metrics: BTreeMap<&'static str, FxHashMap<&'static str, Sums>>,
    throttled: FxHashSet<Name>,
    pub notes: Vec<String>,
}

impl Sink for FlatProfile {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Totals(totals) => {
                for &Total { name, metric, sums, .. } in totals {
                    // A function that only a counter has seen gets a row too.
                    let row = self.sums.entry(name).or_default();
                    *metric.map_or(row, |metric| {
                        self.metrics.entry(metric.text()).or_default().entry(name.text()).or_default()
                    }) += sums;
                }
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
        let mut write = |fields: Vec<String>| {
            csv.write_record(fields).map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })
        };
        let utilisations: Vec<_> =
            UTILISATIONS.iter().filter_map(|&(name, clock)| Some((name, self.metrics.get(clock)?))).collect();
        let columns = ["name", "category", "calls", "total_ns", "self_ns", "throttled"].map(str::to_owned).into_iter();
        let columns =
            columns.chain(self.metrics.keys().flat_map(|metric| [format!("total_{metric}"), format!("self_{metric}")]));
        write(columns.chain(utilisations.iter().map(|(name, _)| (*name).to_owned())).collect())?;
        for Row { name, category, sums, is_throttled } in self.rows() {
            let mut fields = vec![cell(name), cell(category)];
            fields.extend([sums.calls, sums.total_ns, sums.self_ns].map(|figure| figure.to_string()));
            fields.push(is_throttled.to_string());
            let measured = self.metrics.values().map(|functions| functions.get(name).copied().unwrap_or_default());
            fields.extend(
                measured.flat_map(|sums| [sums.total_ns, sums.self_ns]).map(|figure| (figure as i64).to_string()),
            );
            let percent = |cpu: &Sums| format!("{:.1}", 100.0 * cpu.total_ns as f64 / sums.total_ns.max(1) as f64);
            fields.extend(
                utilisations.iter().map(|(_, cpu)| {
                    cpu.get(name).filter(|_| category == category::HOST).map(percent).unwrap_or_default()
                }),
            );
            write(fields)?;
        }
        csv.flush()
    }

    fn write_metric_tables(&self, output: &mut impl Write, most_rows: usize, width: usize) -> io::Result<()> {
        let signed = |figure: u64| {
            format!("{}{}", if (figure as i64) < 0 { "-" } else { "" }, count((figure as i64).unsigned_abs()))
        };
        for (metric, functions) in &self.metrics {
            let mut rows: Vec<_> = functions.iter().filter(|(_, sums)| sums.total_ns != 0).collect();
            rows.sort_unstable_by_key(|&(name, sums)| {
                (Reverse(sums.self_ns as i64), Reverse(sums.total_ns as i64), name)
            });
            writeln!(output, "\n{:>21}{:>21}  {}", "self", "total", printable(metric, width))?;
            for (name, sums) in rows.into_iter().take(most_rows) {
                writeln!(
                    output,
                    "{:>21}{:>21}  {}",
                    signed(sums.self_ns),
                    signed(sums.total_ns),
                    printable(name, width)
                )?;
            }
        }
        Ok(())
    }

    /// A row's name, and for a copy or fill how much it moved and how fast.
    fn label(&self, row: &Row) -> String {
        let moved = self.metrics.get("bytes").and_then(|names| names.get(row.name)).filter(|_| row.is_gpu_chore());
        moved.map_or(row.name.to_owned(), |moved| {
            let rate = moved.total_ns as f64 * 1e9 / row.sums.total_ns.max(1) as f64;
            format!("{} ({} at {}/s)", row.name, bytes(moved.total_ns), bytes(rate as u64))
        })
    }

    /// A table for each category, of at most `most_rows` rows and `width` columns.
    pub fn write_tables(&self, output: &mut impl Write, most_rows: usize, width: usize) -> io::Result<()> {
        const FIGURES_WIDTH: usize = 44;
        let mut rows = self.rows();
        rows.sort_by_key(|row| (row.category, row.is_gpu_chore()));
        for rows in rows.chunk_by(|a, b| (a.category, a.is_gpu_chore()) == (b.category, b.is_gpu_chore())) {
            let runtime = rows[0].category.strip_prefix(category::DEVICE_PREFIX).map(str::to_uppercase);
            let work = if rows[0].is_gpu_chore() { "copy, fill or barrier" } else { "kernel" };
            let gpu_title = runtime.map(|runtime| format!("{runtime} {work}"));
            let (title, counted) = match rows[0].category {
                _ if let Some(title) = &gpu_title => (&**title, "times"),
                "rocm_hip" => ("HIP call", "calls"),
                "rocm_hsa" => ("HSA call", "calls"),
                "rocm_roctx" => ("ROCTx range", "times"),
                "cuda_runtime" => ("CUDA runtime call", "calls"),
                "cuda_driver" => ("CUDA driver call", "calls"),
                "nvtx" => ("NVTX range", "times"),
                "rccl" => ("RCCL call", "calls"),
                "nccl" => ("NCCL call", "calls"),
                category::HOST => ("timed function", "calls"),
                category::SAMPLED | category::OVERFLOW => ("sampled function", "samples"),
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
            for row @ Row { sums, is_throttled, .. } in rows.iter().take(most_rows) {
                let bound = if *is_throttled { ">" } else { "" };
                let [own, total, calls] = [duration(sums.self_ns), duration(sums.total_ns), count(sums.calls)]
                    .map(|figure| format!("{bound}{figure}"));
                let share = 100.0 * sums.self_ns as f64 / all_ns.max(1.0);
                writeln!(
                    output,
                    "{share:>7.1}{own:>10}{total:>10}{calls:>15}  {}",
                    printable(&self.label(row), width - FIGURES_WIDTH)
                )?;
            }
        }
        self.write_metric_tables(output, most_rows, width - FIGURES_WIDTH)
    }
}

/// Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first.
pub fn cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{guard}{text}")
}
