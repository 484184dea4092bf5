//! A flat profile as a table for each category, one for the GPUs' idle time, and one for each metric.

use super::{Layout, Table, bounded, percent, rates};
use crate::figures::{bytes, count, duration};
use crate::{FlatProfile, GpuUse, Row};
use omnitrace_events::{Role, Statistics, category};
use std::cmp::Reverse;
use std::io::{self, Write};

const BYTES: &str = "bytes";

pub const STATISTICS_HEADINGS: [&str; 5] = ["mean", "median", "min", "max", "stddev"];

pub fn statistics_cells(statistics: Option<Statistics>) -> [String; 5] {
    let cells =
        statistics.map(|it| [it.mean, it.median, it.min, it.max, it.deviation].map(|ns| duration(ns.round() as u64)));
    cells.unwrap_or_else(|| ["-"; 5].map(str::to_owned))
}

/// What the names of a category are, and what is counted of them.
pub fn titles(category: &str) -> (String, &'static str) {
    let (title, counted) = match category {
        _ if let Some(runtime) = category.strip_prefix(category::DEVICE_PREFIX) => {
            return (format!("{} kernel", runtime.to_uppercase()), "times");
        }
        "mpi" => ("MPI call", "calls"),
        "ompt" => ("OpenMP construct", "times"),
        "pthread" => ("pthread call", "calls"),
        "rocm_hip" => ("HIP call", "calls"),
        "rocm_hsa" => ("HSA call", "calls"),
        "rocm_roctx" => ("ROCTx range", "times"),
        "cuda_runtime" => ("CUDA runtime call", "calls"),
        "cuda_driver" => ("CUDA driver call", "calls"),
        "nvtx" => ("NVTX range", "times"),
        "rccl" => ("RCCL call", "calls"),
        "nccl" => ("NCCL call", "calls"),
        category::HOST => ("timed function", "calls"),
        category::PYTHON => ("timed Python function", "calls"),
        category::SAMPLED | category::OVERFLOW => ("sampled function", "samples"),
        category::TRACER => ("added by omnitrace", "times"),
        other => (other, "calls"),
    };
    (title.to_owned(), counted)
}

fn table_of(row: &Row) -> (&'static str, bool) {
    (row.category, row.role.is_built_in_gpu_operation())
}

impl FlatProfile {
    fn category_table(&self, rows: &[Row], layout: Layout) -> Table {
        let first = &rows[0];
        let all = rows.iter().chain(self.hidden.iter().filter(|row| table_of(row) == table_of(first)));
        let all_ns = all.fold(0, |all, row| row.sums.self_ns.saturating_add(all));
        let (title, counted) = titles(first.category);
        let title = if first.role.is_built_in_gpu_operation() {
            title.replace("kernel", "copy, fill or barrier")
        } else {
            title
        };
        let is_function = category::is_timed(first.category) || category::is_sampled(first.category);
        let moves_bytes = !is_function && first.role != Role::GpuKernel;
        let moved = |row: &Row| Some(self.metrics.get(BYTES)?.get(row.name).filter(|_| moves_bytes)?.total_ns);
        let has_bytes = !first.role.is_built_in_gpu_operation() && rows.iter().any(|row| moved(row).is_some());
        // Kernels and most APIs' calls have nothing inside them, so their mean says more than their self time.
        let has_self = is_function || rows.iter().any(|row| row.sums.self_ns != row.sums.total_ns);
        let statistics = if layout.has_statistics { STATISTICS_HEADINGS.len() } else { usize::from(!has_self) };
        let headings = ["self %"].into_iter().chain(has_self.then_some("self")).chain(["total", counted]);
        let headings = headings.chain(STATISTICS_HEADINGS.into_iter().take(statistics));
        let mut table = Table::new(headings.chain(has_bytes.then_some(BYTES)), &title);
        table.rows_left_out = rows.len().saturating_sub(layout.most_rows);
        for row @ Row { sums, .. } in rows.iter().take(layout.most_rows) {
            let time = |ns, is_estimate| match is_estimate {
                true => format!("~{}", duration(ns)),
                false => bounded(row.is_throttled, duration(ns)),
            };
            let mut cells = vec![percent(sums.self_ns, all_ns)];
            cells.extend(has_self.then(|| time(sums.self_ns, row.is_estimated)));
            cells.push(time(sums.total_ns, row.is_estimated && row.is_throttled));
            cells.push(bounded(row.is_throttled, count(sums.calls)));
            let mut spread = statistics_cells(row.statistics);
            if row.statistics.is_none() && sums.calls > 0 {
                spread[0] = duration(sums.total_ns / sums.calls);
            }
            cells.extend(spread.into_iter().take(statistics));
            cells.extend(has_bytes.then(|| moved(row).map(bytes).unwrap_or_default()));
            let with_rate = |moved: u64| {
                let rate = moved as f64 * 1e9 / sums.total_ns.max(1) as f64;
                format!("{} ({} at {}/s)", row.name, bytes(moved), bytes(rate as u64))
            };
            table.add(cells, 0, &moved(row).filter(|_| !has_bytes).map_or(row.name.to_owned(), with_rate));
        }
        table
    }

