//! The last thing that a run prints.

use crate::launch::describe_signal;
use omnitrace_analysis::{FlatProfile, count, duration, printable};
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

const HOTTEST: usize = 5;
const MOST_NOTES: usize = 12;
const WIDTH: usize = 100;

pub struct Summary<'a> {
    pub program: &'a str,
    /// `None` if the program is still running.
    pub status: Option<ExitStatus>,
    pub elapsed_ns: u64,
    pub processes: u64,
    pub threads: u64,
    pub profile: &'a FlatProfile,
    /// What was written, or could not be.
    pub results: &'a [String],
    pub file_to_open: &'a Path,
    pub trace: &'a Path,
}

fn counted(amount: u64, one: &str, many: &str) -> String {
    format!("{} {}", count(amount), if amount == 1 { one } else { many })
}

/// A path as it would be typed in a shell.
fn quoted(path: &Path) -> String {
    let text = printable(&path.to_string_lossy(), usize::MAX);
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+%:,=".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl Summary<'_> {
    /// What even a user who asked for quiet must know.
    pub fn write_losses(&self, output: &mut impl Write) -> io::Result<()> {
        let lines = self.profile.notes.iter().chain(self.results);
        let mut losses = lines.filter(|line| line.starts_with("Lost") || line.starts_with("Error"));
        losses.try_for_each(|line| writeln!(output, "omnitrace: {}", printable(line, usize::MAX)))
    }

    pub fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let ending = match self.status.map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("exited with {code} after"),
            Some((_, Some(signal))) => format!("was ended by signal {signal} ({}) after", describe_signal(signal)),
            _ => "was recorded for".to_owned(),
        };
        let (processes, threads) =
            (counted(self.processes, "process", "processes"), counted(self.threads, "thread", "threads"));
        writeln!(
            output,
            "\nomnitrace: {} {ending} {} ({processes}, {threads})",
            printable(self.program, WIDTH),
            duration(self.elapsed_ns)
        )?;
        self.profile.write_tables(output, HOTTEST, WIDTH)?;
        writeln!(output)?;
        let notes = &self.profile.notes;
        // The last notes are the totals of what was lost.
        let hidden = notes.len().saturating_sub(MOST_NOTES);
        if hidden > 0 {
            writeln!(output, "({hidden} more notes are in the report.)")?;
        }
        notes[hidden..]
            .iter()
            .chain(self.results)
            .try_for_each(|line| writeln!(output, "{}", printable(line, usize::MAX)))?;
        writeln!(output, "To see the timeline, open {} at https://ui.perfetto.dev", quoted(self.file_to_open))?;
        writeln!(output, "For the whole profile: omnitrace-report {}", quoted(self.trace))
    }
}
