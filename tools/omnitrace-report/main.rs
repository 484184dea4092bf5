//! Answers questions about a recorded run. Each answer is a sink that `input` feeds.

mod critical_path;
mod input;
mod merge;
mod output;
mod profile;

use anyhow::Result;
use input::Input;
use omnitrace_settings::{Invocation, ReportFormat, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Report, report)
}

fn report(Invocation { settings, operands }: Invocation) -> Result<()> {
    if settings.merge {
        return merge::merge(operands[0].as_ref(), &settings);
    }
    let input = Input::find(operands[0].as_ref(), &settings)?;
    if settings.critical_path {
        return critical_path::write(&input, &settings);
    }
    match settings.format {
        ReportFormat::Text => profile::write_text(&input, &settings),
        ReportFormat::Csv => profile::write_csv(&input, &settings),
    }
}
