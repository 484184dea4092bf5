//! What tracing adds to HIP's calls, with ROCm 6.3.3 on the simulated driver.

use crate::measure::{Bench, heading, row};
use std::path::Path;

pub fn hip_calls(bench: &Bench) {
    let cache =
        std::env::var("XDG_CACHE_HOME").unwrap_or_else(|_| format!("{}/.cache", std::env::var("HOME").unwrap()));
    let libraries = format!("{cache}/omnitrace-test-tools/rocm-6.3.3/lib");
    // Where the tests build it too.
    let folder = Path::new(env!("CARGO_BIN_EXE_omnitrace-run")).with_file_name("simulated-gpu");
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--locked", "--release", "--package", "omnitrace-simulated-gpu"]);
    assert!(cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder).status().unwrap().success());
    bench.run("hipcc -O2 -fPIC --offload-arch=gfx90a -c $ROOT/benches/programs/hip_calls.hip -o app.o");
    bench.run(&format!(
        "g++ app.o -o app {libraries}/libamdhip64.so -Wl,--disable-new-dtags,-rpath,{libraries},--allow-shlib-undefined"
    ));

    let line = |tool| format!("{}/release/simulated-gpu {tool} ./app", folder.display());
    let tools = ["", "omnitrace-run --roctracer-hip-activity off --", "omnitrace-run --"].map(line);
    let [plain, calls_only, traced] = bench.compare(5, tools.each_ref().map(String::as_str));
    let floor = plain.median(|timing| timing.printed(0));
    heading(&["HIP call", "Untraced", "Added for the call", "In pairs of rdtsc", "Added with the GPU's work"]);
    for (index, call) in (1..).zip(["hipGetDevice", "hipMemcpyAsync of nothing", "hipLaunchKernel"]) {
        let [plain, calls_only, traced] =
            [&plain, &calls_only, &traced].map(|runs| runs.median(|it| it.printed(index)));
        let [untraced, added, in_all] = [plain, calls_only - plain, traced - plain].map(|ns| format!("{ns:.0} ns"));
        row(&[call, &untraced, &added, &format!("{:.1}", (calls_only - plain) / floor), &in_all]);
    }
}
