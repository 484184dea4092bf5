//! Records a program's probes, stack samples and metrics.

use omnitrace_recorder::{PlanSource, Program, end_like, record};
use omnitrace_settings::{Invocation, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Run, |Invocation { settings, operands }| {
        let (program, source) = (Program::find(operands)?, PlanSource::embedded(&settings));
        // SAFETY: no thread has been started.
        end_like(unsafe { record(&program, &settings, omnitrace::RUNTIME, Some(source)) }?)
    })
}
