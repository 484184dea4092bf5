//! Records a program's probes, stack samples and metrics.

use omnitrace_recorder::{PlanSource, Program, end_like, record};
use omnitrace_settings::{Invocation, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Run, |Invocation { settings, operands }| {
        end_like(record(
            &Program::find(operands)?,
            &settings,
            omnitrace::RUNTIME,
            Some(PlanSource::embedded(&settings)),
        )?)
    })
}
