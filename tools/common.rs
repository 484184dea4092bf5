//! What the executables share.

use anyhow::Result;
use omnitrace_settings::{Invocation, Tool};
use std::io::ErrorKind;
use std::process::ExitCode;

/// The library that is preloaded into traced programs.
pub static RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libomnitrace-runtime.so"));

/// Reads the tool's settings, runs `work`, and reports its error.
pub fn run_tool(tool: Tool, work: impl FnOnce(Invocation) -> Result<()>) -> ExitCode {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let invocation =
        omnitrace_settings::parse(tool, &words, |name| std::env::var_os(name)).unwrap_or_else(|error| error.exit());
    match work(invocation) {
        // Whoever reads our output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) =>
        {
            eprintln!("{}: {error:#}", tool.name());
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
