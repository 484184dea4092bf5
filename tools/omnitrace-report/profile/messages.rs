//! `--messages`: the point-to-point MPI messages that each rank sent to each other.

use super::{Answer, write};
use crate::input::Input;
use crate::output::say;
use anyhow::{Result, ensure};
use omnitrace_analysis::{CsvFile, Layout, Table, bytes, count};
use omnitrace_events::{Event, Note, Sink};
use omnitrace_perfetto::FIRST_FORMAT_WITH_TRAFFIC;
use omnitrace_settings::Settings;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Route {
    source: u32,
    destination: u32,
}

#[derive(Clone, Copy, Default)]
struct Volume {
    messages: u64,
    bytes: u64,
}

/// Each route is counted twice: by its source and by its destination.
#[derive(Default)]
struct Counts {
    /// Whose events are coming. A run that is no job counts as rank 0.
    rank: u32,
    sent: BTreeMap<Route, Volume>,
    received: BTreeMap<Route, Volume>,
    /// Those that say why the counts may be of less than the whole run.
    notes: Vec<Note>,
}

fn add(volumes: &mut BTreeMap<Route, Volume>, route: Route, messages: u64, bytes: u64) {
    if messages > 0 {
        let sum = volumes.entry(route).or_default();
        *sum = Volume { messages: sum.messages.saturating_add(messages), bytes: sum.bytes.saturating_add(bytes) };
    }
}

impl Sink for Counts {
    fn accept(&mut self, event: Event<'_>) {
        match event {
            Event::Origin(origin) => self.rank = origin.rank.map_or(0, |rank| rank.number),
            Event::Traffic(peers) => {
                for traffic in peers {
                    let outward = Route { source: self.rank, destination: traffic.peer };
                    let inward = Route { source: traffic.peer, destination: self.rank };
                    add(&mut self.sent, outward, traffic.sent_messages, traffic.sent_bytes);
                    add(&mut self.received, inward, traffic.received_messages, traffic.received_bytes);
                }
            }
            Event::Note { note, .. } if note.kind.is_incomplete_run() || note.kind.skews_comparison() => {
                self.notes.push(note.clone());
            }
            _ => {}
        }
    }
}

struct Messages(BTreeMap<Route, Volume>);

pub fn report(input: &Input, settings: &Settings) -> Result<()> {
    ensure!(
        !input.is_filtered_within_ranks() && settings.split.is_none(),
        "--messages has each rank's totals for the whole run, so it takes no --by, and no filter but --ranks"
    );
    let path = input.path().display();
    if let Some(format) = input.format() {
        ensure!(
            format >= FIRST_FORMAT_WITH_TRAFFIC,
            "{path} is in trace format {format}, which has no totals of MPI messages; record the run again"
        );
    }
    let mut counts = Counts::default();
    input.feed_totals(false, false, &mut counts)?;
    // The source's count stands. The destination's is for a source that left no trace, or that --ranks leaves out.
    let mut routes = counts.received;
    routes.extend(counts.sent);
    if routes.is_empty() {
        say(&format!(
            "{path} has no totals of point-to-point MPI messages: the program sent none, or the trace was cut to a \
             window or made from one in an older format"
        ));
    }
    write(&Messages(routes), &format!("Point-to-point MPI messages of {path}"), &counts.notes, settings)
}

impl Answer for Messages {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        let mut routes = Vec::from_iter(&self.0);
        routes.sort_by_key(|(_, volume)| Reverse(volume.bytes));
        let mut table = Table::new(["bytes", "messages", "mean"], "source -> destination");
        for (Route { source, destination }, volume) in routes {
            let cells = [bytes(volume.bytes), count(volume.messages), bytes(volume.bytes / volume.messages)];
            table.add(cells, 0, &format!("{source} -> {destination}"));
        }
        table.write(output, layout)
    }

    fn write_csv(&self, mut csv: CsvFile<&mut dyn Write>, _: bool) -> io::Result<()> {
        csv.row(["source", "destination", "messages", "bytes"])?;
        for (&Route { source, destination }, volume) in &self.0 {
            let fields = [source.into(), destination.into(), volume.messages, volume.bytes];
            csv.row(fields.map(|number| number.to_string()))?;
        }
        csv.finish()
    }
}
