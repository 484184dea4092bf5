//! `--diff`: what changed between two runs, and whether anything got slower.

use super::{Answer, write};
use crate::input::Input;
use crate::output::say;
use anyhow::{Result, ensure};
use omnitrace_analysis::{CsvFile, FlatProfile, Layout, Row, Table, bounded, count, duration, text_field, titles};
use omnitrace_events::{Note, NoteKind, Sums, category};
use omnitrace_perfetto::Ending;
use omnitrace_settings::Settings;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

/// Errors end with 1, and a wrong command line with 2.
const SLOWER_STATUS: i32 = 3;
/// By how many standard deviations two counts of samples must differ.
const DEVIATIONS: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Same,
    Slower,
    Faster,
    /// The smaller figure is only a lower bound.
    Unknown,
}

impl Verdict {
    fn word(self) -> &'static str {
        ["same", "slower", "faster", "unknown"][self as usize]
    }
}

#[derive(Clone, Copy, Default)]
struct Side {
    sums: Sums,
    is_throttled: bool,
}

struct Change {
    category: &'static str,
    name: &'static str,
    /// Before and after.
    sides: [Side; 2],
}

impl Change {
    fn size_ns(&self) -> u64 {
        self.sides[0].sums.total_ns.abs_diff(self.sides[1].sums.total_ns)
    }

    /// Infinite for a new name.
    fn percent(&self) -> f64 {
        let [before, after] = self.sides.map(|side| side.sums.total_ns as f64);
        if before == after { 0.0 } else { 100.0 * (after - before) / before }
    }

    fn verdict(&self, threshold: f64, least_ns: u64) -> Verdict {
        let [before, after] = self.sides;
        let [a, b] = self.sides.map(|side| side.sums.calls as f64);
        let noise_ns =
            DEVIATIONS * (before.sums.total_ns as f64 + after.sums.total_ns as f64) / (a + b).max(1.0).sqrt();
        let is_noise = category::is_sampled(self.category) && self.size_ns() as f64 <= noise_ns;
        let is_slower = after.sums.total_ns > before.sums.total_ns;
        let (smaller, verdict) = if is_slower { (before, Verdict::Slower) } else { (after, Verdict::Faster) };
        match self.percent().abs() > threshold && self.size_ns() >= least_ns && !is_noise {
            false => Verdict::Same,
            true if smaller.is_throttled => Verdict::Unknown,
            true => verdict,
        }
    }
}

struct Changes(Vec<(Verdict, Change)>);

/// A run that lacks its end, or in which nothing is left, would pass for a fast one.
///
/// If its figures are estimates, the note that says so is added to `caveats`.
fn rows_of(input: &Input, caveats: &mut Vec<Note>) -> Result<Vec<Row>> {
    let (mut profile, path) = (FlatProfile::default(), input.path().display());
    let ending = input.feed_profile(&mut profile)?;
    let notes = |is_meant: fn(NoteKind) -> bool| profile.notes.iter().filter(move |note| is_meant(note.kind));
    let why = notes(NoteKind::is_incomplete_run).next().map(|note| format!(". {note}"));
    ensure!(
        ending == Ending::Whole && why.is_none(),
        "cannot compare {path}, as a part of that run is missing; record it again{}",
        why.unwrap_or_default()
    );
    notes(NoteKind::skews_comparison).for_each(|note| say(&format!("{path}: {note}")));
    caveats.extend(notes(|kind| kind == NoteKind::Estimated).map(|note| note.applying_to(&path.to_string())));
    let rows = profile.rows();
    ensure!(!rows.is_empty(), "cannot compare {path}, as its profile is empty or the filters leave nothing of it");
    Ok(rows)
}

