//! Answers questions about a recorded run. Each answer is a sink that `input` feeds.

mod critical_path;
mod exports;
mod input;
mod merge;
mod open;
mod output;
mod profile;

use anyhow::Result;
use input::Input;
use omnitrace_settings::{Invocation, ReportFormat, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Report, report)
}

fn report(Invocation { settings, operands }: Invocation) -> Result<()> {
    profile::check_flags(&settings)?;
    if settings.merge {
        return merge::merge(operands[0].as_ref(), &settings);
    }
    let input = Input::find(operands[0].as_ref(), &settings)?;
    if settings.critical_path {
        return critical_path::write(&input, &settings);
    }
    if settings.open {
        return open::open(operands[0].as_ref(), &input, &settings);
    }
    match settings.format {
        ReportFormat::Text | ReportFormat::Csv => profile::report(&input, &settings),
        ReportFormat::KernelsCsv => exports::kernels_csv(&input, &settings),
        ReportFormat::Json => exports::json(&input, &settings),
        ReportFormat::Ctf => exports::ctf(&input, &settings),
        ReportFormat::Sqlite => exports::sqlite(&input, &settings),
        ReportFormat::Folded => exports::folded(&input, &settings),
        ReportFormat::FlameGraph => exports::flame_graph(&input, &settings),
        ReportFormat::Perfetto => exports::perfetto(&input, &settings),
    }
}
