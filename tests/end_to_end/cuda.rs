//! CUDA, replayed from what CUPTI told on an H100. The driver and CUPTI are the stand-ins of `tests/cuda/replay`, built
//! with the real headers of each release. `scripts/check-cuda` is the test on a real GPU.

use crate::support::{Sandbox, Trace, nvidia, source};

const CAPTURE: &str = "tests/cuda/replay/variety.capture";
/// Kernels, copies and fills in the capture.
const WORKS: u64 = 13;
const LAST_RECORDS_LOST: &str = "in about its last 0.25 s";

/// With the stand-in for CUPTI in `cupti/`, where nothing looks for it.
pub fn replayer(release: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    let compile = format!("gcc -O1 -fPIC -pthread {} $TESTS/cuda/replay", nvidia::include_flags(release));
    let library = |name: &str| format!("-shared -Wl,-soname,{name} -o {name}");
    let lines = [
        format!("{compile}/driver.c {} -ldl", library("libcuda.so.1")),
        format!("{compile}/cupti.c {} libcuda.so.1", library(&format!("libcupti.so.{release}"))),
        format!("{compile}/runtime.c {} libcuda.so.1", library("libcudart.so")),
        format!("{compile}/app.c -o app libcuda.so.1 -ldl -Wl,-rpath,$PWD"),
        format!("mkdir cupti && mv libcupti.so.{release} cupti"),
    ];
    sandbox.run(&lines.join(" && ")).ok();
    sandbox
}

/// `before` is variables, the tool and its flags.
pub fn record(sandbox: &Sandbox, before: &str, steps: &str) -> (String, Trace) {
    let capture = source(CAPTURE);
    let (ran, trace) = sandbox.record(&format!("CAPTURE={} {before} -- ./app {steps}", capture.display()));
    assert_eq!(ran.status, if steps.ends_with("kill") { -libc::SIGKILL } else { 0 }, "{ran:#?}");
    (ran.stdout, trace)
}

pub const RUN: &str = "LD_LIBRARY_PATH=cupti omnitrace-run";

fn works(trace: &Trace) -> u64 {
    trace.profile("device_cuda").values().map(|row| row.calls).sum()
}

/// The words of the capture's lines that start with one of `kinds`.
fn captured(kinds: &[&str]) -> Vec<Vec<String>> {
    let text = std::fs::read_to_string(source(CAPTURE)).unwrap();
    let lines = text.lines().map(|line| line.split(' ').map(String::from).collect::<Vec<_>>());
    lines.filter(|words| kinds.contains(&&*words[0])).collect()
}

fn arguments(slice: &str, keys: &str) -> String {
    keys.split(' ').map(|key| format!("extract_arg({slice}.arg_set_id, 'debug.{key}')")).collect::<Vec<_>>().join(", ")
}

#[test]
fn captured_calls_and_work_come_back_with_either_release() {
    let mut lines = captured(&["kernel", "copy", "fill"]);
    lines.sort_by_key(|words| words[1].parse::<u64>().unwrap());
    let last_correlation = &lines.last().unwrap()[2];
    // With a shared runtime, launches are seen in another way. The stand-in's last one fails.
    for (release, is_shared) in [(12, false), (13, false), (13, true)] {
        let (variable, load) = if is_shared { ("RUNTIME=./libcudart.so", "load ./libcudart.so") } else { ("", "") };
        let tool = &format!("{variable} LD_LIBRARY_PATH=cupti omnitrace-instrument");
        let sandbox = replayer(release);
        let (stdout, trace) =
            record(&sandbox, tool, &format!("{load} start replay peer {last_correlation} fork setuid"));
        assert_eq!(stdout, "setuid 0\n");
        let size = "ifnull(extract_arg(w.arg_set_id, 'debug.bytes'), extract_arg(w.arg_set_id, 'debug.grid_x'))";
        let shape = "grid_x grid_y grid_z workgroup_x workgroup_y workgroup_z lds_bytes vector_registers";
        let [arrows, times, shapes, lanes, sizes, errors, driver_calls, callers] = trace.sql([
            &format!(
                "select c.name, w.name, {size} from flow join slice c on c.id = slice_out join slice w on w.id = slice_in \
                 where w.category = 'device_cuda' and w.ts > c.ts order by w.ts"
            ),
            &format!("select dur, {} from slice w where category = 'device_cuda' order by ts", arguments("w", "queue")),
            &format!("select {} from slice w where name glob 'spin*' or name glob '*add<1>*' order by ts", arguments("w", shape)),
            "select distinct t.name from slice s join track t on t.id = track_id where s.category = 'device_cuda' order by 1",
            &format!("select name, {} b from slice c where category = 'cuda_runtime' and b order by ts", arguments("c", "bytes")),
            &format!("select name, {} e from slice c where category glob 'cuda_*' and e", arguments("c", "error")),
            "select distinct name from slice where category = 'cuda_driver' and name not glob 'cuLibrary*'",
            "select count(*) from slice c where category glob 'cuda_*' and (not exists \
             (select 1 from ancestor_slice(c.id) where name = 'compute') or \
             exists (select 1 from descendant_slice(c.id) where category glob 'cuda_*'))",
        ]);
        let expected = [
            &["cudaMemcpy|CopyHostToDevice|1024", "cudaMemset|FillBuffer|512", "cudaLaunchKernel|add<1>|256"][..],
            &["cudaGraphLaunch|add<10>|256"; 6],
            &["cuLaunchKernel|add<100>|256", "cudaLaunchKernel|spin|16"],
            &[
                "cudaMemcpyAsync|CopyDeviceToDevice|256",
                "cudaMemcpy|CopyDeviceToHost|4",
                "cudaMemcpy|CopyDeviceToDevice|4096",
            ],
        ];
        assert_eq!(arrows, expected.concat());
        let captured_times = lines.iter().map(|words| format!("{}|{}", words[3], words[5]));
        assert_eq!(times, captured_times.chain(["1|5".into()]).collect::<Vec<_>>());
        assert_eq!(shapes, ["256|1|1|64|1|1|384|16", "16|12|8|8|4|2|0|16"]);
        let lane =
            |device, queue| format!("CUDA Activity Device {device}, Queue {queue} (0001:{:x}:03.0)", 0xab + device);
        assert_eq!(lanes, [lane(0, 13), lane(0, 7), lane(1, 5)]);
        let expected =
            "cudaMalloc|1024 cudaMalloc|1024 cudaMemcpy|1024 cudaMemset|512 cudaMemcpyAsync|256 cudaMemcpy|4";
        assert_eq!(sizes.join(" "), expected);
        assert_eq!(errors, ["cudaSetDevice|101", "cudaLaunchKernel|9"][..1 + usize::from(is_shared)]);
        assert_eq!(driver_calls, ["cuLaunchKernel"]);
        assert_eq!(callers, ["0"]);
        assert!(!trace.notes().contains("Lost"), "{}", trace.notes());
    }
}