    /// What a library does counts for the function of the user's own that has called it.
    fn own_python_table(&self) -> Table {
        let mut table =
            Table::new(["share %", "sampled", "total"], "your Python function, with what it calls in libraries");
        let (rows, all_ns) = self.own_python();
        for (name, own_ns) in rows {
            table.add([percent(own_ns, all_ns), duration(own_ns), duration(self.sums(name).total_ns)], 0, name.text());
        }
        table
    }

    fn gpu_table(&self) -> Table {
        let mut table = Table::new(["idle %", "idle", "in gaps", "busy"], "GPU");
        let mut gpus: Vec<_> = self.gpus().collect();
        gpus.sort_by_key(|gpu| Reverse(gpu.run_ns - gpu.busy_ns));
        let has_several_users = gpus.iter().any(|gpu| gpu.pid != gpus[0].pid);
        for GpuUse { device, rank, pid, busy_ns, active_ns, run_ns } in gpus {
            let user = match rank {
                Some(rank) => format!(", rank {rank}"),
                None if has_several_users => format!(", process {pid}"),
                None => String::new(),
            };
            let times = [run_ns - busy_ns, active_ns - busy_ns, busy_ns].map(duration);
            table.add([percent(run_ns - busy_ns, run_ns)].into_iter().chain(times), 0, &format!("{device}{user}"));
        }
        table
    }

    fn metric_tables(&self) -> impl Iterator<Item = Table> {
        let signed = |figure: u64| {
            format!("{}{}", if (figure as i64) < 0 { "-" } else { "" }, count((figure as i64).unsigned_abs()))
        };
        self.metrics.iter().filter(|(metric, _)| **metric != BYTES).map(move |(metric, functions)| {
            let mut rows: Vec<_> = functions.iter().filter(|(_, sums)| sums.total_ns != 0).collect();
            rows.sort_unstable_by_key(|&(name, sums)| {
                (Reverse(sums.self_ns as i64), Reverse(sums.total_ns as i64), name)
            });
            let mut table = Table::new(["self", "total"], metric);
            rows.into_iter().for_each(|(name, sums)| table.add([sums.self_ns, sums.total_ns].map(signed), 0, name));
            table
        })
    }

    pub fn write_laid_out(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        let mut rows = self.rows();
        // It is no call but a thread's life, so its self time is all the code that has no probes.
        rows.retain(|row| row.role != Role::Life);
        rows.sort_by_key(table_of);
        let categories = rows.chunk_by(|a, b| table_of(a) == table_of(b));
        let tables =
            categories.map(|rows| self.category_table(rows, layout)).chain([self.own_python_table(), self.gpu_table()]);
        tables
            .chain([rates::table(&self.metrics)])
            .chain(self.metric_tables())
            .try_for_each(|table| table.write(output, layout))
    }

    /// The plain tables, of at most `most_rows` rows and `width` columns.
    pub fn write_tables(&self, output: &mut impl Write, most_rows: usize, width: usize) -> io::Result<()> {
        self.write_laid_out(
            output,
            Layout { width, most_rows, has_statistics: false, has_full_names: false, is_estimate: false },
        )
    }
}
