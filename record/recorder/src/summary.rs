//! The last thing that a run prints.

use crate::control::Control;
use crate::launch::describe_signal;
use omnitrace_analysis::{FlatProfile, count, duration, printable};
use omnitrace_events::{Note, NoteKind, category};
use omnitrace_settings::Settings;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

const HOTTEST: usize = 5;
const MOST_NOTES: usize = 12;
const WIDTH: usize = 100;
const SHORTEST_FOR_HINT_NS: u64 = 500_000_000;

pub struct Summary<'a> {
    pub program: &'a str,
    /// `None` if the program is still running.
    pub status: Option<ExitStatus>,
    pub elapsed_ns: u64,
    /// Such as `4 ranks on 2 hosts`.
    pub ranks: Option<String>,
    pub processes: u64,
    pub threads: u64,
    pub profile: &'a FlatProfile,
    /// What was written, or could not be.
    pub results: &'a [Note],
    pub file_to_open: &'a Path,
    pub trace: &'a Path,
}

pub fn counted(amount: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(amount), if amount == 1 { one } else { many })
}

/// A path as it would be typed in a shell.
pub fn quoted(path: &Path) -> String {
    let text = printable(&path.to_string_lossy(), usize::MAX);
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+%:,=".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn describe_ending(status: Option<ExitStatus>) -> String {
    match status.map(|status| (status.code(), status.signal())) {
        Some((Some(code), _)) => format!("exited with {code}"),
        Some((_, Some(signal))) => format!("was ended by signal {signal} ({})", describe_signal(signal)),
        _ => "was recorded".to_owned(),
    }
}

/// For the trace, lest a run that broke off pass for a fast one.
pub fn note_on_ending(status: ExitStatus) -> Option<Note> {
    let kind = if status.signal().is_some() { NoteKind::Killed } else { NoteKind::Failed };
    (!status.success()).then(|| Note::new(kind, format!("the program {}.", describe_ending(Some(status)))))
}

/// In one piece, so that what several ranks say does not mix. A closed stream changes nothing.
pub fn say(text: &(impl AsRef<[u8]> + ?Sized)) {
    let _ = io::stderr().write_all(text.as_ref());
}

impl Summary<'_> {
    pub fn print(&self, settings: &Settings) {
        let mut text = Vec::new();
        let written =
            if settings.verbose.0 < 0 { self.write_losses(&mut text) } else { self.write(&mut text, settings) };
        written.expect("writing to memory does not fail");
        say(&text);
    }

    /// What even a user who asked for quiet must know.
    fn write_losses(&self, output: &mut impl Write) -> io::Result<()> {
        let lines = self.profile.notes.iter().chain(self.results);
        let mut losses = lines.filter(|line| line.kind.is_loss());
        losses.try_for_each(|line| writeln!(output, "omnitrace: {}", printable(&line.to_string(), usize::MAX)))
    }

    /// What would make the next run say more, where the samples of this one say little.
    fn hints(&self, settings: &Settings) -> Vec<Note> {
        let rows = self.profile.rows();
        let sampled = || rows.iter().filter(|row| row.category == category::SAMPLED);
        let sampled_ns: u64 = sampled().map(|row| row.sums.self_ns).sum();
        let mut unnamed = BTreeMap::<&str, u64>::new();
        for (file, row) in sampled().filter_map(|row| Some((row.name.rsplit_once("+0x")?.0, row))) {
            *unnamed.entry(file).or_default() += row.sums.self_ns;
        }
        let unnamed = unnamed.into_iter().filter(|&(_, ns)| ns > sampled_ns / 4).map(|(file, _)| {
            Note::remark(format!(
                "Unnamed: {file} is stripped. For its functions' names, install its debug symbols or keep them."
            ))
        });
        let is_by_cpu_time = settings.use_sampling && !settings.samples_by_wall_clock() && !settings.overflow.is_on;
        let has_calls = rows.iter().any(|row| category::is_timed(row.category));
        let has_waited = self.elapsed_ns > SHORTEST_FOR_HINT_NS && sampled_ns < self.elapsed_ns / 2;
        let waits = (is_by_cpu_time && has_waited && !has_calls && !Control::is_asked_for(settings)).then(|| {
            Note::remark(format!(
                "The samples cover {} of CPU time. --realtime also shows where threads wait.",
                duration(sampled_ns)
            ))
        });
        unnamed.chain(waits).collect()
    }

    fn write(&self, output: &mut impl Write, settings: &Settings) -> io::Result<()> {
        let (ending, ranks) = (describe_ending(self.status), self.ranks.as_ref().map(|ranks| format!("{ranks}, ")));
        let link = if self.status.is_some() { "after" } else { "for" };
        let (processes, threads) =
            (counted(self.processes, "process", "processes"), counted(self.threads, "thread", "threads"));
        writeln!(
            output,
            "\nomnitrace: {} {ending} {link} {} ({}{processes}, {threads})",
            printable(self.program, WIDTH),
            duration(self.elapsed_ns),
            ranks.unwrap_or_default()
        )?;
        self.profile.write_tables(output, HOTTEST, WIDTH)?;
        writeln!(output)?;
        let is_said = |note: &Note| matches!(note.kind, NoteKind::Killed | NoteKind::Failed);
        let notes: Vec<_> = self.profile.notes.iter().filter(|note| !is_said(note)).cloned().collect();
        // The last notes are the totals of what was lost.
        let hidden = notes.len().saturating_sub(MOST_NOTES);
        if hidden > 0 {
            writeln!(output, "({hidden} more notes are in the report.)")?;
        }
        notes[hidden..]
            .iter()
            .chain(&self.hints(settings))
            .chain(self.results)
            .try_for_each(|line| writeln!(output, "{}", printable(&line.to_string(), usize::MAX)))?;
        writeln!(output, "To see the timeline, open {} at https://ui.perfetto.dev", quoted(self.file_to_open))?;
        writeln!(output, "For the whole profile: omnitrace-report {}", quoted(self.trace))
    }
}