#[test]
fn the_work_of_many_threads_appears_once_over_many_buffers() {
    let sandbox = replayer(13);
    let (_, trace) = record(&sandbox, RUN, "start threads");
    let [counts] = trace.sql([&format!(
        "select count(*), count(distinct w.id), count(distinct c.track_id), sum(w.ts > c.ts and t.tid = {}) from slice w \
         join flow on slice_in = w.id join slice c on c.id = slice_out join thread_track tt on tt.id = c.track_id \
         join thread t using (utid) \
         where w.category = 'device_cuda'",
        arguments("w", "tid")
    )]);
    let count = 4 * 150 * WORKS;
    assert_eq!((counts, works(&trace)), (vec![format!("{count}|{count}|4|{count}")], count));
}

#[test]
fn finished_work_survives_every_ending_and_the_rest_is_noted() {
    let sandbox = replayer(13);
    for (variables, steps, count, note) in [
        ("", "start replay _exit", WORKS, None),
        ("", "start replay flush kill", WORKS, Some(LAST_RECORDS_LOST)),
        ("", "start replay hang replay flush kill", 2 * WORKS, Some(LAST_RECORDS_LOST)),
        ("", "start replay hang flush replay", 2 * WORKS, Some("Lost: 1 of the kernels, copies and fills")),
        ("DROPPED=7", "start replay", WORKS, Some("Lost: 7 GPU records")),
    ] {
        let (_, trace) = record(&sandbox, &format!("{variables} {RUN}"), steps);
        let notes = trace.notes();
        assert_eq!((works(&trace), notes.matches("Lost").count()), (count, note.iter().count()), "{steps}: {notes}");
        assert!(notes.contains(note.unwrap_or_default()), "{steps}: {notes}");
    }
}

#[test]
fn without_cupti_it_says_why_and_traces_the_rest() {
    let sandbox = replayer(13);
    // A machine with CUDA has a CUPTI to be found, but none for a driver this old.
    for (variables, reason) in [
        ("DRIVER_VERSION=11080", "there is no libcupti.so.12 or libcupti.so.13"),
        ("DEBUGGER=1", "another profiler or a debugger holds CUPTI"),
        ("UNSUPPORTED=1", "CUPTI failed with CUPTI_ERROR_NOT_SUPPORTED (27)"),
        ("VERSION=140000", "(version 140000) is not that of CUDA 12 or 13"),
        ("CUDA_INJECTION64_PATH=libm.so.6", "CUDA_INJECTION64_PATH gives them to another tool"),
    ] {
        let before = format!("{variables} LD_LIBRARY_PATH=cupti omnitrace-instrument -I compute");
        let (_, trace) = record(&sandbox, &before, "start replay");
        assert!(trace.notes().contains(reason), "{}", trace.notes());
        assert_eq!((works(&trace), trace.calls()["compute"]), (0, 1));
    }
    assert_eq!(record(&sandbox, "DRIVER_VERSION=11080 omnitrace-run", "start").0, "");
}

