//! `--imbalance`: how unevenly each name's self time falls on the ranks, or on the threads.

use super::{Answer, grouping, write};
use crate::input::{Input, NameFilter};
use anyhow::{Result, ensure};
use omnitrace_analysis::{
    CsvFile, FlatProfile, Grouped, Layout, Place, Table, bounded, duration, percent, text_field, titles,
};
use omnitrace_events::Name;
use omnitrace_settings::{Settings, Split};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

struct Uneven {
    category: &'static str,
    name: &'static str,
    min_ns: u64,
    mean_ns: u64,
    max_ns: u64,
    /// Where the maximum is, briefly.
    slowest: String,
    is_throttled: bool,
}

impl Uneven {
    /// What the slowest would save if the time were shared evenly.
    fn excess_ns(&self) -> u64 {
        self.max_ns - self.mean_ns
    }
}

struct Imbalance {
    /// `rank` or `thread`.
    across: &'static str,
    rows: Vec<Uneven>,
}

pub fn report(input: &Input, settings: &Settings) -> Result<()> {
    let split = settings.split.unwrap_or(Split::Rank);
    // A thread counts in the mean even if the filters keep none of its names.
    let (mut profiles, mut names) = (Grouped::<FlatProfile>::new(grouping(Some(split))), NameFilter::new(settings));
    input.feed_totals(false, split == Split::Thread, &mut profiles)?;
    profiles.parts.retain(|place, _| place.thread != Some(Place::LANES));
    let (across, count) = (split.word(), profiles.parts.len());
    let remedy = if split == Split::Rank { "; --by thread compares its threads" } else { "" };
    ensure!(count > 1, "--imbalance needs two {across}s to compare, and this run has {count}{remedy}");
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (&place, profile) in &profiles.parts {
        profile
            .rows()
            .into_iter()
            .for_each(|row| by_name.entry((row.category, row.name, row.role)).or_default().push((place, row)));
    }
    by_name.retain(|(category, name, _), _| names.keeps(Name::new(category, name)));
    let has_ranks = profiles.parts.keys().any(|place| place.rank != Some(0));
    let mut rows = Vec::new();
    for ((category, name, role), found) in by_name {
        let times = || found.iter().map(|(_, row)| row.sums.self_ns);
        let Some((place, most)) = found.iter().rev().max_by_key(|(_, row)| row.sums.self_ns) else { continue };
        let numbers = place.rank.filter(|_| has_ranks).into_iter().chain(place.thread);
        rows.push(Uneven {
            category,
            name,
            min_ns: times().min().filter(|_| found.len() == count).unwrap_or(0),
            mean_ns: times().fold(0, u64::saturating_add) / count as u64,
            max_ns: most.sums.self_ns,
            slowest: numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(":"),
            is_throttled: profiles.throttled.contains(&Name::with_role(category, name, role)),
        });
    }
    rows.sort_by_key(|row| (row.category, Reverse(row.excess_ns())));
    let title = format!("Self time across the {count} {across}s of {}", input.path().display());
    write(&Imbalance { across, rows }, &title, &profiles.notes, settings)
}

impl Answer for Imbalance {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        for rows in self.rows.chunk_by(|a, b| a.category == b.category) {
            let mut table = Table::new(["min", "mean", "max", self.across, "over %"], &titles(rows[0].category).0);
            for row in rows {
                let times = [row.min_ns, row.mean_ns, row.max_ns].map(|time| bounded(row.is_throttled, duration(time)));
                table.add(
                    times.into_iter().chain([row.slowest.clone(), percent(row.excess_ns(), row.mean_ns)]),
                    0,
                    row.name,
                );
            }
            table.write(output, layout)?;
        }
        Ok(())
    }

    fn write_csv(&self, mut csv: CsvFile<&mut dyn Write>, _: bool) -> io::Result<()> {
        csv.row(["name", "category", "min_ns", "mean_ns", "max_ns", "slowest", "imbalance_percent", "throttled"])?;
        for row in &self.rows {
            let mut fields = [row.name, row.category].map(text_field).to_vec();
            fields.extend([row.min_ns, row.mean_ns, row.max_ns].map(|time| time.to_string()));
            fields.extend([row.slowest.clone(), percent(row.excess_ns(), row.mean_ns), row.is_throttled.to_string()]);
            csv.row(fields)?;
        }
        csv.finish()
    }
}
