//! Records a program's stack samples and metrics.

use omnitrace_recorder::{Program, attach, end_like, record};
use omnitrace_settings::{Invocation, Tool};

fn main() -> std::process::ExitCode {
    omnitrace::run_tool(Tool::Sample, |Invocation { settings, operands }| match settings.pid {
        // SAFETY: no thread has been started.
        Some(pid) => unsafe { attach(pid, &settings, omnitrace::RUNTIME, None) },
        // SAFETY: no thread has been started.
        None => end_like(unsafe { record(&Program::find(operands)?, &settings, omnitrace::RUNTIME, None) }?),
    })
}
