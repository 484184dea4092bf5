//! The simulated driver carries the real libraries, and gives back what was planted. The other GPU tests rely on that.

use crate::support::rocm::{Rocm, simulated_gpu};

const BOTH_DEVICES: &str = "0000:03:00.0 3000\n0000:83:00.0 7250\n";

#[test]
fn hip_measures_the_planted_durations() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_workout.hip", "");
        let run = |line: &str| sandbox.run(&format!("{} {line}", simulated_gpu())).ok().stdout;
        let version = rocm.version;
        assert_eq!(run("./app all"), format!("{BOTH_DEVICES}moved\nreplayed\nlaunched\n"), "{version}");
        assert_eq!(run("omnitrace-run -- ./app fork"), BOTH_DEVICES.repeat(2), "{version}");
        assert_eq!(run("env ROCR_VISIBLE_DEVICES=1 ./app"), "0000:83:00.0 3000\n", "{version}");
    }
}

#[test]
fn rccl_runs_with_one_rank() {
    let rocm = Rocm::v7();
    let sandbox = rocm.hip_program("one_rank.hip", &rocm.library("rccl"));
    assert!(sandbox.run(&format!("{} ./app", simulated_gpu())).ok().stdout.ends_with("reduced\n"));
}

#[test]
fn openmp_offloads_to_both_devices() {
    for rocm in Rocm::all() {
        let ran =
            rocm.offload_program("offload.c").run(&format!("{} {} ./app", simulated_gpu(), rocm.library_path())).ok();
        assert_eq!(ran.stdout, "0 offloaded\n1 offloaded\n", "{}: {}", rocm.version, ran.stderr);
    }
}
