//! Tells a job script that calls Omnitrace's causal profiler that there is none, and what there is instead.

fn main() -> std::process::ExitCode {
    eprintln!("omnitrace-causal: {}; omnitrace-sample shows where the time goes", omnitrace_settings::CAUSAL);
    std::process::ExitCode::FAILURE
}
