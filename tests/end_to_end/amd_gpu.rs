//! HIP's calls and the GPU's work, with AMD's real libraries on the simulated driver.

use crate::support::rocm::{Rocm, hip_object, launched_work, simulated_gpu};
use crate::support::{Ran, Sandbox, Trace};

const KERNELS: &str = "and extract_arg(work.arg_set_id, 'debug.grid_x') > 0";

fn record(sandbox: &Sandbox, line: &str) -> (Ran, Trace) {
    sandbox.record(&format!("{} {line}", simulated_gpu()))
}

/// The kernels of gpu_scenes.hip, each as its number, its device, its PCI bus and the call that launched it.
fn numbered_kernels(trace: &Trace) -> Vec<String> {
    let columns = "substr(work.name,10,1), @device, substr(extract_arg(work.arg_set_id,'debug.pci'),6,2), ifnull(launch.name,'-')";
    let [kernels] = trace.sql([&launched_work(columns, &format!("{KERNELS} order by 1"))]);
    kernels
}

#[test]
fn each_of_100_000_launches_from_four_threads_leads_to_its_kernel() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app many");
        assert!(!ran.ok().stderr.contains("Lost"));
        // HSA scales the device's clock by a rate that it keeps measuring.
        let columns = "work.name, lane.name glob 'HIP Activity Device '||(substr(work.name,10,1)%2)||'*Queue *', @pci, \
            @grid_x, launch.name, extract_arg(launch.arg_set_id,'debug.kernel')=work.name, work.ts>=launch.ts, \
            cast(round(work.dur/100.0) as int), count(*), count(distinct work.id), count(distinct launch.id), \
            count(distinct launch.track_id), count(distinct lane.name)";
        let [kernels] = trace.sql([&launched_work(columns, &format!("{KERNELS} group by 1,2,3,4,5,6,7,8 order by 1"))]);
        let expected = (0..4).zip(["03", "83", "03", "83"]).map(|(number, bus)| {
            let (name, size) = (format!("numbered<{number}>"), number + 1);
            format!("{name}|1|0000:{bus}:00.0|{}|hipLaunchKernel|1|1|{size}0|25000|25000|25000|1|1", 64 * size)
        });
        assert_eq!(kernels, Vec::from_iter(expected), "{}", rocm.version);
        assert!(trace.profile("device_hsa").is_empty() && trace.profile("rocm_hsa").is_empty());
    }
}

#[test]
fn kernels_copies_fills_barriers_and_graphs_have_their_details() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app everything");
        let (summary, version) = (ran.ok().stderr, rocm.version);
        let sizes = "@grid_x, @grid_y, @grid_z, @workgroup_x, @workgroup_y, @workgroup_z, @lds_bytes, @@blocks_x, \
                     @@threads_y, @@shared_bytes";
        let needs = "extract_arg(work.arg_set_id,'debug.scratch_bytes') between 400 and 448, @vector_registers, \
                     @accumulation_registers, @scalar_registers, @wave_size";
        let [sizes, needs, numbered, moves, barriers, allocations] = trace.sql([
            &launched_work(sizes, "and work.name = 'demanding'"),
            &launched_work(needs, "and work.name glob 'demanding*'"),
            &launched_work(
                "work.name, launch.name, @grid_x, @lds_bytes, @wave_size, cast(round(work.dur/100.0) as int), \
                 count(distinct launch.id), count(*), @@kernel",
                "and work.name glob '*numbered*' group by 1,2,3,4,5,6 order by 1",
            ),
            &launched_work("launch.name, @@bytes, work.name, @bytes", "and work.name glob '[CF]*' order by launch.ts"),
            &launched_work("count(*)", "and work.name = 'Barrier' and launch.name = 'hipStreamWaitEvent'"),
            "select name, extract_arg(arg_set_id, 'debug.bytes') from slice where name glob 'hip*Malloc' order by ts",
        ]);
        assert_eq!(sizes, ["160|12|4|32|4|2|1536|5|4|512"], "{version}");
        assert_eq!(needs, ["1|40|8|64|64"], "{version}");
        let expected = [
            "numbered<4>|hipGraphLaunch|320|0|64|50|2|2|-",
            "numbered<5>|hipGraphLaunch|384|0|64|60|2|2|-",
            "numbered<6>|hipGraphLaunch|448|0|64|70|2|2|-",
            "numbered<8>|hipModuleLaunchKernel|576|128|64|90|1|1|numbered<8>",
        ];
        assert_eq!(numbered, expected, "{version}");
        let expected = [
            "hipMemcpy|4194304|CopyHostToDevice|4194304",
            "hipMemcpyAsync|2097152|CopyDeviceToHost|2097152",
            "hipMemcpyHtoDAsync|1048576|CopyHostToDevice|1048576",
            "hipMemcpyDtoD|524288|CopyDeviceToDevice|524288",
            "hipMemcpy2D|102400|CopyHostToDevice|102400",
            "hipMemsetD32Async|4000|FillBuffer|4000",
        ];
        assert_eq!(moves, expected, "{version}");
        assert_eq!(barriers, ["1"], "{version}");
        assert_eq!(allocations, ["hipMalloc|8388608", "hipHostMalloc|4194304"]);
        let tables = ["HIP kernel", "HIP copy, fill or barrier", "CopyHostToDevice (5.35 MB at ", "HIP call"];
        assert!(tables.iter().all(|table| summary.contains(table)) && !summary.contains("Lost"), "{summary}");
    }
}

