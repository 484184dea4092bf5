//! What tracing adds to HIP's calls, with ROCm 6.3.3 on the simulated driver.

use crate::measure::{Bench, Runs, heading, row, test_tools};
use std::path::Path;

pub fn hip_calls(bench: &Bench) {
    let libraries = format!("{}/rocm-6.3.3/lib", test_tools());
    // Where the tests build it too.
    let folder = Path::new(env!("CARGO_BIN_EXE_omnitrace-run")).with_file_name("gpu-tests");
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--locked", "--release", "--package", "omnitrace-simulated-gpu"]);
    assert!(cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder).status().unwrap().success());
    bench.run("hipcc -O2 -fPIC --offload-arch=gfx90a -c $ROOT/benches/programs/hip_calls.hip -o app.o");
    bench.run(&format!(
        "g++ app.o -o app {libraries}/libamdhip64.so -Wl,--disable-new-dtags,-rpath,{libraries},--allow-shlib-undefined"
    ));

    let commands = [
        "./app",
        "./app calls",
        "omnitrace-run --roctracer-hip-activity off -- ./app",
        "./app work",
        "omnitrace-run -- ./app",
    ];
    let lines = commands.map(|command| format!("{}/release/simulated-gpu {command}", folder.display()));
    let [plain, traced @ ..] = bench.compare(9, lines.each_ref().map(String::as_str));
    println!("\nTwo rdtsc take {:.1} ns.", plain.median(|timing| timing.printed(0)));
    heading(&[
        "Added to",
        "Untraced",
        "Calls: an empty tracer",
        "Ours",
        "With the GPU's work: an empty tracer",
        "Ours",
    ]);
    for (index, call) in (1..).zip(["`hipGetDevice`", "`hipMemcpyAsync` of nothing", "`hipLaunchKernel`"]) {
        let time = |runs: &Runs| runs.median(|timing| timing.printed(index));
        let [a, b, c, d] = traced.each_ref().map(|runs| format!("{:.0} ns", time(runs) - time(&plain)));
        row(&[call, &format!("{:.0} ns", time(&plain)), &a, &b, &c, &d]);
    }
}
