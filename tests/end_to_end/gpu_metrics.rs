//! The GPUs' sensors, through AMD's real libraries on the simulated machine, and through a mock of NVML.

use crate::support::rocm::{Rocm, simulated_gpu};
use crate::support::{Running, Sandbox};

const PLANTED: [&str; 11] = [
    "GPU Busy [0] (S) 0000:03:00.0|%|73",
    "GPU Busy [1] (S) 0000:83:00.0|%|38",
    "GPU Clock [0] (S) 0000:03:00.0|MHz|1700",
    "GPU Clock [1] (S) 0000:83:00.0|MHz|1250",
    "GPU Memory Clock [0] (S) 0000:03:00.0|MHz|1600",
    "GPU Memory Usage [0] (S) 0000:03:00.0|megabytes|1073.74",
    "GPU Memory Usage [1] (S) 0000:83:00.0|megabytes|3221.23",
    "GPU Power [0] (S) 0000:03:00.0|watts|187",
    "GPU Power [1] (S) 0000:83:00.0|watts|412",
    "GPU Temperature [0] (S) 0000:03:00.0|deg C|61",
    "GPU Temperature [1] (S) 0000:83:00.0|deg C|77",
];

const FIRST_CARD: &str = "/sys/bus/pci/devices/0000:03:00.0";
const ADD_NVIDIA_CARD: &str = "mkdir -p /sys/bus/pci/drivers/nvidia/0000:4a:00.0";

/// A program that prints which management libraries its recorder has loaded, once its input ends.
const LIST_LIBRARIES: &str = r#"sh -c 'sleep 0.3; cat; grep -Eo "lib(amd|rocm)_smi" /proc/$PPID/maps | uniq'"#;

struct Recorded {
    /// Each one's name, its unit, and its values in order.
    tracks: Vec<String>,
    notes: String,
    stdout: String,
}

fn start(sandbox: &Sandbox, script: &str) -> Running {
    let _ = std::fs::remove_dir_all(sandbox.path("results"));
    sandbox.write("script", format!("export OMNITRACE_PERFETTO_FLUSH_PERIOD_MS=50\n{script}"));
    sandbox.start(&format!("{} bash -e script", simulated_gpu()))
}

/// A library may take any time to start, so the program's input ends only once there are that many `readings`.
fn record(sandbox: &Sandbox, script: &str, readings: usize) -> Recorded {
    let running = start(sandbox, script);
    sandbox.await_readings("GPU", readings);
    finish(sandbox, running)
}

fn finish(sandbox: &Sandbox, running: Running) -> Recorded {
    let (ran, trace) = (running.finish().ok(), sandbox.find_trace().unwrap());
    let [tracks] = trace.sql(["select name, unit, group_concat(printf('%g', value), ' ') from \
        (select name, unit, value from counter join counter_track on counter_track.id = track_id order by ts) \
        where name glob 'GPU*' group by name order by name"]);
    Recorded { tracks, notes: trace.notes(), stdout: ran.stdout }
}

fn with_rocm_smi() -> String {
    format!("ROCM_PATH={}", Rocm::v6().prefix.display())
}

fn with_mock_nvml() -> Sandbox {
    Sandbox::with("mock_nvml.c", "-shared -fPIC -o libnvidia-ml.so.1")
}

#[test]
fn planted_values_come_back_through_each_amd_library() {
    let debian = [Rocm::v7(), Rocm::old_amd_smi()].map(|rocm| (rocm.loader(), "libamd_smi"));
    for (prefix, library) in debian.into_iter().chain([(with_rocm_smi(), "librocm_smi")]) {
        let line = format!("ROCR_VISIBLE_DEVICES=1 {prefix} $(which omnitrace-sample) {LIST_LIBRARIES}");
        let recorded = record(&Sandbox::new(), &line, PLANTED.len());
        assert_eq!(recorded.tracks, PLANTED, "{prefix}: {}", recorded.notes);
        assert_eq!(recorded.stdout.trim(), library);
    }
}

#[test]
fn a_table_of_metrics_that_is_newer_than_the_library_loses_nothing_and_no_lock_is_shared() {
    let program = "sh -c 'cat; ls /dev/shm; echo $RSMI_MUTEX_THREAD_ONLY'";
    let script = format!(
        "printf '\\11\\11' | dd of={FIRST_CARD}/gpu_metrics bs=2 seek=1 conv=notrunc status=none
         {} $(which omnitrace-sample) --gpus 0 --gpu-metrics busy power -- {program}",
        Rocm::v7().loader()
    );
    let recorded = record(&Sandbox::new(), &script, 2);
    assert_eq!((&recorded.tracks[..], recorded.stdout.trim()), (&[PLANTED[0], PLANTED[7]].map(str::to_owned)[..], ""));
}

