//! Records a program's stack samples and metrics.

use omnitrace_recorder::{Program, end_like, record};
use omnitrace_settings::{Invocation, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Sample, |Invocation { settings, operands }| {
        end_like(record(&Program::find(operands)?, &settings, None)?)
    })
}