pub fn report(baseline: &Path, input: &Input, settings: &Settings) -> Result<()> {
    ensure!(
        settings.split.is_none(),
        "--diff compares whole runs, so it takes no --by; --ranks and --threads choose parts"
    );
    let baseline = Input::find(baseline, settings)?;
    let mut caveats = Vec::new();
    let runs = [rows_of(&baseline, &mut caveats)?, rows_of(input, &mut caveats)?];
    let longest_ns = runs[0].iter().map(|row| row.sums.total_ns).max().unwrap_or(0);
    let least_ns = settings.least_change.map_or(longest_ns / 100, |seconds| seconds.0.as_nanos() as u64);
    let mut by_name = BTreeMap::<_, [Side; 2]>::new();
    for (side, rows) in runs.into_iter().enumerate() {
        for Row { category, name, role, sums, is_throttled, .. } in rows {
            by_name.entry((category, name, role)).or_default()[side] = Side { sums, is_throttled };
        }
    }
    let threshold = settings.threshold.0;
    let changes = by_name.into_iter().map(|((category, name, _), sides)| Change { category, name, sides });
    let mut changes: Vec<_> = changes.map(|change| (change.verdict(threshold, least_ns), change)).collect();
    changes.sort_by_key(|(_, change)| (change.category, Reverse(change.size_ns())));

    let verdicts = [Verdict::Slower, Verdict::Faster, Verdict::Same, Verdict::Unknown];
    let [slower, faster, same, unknown] = verdicts.map(|wanted| changes.iter().filter(|(it, _)| *it == wanted).count());
    let limits = format!("more than {threshold}% and at least {}", duration(least_ns));
    let mut notes = vec![Note::remark(format!("{slower} slower and {faster} faster by {limits}; {same} the same."))];
    notes.extend((unknown > 0).then(|| {
        Note::new(NoteKind::Throttled, format!("{unknown} could not be judged. Record with --exact to compare them."))
    }));
    notes.extend(caveats);
    let title = format!("Total time from {} to {}", baseline.path().display(), input.path().display());
    let written = write(&Changes(changes), &title, &notes, settings);
    if slower > 0 {
        // Not even a closed pipe hides the verdict.
        written.err().iter().for_each(|error| say(&format!("{error:#}")));
        say(&format!("{slower} got slower by {limits}"));
        omnitrace_recorder::end_now(SLOWER_STATUS);
    }
    written
}

impl Answer for Changes {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        for changes in self.0.chunk_by(|a, b| a.1.category == b.1.category) {
            let (title, counted) = titles(changes[0].1.category);
            let mut table = Table::new(["", "change", "before", "after", counted], &title);
            for (verdict, change) in changes.iter().filter(|(verdict, _)| *verdict != Verdict::Same) {
                let [before, after] = change.sides.map(|side| bounded(side.is_throttled, duration(side.sums.total_ns)));
                let calls = match change.sides.map(|side| side.sums.calls) {
                    [before, after] if before == after => "same".to_owned(),
                    [before, after] => {
                        format!("{}{}", if after > before { '+' } else { '-' }, count(before.abs_diff(after)))
                    }
                };
                let percent = Some(change.percent()).filter(|percent| percent.is_finite());
                let percent = percent.map_or("new".to_owned(), |percent| format!("{percent:+.0}%"));
                table.add([verdict.word().to_owned(), percent, before, after, calls], 0, change.name);
            }
            table.write(output, layout)?;
        }
        Ok(())
    }

    fn write_csv(&self, mut csv: CsvFile<&mut dyn Write>, _: bool) -> io::Result<()> {
        let of_side = |side| ["calls", "total_ns", "self_ns", "throttled"].map(|column| format!("{side}_{column}"));
        csv.row(
            ["name", "category", "verdict"]
                .map(str::to_owned)
                .into_iter()
                .chain(["before", "after"].into_iter().flat_map(of_side)),
        )?;
        for (verdict, Change { category, name, sides }) in &self.0 {
            let mut fields = [*name, category, verdict.word()].map(text_field).to_vec();
            for Side { sums, is_throttled } in sides {
                fields.extend([sums.calls, sums.total_ns, sums.self_ns].map(|figure| figure.to_string()));
                fields.push(is_throttled.to_string());
            }
            csv.row(fields)?;
        }
        csv.finish()
    }
}
