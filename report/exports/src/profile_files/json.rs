//! Timemory's JSON, which has each row twice: in a list under `ranks`, and in a tree, which is what Hatchet reads.

use super::grid::{Column, Grid, Path};
use super::sheet::{Sheet, indentation};
use omnitrace_analysis::TreeRow;
use omnitrace_settings::Settings;
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{self, Write};
use xxhash_rust::xxh3::xxh3_64;

/// Hatchet tells a rank by its position, so the missing ones get a place too; but no job has more.
const MOST_RANKS: usize = 1 << 24;

#[derive(Clone, Copy, Default, Serialize)]
struct Entry {
    laps: i64,
    value: i64,
    accum: i64,
    repr_data: f64,
    repr_display: f64,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Spread {
    min: f64,
    max: f64,
    sqr: f64,
    stddev: f64,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Stats {
    sum: f64,
    count: i64,
    mean: f64,
    /// Self time has none.
    #[serde(flatten)]
    spread: Option<Spread>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Measurement {
    entry: Entry,
    stats: Stats,
}

impl Measurement {
    fn new(row: &TreeRow, amount: u64, unit: f64, spread: Option<Spread>) -> Self {
        let (laps, accum) = (row.count() as i64, amount as i64);
        let sum = accum as f64 / unit;
        Self {
            entry: Entry { laps, value: accum, accum, repr_data: sum, repr_display: sum },
            stats: Stats { sum, count: laps, mean: sum / laps.max(1) as f64, spread },
        }
    }

    fn inclusive(row: &TreeRow, unit: f64) -> Self {
        let sqr = row.figures.spread.squares / (unit * unit);
        let statistics = row.figures.spread.statistics();
        let spread =
            statistics.map(|it| Spread { min: it.min / unit, max: it.max / unit, sqr, stddev: it.deviation / unit });
        Self::new(row, row.figures.sums.inclusive_ns, unit, spread)
    }
}

#[derive(Serialize)]
struct ListRow {
    hash: u64,
    prefix: String,
    depth: usize,
    entry: Entry,
    stats: Stats,
    rolling_hash: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    throttled: bool,
}

#[derive(Serialize)]
struct RankList {
    rank: u32,
    graph_size: usize,
    graph: Vec<ListRow>,
}

#[derive(Serialize)]
struct Node {
    /// Zero for the root above a thread's rows.
    hash: u64,
    prefix: &'static str,
    tid: [u32; 1],
    pid: [u32; 1],
    depth: usize,
    is_dummy: bool,
    inclusive: Measurement,
    exclusive: Measurement,
}

#[derive(Serialize)]
struct Tree {
    node: Node,
    children: Vec<Tree>,
}

#[derive(Serialize)]
struct Properties {
    r#enum: String,
    id: &'static str,
}

#[derive(Serialize)]
struct Component {
    properties: Properties,
    r#type: &'static str,
    description: &'static str,
    unit_value: f64,
    unit_repr: &'static str,
    thread_scope_only: bool,
    thread_count: usize,
    mpi_size: usize,
    upcxx_size: usize,
    process_count: usize,
    num_ranks: usize,
    concurrency: usize,
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranks: Option<Vec<RankList>>,
    /// Even without MPI: under the other key, `graph`, Hatchet fails on a second thread.
    #[serde(skip_serializing_if = "Option::is_none")]
    mpi: Option<Vec<Vec<Tree>>>,
}

fn hash(label: &str) -> u64 {
    xxh3_64(label.as_bytes()).max(1)
}

fn lists(sheet: &Sheet) -> Vec<RankList> {
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for (thread, prefix) in sheet.threads.iter().zip(sheet.prefixes()) {
        let (unit, mut rolling) = (sheet.unit_size(&thread.rows), vec![0u64]);
        ranks.entry(thread.rank.unwrap_or(0)).or_default().extend(thread.rows.iter().map(|row| {
            let (hash, Measurement { entry, stats }) = (hash(row.label()), Measurement::inclusive(row, unit));
            rolling.truncate(row.depth + 1);
            let rolling_hash = *rolling.push_mut(rolling[rolling.len() - 1].wrapping_add(hash));
            let prefix = [&prefix, &indentation(row.depth), row.label()].concat();
            let throttled = row.name.is_some_and(|name| sheet.throttled.contains(&name));
            ListRow { hash, prefix, depth: row.depth, entry, stats, rolling_hash, throttled }
        }));
    }
    ranks.into_iter().map(|(rank, graph)| RankList { rank, graph_size: graph.len(), graph }).collect()
}

fn tree(grid: &Grid, column: Column, unit: f64, path: usize, depth: usize) -> Tree {
    let (Path { label, callees }, row) = (&grid.paths[path], grid.cells.get(&(column, path)));
    let node = Node {
        hash: if depth == 0 { 0 } else { hash(label) },
        prefix: label,
        tid: [column.1],
        pid: [grid.pids.get(&column).copied().unwrap_or(0)],
        depth,
        is_dummy: row.is_none(),
        inclusive: row.map(|row| Measurement::inclusive(row, unit)).unwrap_or_default(),
        exclusive: row.map(|row| Measurement::new(row, row.figures.sums.self_ns, unit, None)).unwrap_or_default(),
    };
    Tree { node, children: callees.iter().map(|&callee| tree(grid, column, unit, callee, depth + 1)).collect() }
}

fn trees(sheet: &Sheet, grid: &Grid) -> Vec<Vec<Tree>> {
    let mut ranks = Vec::<Vec<_>>::new();
    for &column in &grid.columns {
        let unit = sheet.unit_size((0..grid.paths.len()).filter_map(|path| grid.cells.get(&(column, path))));
        let rank = (column.0 as usize).min(MOST_RANKS);
        ranks.resize_with(ranks.len().max(rank + 1), Vec::new);
        ranks[rank].push(tree(grid, column, unit, 0, 0));
    }
    ranks
}

pub fn write(sheet: &Sheet, settings: &Settings, output: &mut impl Write) -> io::Result<()> {
    let (name, threads) = (sheet.component.name, &sheet.threads);
    let ranks = || threads.chunk_by(|a, b| a.rank == b.rank);
    let thread_count = ranks().map(<[_]>::len).max().unwrap_or(0);
    let grid = settings.tree_output.then(|| Grid::new(threads));
    let added_up =
        grid.iter().filter_map(|grid| Some(format!("Collapsed: the tree has the {} added up.", grid.added_up?)));
    let component = Component {
        properties: Properties { r#enum: name.to_uppercase(), id: name },
        r#type: name,
        description: sheet.component.title,
        unit_value: sheet.component.unit_size.unwrap_or(1.0),
        unit_repr: sheet.component.unit,
        thread_scope_only: false,
        thread_count,
        mpi_size: ranks().count(),
        upcxx_size: 1,
        process_count: threads.chunk_by(|a, b| (a.rank, a.pid) == (b.rank, b.pid)).count(),
        num_ranks: ranks().count(),
        concurrency: thread_count,
        notes: sheet.notes.iter().cloned().chain(added_up).collect(),
        ranks: settings.json_output.then(|| lists(sheet)),
        mpi: grid.as_ref().map(|grid| trees(sheet, grid)),
    };
    serde_json::to_writer(&mut *output, &BTreeMap::from([("timemory", BTreeMap::from([(name, component)]))]))?;
    writeln!(output)
}