#[test]
fn hip_may_be_loaded_late_and_privately_and_used_by_forked_workers() {
    for rocm in Rocm::all() {
        let (sandbox, flags) = (Sandbox::with("late_main.c", &rocm.link_flags()), rocm.link_flags());
        let (object, hip) = (hip_object("gpu_scenes.hip"), rocm.library("amdhip64"));
        sandbox.run(&format!("g++ -shared {object} {hip} {flags} -o scenes.so")).ok();
        let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app ./scenes.so workers");
        ran.ok();
        assert_eq!(numbered_kernels(&trace), ["0|0|03|hipLaunchKernel", "1|1|83|hipLaunchKernel"], "{}", rocm.version);
    }
}

#[test]
fn a_killed_program_keeps_what_had_ended_and_counts_the_rest() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app killed");
        assert_eq!(ran.status, -libc::SIGKILL);
        assert_eq!(numbered_kernels(&trace), ["0|0|03|hipLaunchKernel"; 50], "{}", rocm.version);
        assert!(trace.notes().contains("Lost: 1 of the kernels"), "{}", ran.stderr);
    }
}

#[test]
fn another_profiler_may_borrow_the_hook() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app rival");
        assert!(ran.ok().stderr.contains("another profiler"));
        assert_eq!(numbered_kernels(&trace), ["0|0|03|hipLaunchKernel", "2|0|03|hipLaunchKernel"], "{}", rocm.version);
        let trace = record(&sandbox, "omnitrace-run -- ./app rival-first").1;
        assert_eq!(numbered_kernels(&trace), ["2|0|03|hipLaunchKernel"], "{}", rocm.version);
    }
}

#[test]
fn a_kernel_keeps_its_arrow_through_any_number_of_other_calls() {
    let sandbox = Rocm::v6().hip_program("gpu_scenes.hip", "");
    let trace = record(&sandbox, "omnitrace-run --exact -- ./app polls").1;
    assert_eq!(numbered_kernels(&trace), ["0|0|03|hipLaunchKernel"]);
}

#[test]
fn a_kernel_never_has_the_grid_of_another_branch() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        let trace = record(&sandbox, "omnitrace-run -- ./app branches").1;
        let columns =
            "work.name, ifnull((extract_arg(work.arg_set_id,'debug.grid_x') = 50) = (work.dur > 2e6),1), count(*)";
        let [work] = trace.sql([&launched_work(columns, "and work.name = 'numbered<0>' group by 1, 2")]);
        assert_eq!(work, ["numbered<0>|1|10"], "{}", rocm.version);
    }
}

#[test]
fn a_graphs_copies_and_fills_are_no_kernels() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        let trace = record(&sandbox, "omnitrace-run -- ./app graph").1;
        let [work] = trace
            .sql([&launched_work("substr(work.name,1,4), launch.name", "and work.name != 'Barrier' order by work.ts")]);
        assert_eq!(work, ["Fill", "Copy", "numb"].map(|name| format!("{name}|hipGraphLaunch")), "{}", rocm.version);
    }
}

#[test]
fn a_job_that_may_use_only_the_second_gpu_has_its_address() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        // HSA passes over a GPU whose render node it cannot open.
        let hide =
            "sed -i 's/^drm_render_minor.*/drm_render_minor 150/' /sys/class/kfd/kfd/topology/nodes/1/properties";
        sandbox.write("job", format!("{hide} && omnitrace-run -- ./app"));
        assert_eq!(numbered_kernels(&record(&sandbox, "sh job").1), ["0|0|83|hipLaunchKernel"], "{}", rocm.version);
    }
}

#[test]
fn devices_have_the_index_that_the_program_sees() {
    for rocm in Rocm::all() {
        let sandbox = rocm.hip_program("gpu_scenes.hip", "");
        for choice in ["ROCR_VISIBLE_DEVICES=1", "HIP_VISIBLE_DEVICES=1,0"] {
            let trace = record(&sandbox, &format!("env {choice} omnitrace-run -- ./app")).1;
            assert_eq!(numbered_kernels(&trace), ["0|0|83|hipLaunchKernel"], "{choice}");
        }
    }
}

