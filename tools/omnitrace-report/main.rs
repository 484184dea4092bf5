//! Prints the flat profile of a recorded run.

use anyhow::{Context, Result};
use omnitrace_analysis::{FlatProfile, printable};
use omnitrace_perfetto::{Ending, Scope};
use omnitrace_settings::{Invocation, ReportFormat, Tool};
use std::io::{BufWriter, Write};

const WIDTH: usize = 160;

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Report, report)
}

fn report(Invocation { settings, operands }: Invocation) -> Result<()> {
    let (path, older) = omnitrace_recorder::find_trace(operands[0].as_ref())?;
    if older > 0 {
        eprintln!(
            "omnitrace-report: this is {}, the newest of {} runs; name another trace to read that",
            path.display(),
            older + 1
        );
    }
    let mut profile = FlatProfile::default();
    let ending = std::fs::File::open(&path)
        .map_err(Into::into)
        .and_then(|file| omnitrace_perfetto::read(file, Scope::Profile, &mut profile));
    if ending.with_context(|| format!("cannot read {}", path.display()))? == Ending::CutOff {
        eprintln!("omnitrace-report: the trace is cut off, or still being written; this is the run up to that point");
    }
    let mut output = BufWriter::new(std::io::stdout().lock());
    match settings.format {
        ReportFormat::Csv => profile.write_csv(&mut output)?,
        ReportFormat::Text => {
            writeln!(output, "Flat profile of {}", path.display())?;
            profile.write_tables(&mut output, usize::MAX, WIDTH)?;
            writeln!(output)?;
            profile.notes.iter().try_for_each(|note| writeln!(output, "{}", printable(note, usize::MAX)))?;
        }
    }
    Ok(output.flush()?)
}
