//! The rows of each component's files, as the settings arrange them.

use super::Reader;
use super::components::{Component, Source};
use super::timeline;
use anyhow::Result;
use omnitrace_analysis::{CallTree, Grouped, Grouping, Part, Place, TreeRow, count};
use omnitrace_events::{CallPath, Event, Name, Note, Sink, Sums, Total};
use omnitrace_perfetto::Scope;
use omnitrace_settings::Settings;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A row takes a kilobyte of JSON.
pub const MOST_ROWS: usize = 100_000;

/// What has been collapsed is `None`.
pub struct Thread {
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    /// A rank's further processes carry on where the one before left off.
    pub number: Option<u32>,
    pub rows: Vec<TreeRow>,
}

pub struct Sheet {
    pub component: Component,
    /// In the order of their ranks.
    pub threads: Rc<[Thread]>,
    pub throttled: FxHashSet<Name>,
    pub notes: Vec<String>,
}

impl Sheet {
    /// Each row's start, up to the `>>> `, for each thread.
    pub fn prefixes(&self) -> Vec<String> {
        let has_ranks = self.threads.iter().any(|thread| thread.rank.is_some_and(|rank| rank > 0));
        let ids = |thread: &Thread| thread.rank.filter(|_| has_ranks).into_iter().chain(thread.number);
        let width = self.threads.iter().flat_map(ids).max().unwrap_or(0).to_string().len();
        let prefix = |thread| ids(thread).map(|id| format!("|{id:0width$}")).chain([">>> ".into()]).collect();
        self.threads.iter().map(prefix).collect()
    }

    /// For the rows of one thread.
    pub fn unit_size<'a>(&self, rows: impl IntoIterator<Item = &'a TreeRow>) -> f64 {
        let whole = || rows.into_iter().map(|row| row.figures.sums.self_ns as f64).sum::<f64>().max(1.0);
        self.component.unit_size.unwrap_or_else(|| whole() / 100.0)
    }
}

/// What goes between a prefix and a name.
pub fn indentation(depth: usize) -> String {
    depth.checked_sub(1).map(|above| "  ".repeat(above) + "|_").unwrap_or_default()
}

#[derive(Default)]
pub struct Trees(BTreeMap<Source, CallTree>);

impl Part for Trees {
    fn add(&mut self, total: &Total, _: Option<u32>) {
        Source::of(total.name, total.metric)
            .into_iter()
            .for_each(|source| self.0.entry(source).or_default().add(total));
    }
}

fn flattened(tree: &CallTree) -> Vec<TreeRow> {
    let mut flat = CallTree::default();
    for (_, name, figures) in tree.nodes() {
        let sum = flat.node(CallPath::ROOT, *name);
        sum.sums += Sums { inclusive_ns: figures.sums.total_ns, ..figures.sums };
        sum.spread.add(&figures.spread);
    }
    flat.nodes()
        .iter()
        .map(|(_, name, figures)| TreeRow { name: Some(*name), depth: 0, figures: figures.clone() })
        .collect()
}

fn threads(rows: BTreeMap<Place, Vec<TreeRow>>, numbers: &BTreeMap<Place, u32>, settings: &Settings) -> Rc<[Thread]> {
    let thread = |(place, mut rows): (Place, Vec<TreeRow>)| {
        rows.retain(|row| row.depth <= settings.max_depth as usize);
        Thread { rank: place.rank, pid: place.pid, number: numbers.get(&place).copied(), rows }
    };
    rows.into_iter().map(thread).collect()
}

fn numbers<'a>(places: impl Iterator<Item = &'a Place>) -> BTreeMap<Place, u32> {
    let (mut previous, mut first, mut next) = ((None, None), 0, 0u32);
    let number = |&place: &Place| {
        let (rank, pid) = std::mem::replace(&mut previous, (place.rank, place.pid));
        next = if rank == place.rank { next } else { 0 };
        first = if (rank, pid) == previous { first } else { next };
        let number = place.thread.map(|own| if own < Place::UNKNOWN { own.saturating_add(first) } else { next })?;
        next = number.saturating_add(1);
        Some((place, number))
    };
    places.filter_map(number).collect()
}

/// Threads and then ranks are collapsed if there would be too many rows otherwise, of which `results` is told.
fn read_trees(read: Reader, settings: &Settings, results: &mut Vec<Note>) -> Result<(Grouped<Trees>, Grouping)> {
    let asked = Grouping { by_rank: !settings.collapse_processes, by_thread: !settings.collapse_threads };
    let mut grouping = asked;
    loop {
        let (mut trees, mut rows) = (Grouped::<Trees>::new(grouping), 0);
        let is_coarsest = grouping == Grouping::default();
        read(Scope::Profile, &mut |event: Event<'_>| {
            if rows <= MOST_ROWS || is_coarsest {
                trees.accept(event);
                if matches!(event, Event::Totals([_, ..])) {
                    rows = trees.parts.values().flat_map(|trees| trees.0.values()).map(|it| it.nodes().len()).sum();
                }
            }
        })?;
        if rows <= MOST_ROWS || is_coarsest {
            results.extend((grouping != asked).then(|| {
                let what = if grouping.by_rank == asked.by_rank { "threads" } else { "threads and ranks" };
                Note::remark(format!(
                    "Collapsed: the profile files add the {what} up, to stay near {} rows.",
                    count(MOST_ROWS as u64)
                ))
            }));
            return Ok((trees, grouping));
        }
        grouping = Grouping { by_rank: grouping.by_rank && grouping.by_thread, by_thread: false };
    }
}

pub fn read(read: Reader, settings: &Settings, results: &mut Vec<Note>) -> Result<Vec<Sheet>> {
    let (trees, grouping) = read_trees(read, settings, results)?;
    let (numbers, mut notes) = (numbers(trees.parts.keys()), Vec::new());
    let most_rows = if settings.profile_rows == 0 { usize::MAX } else { settings.profile_rows as usize };
    let mut sources = BTreeMap::from([(Source::Timed, BTreeMap::new())]);
    for (&place, Trees(trees)) in &trees.parts {
        for (&source, tree) in trees {
            let rows = if settings.flat_profile { flattened(tree) } else { tree.longest_rows(most_rows, false) };
            sources.entry(source).or_default().insert(place, rows);
        }
    }
    if settings.timeline_profile {
        sources.extend(timeline::read(read, grouping, settings.flat_profile, &mut notes)?);
        results.extend(notes.iter().cloned());
        notes.extend(trees.notes.iter().filter(|note| note.kind.is_thinning()).cloned());
    }
    let mut sheets = Vec::new();
    for (source, rows) in sources {
        let threads = threads(rows, &numbers, settings);
        let names = || threads.iter().flat_map(|thread| &thread.rows).map(|row| row.name);
        let throttled: FxHashSet<_> = names().flatten().filter(|name| trees.throttled.contains(name)).collect();
        let mut notes = Vec::from_iter(notes.iter().map(Note::to_string));
        notes.extend(names().any(|name| name.is_none()).then(|| {
            format!(
                "Folded: {} has the calls whose paths found no room, in the call tree or within --profile-rows.",
                TreeRow::FOLDED
            )
        }));
        let mut texts: Vec<_> = throttled.iter().map(|name| name.text()).collect();
        texts.sort_unstable();
        notes.extend(texts.into_iter().map(|name| format!("Throttled, so its figures are lower bounds: {name}")));
        let sheet = |component| Sheet {
            component,
            threads: threads.clone(),
            throttled: throttled.clone(),
            notes: notes.clone(),
        };
        sheets.extend(source.components(settings).into_iter().map(sheet));
    }
    Ok(sheets)
}
