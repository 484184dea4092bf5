//! Records a program's probes, stack samples and metrics.

use omnitrace_recorder::{PlanSource, Probes, Program, end_like, record};
use omnitrace_settings::{Invocation, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Run, |Invocation { settings, operands }| {
        let probes = Probes { runtime: omnitrace::RUNTIME, source: PlanSource::default() };
        end_like(record(&Program::find(operands)?, &settings, Some(probes))?)
    })
}
