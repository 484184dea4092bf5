//! The ratios of CPU counters that say more than the counts do, such as instructions per cycle.

use super::Table;
use omnitrace_events::Sums;
use omnitrace_events::cpu_events::usual_name;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A heading, the events above and below the line, and a factor.
const RATES: [(&str, &str, &str, f64); 6] = [
    ("IPC", "instructions", "cycles", 1.0),
    ("cache miss %", "cache-misses", "cache-references", 100.0),
    ("L1 miss %", "l1-dcache-load-misses", "l1-dcache-loads", 100.0),
    ("LLC miss %", "llc-load-misses", "llc-loads", 100.0),
    ("TLB miss %", "dtlb-load-misses", "dtlb-loads", 100.0),
    ("branch miss %", "branch-misses", "branches", 100.0),
];

/// Each counter has samples of its own, so the ratio of a function with less than one part in so many is mostly chance.
const SMALLEST_SHARE: u64 = 100;

type ByFunction = FxHashMap<&'static str, Sums>;

/// Of the functions' own counts. It has no rows unless both events of some ratio were counted.
pub fn table(metrics: &BTreeMap<&'static str, ByFunction>) -> Table {
    let counts = |event: &str| metrics.iter().find(|(name, _)| usual_name(name) == event).map(|(_, counts)| counts);
    let known = |&(heading, above, below, factor)| Some((heading, counts(above)?, counts(below)?, factor));
    let rates: Vec<(&str, _, _, f64)> = RATES.iter().filter_map(known).collect();
    let own = |counts: &ByFunction, name: &str| counts.get(name).map_or(0, |sums| sums.self_ns);
    let least = |counts: &ByFunction| counts.values().map(|sums| sums.self_ns / SMALLEST_SHARE).sum::<u64>().max(1);
    let leasts: Vec<_> = rates.iter().map(|rate| least(rate.2)).collect();
    let mut table = Table::new(rates.iter().map(|rate| rate.0), "function, estimated from its samples");
    let mut names: Vec<_> = rates.iter().take(1).flat_map(|rate| rate.2.keys().copied()).collect();
    names.retain(|name| own(rates[0].2, name) >= leasts[0]);
    names.sort_unstable_by_key(|&name| (Reverse(own(rates[0].2, name)), name));
    for name in names {
        let cells = rates.iter().zip(&leasts).map(|(&(_, above, below, factor), &least)| match own(below, name) {
            count if count < least => "-".to_owned(),
            count => format!("{:.2}", factor * own(above, name) as f64 / count as f64),
        });
        table.add(cells, 0, name);
    }
    table
}
