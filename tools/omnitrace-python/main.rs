//! Tells a job script that calls Omnitrace's Python profiler that there is none, and what there is instead.

fn main() -> std::process::ExitCode {
    let instead = "`omnitrace-sample -- python3 SCRIPT` shows the interpreter's and the extensions' native functions";
    eprintln!("omnitrace-python: {}; {instead}", omnitrace_settings::PYTHON);
    std::process::ExitCode::FAILURE
}
