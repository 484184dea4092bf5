//! `omnitrace-avail`: its lists, the files that it writes, and what it says of the machine.

use crate::support::Sandbox;
use crate::support::rocm::{Rocm, simulated_gpu};
use std::collections::BTreeMap;

/// The rows by their first cell.
fn rows(sandbox: &Sandbox, line: &str) -> BTreeMap<String, Vec<String>> {
    let text = sandbox.run(&format!("{line} --csv")).ok().stdout;
    let records = csv::Reader::from_reader(text.as_bytes()).into_deserialize::<Vec<String>>().map(Result::unwrap);
    records.map(|cells| (cells[0].clone(), cells[1..].to_vec())).collect()
}

#[test]
fn the_settings_have_their_present_values() {
    let sandbox = Sandbox::new();
    let found =
        rows(&sandbox, "OMNITRACE_EXACT=YES omnitrace-avail -Sf --preset balanced -ir exact _sampling_freq ~process");
    assert_eq!(
        found.values().collect::<Vec<_>>(),
        [&["on", "OMNITRACE_EXACT"], &["50", "preset balanced:2: OMNITRACE_SAMPLING_FREQ"]]
    );
    let table = sandbox.run("omnitrace-avail --all -W 100").ok().stdout;
    assert!(table.lines().all(|line| line.chars().count() <= 100) && table.contains("| wall_clock"), "{table}");
    let keys = rows(&sandbox, "omnitrace-avail --list-keys --expand-keys -t lmp");
    assert!(keys["%tag%"][0] == "lmp" && keys.iter().all(|(key, cells)| *key != cells[0]), "{keys:?}");
}

#[test]
fn a_generated_config_works_in_each_format() {
    let sandbox = Sandbox::new();
    sandbox.run("OMNITRACE_OUTPUT_PREFIX='a #b' omnitrace-avail --preset fixed-names -G -F txt json xml --all").ok();
    for extension in ["cfg", "json", "xml"] {
        let ran =
            sandbox.run(&format!("omnitrace-run -v -1 -c omnitrace-config.{extension} -o {extension} -- true")).ok();
        assert!(ran.stderr.is_empty() && sandbox.path(extension).join("a #b-perfetto-trace.proto").exists(), "{ran:?}");
    }
    sandbox.run("omnitrace-avail -G").refused(&["omnitrace-config.cfg exists", "--force"]);
    sandbox.run("omnitrace-avail -G --force && ! grep -q '#b' omnitrace-config.cfg").ok();
}

#[test]
fn a_counter_is_available_if_a_run_counts_it() {
    let sandbox = Sandbox::new();
    let counters = rows(&sandbox, "omnitrace-avail -H");
    assert!(counters["instructions"][1] == "PAPI_TOT_INS" && counters["page-faults"][0] == "true");
    for name in ["instructions", "page-faults", "llc-load-misses"] {
        let (_, trace) = sandbox.record(&format!("omnitrace-sample -C {name} true"));
        assert_eq!(counters[name][0] == "true", !trace.notes().contains("Not counted"), "{name}");
    }
}

#[test]
fn the_check_finds_what_is_there_and_gives_the_fix_for_the_rest() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc $TESTS/programs/confine.c -o confine && mkdir -p m c/lib64 && touch m/libmpi.so.12 c/lib64/libcupti.so.12 && chmod -R a+rwX .").ok();
    let found = rows(&sandbox, "LD_LIBRARY_PATH=m CUDA_HOME=c omnitrace-avail --check");
    assert_eq!(
        [&found["MPI"], &found["CUDA CUPTI"]],
        [&["true", "m/libmpi.so.12"], &["true", "c/lib64/libcupti.so.12"]]
    );
    assert!(found["perf"][0] == "true" && found["ROCm HIP"][1].contains("/libamdhip64.so"), "{found:?}");
    let confined = rows(&sandbox, "./confine 8192 no-perf $(which omnitrace-avail) --check");
    assert!(confined["perf"][0] == "false" && confined["perf"][1].contains("--cap-add=PERFMON"), "{confined:?}");
}

#[test]
fn man_renders_the_pages_and_bash_completes_the_flags() {
    let sandbox = Sandbox::new();
    sandbox.run("omnitrace-avail --write-manuals share").ok();
    for (tool, typed, flag) in [("run", "--sampling-f", "--sampling-freq"), ("avail", "--gen", "--generate-config")] {
        let page = sandbox.run(&format!("MANWIDTH=200 man --warnings -l share/man/man1/omnitrace-{tool}.1")).ok();
        assert!(page.stderr.is_empty() && page.stdout.contains(flag) && page.stdout.contains("Examples:"), "{page:?}");
        let completed = sandbox.run(&format!(
            "source share/bash-completion/completions/omnitrace-{tool}.bash; COMP_WORDS=(omnitrace-{tool} {typed}) COMP_CWORD=1
             $(complete -p omnitrace-{tool} | sed 's/.*-F //') {typed} omnitrace-{tool}; echo ${{COMPREPLY[*]}}"
        ));
        assert_eq!(completed.ok().stdout.trim(), flag);
    }
}

#[test]
fn the_check_reads_the_sensors_of_a_simulated_gpu() {
    let line = format!("ROCM_PATH={} {} omnitrace-avail --check", Rocm::v6().prefix.display(), simulated_gpu());
    let found = rows(&Sandbox::new(), &line);
    assert_eq!(found["ROCm metrics"], ["true", "GPU 0 at 0000:03:00.0, GPU 1 at 0000:83:00.0"]);
    assert!(found["ROCm HIP"][1].contains("rocm-6.3.3") && found["CUDA metrics"][0] == "false", "{found:?}");
}
