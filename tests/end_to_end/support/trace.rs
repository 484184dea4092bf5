//! A recorded trace, and three ways to look into it.

use super::{Running, source, test_tools};
use omnitrace_events::{Event, Fact, Reading, Track, Turn, category};
use omnitrace_perfetto::Scope;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

pub struct Trace(pub PathBuf);

#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
pub struct ProfileRow {
    pub name: String,
    pub category: String,
    pub calls: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub throttled: bool,
    #[serde(default)]
    pub estimated: bool,
}

impl Trace {
    /// Each query's rows from Perfetto's trace processor, with `|` between the columns. The trace must load without
    /// a fault, and every slice must end.
    #[track_caller]
    pub fn sql<const N: usize>(&self, queries: [&str; N]) -> [Vec<String>; N] {
        const FAULTS: &str = "select name, value from stats where severity != 'info' and value > 0 \
                              union all select 'never ends: ' || name, count(*) from slice where dur < 0 group by name";
        let [faults, rows @ ..] = &self.sql_unchecked(&[&[FAULTS][..], &queries].concat())[..] else { unreachable!() };
        assert!(faults.is_empty(), "{faults:?}");
        rows.to_vec().try_into().unwrap()
    }

    pub fn sql_unchecked(&self, queries: &[&str]) -> Vec<Vec<String>> {
        let mut node = Command::new("node");
        node.arg(source("tests/perfetto/query.cjs")).arg(test_tools().join("perfetto")).arg(&self.0).args(queries);
        let rows =
            |line| serde_json::from_str::<Vec<Vec<String>>>(line).unwrap().iter().map(|row| row.join("|")).collect();
        Running::start(&mut node).finish().ok().stdout.lines().map(rows).collect()
    }

    /// The rows of one category, by name, from `omnitrace-report`.
    pub fn profile(&self, category: &str) -> BTreeMap<String, ProfileRow> {
        let report =
            Running::start(Command::new(env!("CARGO_BIN_EXE_omnitrace-report")).args(["--format", "csv"]).arg(&self.0))
                .finish()
                .ok();
        let rows =
            csv::Reader::from_reader(report.stdout.as_bytes()).into_deserialize::<ProfileRow>().map(Result::unwrap);
        rows.filter(|row| row.category == category).map(|row| (row.name.clone(), row)).collect()
    }

    /// The profile's calls of timed functions.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        self.profile(category::HOST).into_iter().map(|(name, row)| (name, row.calls)).collect()
    }

    /// Through our own reader, which is a hundred times quicker than the trace processor.
    pub fn replay(&self, mut sink: impl FnMut(Event<'_>)) {
        omnitrace_perfetto::read(std::fs::File::open(&self.0).unwrap(), Scope::Everything, &mut sink).unwrap();
    }

    /// Those of the tracks whose names have this start. The file may still be empty.
    pub fn readings_so_far(&self, start: &str) -> Vec<Reading> {
        let mut readings = Vec::new();
        let mut sink = |event: Event<'_>| match event {
            Event::Reading(reading) if reading.name.text().starts_with(start) => readings.push(reading),
            _ => {}
        };
        let _ = omnitrace_perfetto::read(std::fs::File::open(&self.0).unwrap(), Scope::Everything, &mut sink);
        readings
    }

    /// Whether a time of the profile is that of the timeline, less the cost of at most so many probes.
    pub fn is_net_of_probes(&self, profile_ns: u64, timeline_ns: u64, most_probes: u64) -> bool {
        let origin = omnitrace_perfetto::read_origin(std::fs::File::open(&self.0).unwrap()).unwrap().unwrap();
        timeline_ns.checked_sub(profile_ns).is_some_and(|ns| ns <= most_probes * u64::from(origin.probe_cost_ns))
    }

    pub fn notes(&self) -> String {
        let mut notes = String::new();
        self.replay(|event| {
            notes.extend(if let Event::Note { note, .. } = event { Some(note.to_string()) } else { None })
        });
        notes
    }

    /// By name, how many slices on the timeline continue a call that a switch of stacks had interrupted.
    pub fn resumed_slices(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::new();
        self.replay(|event| {
            let Event::Slices { track: Track::Calls(_), edges, details } = event else { return };
            for detail in details.iter().filter(|detail| detail.fact == Fact::Resumed) {
                *counts.entry(edges[detail.edge as usize].name.text()).or_default() += 1;
            }
        });
        counts
    }

    /// The edges of timed functions, in order for each thread.
    pub fn for_each_edge(&self, mut take: impl FnMut(&'static str, Turn)) {
        let mut names = omnitrace_events::NameTable::<Option<Option<&str>>>::default();
        self.replay(|event| {
            let Event::Slices { track: Track::Calls(_), edges, .. } = event else { return };
            for edge in edges {
                let name = names
                    .entry(edge.name)
                    .get_or_insert_with(|| (edge.name.category() == category::HOST).then(|| edge.name.text()));
                name.iter().for_each(|name| take(name, edge.turn));
            }
        });
    }
}