#[test]
fn changes_are_followed_and_unavailable_values_are_not() {
    let sandbox = Sandbox::new();
    // In place, as the library may be reading. amd-smi takes the figure from the binary table.
    let steps = [(r"5\n", r"\5\0"), ("65535", r"\377\377"), (r"9\n   ", r"\11\0")].map(|(text, bytes)| {
        format!(
            "read; printf '{text}' 1<>{FIRST_CARD}/gpu_busy_percent
             printf '{bytes}' | dd of={FIRST_CARD}/gpu_metrics bs=2 seek=8 conv=notrunc status=none\n"
        )
    });
    sandbox.write("steps", steps.join("sleep 0.3\n") + "cat");
    for prefix in [with_rocm_smi(), Rocm::v7().loader()] {
        let line = format!("{prefix} $(which omnitrace-sample) --gpus 0 --gpu-metrics busy -- bash steps");
        let mut running = start(&sandbox, &line);
        for (readings, input) in [(1, "\n"), (2, "\n\n"), (3, "")] {
            sandbox.await_readings("GPU", readings);
            running.type_in(input);
        }
        assert_eq!(finish(&sandbox, running).tracks, ["GPU Busy [0] (S) 0000:03:00.0|%|73 5 9"], "{prefix}");
    }
}

#[test]
fn every_window_starts_with_the_steady_values() {
    let sandbox = Sandbox::new();
    let session = sandbox.path("").display().to_string();
    let mut running =
        start(&sandbox, &format!("{} omnitrace-sample --session {session} -- sh -c 'echo; cat'", with_rocm_smi()));
    running.line();
    let order = |order| sandbox.run(&format!("omnitrace-session {session} {order}")).ok();
    order("start");
    sandbox.await_readings("GPU", PLANTED.len());
    ["stop", "start", "stop"].into_iter().for_each(|word| drop(order(word)));
    let twice = PLANTED.map(|track| format!("{track} {}", track.rsplit_once('|').unwrap().1));
    assert_eq!(finish(&sandbox, running).tracks, twice);
}

#[test]
fn settings_choose_devices_and_metrics() {
    let chosen =
        |line: &str, readings| record(&Sandbox::new(), &format!("{} {line}", with_rocm_smi()), readings).tracks;
    let variables = "OMNITRACE_SAMPLING_GPUS=1 OMNITRACE_ROCM_SMI_METRICS=temp,power";
    assert_eq!(chosen(&format!("{variables} omnitrace-sample -H off -D -- cat"), 2), [PLANTED[8], PLANTED[10]]);
    assert_eq!(chosen("OMNITRACE_USE_AMD_SMI=off omnitrace-sample sleep 0.3", 0), [""; 0]);
    assert_eq!(chosen("omnitrace-sample -H off -- sleep 0.3", 0), [""; 0]);
}

#[test]
fn the_library_is_found_beside_a_hip_that_is_loaded_late() {
    let hip = Rocm::v6().library("amdhip64");
    let program = format!("import ctypes, sys, time; time.sleep(0.1); ctypes.CDLL('{hip}'); sys.stdin.read()");
    assert_eq!(
        record(&Sandbox::new(), &format!("omnitrace-sample python3 -c \"{program}\""), PLANTED.len()).tracks,
        PLANTED
    );
}

#[test]
fn nothing_is_said_without_a_gpu_or_without_a_library() {
    let no_gpu = format!("rm -r /sys/class/kfd /sys/class/drm; {}", with_rocm_smi());
    for prefix in [no_gpu, format!("{ADD_NVIDIA_CARD};")] {
        let Recorded { tracks, notes, stdout } =
            record(&Sandbox::new(), &format!("{prefix} omnitrace-sample {LIST_LIBRARIES}"), 0);
        assert!(tracks.is_empty() && !notes.contains("GPU") && stdout.is_empty(), "{tracks:?} {notes} {stdout}");
    }
}

#[test]
fn both_vendors_share_one_numbering() {
    let line = format!("{ADD_NVIDIA_CARD}; LD_LIBRARY_PATH=$PWD {} omnitrace-sample cat", with_rocm_smi());
    let mut expected = PLANTED.map(|track| track.replace("[1]", "[2]")).to_vec();
    let nvidia =
        [("Busy", "%|95"), ("Clock", "MHz|1980"), ("Memory Usage", "megabytes|5000"), ("Power", "watts|654.321")];
    for (what, value) in nvidia.into_iter().chain([("Temperature", "deg C|58")]) {
        expected.push(format!("GPU {what} [1] (S) 0000:4a:00.0|{value}"));
    }
    expected.sort();
    assert_eq!(record(&with_mock_nvml(), &line, expected.len()).tracks, expected);
}

#[test]
fn a_library_that_hangs_or_fails_holds_up_nothing_else() {
    let sandbox = with_mock_nvml();
    for (fault, is_noted) in [("SLOW_START", false), ("NO_DRIVER", true)] {
        let variables = format!("{fault}=1 LD_LIBRARY_PATH=$PWD {}", with_rocm_smi());
        let recorded = record(&sandbox, &format!("{ADD_NVIDIA_CARD}; {variables} omnitrace-sample cat"), PLANTED.len());
        assert_eq!(recorded.tracks.len(), PLANTED.len());
        assert_eq!(recorded.notes.contains("no GPU metrics from libnvidia-ml.so.1"), is_noted, "{}", recorded.notes);
    }
}
