//! Omnitrace's flags, variables and config files, by what they do to a run.

use crate::support::{Sandbox, Trace};

const FIXED: &str = "--time-output off --use-pid off";
const CATEGORIES: &str = "select distinct category from slice where category != 'omnitrace' order by 1";

fn files(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let listing = sandbox.run(&format!("find {folder} -name '*.proto' -o -name '*-coverage.txt' | sort")).ok().stdout;
    listing.lines().map(str::to_owned).collect()
}

#[test]
fn a_job_script_for_omnitrace_runs_as_it_is() {
    let sandbox = Sandbox::with("nested.c", "");
    sandbox.write(
        "job.cfg",
        "\u{feff}$OFF = Off\r\nOMNITRACE_TIME_OUTPUT\t= $OFF # flat\r\nOMNITRACE_THREAD_POOL_SIZE = 8\r\n",
    );
    let ran = sandbox.run(
        "omnitrace-instrument -i 0 -ME libfoo --traps --label file -o app.inst -- ./app &&
         ROCPROFSYS_CONFIG_FILE=job.cfg SLURM_JOB_ID=77 omnitrace-run -PTDH --ci --use-pid off -o out/%job% %argt%_run -- ./app.inst 5",
    );
    let stderr = ran.ok().stderr;
    assert_eq!(files(&sandbox, "out"), ["out/77/app.inst_5_run-perfetto-trace.proto"]);
    assert_eq!(Trace(sandbox.path("out")).calls()["inner"], 10);
    assert_eq!(
        stderr.lines().filter(|line| line.ends_with(": --ci, OMNITRACE_THREAD_POOL_SIZE")).count(),
        1,
        "{stderr}"
    );
}

#[test]
fn output_names_follow_the_prefix_the_file_and_the_time_format() {
    let sandbox = Sandbox::with("nested.c", "");
    for _ in 0..2 {
        sandbox.run("omnitrace-instrument --coverage --output-path a --output-prefix %tag%/x --time-format t/%% --use-pid off -- ./app").ok();
        sandbox.run(&format!("omnitrace-sample {FIXED} -o b --trace-file c/%tag%.pftrace ./app")).ok();
    }
    let runs =
        ["%", "%.2"].map(|run| ["coverage.txt", "perfetto-trace.proto"].map(|name| format!("a/t/{run}/app/x-{name}")));
    let mut expected = runs.concat();
    expected.sort();
    assert_eq!(files(&sandbox, "a"), expected);
    sandbox.run("omnitrace-report a && omnitrace-report c/app.pftrace && omnitrace-report c/earlier").ok();
    sandbox
        .run(&format!("omnitrace-sample -o d %args% -- ./app {}", "1".repeat(250)))
        .refused(&["too long", "%argt_hash%"]);
}

#[test]
fn baked_values_beat_files_and_lose_to_the_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("baked.cfg", "use_pid off\ntime_output off\noutput_prefix config\n$env:SECOND = 2");
    sandbox.write("later.cfg", "output_prefix file");
    sandbox.run("omnitrace-instrument -C baked.cfg --env OMNITRACE_OUTPUT_PREFIX=baked FIRST=1 -o p -- printenv && rm baked.cfg && strip p").ok();
    assert_eq!(sandbox.run("omnitrace-run -c later.cfg -- ./p FIRST SECOND").ok().stdout, "1\n2\n");
    assert_eq!(sandbox.run("FIRST=own OMNITRACE_OUTPUT_PREFIX=env omnitrace-run -- ./p FIRST").ok().stdout, "own\n");
    assert_eq!(files(&sandbox, "results"), ["results/baked-perfetto-trace.proto", "results/env-perfetto-trace.proto"]);
    let notes = |line| sandbox.record(line).1.notes().contains("baked into");
    assert_eq!(["omnitrace-run -o results '' -- ./p", "omnitrace-run -- env ./p"].map(notes), [false, true]);
}

#[test]
fn a_launcher_gets_the_command_and_its_flags_before_the_program() {
    let sandbox = Sandbox::with("nested.c", "");
    let launcher = "sh -c 'for rank in 0 1; do SLURM_PROCID=$rank \"$@\"; done' sh";
    sandbox
        .run(&format!(
            "omnitrace-instrument -i 0 --launcher 'app$' {FIXED} --output-path r%rank% -- {launcher} ./app 4"
        ))
        .ok();
    assert_eq!(["r0", "r1"].map(|folder| Trace(sandbox.path(folder)).calls()["outer"]), [4, 4]);
    sandbox.run("omnitrace-run -l nothing -- env ./app").refused(&["--launcher matches none"]);
}

