//! `wall_clock.txt` and the other files that each run writes beside its trace.

use crate::support::mpi::Mpi;
use crate::support::{Sandbox, test_tools};
use serde_json::Value;

const RECORD: &str = "omnitrace-instrument --use-pid off --time-output off --trace-threads off --trace-thread-join off \
                      -R '^(main|early|late|nap|worker)$'";

/// Each row of a table as its cells in `columns`.
fn table(text: &str, columns: &[usize]) -> Vec<String> {
    let row = |line: &str| {
        let cells: Vec<_> = line.strip_suffix(" |").unwrap()[2..].split(" | ").map(str::trim).collect();
        columns.iter().map(|&column| cells[column]).collect::<Vec<_>>().join(" ")
    };
    text.lines().filter(|line| line.contains(">>> ")).map(row).collect()
}

fn json(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(format!("results/{name}"))).unwrap()
}

/// Rank, thread, path and calls; and the time.
fn hatchet(sandbox: &Sandbox, file: &str, component: &str) -> Vec<(String, f64)> {
    let tools = test_tools().display().to_string();
    let line = format!(
        "PYTHONPATH={tools}/hatchet {tools}/python/bin/python $TESTS/programs/hatchet_rows.py {file} {component}"
    );
    let row = |line: &str| line.rsplit_once(' ').map(|(key, time)| (key.to_owned(), time.parse().unwrap())).unwrap();
    let mut rows: Vec<(String, f64)> = sandbox.run(&line).ok().stdout.lines().map(row).collect();
    rows.sort_by(|a, b| a.0.cmp(&b.0));
    rows
}

#[test]
fn the_call_tree_is_in_text_and_in_json_that_hatchet_loads() {
    let sandbox = Sandbox::with("known_times.c", "");
    let (_, trace) = sandbox.record(&format!("{RECORD} --sample-realtime -- ./app"));
    let expected = [
        "|0>>> main 1 0",
        "|0>>> |_early 1 1",
        "|0>>>   |_nap 3 2",
        "|0>>> |_late 1 1",
        "|0>>>   |_nap 1 2",
        "|1>>> worker 1 0",
        "|1>>> |_nap 1 1",
        "|2>>> worker 1 0",
        "|2>>> |_nap 2 1",
    ];
    let text = sandbox.read("results/wall_clock.txt");
    assert_eq!(table(&text, &[0, 1, 2]), expected);
    let early = trace.profile("host")["early"].total_ns as f64 / 1e9;
    assert_eq!(table(&text, &[3, 4, 5])[1], format!("wall_clock sec {early:.6}"));

    let file = json(&sandbox, "wall_clock.json");
    let list = file["timemory"]["wall_clock"]["ranks"][0]["graph"].as_array().unwrap();
    let row = |row: &Value| format!("{} {} {}", row["prefix"].as_str().unwrap(), row["entry"]["laps"], row["depth"]);
    assert_eq!(list.iter().map(row).collect::<Vec<_>>(), expected);

    let rows = hatchet(&sandbox, "results/wall_clock.json", "wall_clock");
    let paths = ["0 0 main 1", "0 0 main/early 1", "0 0 main/early/nap 3", "0 0 main/late 1", "0 0 main/late/nap 1"];
    let others = ["0 1 worker 1", "0 1 worker/nap 1", "0 2 worker 1", "0 2 worker/nap 2"];
    assert!(rows.iter().map(|row| &row.0).eq(paths.iter().chain(&others)), "{rows:?}");
    assert!((rows[1].1 - early).abs() < 1e-9);

    let sampled = hatchet(&sandbox, "results/sampling_wall_clock.json", "sampling_wall_clock");
    let seconds: f64 = sampled.iter().filter(|row| row.0.contains("/early ")).map(|row| row.1).sum();
    assert!((seconds - trace.profile("timer_sampling")["early"].total_ns as f64 / 1e9).abs() < 1e-9, "{sampled:?}");
    let shares = table(&sandbox.read("results/sampling_percent.txt"), &[0, 2, 5]);
    let outermost = shares.iter().filter(|row| row.starts_with("|0>>> ")).filter_map(|row| row.split_once(" 0 "));
    assert!(
        (outermost.map(|(_, share)| share.parse::<f64>().unwrap()).sum::<f64>() - 100.0).abs() < 0.01,
        "{shares:?}"
    );
}