#[test]
fn settings_choose_the_parts() {
    let sandbox = Rocm::v6().hip_program("gpu_scenes.hip", "");
    let parts = [
        ("rocm_hip", "hipLaunchKernel"),
        ("rocm_hsa", "hsa_queue_create"),
        ("device_hip", "demanding"),
        ("device_hip", "CopyHostToDevice"),
    ];
    for (setting, expected) in [
        ("OMNITRACE_USE_ROCTRACER=off", [false; 4]),
        ("OMNITRACE_ROCTRACER_HIP_API=off", [false, false, true, true]),
        ("OMNITRACE_ROCTRACER_HIP_ACTIVITY=off OMNITRACE_ROCTRACER_HSA_API=on", [true, true, false, false]),
        ("ROCPROFSYS_ROCM_DOMAINS=hsa_api,memory_copy", [false, true, false, true]),
    ] {
        let (ran, trace) = record(&sandbox, &format!("env {setting} omnitrace-run -- ./app everything"));
        assert!(!ran.ok().stderr.contains("Lost"), "{setting}");
        assert_eq!(parts.map(|(category, name)| trace.profile(category).contains_key(name)), expected, "{setting}");
        assert!(trace.profile("device_hsa").is_empty(), "{setting}");
    }
}

#[test]
fn without_a_gpu_nothing_is_said_of_one() {
    let sandbox = Rocm::v6().hip_program("gpu_scenes.hip", "");
    let (ran, trace) = sandbox.record("omnitrace-sample -- ./app");
    assert_eq!(trace.notes().trim(), "Failed: the program exited with 1.");
    assert!(ran.status == 1 && trace.profile("rocm_hip").is_empty(), "{ran:#?}");
}

#[test]
fn pauses_leave_out_the_calls_and_their_work() {
    let library = Sandbox::with("mock_roctx.c", "-shared -fPIC");
    let flags = format!("-Wl,--no-as-needed {}", library.path("app").display());
    let sandbox = Rocm::v6().hip_program("gpu_scenes.hip", &flags);
    let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app pauses");
    assert!(!ran.ok().stderr.contains("Lost"));
    assert_eq!(numbered_kernels(&trace), [0, 3, 4].map(|number| format!("{number}|0|03|hipLaunchKernel")));
    assert_eq!(trace.profile("rocm_hip")["hipLaunchKernel"].calls, 3);
    assert_eq!(Vec::from_iter(trace.profile("rocm_roctx").into_keys()), ["[a thread is paused]", "[paused]"]);
}

#[test]
fn one_trace_has_functions_samples_calls_ranges_kernels_and_metrics() {
    let new_roctx = Sandbox::with("mock_roctx.c", "-shared -fPIC");
    for (rocm, has_roctx) in Rocm::all().into_iter().zip([false, true]) {
        let roctx = if has_roctx { rocm.library("roctx64") } else { new_roctx.path("app").display().to_string() };
        let sandbox = rocm.hip_program("gpu_solver.hip", &roctx);
        sandbox.run("omnitrace-instrument -o app.inst -- ./app").ok();
        let smi = Rocm::v6().prefix;
        let line = format!("env ROCM_PATH={} omnitrace-run -- sh -c './app.inst && cat'", smi.display());
        let running = sandbox.start(&format!("{} {line}", simulated_gpu()));
        sandbox.await_readings("GPU Power", 2);
        running.finish().ok();
        let trace = sandbox.find_trace().unwrap();
        let [kernels, samples, power] = trace.sql([
            &launched_work(
                "work.name, cast(round(work.dur/1e5) as int), count(*), \
                 sum((select count(*) from ancestor_slice(launch.id) where name = 'start_step')), \
                 sum((select count(*) from slice where name = 'time step' and work.ts between ts and ts + dur))",
                &format!("{KERNELS} group by 1, 2 order by 1"),
            ),
            "select count(*) > 0 from slice where category = 'timer_sampling' and name glob 'update_boundary*'",
            "select distinct cast(value as int) from counter join counter_track t on t.id = track_id \
             where name glob 'GPU Power*' order by name",
        ]);
        let expected = ["diffuse|90|40|40|40", "reduce_residual|30|40|40|40"];
        assert_eq!(kernels, expected, "{}", rocm.version);
        assert_eq!([samples, power].concat(), ["1", "187", "412"], "{}", rocm.version);
    }
}

#[test]
fn the_check_for_users_passes_and_can_fail() {
    let (sandbox, rocm) = (Sandbox::new(), Rocm::v6().prefix);
    let check = |start: &str| sandbox.run(&format!("ROCM_PATH={} {start} omnitrace-check-gpu", rocm.display()));
    let report = check(simulated_gpu()).ok().stdout;
    assert!(
        report.contains("ok      device 1 (0000:83:00.0): 100 of 100 kernels") && report.contains("412 watts"),
        "{report}"
    );
    let failed = check(&format!("OMNITRACE_ROCTRACER_HIP_ACTIVITY=off ROCR_VISIBLE_DEVICES=1 {}", simulated_gpu()));
    assert!(failed.status == 1 && failed.stdout.contains("FAILED  device 0 (0000:83:00.0): 0 of 100"), "{failed:#?}");
    assert!(check("").stderr.contains("shows no GPU"));
}
