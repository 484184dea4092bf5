//! Regions that programs name themselves: through the user API, through other tools' markers, and passed on to those.

use crate::support::rocm::Rocm;
use crate::support::{Sandbox, test_tools};

const USER_API: &str = "$(PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig pkg-config --cflags --libs omnitrace-user)";
const STAND_IN: &str = "g++ -O1 -shared -fPIC $TESTS/programs/marker_tools.cpp -o libtools.so";

pub fn with_user_api(program: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("omnitrace-avail --install-user-api prefix").ok();
    let flags = "-O2 -std=gnu99 -Wall -Wextra -Werror -pthread";
    sandbox.run(&format!("gcc {flags} $TESTS/programs/{program} -o app {USER_API}")).ok();
    sandbox
}

#[test]
fn user_regions_keep_their_names_arguments_and_counts() {
    let sandbox = with_user_api("user_regions.c");
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(regions CXX)\nfind_package(omnitrace REQUIRED COMPONENTS user)\n\
         add_executable(app++ app.cpp)\ntarget_link_libraries(app++ omnitrace::omnitrace)\n",
    );
    let build =
        "cp $TESTS/programs/user_regions.c app.cpp && cmake -B build -DCMAKE_PREFIX_PATH=$PWD/prefix && make -C build";
    sandbox.run(build).ok();
    assert_eq!(sandbox.run("./app").ok().stdout, "the program is not being traced\n");
    for line in ["omnitrace-instrument -i 0 -- ./app", "omnitrace-sample build/app++"] {
        let (ran, trace) = sandbox.record(line);
        assert_eq!(ran.ok().stdout, "no error\n");
        let [slices, arguments] = trace.sql([
            "select s.name, depth, count(*) from slice s join thread_track k on k.id = track_id where category = 'user' group by 1, 2 order by min(ts), 2",
            "select s.name, key, display_value from slice s join args using (arg_set_id) where category = 'user' \
             and key glob 'debug.*' order by ts, key",
        ]);
        let expected =
            ["phase \"1\"|0|1", "step|1|1000", "overlapping|1|1", "overlapping|0|1", "done|0|1", "renamed|0|1"];
        assert_eq!(slices, expected);
        assert_eq!(
            arguments,
            [
                "overlapping|debug.large|1099511627776",
                "overlapping|debug.small|-3",
                "overlapping|debug.half|0.5",
                "overlapping|debug.resumed|true",
                "overlapping|debug.text|a, b",
                "renamed|debug.unfinished|true",
            ]
        );
        let profile = trace.profile("user");
        assert_eq!((profile["overlapping"].calls, profile["step"].calls), (1, 1000));
        assert!(trace.notes().contains("\"never begun\""));
    }
}

#[test]
fn stopping_the_trace_mutes_functions_but_not_regions() {
    let sandbox = with_user_api("user_control.c");
    for (flag, before_start) in [("", None), ("--init-enabled on", Some(("before_start", 1)))] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -R 'start|stop|other' -E ^_ {flag} -- ./app"));
        ran.ok();
        let expected =
            before_start.into_iter().chain([("other_thread", 1), ("started", 2), ("thread_while_started", 1)]);
        assert_eq!(trace.calls(), expected.map(|(name, calls)| (name.to_owned(), calls)).collect());
        assert_eq!(trace.profile("user").values().map(|row| row.calls).sum::<u64>(), 8);
    }
}

#[test]
fn regions_have_the_metrics_that_were_asked_for() {
    let sandbox = with_user_api("one_region.c");
    sandbox.run("omnitrace-run --timemory-components thread_cpu_clock -- ./app 1000").ok();
    let report = sandbox.run("omnitrace-report --format csv results").ok().stdout;
    let mut rows =
        csv::Reader::from_reader(report.as_bytes()).into_deserialize::<std::collections::HashMap<String, String>>();
    let row = rows.find_map(|row| row.ok().filter(|row| row["name"] == "solve")).unwrap();
    assert!(row["total_thread_cpu_clock_ns"].parse::<u64>().unwrap() >= 1000, "{row:?}");
}

#[test]
fn likwid_and_caliper_markers_become_slices_and_still_reach_their_libraries() {
    let sandbox = Sandbox::new();
    let link = "-Wl,--no-as-needed -llikwid -L. -ltools -Wl,-rpath,$PWD";
    sandbox.run(&format!("{STAND_IN} && g++ -O2 $TESTS/programs/marked.cpp -o app {link}")).ok();
    let (ran, trace) = sandbox.record("omnitrace-run -- ./app");
    assert_eq!(ran.ok().stdout, sandbox.run("./app").ok().stdout);
    let [slices] = trace
        .sql(["select category, name, depth, count(*) from slice where category in ('likwid', 'caliper') \
         group by 1, 2, 3 order by 3"]);
    assert_eq!(slices, ["caliper|run|0|1", "caliper|solve|1|3", "caliper|sweep|2|3", "likwid|triad|3|3"]);
}

