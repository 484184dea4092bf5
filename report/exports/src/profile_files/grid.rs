//! The rows as Hatchet needs them: it fails unless every thread of every rank has every call path.
//!
//! So threads get empty rows for the paths that they lack. Where those would be most of the file, the threads are added
//! up instead, and then the ranks.

use super::sheet::Thread;
use omnitrace_analysis::TreeRow;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// A grid of this size is never too sparse.
const FEW_CELLS: usize = 4000;

#[derive(Default)]
pub struct Path {
    pub label: &'static str,
    /// Indices of paths.
    pub callees: Vec<usize>,
}

/// A rank and a thread's number, each of which is 0 where it has been added up.
pub type Column = (u32, u32);

pub struct Grid {
    /// The first is the empty one.
    pub paths: Vec<Path>,
    pub columns: Vec<Column>,
    pub cells: FxHashMap<(Column, usize), TreeRow>,
    pub pids: FxHashMap<Column, u32>,
    pub added_up: Option<&'static str>,
}

impl Grid {
    pub fn new(threads: &[Thread]) -> Self {
        let (mut paths, mut known, mut rows) = (vec![Path::default()], FxHashMap::default(), Vec::new());
        for thread in threads {
            let mut stack = vec![0];
            for row in &thread.rows {
                stack.truncate(row.depth + 1);
                let (caller, label, new) = (stack[stack.len() - 1], row.label(), paths.len());
                let path = *known.entry((caller, label)).or_insert_with(|| {
                    paths.push(Path { label, callees: Vec::new() });
                    *paths[caller].callees.push_mut(new)
                });
                stack.push(path);
                rows.push((thread, path, row));
            }
        }
        let mut ranks: BTreeSet<_> = threads.iter().map(|thread| thread.rank.unwrap_or(0)).collect();
        let mut numbers: BTreeSet<_> = threads.iter().map(|thread| thread.number.unwrap_or(0)).collect();
        let fits =
            |columns: usize| columns <= 1 || columns.saturating_mul(paths.len()) <= FEW_CELLS.max(2 * rows.len());
        let (has_threads, has_ranks) = (fits(ranks.len() * numbers.len()), fits(ranks.len()));
        let mut added_up = None;
        if !has_threads {
            (numbers, added_up) = ([0].into(), Some("threads"));
        }
        if !has_ranks {
            (ranks, added_up) = ([0].into(), Some("threads and ranks"));
        }
        let (mut cells, mut pids) = (FxHashMap::default(), FxHashMap::default());
        for (thread, path, row) in rows {
            let column =
                (thread.rank.filter(|_| has_ranks).unwrap_or(0), thread.number.filter(|_| has_threads).unwrap_or(0));
            pids.entry(column).or_insert(thread.pid.unwrap_or(0));
            let add = |cell: &mut TreeRow| {
                cell.figures.sums += row.figures.sums;
                cell.figures.spread.add(&row.figures.spread);
            };
            cells.entry((column, path)).and_modify(add).or_insert_with(|| row.clone());
        }
        let columns = ranks.iter().flat_map(|&rank| numbers.iter().map(move |&number| (rank, number))).collect();
        Self { paths, columns, cells, pids, added_up }
    }
}