#[test]
fn when_disabled_the_program_runs_alone() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run("OMNITRACE_ENABLED=off omnitrace-instrument -c \"sh -c 'echo \\$LD_PRELOAD; exit 3'\"");
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr, sandbox.path("results").exists()), (3, "\n", "", false));
}

#[test]
fn verbosity_goes_from_nothing_to_each_settings_source() {
    let sandbox = Sandbox::new();
    sandbox.write("my.cfg", "\nsampling_freq 50");
    assert_eq!(sandbox.run("omnitrace-run -v -1 --ci true").ok().stderr, "");
    let said = sandbox.run("omnitrace-run -v -c my.cfg -- true").ok().stderr;
    assert!(
        said.contains("OMNITRACE_SAMPLING_FREQ = 50 (my.cfg:2: sampling_freq)") && !said.contains("EXACT"),
        "{said}"
    );
    assert!(sandbox.run("omnitrace-run --debug -- true").ok().stderr.contains("OMNITRACE_EXACT = off (default)"));
    let is_coloured =
        |flag| sandbox.run(&format!("CLICOLOR_FORCE=1 omnitrace-run {flag} --help")).stdout.contains('\x1b');
    assert_eq!(["", "--monochrome"].map(is_coloured), [true, false]);
}

#[test]
fn without_the_timeline_the_profile_is_whole() {
    let sandbox = Sandbox::with("nested.c", "");
    let (_, trace) = sandbox.record("OMNITRACE_USE_PERFETTO=OFF omnitrace-instrument -i 0 -- ./app 100000");
    let [categories, counters] = trace.sql([CATEGORIES, "select count(*) from counter"]);
    assert_eq!((categories.len(), &*counters[0], trace.calls()["inner"]), (0, "0", 200_000));
}

#[test]
fn categories_and_arguments_can_be_left_out() {
    const ARGUMENTS: &str = "select count(*) > 0 from slice join args using (arg_set_id) where category = 'pthread' and key = 'debug.object'";
    const MEMORY: &str = "select name from counter_track where name glob 'CPU*Memory*' order by 1";
    let sandbox = Sandbox::with("thread_waits.c", "");
    let record = |flags| sandbox.record(&format!("omnitrace-instrument -i 0 {flags} -- ./app")).1;

    let trace = record("--disable-categories HOST sampling process_memory_hwm mpii");
    let [categories, arguments, memory] = trace.sql([CATEGORIES, ARGUMENTS, MEMORY]);
    assert_eq!([categories, arguments].concat(), ["flow", "pthread", "1"]);
    assert_eq!(memory, ["CPU Memory Usage (S)", "CPU Virtual Memory Usage (S)"]);
    assert!(trace.calls().is_empty() && trace.notes().contains("mpii. This run had: "));

    let [categories, arguments, memory] =
        record("--enable-categories host,pthread --perfetto-annotations off").sql([CATEGORIES, ARGUMENTS, MEMORY]);
    assert_eq!([categories, arguments, memory].concat(), ["flow", "host", "pthread", "0"]);
}

#[test]
fn metrics_end_after_their_duration() {
    let sandbox = Sandbox::new();
    let (_, trace) = sandbox.record("omnitrace-sample --process-duration 0.3 -- timeout 1 sh -c 'while :; do :; done'");
    let [span] = trace
        .sql(["select max(ts) - min(ts) <= 3e8 from counter join track on track.id = track_id where name glob '*(S)'"]);
    assert_eq!(span, ["1"]);
}

#[test]
fn what_is_missing_says_so_and_runs_nothing() {
    let sandbox = Sandbox::new();
    for line in ["omnitrace-causal --", "OMNITRACE_MODE=causal omnitrace-run", "omnitrace-sample -G SQ_WAVES --"] {
        let ran = sandbox.run(&format!("{line} echo ran"));
        assert!(ran.status != 0 && ran.stdout.is_empty() && ran.stderr.contains("not supported yet"), "{ran:?}");
    }
}
