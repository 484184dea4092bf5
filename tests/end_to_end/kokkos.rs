//! The real Kokkos: version 3, which reads the older variable, and the newest that Debian has.

use crate::support::rocm::installed;
use crate::support::{Sandbox, Trace};
use std::collections::BTreeMap;

/// Kokkos with OpenMP warns unless it is told how to bind threads.
const OPENMP: &str = "OMP_PROC_BIND=false OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive";

fn calls(trace: &Trace) -> BTreeMap<String, u64> {
    trace.profile("kokkos").into_iter().map(|(name, row)| (name, row.calls)).collect()
}

/// Gives the calls in a run with the defaults.
fn check(flags: &str) -> BTreeMap<String, u64> {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("g++ $TESTS/programs/kokkos_kernels.cpp -o app {flags}")).ok();
    sandbox.run("gcc -shared -fPIC $TESTS/programs/other_tool.c -o other.so").ok();
    let record = |line: &str| {
        let (ran, trace) = sandbox.record(&format!("{OPENMP} {line}"));
        (ran.ok(), trace)
    };

    let (ran, trace) = record("omnitrace-instrument -- sh -c './app 2>&1'");
    assert_eq!(ran.stdout, "499500\n");
    let all = calls(&trace);
    for (name, count) in [
        ("fill [for]", 4),
        ("add [reduce]", 4),
        ("scan [scan]", 1),
        ("physics::Idle [for]", 1),
        ("to <- from [deep_copy]", 4),
        ("all steps", 1),
        ("odd steps", 2),
        ("done", 1),
    ] {
        assert_eq!(all.get(name), Some(&count), "{name} in {all:#?}");
    }
    let [copies] = trace.sql(["select p.name, sum(extract_arg(s.arg_set_id, 'debug.bytes')) from slice s \
         join slice p on p.id = s.parent_id where s.name = 'to <- from [deep_copy]' group by 1"]);
    assert_eq!(copies, ["all steps|32000"]);
    assert!(!trace.notes().contains("Kokkos"), "{}", trace.notes());

    for line in [
        "KOKKOS_PROFILE_LIBRARY=/opt/lib/libomnitrace.so omnitrace-run -- ./app",
        "omnitrace-run -- env KOKKOS_TOOLS_LIBS=libomnitrace-dl.so ./app",
    ] {
        assert_eq!(calls(&record(line).1), all, "{line}");
    }
    for line in [
        "KOKKOS_PROFILE_LIBRARY=./other.so KOKKOS_TOOLS_LIBS=./other.so omnitrace-run -- ./app",
        "omnitrace-run -- env KOKKOS_PROFILE_LIBRARY=./other.so ./app",
        "omnitrace-run -- ./app --kokkos-tools-library=./other.so",
    ] {
        let (ran, trace) = record(line);
        assert_eq!(ran.stdout, "the other tool\n499500\n", "{line}");
        assert!(calls(&trace).is_empty() && trace.notes().contains("Skipped: Kokkos"), "{line}");
    }

    let settings = "OMNITRACE_KOKKOSP_PREFIX=[k] OMNITRACE_KOKKOSP_NAME_LENGTH_MAX=4 OMNITRACE_KOKKOSP_DEEP_COPY=off";
    let short = calls(&record(&format!("{settings} omnitrace-run -- ./app")).1);
    assert_eq!([short["[k] fill [for]"], short["[k] phys... [for]"]], [4, 1]);
    assert!(!short.keys().any(|name| name.contains("[deep_copy]")), "{short:#?}");
    let (ran, trace) =
        record("KOKKOS_PROFILE_LIBRARY=libomnitrace.so omnitrace-run --use-kokkosp off -- sh -c './app 2>&1'");
    assert_eq!((&*ran.stdout, calls(&trace).len()), ("499500\n", 0));
    all
}

#[test]
fn version_3_is_traced_with_no_variable_and_leaves_other_tools_alone() {
    let prefix = installed("kokkos-3/usr").display().to_string();
    let libraries = format!("{prefix}/lib/x86_64-linux-gnu");
    check(&format!("-I{prefix}/include/trilinos {libraries}/libtrilinos_kokkoscore.so -Wl,-rpath,{libraries}"));
}

#[test]
fn the_newest_version_is_traced_likewise_and_adds_no_fences() {
    let prefix = installed("kokkos-newest/usr").display().to_string();
    let libraries = format!("{prefix}/lib/x86_64-linux-gnu");
    let calls = check(&format!(
        "-std=c++20 -fopenmp -I{prefix}/include/kokkos {libraries}/libkokkoscore.so -Wl,--allow-shlib-undefined \
         -Wl,--disable-new-dtags,-rpath,{libraries},--dynamic-linker,{libraries}/ld-linux-x86-64.so.2"
    ));
    assert_eq!(calls["mine [fence]"], 1);
    assert!(!calls.keys().any(|name| name.contains("Tool Fence")), "{calls:#?}");
}