#[test]
fn a_profiler_in_the_program_gets_cupti() {
    let sandbox = replayer(13);
    for (steps, count, note) in [
        ("start replay profile libcupti.so.13 replay", WORKS, "from when a profiler in the program asked for CUPTI"),
        ("profile libcupti.so.13 start replay", 0, "a profiler in the program holds CUPTI"),
    ] {
        let (stdout, trace) = record(&sandbox, RUN, steps);
        assert_eq!((&*stdout, works(&trace)), ("subscribed 0\n", count));
        assert!(trace.notes().contains(note) && !trace.notes().contains("Lost"), "{}", trace.notes());
    }
}

/// JAX's profiler sets no clock, and drops the records that are not timed by CUPTI's default one.
#[test]
fn a_profiler_in_the_program_gets_records_by_the_wall_clock() {
    let steps = "start replay clock libcupti.so.13 profile libcupti.so.13 clock libcupti.so.13";
    let (stdout, _) = record(&replayer(13), RUN, steps);
    assert_eq!(stdout, "records are timed by the uptime\nsubscribed 0\nrecords are timed by the wall clock\n");
}

#[test]
fn the_copy_that_the_program_ships_comes_first() {
    let sandbox = replayer(12);
    let runtime = nvidia::folder(12).join("nvidia/cuda_runtime/lib/libcudart.so.12");
    let places = "private wheels/cuda_cupti/lib toolkit/extras/CUPTI/lib64";
    sandbox
        .run(&format!(
            "for place in {places}; do mkdir -p $place && cp cupti/* $place; done && \
             mkdir -p wheels/cuda_runtime/lib && cp {} wheels/cuda_runtime/lib",
            runtime.display()
        ))
        .ok();
    for (variables, first_steps, expected) in [
        ("LD_LIBRARY_PATH=cupti", "load private/libcupti.so.12", "private"),
        ("LD_LIBRARY_PATH=cupti", "load wheels/cuda_runtime/lib/libcudart.so.12", "wheels/cuda_cupti/lib"),
        ("CUDA_HOME=$PWD/toolkit", "", "toolkit/extras/CUPTI/lib64"),
    ] {
        let steps = format!("{first_steps} start replay which {expected}/libcupti.so.12 which cupti/libcupti.so.12");
        let (stdout, trace) = record(&sandbox, &format!("{variables} DRIVER_VERSION=12080 omnitrace-run"), &steps);
        assert_eq!((&*stdout, works(&trace)), ("loaded\nabsent\n", WORKS), "{expected}");
    }
}

/// With no driver behind it, it gets as far as refusing a subscriber.
#[test]
fn the_real_cupti_of_each_release_has_the_functions_and_a_known_version() {
    let sandbox = replayer(13);
    for (release, package) in [(12, "cuda_cupti"), (13, "cu13")] {
        let library = nvidia::folder(release).join(format!("nvidia/{package}/lib/libcupti.so.{release}"));
        let (_, trace) = record(&sandbox, "omnitrace-run", &format!("load {} start", library.display()));
        assert!(trace.notes().contains("CUPTI failed with CUPTI_ERROR_"), "{}", trace.notes());
    }
}

#[test]
fn queries_are_traced_on_request_and_cuda_can_be_left_alone() {
    let sandbox = replayer(13);
    for (flags, has_launches, has_queries) in
        [("", true, false), ("--cuda-queries", true, true), ("--use-cuda off", false, false)]
    {
        let calls = record(&sandbox, &format!("{RUN} {flags}"), "start replay").1.profile("cuda_runtime");
        let found = ["cudaLaunchKernel", "cudaGetFuncBySymbol"].map(|name| calls.contains_key(name));
        assert_eq!(found, [has_launches, has_queries], "{flags}");
    }
}

#[test]
fn a_kernel_that_is_called_like_a_copy_or_a_barrier_is_still_a_kernel() {
    let (sandbox, capture) = (replayer(12), std::fs::read_to_string(source(CAPTURE)).unwrap());
    sandbox.write("renamed", capture.replace("_Z3addILi1EEvPi", "Copy").replace("_Z4spinl", "Barrier"));
    let (_, trace) = record(&sandbox, &format!("CAPTURE=renamed {RUN}"), "start replay");
    let report = |flags: &str| sandbox.run(&format!("omnitrace-report {flags} {}", trace.0.display())).ok().stdout;
    let kernels = report("--format kernels-csv");
    assert_eq!(kernels.lines().skip(1).count(), captured(&["kernel"]).len());
    assert!(kernels.contains(",\"Copy\",") && kernels.contains(",\"Barrier\","), "{kernels}");
    let profile = report("");
    let table = profile.split("\n\n").find(|table| table.contains("CUDA kernel")).unwrap();
    assert!(["Copy", "Barrier"].iter().all(|name| table.lines().any(|line| line.ends_with(name))), "{profile}");
}