#[test]
fn the_settings_shape_the_files() {
    let sandbox = Sandbox::with("known_times.c", "");
    let record = |flags: &str| sandbox.record(&format!("{RECORD} --use-sampling off {flags} -- ./app")).0.ok();
    let rows = |columns: &[usize]| table(&sandbox.read("results/wall_clock.txt"), columns);
    let files = || sandbox.run("cd results; echo *.txt *.json").stdout;

    record(
        "--flat-profile --collapse-threads --timing-units ms --timing-precision 0 --timemory-components peak_rss --memory-units KiB",
    );
    let mut flat = rows(&[0, 1, 4]);
    flat.sort();
    assert_eq!(flat, [">>> early 1 msec", ">>> late 1 msec", ">>> main 1 msec", ">>> nap 7 msec", ">>> worker 2 msec"]);
    assert!(
        rows(&[0, 5])
            .iter()
            .any(|row| row.strip_prefix(">>> early ").is_some_and(|ms| ms.parse::<u32>().unwrap() >= 66))
    );
    assert!(table(&sandbox.read("results/peak_rss.txt"), &[0, 1, 4]).contains(&">>> nap 7 KiB".into()));

    record("--timeline-profile --profile-format text");
    assert_eq!(rows(&[0, 1]).iter().filter(|row| *row == "|0>>>   |_nap 1").count(), 4);
    assert_eq!(files(), "wall_clock.txt metadata.json\n");

    sandbox.record(&format!("{RECORD} --profile-rows 3 -- ./app 0")).0.ok();
    let (folded, named): (Vec<_>, Vec<_>) =
        rows(&[0]).into_iter().filter(|row| row.starts_with("|0")).partition(|row| row.ends_with("[folded]"));
    assert!(named.len() == 3 && !folded.is_empty(), "{named:?}");

    let printed = record("--max-depth 0 --profile-format json console").stdout;
    assert_eq!(table(&printed, &[0]), ["|0>>> main", "|1>>> worker", "|2>>> worker"]);
    assert_eq!(files(), "*.txt metadata.json wall_clock.json\n");
    record("--profile off");
    assert_eq!(files(), "*.txt metadata.json\n");
    record("--file-output off");
    assert_eq!(files(), "*.txt *.json\n");

    // The second run moves the first one's files aside, and finds them there.
    record("");
    sandbox.run(&format!("{RECORD} --profile-diff results -- ./app 30")).ok();
    let late = |name: &str| {
        let file = json(&sandbox, name);
        let rows = file["timemory"]["wall_clock"]["ranks"][0]["graph"].as_array().unwrap();
        let entry = &rows.iter().find(|row| row["prefix"].as_str().unwrap().ends_with("late")).unwrap()["entry"];
        ["laps", "accum"].map(|key| entry[key].as_i64().unwrap())
    };
    assert_eq!(late("wall_clock.diff.json"), [0, late("wall_clock.json")[1] - late("earlier/wall_clock.json")[1]]);
    assert!(record("--profile-diff nowhere").stderr.contains("no wall_clock.json under nowhere"));
}

#[test]
fn the_metadata_repeats_the_run_and_gives_no_secret_away() {
    let sandbox = Sandbox::new();
    let variables = "API_TOKEN=hunter2 OMNITRACE_TOKEN=hunter2 ROCPROFSYS_MAX_DEPTH=7";
    sandbox.record(&format!("{variables} omnitrace-run -PF --use-pid off --time-output off -- true hunter2")).0.ok();
    assert!(!sandbox.read("results/metadata.json").contains("hunter2"));
    let metadata = || json(&sandbox, "metadata.json")["omnitrace"]["metadata"].take();
    let first = metadata();
    let mut names: Vec<_> =
        first["environment"].as_array().unwrap().iter().map(|it| it["key"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["OMNITRACE_OUTPUT_PATH", "ROCPROFSYS_MAX_DEPTH"]);
    assert_eq!(first["settings"]["OMNITRACE_FLAT_PROFILE"]["value"], "on");
    sandbox.run("cp results/metadata.json first.json; omnitrace-run -c first.json -- true").ok();
    let mut second = metadata();
    second["settings"]["OMNITRACE_CONFIG_FILE"]["value"] = "".into();
    assert_eq!(second["settings"], first["settings"]);
}

#[test]
fn a_job_gets_one_set_with_all_its_ranks() {
    let sandbox = Sandbox::with("known_times.c", "");
    sandbox.run(&format!("{} {RECORD} --use-sampling off -- ./app", Mpi::Mpich.launcher(2))).ok();
    let text = sandbox.read("results/wall_clock.txt");
    let mains: Vec<_> = table(&text, &[0]).into_iter().filter(|label| label.ends_with("main")).collect();
    assert_eq!(mains, ["|0|0>>> main", "|1|0>>> main"]);
    let rows = hatchet(&sandbox, "results/wall_clock.json", "wall_clock");
    let naps = rows.iter().map(|row| &*row.0).filter(|row| row.contains("worker/nap"));
    assert_eq!(
        naps.collect::<Vec<_>>(),
        ["0 1 worker/nap 1", "0 2 worker/nap 2", "1 1 worker/nap 1", "1 2 worker/nap 2"]
    );
    let by_rank = sandbox.run("omnitrace-report --format csv --by rank -n '^nap$' results | cut -d, -f3,7").ok();
    assert_eq!(by_rank.stdout, "calls,rank\n7,0\n7,1\n");
    sandbox.run("rm results/*.txt results/*.json; omnitrace-report --merge results").ok();
    assert_eq!(sandbox.read("results/wall_clock.txt"), text);
}