#[test]
fn itt_ranges_become_slices() {
    let sandbox = Sandbox::new();
    let modules = test_tools().join("markers");
    let (ran, trace) = sandbox
        .record(&format!("PYTHONPATH={} omnitrace-run -- python3 $TESTS/programs/itt_ranges.py", modules.display()));
    ran.ok();
    let [slices] = trace.sql(["select s.name, k.name, depth, count(*) from slice s join track k on k.id = track_id \
         where category = 'itt' group by 1, 2, 3 order by min(ts)"]);
    let expected = [
        "outer|Thread 0 regions|0|3",
        "tick|Thread 0 regions|1|3",
        "first|ITT tasks and frames|0|1",
        "second|ITT tasks and frames|0|1",
    ];
    assert_eq!(slices, expected);
}

#[test]
fn regions_are_forwarded_to_each_tool_once() {
    let sandbox = with_user_api("one_region.c");
    sandbox.run(STAND_IN).ok();
    let all = "roctx_marker nvtx_marker likwid_marker caliper_marker tau_marker craypat_region vtune_event vtune_frame";
    let line =
        format!("omnitrace-run --timemory-components {all} -- sh -c 'LD_PRELOAD=$LD_PRELOAD:./libtools.so ./app'");
    let (ran, trace) = sandbox.record(&format!("INTEL_LIBITTNOTIFY64=./libtools.so {line}"));
    assert_eq!(
        ran.ok().stdout.lines().collect::<Vec<_>>().join("; "),
        "likwid_markerInit; roctxRangePushA solve; nvtxRangePushA solve; likwid_markerStartRegion solve; \
         cali_begin_region solve; Tau_start solve; PAT_region_begin 1 solve; __itt_task_begin omnitrace solve; \
         __itt_frame_begin_v3 solve; roctxRangePop; nvtxRangePop; likwid_markerStopRegion solve; cali_end_region solve; \
         Tau_stop solve; PAT_region_end 1; __itt_task_end omnitrace; __itt_frame_end_v3 solve; likwid_markerClose"
    );
    assert_eq!(trace.sql(["select category from slice where name = 'solve'"])[0], ["user"]);

    let (ran, trace) = sandbox.record("omnitrace-run --timemory-components tau_marker vtune_event -- ./app");
    ran.ok();
    assert!(["Tau_start", "__itt_task_begin"].iter().all(|missing| trace.notes().contains(missing)));
}

/// None of them records anything without its own profiler, so we time their functions.
#[test]
fn forwarded_regions_reach_the_real_libraries() {
    let sandbox = with_user_api("one_region.c");
    let tools = [
        ("likwid_marker", "likwid_markerStopRegion", "/usr/lib/x86_64-linux-gnu/liblikwid.so.5".into()),
        ("nvtx_marker", "nvtxRangePop", test_tools().join("markers/nvidia/nvtx/lib/libnvToolsExt.so.1")),
        ("roctx_marker", "roctxRangePushA", Rocm::v7().libraries.join("libroctx64.so.4")),
    ];
    for (component, function, library) in tools {
        // Under their own names, GPU libraries get no probes.
        let (path, name) = (library.display(), library.file_name().unwrap().display());
        sandbox.run(&format!("cp {path} {component}.so && ln -s {component}.so {name}")).ok();
        // When NVTX has a tool, its first call starts that and then calls itself again.
        let (ran, trace) = sandbox.record(&format!(
            "LD_LIBRARY_PATH=. omnitrace-instrument --use-nvtx off -I {function} --timemory-components {component} -- ./app 5"
        ));
        ran.ok();
        assert_eq!(trace.calls().get(function), Some(&5), "{component}: {}", trace.notes());
    }
}

#[test]
fn a_signal_handler_that_interrupts_a_name_garbles_neither() {
    let sandbox = with_user_api("interrupted_regions.c");
    let (ran, trace) = sandbox.record("omnitrace-run --exact -- ./app");
    let calls: Vec<_> = trace.profile("user").values().map(|row| row.calls.to_string()).collect();
    assert_eq!(ran.ok().stdout.trim(), calls.join(" "));
}
