//! One row for each name.

use super::unseen_time::SampledStacks;
use super::{Figures, Part};
use omnitrace_events::{Event, Name, Note, Role, Sink, Statistics, Sums, Total, category};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub name: &'static str,
    pub category: &'static str,
    pub role: Role,
    pub sums: Sums,
    pub statistics: Option<Statistics>,
    /// Its probes were off for part of the run, so its figures are lower bounds, unless they are estimates.
    pub is_throttled: bool,
    /// The samples have corrected its self time, and its total time too if it is throttled.
    pub is_estimated: bool,
}

/// What one process did with one GPU.
pub struct GpuUse {
    pub device: &'static str,
    pub rank: Option<u32>,
    pub pid: u32,
    pub busy_ns: u64,
    /// From the start of its first work to the end of its last.
    pub active_ns: u64,
    /// The process's life, as far as it was recorded.
    pub run_ns: u64,
}

#[derive(Default)]
pub struct FlatProfile {
    figures: FxHashMap<Name, Figures>,
    /// By the metric's name, and then by the function's own whether it was timed or sampled.
    pub(crate) metrics: BTreeMap<&'static str, FxHashMap<&'static str, Sums>>,
    gpus: BTreeMap<(Option<u32>, u32, &'static str), Sums>,
    rank: Option<u32>,
    /// The rows that [`Self::retain`] took out. They still count in the others' shares.
    pub(crate) hidden: Vec<Row>,
    pub throttled: FxHashSet<Name>,
    stacks: SampledStacks,
    pub(crate) estimated: FxHashSet<Name>,
    pub notes: Vec<Note>,
}

impl Part for FlatProfile {
    fn add(&mut self, total: &Total, rank: Option<u32>) {
        let Total { task, name, sums, .. } = *total;
        match total.metric {
            None => {
                self.figures.entry(name).or_default().add(total);
                self.stacks.add(total);
            }
            Some(_) if name.category() == category::GPU_USE => {
                *self.gpus.entry((rank, task.pid, name.text())).or_default() += sums;
            }
            Some(metric) => {
                // A function that only a counter has seen gets a row too.
                self.figures.entry(name).or_default();
                *self.metrics.entry(metric.text()).or_default().entry(name.text()).or_default() += sums;
            }
        }
    }
}

impl Sink for FlatProfile {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Origin(origin) => self.rank = origin.rank.map(|rank| rank.number),
            Event::Totals(totals) => totals.iter().for_each(|total| self.add(total, self.rank)),
            Event::Throttled { name, .. } => drop(self.throttled.insert(name)),
            Event::Note { note, .. } => self.notes.push(note.clone()),
            _ => {}
        }
    }
}

impl FlatProfile {
    pub fn sums(&self, name: Name) -> Sums {
        self.figures.get(&name).map(|figures| figures.sums).unwrap_or_default()
    }

    pub fn throttled_count(&self) -> usize {
        self.throttled.len()
    }

    /// Gives throttled functions the time that the samples show, and takes it from their callers. It is the last step.
    pub fn estimate_unseen_time(&mut self) {
        if self.throttled.is_empty() {
            return;
        }
        let timed = self.figures.iter().filter(|(name, _)| !category::is_sampled(name.category()));
        let mut timed = timed.map(|(&name, figures)| (name, figures.sums)).collect();
        self.estimated = self.stacks.correct(&mut timed, &self.throttled);
        self.estimated.iter().for_each(|&name| self.figures.entry(name).or_default().sums = timed[&name]);
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(Name) -> bool) {
        let mut rows = self.rows();
        self.hidden.extend(rows.extract_if(.., |row| !keeps(Name::with_role(row.category, row.name, row.role))));
        self.figures.retain(|&name, _| keeps(name));
        self.gpus.retain(|&(.., device), _| keeps(Name::new(category::GPU_USE, device)));
        let kept: FxHashSet<_> = rows.iter().map(|row| row.name).collect();
        self.metrics.values_mut().for_each(|functions| functions.retain(|name, _| kept.contains(name)));
        self.metrics.retain(|_, functions| !functions.is_empty());
    }

    /// By category, and within one by self time, most first.
    pub fn rows(&self) -> Vec<Row> {
        let row = |(name, figures): (&Name, &Figures)| Row {
            name: name.text(),
            category: name.category(),
            role: name.role(),
            sums: figures.sums,
            statistics: figures.spread.statistics(),
            is_throttled: self.throttled.contains(name),
            is_estimated: self.estimated.contains(name),
        };
        let mut rows: Vec<_> = self.figures.iter().map(row).collect();
        rows.sort_unstable_by_key(|row| {
            (row.category, Reverse(row.sums.self_ns), Reverse(row.sums.total_ns), row.name, row.role)
        });
        rows
    }

    /// The sampled time in which each is the innermost of the user's own Python functions, most first, and all sampled time.
    pub(crate) fn own_python(&self) -> (Vec<(Name, u64)>, u64) {
        if !self.figures.keys().any(|name| name.role() == Role::OwnPython) {
            return Default::default();
        }
        let (by_name, all_ns) = self.stacks.by_innermost(|name| name.role() == Role::OwnPython);
        let mut rows = Vec::from_iter(by_name.into_iter().filter(|(name, _)| self.figures.contains_key(name)));
        rows.sort_unstable_by_key(|&(name, own_ns)| (Reverse(own_ns), name.text()));
        (rows, all_ns)
    }

    pub fn gpus(&self) -> impl Iterator<Item = GpuUse> {
        self.gpus.iter().map(|(&(rank, pid, device), sums)| {
            let (busy_ns, active_ns) = (sums.self_ns.min(sums.inclusive_ns), sums.inclusive_ns);
            GpuUse { device, rank, pid, busy_ns, active_ns, run_ns: sums.total_ns.max(active_ns) }
        })
    }
}
