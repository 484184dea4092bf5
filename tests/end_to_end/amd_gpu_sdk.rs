//! The back end for rocprofiler-sdk, against mocks of the SDK and of a HIP that reaches it.

use crate::support::Sandbox;
use crate::support::rocm::{Rocm, add_code_object, launched_work, simulated_gpu};

/// With a HIP whose newest symbol version is `hip_version`, and an SDK if there is a version for it.
fn mocked(hip_version: &str, sdk_version: Option<u32>) -> Sandbox {
    let (sandbox, rocm) = (Sandbox::new(), Rocm::v6());
    let hsa = format!("-I{}/include {} {}", rocm.prefix.display(), rocm.library("hsa-runtime64"), rocm.link_flags());
    add_code_object(&sandbox);
    sandbox.write("versions", format!("hip_{hip_version} {{ global: *; }};"));
    let hip = "-Wl,--version-script,versions,-soname,libamdhip64.so.7 -o libamdhip64.so.7";
    sandbox.run(&format!("gcc -shared -fPIC $TESTS/programs/mock_hip.c {hip} {hsa}")).ok();
    sandbox.run("gcc libamdhip64.so.7 -o app -Wl,-rpath,$PWD,--allow-shlib-undefined").ok();
    if let Some(version) = sdk_version {
        // Wheels have only the bare name.
        let suffix = if version < 10_000 { ".0" } else { "" };
        let output = format!("-DSDK_VERSION={version} -o librocprofiler-sdk.so{suffix}");
        sandbox.run(&format!("gcc -shared -fPIC $TESTS/programs/mock_rocprofiler.c {output}")).ok();
    }
    sandbox
}

#[test]
fn both_versions_serve_when_chosen_or_when_hip_is_unknown() {
    for (hip_version, sdk_version, rest) in [
        ("6.2", 400, "--rocm-backend sdk -- ./app"),
        ("7.14", 10_000, "-- ./app"),
        ("7.14", 10_000, "-- ./app profiled"),
    ] {
        let line = format!("{} omnitrace-run {rest}", simulated_gpu());
        let sandbox = mocked(hip_version, Some(sdk_version));
        let (ran, trace) = sandbox.record(&line);
        assert_eq!(ran.ok().stdout, "done\n");
        let columns = "work.name, lane.name, work.dur, @grid_y, @workgroup_x, @lds_bytes, @scratch_bytes, @wave_size, \
                       @bytes, launch.name, @@blocks_y, @@shared_bytes, @@bytes, @@stream";
        let [work] = trace.sql([&launched_work(columns, "order by launch.ts")]);
        let expected = [
            "idle|HIP Activity Device 1, Queue 3 (0000:83:00.0)|70000|6|64|512|48|64|-|hipLaunchKernel|3|256|-|87",
            "CopyDeviceToHost|HIP Activity Device 1, Queue 0 (0000:83:00.0)|500|-|-|-|-|-|4096|hipMemcpyAsync|-|-|4096|87",
            "idle|HSA Activity Device 1, Queue 3 (0000:83:00.0)|20000|6|64|512|48|64|-|HSA dispatch|-|-|-|-",
        ];
        assert_eq!(work, expected, "{sdk_version} {rest}");
        assert!(trace.notes().contains("Untimed: some of the GPU's work"));
    }
}

#[test]
fn no_layout_is_guessed_and_what_is_left_out_is_said() {
    for (hip_version, sdk_version, flags, stdout, note) in [
        ("7.2", Some(10_000), "", "hooked\ndone\n", ""),
        ("7.2", None, "--rocm-backend sdk", "hooked\ndone\n", "Skipped: rocprofiler-sdk, as no librocprofiler-sdk"),
        ("7.14", Some(20_000), "", "done\n", "Skipped: HIP's calls"),
        ("7.14", Some(10_000), "--rocm-backend hooks", "done\n", "Skipped: HIP's calls"),
    ] {
        let line = format!("{} omnitrace-sample --device off {flags} -- ./app", simulated_gpu());
        let sandbox = mocked(hip_version, sdk_version);
        let (ran, trace) = sandbox.record(&line);
        let notes = trace.notes();
        assert_eq!(ran.ok().stdout, stdout, "{hip_version} {flags}");
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{hip_version} {flags}: {notes}");
    }
}
