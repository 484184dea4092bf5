//! The profile and the comparisons, as tables or as CSV.

mod callers;
mod diff;
mod imbalance;
mod messages;
mod paths;
mod tree;

use crate::input::{Input, NameFilter};
use crate::output::{self, write_paragraph};
use anyhow::{Result, ensure};
use omnitrace_analysis::{CsvFile, FlatProfile, Grouped, Grouping, Layout, Part, Place, printable};
use omnitrace_events::{Note, NoteKind};
use omnitrace_settings::{ReportFormat, Settings, Split};
use std::io::{self, Write};

/// A profile, or a comparison, that is ready to be written.
trait Answer {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()>;
    fn write_csv(&self, csv: CsvFile<&mut dyn Write>, has_statistics: bool) -> io::Result<()>;
}

/// A comparison that gave way to another answer would pass in silence.
pub fn check_flags(settings: &Settings) -> Result<()> {
    let views =
        [settings.tree, settings.callers.is_some(), settings.imbalance, settings.messages, settings.baseline.is_some()];
    ensure!(
        views.iter().filter(|&&is_on| is_on).count() < 2,
        "give only one of --tree, --callers, --imbalance, --messages and --diff"
    );
    let is_other = settings.merge
        || settings.open
        || settings.critical_path
        || !matches!(settings.format, ReportFormat::Text | ReportFormat::Csv);
    ensure!(
        !is_other || !views.contains(&true),
        "--tree, --callers, --imbalance, --messages and --diff give a profile, as text or csv; ask for anything else in a command of its own"
    );
    Ok(())
}

pub fn report(input: &Input, settings: &Settings) -> Result<()> {
    match (&settings.baseline, &settings.callers) {
        (Some(baseline), _) => diff::report(baseline, input, settings),
        (_, Some(pattern)) => callers::report(pattern, input, settings),
        _ if settings.tree => tree::report(input, settings),
        _ if settings.messages => messages::report(input, settings),
        _ if settings.imbalance => imbalance::report(input, settings),
        _ => {
            let profiles = flat_profiles(input, settings, grouping(settings.split))?;
            write(&profiles, &format!("Flat profile of {}", input.path().display()), &profiles.notes, settings)
        }
    }
}

fn grouping(split: Option<Split>) -> Grouping {
    Grouping { by_rank: split.is_some(), by_thread: split == Some(Split::Thread) }
}

fn flat_profiles(input: &Input, settings: &Settings, grouping: Grouping) -> Result<Grouped<FlatProfile>> {
    let mut profiles = Grouped::<FlatProfile>::new(grouping);
    input.feed_totals(settings.statistics, grouping.by_thread, &mut profiles)?;
    let mut names = NameFilter::new(settings);
    for profile in profiles.parts.values_mut() {
        profile.throttled.clone_from(&profiles.throttled);
        // A comparison keeps to the lower bounds, from which it can tell what is certain.
        if settings.baseline.is_none() && !settings.imbalance {
            profile.estimate_unseen_time();
        }
        profile.retain(|name| names.keeps(name));
    }
    Ok(profiles)
}

fn write(answer: &dyn Answer, title: &str, notes: &[Note], settings: &Settings) -> Result<()> {
    let is_estimate = notes.iter().any(|note| note.kind == NoteKind::Estimated);
    output::write(settings, |output| {
        if settings.format == ReportFormat::Csv {
            return Ok(answer.write_csv(CsvFile::new(output, is_estimate), settings.statistics)?);
        }
        let layout @ Layout { width, .. } =
            Layout { is_estimate, ..output::layout(settings, settings.report_path.is_none()) };
        write_paragraph(output, title, width)?;
        answer.write_text(output, layout)?;
        writeln!(output)?;
        Ok(notes.iter().try_for_each(|note| write_paragraph(output, &note.to_string(), width))?)
    })
}

/// Gives `write` each part, under a heading if it is not the whole.
fn write_parts<P: Part>(
    grouped: &Grouped<P>,
    output: &mut dyn Write,
    write: impl Fn(&P, &mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    for (&place, part) in &grouped.parts {
        let (mut text, heading) = (Vec::new(), grouped.describe(place));
        write(part, &mut text)?;
        if !text.is_empty() && !heading.is_empty() {
            writeln!(output, "\n== {}", printable(&heading, usize::MAX))?;
        }
        output.write_all(&text)?;
    }
    Ok(())
}

/// The columns with which a CSV of several parts ends.
fn place_columns<P>(grouped: &Grouped<P>) -> &'static [&'static str] {
    &["rank", "pid", "thread"][..grouped.parts.keys().next().map_or(0, |&place| place_fields(place).len())]
}

fn place_fields(Place { rank, pid, thread }: Place) -> Vec<String> {
    let thread = thread.map(|number| if number < Place::UNKNOWN { number.to_string() } else { String::new() });
    [rank, pid].into_iter().flatten().map(|number| number.to_string()).chain(thread).collect()
}

impl Answer for Grouped<FlatProfile> {
    fn write_text(&self, output: &mut dyn Write, layout: Layout) -> io::Result<()> {
        write_parts(self, output, |profile, output| profile.write_laid_out(output, layout))
    }

    fn write_csv(&self, csv: CsvFile<&mut dyn Write>, has_statistics: bool) -> io::Result<()> {
        let profiles: Vec<_> = self.parts.iter().map(|(&place, profile)| (profile, place_fields(place))).collect();
        csv.flat_profiles(&profiles, place_columns(self), has_statistics)
    }
}
