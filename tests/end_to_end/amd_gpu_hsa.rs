//! Kernels that are dispatched straight through HSA, and HSA's calls.

use crate::support::Sandbox;
use crate::support::rocm::{Rocm, add_code_object, launched_work, simulated_gpu};

#[test]
fn openmp_offload_needs_no_flag() {
    for rocm in Rocm::all() {
        let sandbox = rocm.offload_program("offload.c");
        let (ran, trace) =
            sandbox.record(&format!("{} omnitrace-run -- {} ./app", simulated_gpu(), rocm.library_path()));
        assert_eq!(ran.ok().stdout, "0 offloaded\n1 offloaded\n");
        let columns = "work.name glob '__omp_offloading_*_main_l10', substr(lane.name,1,21), @pci, @wave_size, \
                       launch.name, work.ts>launch.ts, cast(round(work.dur/1e4) as int)";
        let [kernels] = trace.sql([&launched_work(columns, "order by work.ts")]);
        let expected = [
            "1|HSA Activity Device 0|0000:03:00.0|64|HSA dispatch|1|200",
            "1|HSA Activity Device 1|0000:83:00.0|64|HSA dispatch|1|200",
        ];
        assert_eq!(kernels, expected, "{}", rocm.version);
    }
}

#[test]
fn full_queues_shutdowns_and_a_kill_lose_nothing_and_the_program_keeps_its_own_times() {
    // The newer HSA cannot start twice on the simulated driver.
    for (rocm, lives) in Rocm::all().into_iter().zip([2, 1]) {
        let (headers, hsa) = (rocm.prefix.join("include"), rocm.library("hsa-runtime64"));
        let sandbox = Sandbox::with("hsa_queues.c", &format!("-I{} {hsa} {}", headers.display(), rocm.link_flags()));
        add_code_object(&sandbox);
        for calls in ["off", "on"] {
            let line = format!("{} omnitrace-run --roctracer-hsa-api {calls} -- ./app {lives}", simulated_gpu());
            let (ran, trace) = sandbox.record(&line);
            assert_eq!((ran.status, ran.stdout), (-libc::SIGKILL, "3.0 ms\n".repeat(lives)), "{}", ran.stderr);
            let columns = "work.name, @device, @grid_x, @workgroup_x, work.dur>1e6, count(*), count(distinct work.id)";
            let [kernels] =
                trace.sql([&launched_work(columns, "and work.ts > launch.ts group by 1,2,3,4,5 order by 5")]);
            let expected =
                [(0, 1000 * lives), (1, 2 * lives)].map(|(is_long, n)| format!("idle|1|1024|128|{is_long}|{n}|{n}"));
            assert_eq!(kernels, expected, "{}", rocm.version);
            let rung = trace.profile("rocm_hsa").get("hsa_signal_store_screlease").map(|row| row.calls);
            assert_eq!(rung, (calls == "on").then_some(1002 * lives as u64));
        }
    }
}

#[test]
fn a_program_keeps_its_own_function_with_the_name_that_hsa_looks_for() {
    let sandbox = Sandbox::new();
    sandbox.write("plugin.c", "int OnLoad(void) { return 42; }");
    sandbox.write("app.c", "int OnLoad(void); int main(void) { return OnLoad(); }");
    sandbox.run("gcc -shared -fPIC plugin.c -o plugin.so && gcc app.c ./plugin.so -o app").ok();
    assert_eq!(sandbox.run(&format!("{} omnitrace-run -- ./app", simulated_gpu())).status, 42);
}
