//! OpenMP on GCC's runtime and on LLVM's.

use crate::support::rocm::installed;
use crate::support::{Ran, Sandbox, Trace};

const GCC: &str = "gcc -fopenmp";
const LLVM_19: &str = "offload-19/usr/lib/llvm-19/lib";
const CLANG_14: &str = "clang-14 -fopenmp";
/// GCC's code on LLVM's runtime, which imitates libgomp's entry points. It follows the source file.
const ON_LIBOMP: &str = "-L/usr/lib/llvm-14/lib -Wl,-rpath,/usr/lib/llvm-14/lib";

/// Without the line. A slice that continues another is no call.
const COUNTS: &str = "select rtrim(name, ':0123456789') as title, count(*) from slice where category = 'ompt' \
                      and extract_arg(arg_set_id, 'debug.resumed') is null group by 1 order by 1";
const ARROWS: &str = "select substr(a.name, 1, 12), substr(b.name, 1, 8), count(distinct b.id), count(*) from flow \
                      join slice a on a.id = slice_out join slice b on b.id = slice_in where a.category = 'ompt' \
                      and extract_arg(a.arg_set_id, 'debug.region') is extract_arg(b.arg_set_id, 'debug.region') \
                      group by 1, 2 order by 1";

fn clang_19() -> String {
    let folder = installed(LLVM_19).display().to_string();
    format!("clang-19 -fopenmp -I{folder}/clang/19/include -L{folder} -Wl,--disable-new-dtags,-rpath,{folder}")
}

fn built(compiler: &str, program: &str, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{compiler} -O2 $TESTS/programs/{program} -o app {flags}")).ok();
    sandbox
}

fn record(sandbox: &Sandbox, line: &str) -> (Ran, Trace) {
    let (ran, trace) = sandbox.record(&format!("OMP_WAIT_POLICY=passive {line}"));
    (ran.ok(), trace)
}

#[track_caller]
fn assert_among(wanted: &[&str], rows: &[String], case: &str) {
    let missing: Vec<_> = wanted.iter().filter(|&wanted| !rows.iter().any(|row| row == wanted)).collect();
    assert!(missing.is_empty(), "{case}: {missing:?} are not among {rows:#?}");
}

#[test]
fn both_runtimes_give_the_same_slices_and_arrows() {
    let clang_19 = clang_19();
    for (compiler, flags, tool) in [
        (GCC, "-g", "omnitrace-run"),
        (GCC, "-Wl,-z,now -fno-plt", "omnitrace-instrument -i 0"),
        (CLANG_14, "-g", "omnitrace-instrument -i 0"),
        (&clang_19, "", "omnitrace-sample"),
    ] {
        let sandbox = built(compiler, "omp_constructs.c", flags);
        let (ran, trace) = record(&sandbox, &format!("{tool} -- ./app"));
        assert_eq!(ran.stdout, "415\n");
        let [counts, arrows, regions, barriers, locks, lines] = trace.sql([
            COUNTS,
            ARROWS,
            "select count(distinct extract_arg(arg_set_id, 'debug.region')), \
             sum(extract_arg(arg_set_id, 'debug.region') is null) from slice where category = 'ompt'",
            "select threads, count(*) from (select count(distinct track_id) as threads from slice \
             where name = 'omp barrier' group by extract_arg(arg_set_id, 'debug.object')) group by 1",
            "select name, count(distinct extract_arg(arg_set_id, 'debug.object')) from slice \
             where name in ('omp set lock', 'omp unset lock', 'omp critical wait') group by 1 order by 1",
            "select distinct name from slice where name glob 'omp parallel *' or name glob 'omp critical *:*' order by 1",
        ]);
        let wanted = [
            "omp barrier|39",
            "omp create task tasks|21",
            "omp critical locks|6",
            "omp critical wait|6",
            "omp for combined|15",
            "omp for loops|9",
            "omp implicit task combined|15",
            "omp implicit task locks|3",
            "omp implicit task loops|3",
            "omp implicit task sections|3",
            "omp implicit task tasks|3",
            "omp ordered loops|6",
            "omp ordered wait|6",
            "omp parallel combined|5",
            "omp parallel locks|1",
            "omp parallel loops|1",
            "omp parallel sections|1",
            "omp parallel tasks|1",
            "omp sections sections|3",
            "omp set lock|9",
            "omp single tasks|1",
            "omp task tasks|21",
            "omp taskgroup wait|1",
            "omp taskwait|1",
            "omp unset lock|9",
        ];
        assert_eq!(counts, wanted, "{compiler} {flags}");
        assert_eq!(arrows, ["omp create t|omp task|21|21", "omp parallel|omp impl|27|27"], "{compiler}");
        assert_eq!([regions, barriers], [["9|0"], ["3|13"]], "{compiler}");
        assert_eq!(locks, ["omp critical wait|2", "omp set lock|2", "omp unset lock|2"], "{compiler}");
        if flags == "-g" {
            let wanted = ["combined:29", "locks:71", "loops:11", "sections:35", "tasks:46"];
            assert_eq!(lines[..2], ["omp critical locks:73", "omp critical locks:75"], "{compiler}");
            assert_eq!(lines[2..], wanted.map(|place| format!("omp parallel {place}")), "{compiler}");
        }
        assert!(!trace.notes().contains("OpenMP"), "{}", trace.notes());
    }
}

#[test]
fn fortran_is_traced_once_on_either_runtime() {
    for flags in ["", ON_LIBOMP] {
        let sandbox = built("gfortran -fopenmp -fno-inline", "omp_constructs.f90", flags);
        assert_eq!(sandbox.run("ldd app").stdout.contains("libomp"), flags == ON_LIBOMP);
        let (ran, trace) = record(&sandbox, "omnitrace-run -- ./app");
        assert_eq!(ran.stdout, "936\n");
        let [counts, arrows] = trace.sql([COUNTS, ARROWS]);
        let wanted = [
            "omp barrier|12",
            "omp create task field::relax|6",
            "omp for field::relax|6",
            "omp implicit task field::relax|6",
            "omp parallel field::relax|2",
            "omp set lock|6",
            "omp task field::relax|6",
            "omp unset lock|6",
        ];
        assert_eq!(counts, wanted, "{flags}");
        assert_eq!(arrows, ["omp create t|omp task|6|6", "omp parallel|omp impl|6|6"], "{flags}");
    }
}

#[test]
fn tasks_keep_their_data_and_are_counted_once_however_they_run() {
    for compiler in [GCC, CLANG_14, &clang_19()] {
        let sandbox = built(compiler, "omp_hard_tasks.cpp", "-lstdc++");
        let (ran, trace) = record(&sandbox, "omnitrace-instrument -i 0 -- ./app");
        assert_eq!(ran.stdout, "444 150 2 10100 14 ", "{compiler}");
        let [tasks] = trace.sql(["select count(*), count(distinct slice_in), \
             sum(extract_arg(s.arg_set_id, 'debug.unfinished') is not null) from slice s left join flow on slice_in = s.id \
             where name || ' ' glob 'omp task *' and extract_arg(s.arg_set_id, 'debug.resumed') is null"]);
        assert_eq!(tasks, ["72|72|0"], "{compiler}");
        let profile = trace.profile("ompt");
        let calls = profile.values().filter(|row| row.name.split(' ').nth(1) == Some("task")).map(|row| row.calls);
        assert_eq!(calls.sum::<u64>(), 72, "{compiler}");
    }
}

#[test]
fn a_workers_last_wait_ends_with_the_region_and_not_when_it_next_wakes() {
    for (compiler, flags) in [(GCC, ""), (CLANG_14, ""), (CLANG_14, "--trace-threads off")] {
        let sandbox = built(compiler, "omp_pauses.c", "");
        let (_, trace) = record(&sandbox, &format!("omnitrace-run {flags} -- ./app 5000"));
        // The two times are converted apart, hence the margin.
        let [ends] = trace.sql(["with ends as (select name, extract_arg(arg_set_id, 'debug.region') as region, \
             ts + dur as time, arg_set_id from slice where category = 'ompt') \
             select count(*), sum(late > 100000), sum(unfinished) from (select \
             time - max(iif(name glob 'omp parallel*', time, 0)) over (partition by region) as late, \
             extract_arg(arg_set_id, 'debug.unfinished') is not null as unfinished from ends)"]);
        assert_eq!(ends, [format!("{}|0|0", 4 * 7 + 5000 * 5)], "{compiler} {flags}");
    }
}

#[test]
fn target_regions_have_their_copies() {
    let constructs = [
        "omp target main|3",
        "omp target enter data main|1",
        "omp target exit data main|1",
        "omp target update main|1",
    ];
    for (compiler, flags) in [(GCC, ""), (&clang_19(), "-fopenmp-targets=x86_64-pc-linux-gnu")] {
        let sandbox = built(compiler, "omp_target.c", flags);
        if compiler != GCC {
            let notes = record(&sandbox, "omnitrace-run -- ./app").1.notes();
            assert!(notes.contains("Skipped: OpenMP's target regions"), "{notes}");
        }
        let path = installed(LLVM_19).display().to_string();
        let (ran, trace) = record(&sandbox, &format!("LD_LIBRARY_PATH={path} omnitrace-run -- ./app"));
        assert!(!trace.notes().contains("OpenMP"), "{}", trace.notes());
        assert_eq!(ran.stdout, "3\n");
        let [counts, bytes] = trace.sql([
            COUNTS,
            "select name, count(*), sum(extract_arg(arg_set_id, 'debug.bytes')) from slice \
             where name glob 'omp target copy*' group by 1 order by 1",
        ]);
        assert_among(&constructs, &counts, compiler);
        assert_among(&["omp teams main|1"], &counts, compiler);
        if compiler != GCC {
            assert_eq!(bytes, ["omp target copy from device|2|8000", "omp target copy to device|1|4000"]);
        }
    }
}

#[test]
fn old_code_is_traced_on_a_renamed_libgomp() {
    let sandbox = Sandbox::new();
    sandbox
        .run(
            "sed 's/libgomp.so.1/libgomp-a.so/' $(gcc -print-file-name=libgomp.so.1) > libgomp-a.so && \
             gcc -O2 $TESTS/programs/omp_old_abi.c -o app ./libgomp-a.so -Wl,-rpath,$PWD",
        )
        .ok();
    let (ran, trace) = record(&sandbox, "OMP_MAX_ACTIVE_LEVELS=2 omnitrace-run -- ./app");
    assert_eq!(ran.stdout, "6\n");
    let [counts, arrows] = trace.sql([COUNTS, ARROWS]);
    let shares = ["omp barrier|9", "omp implicit task inner|6", "omp implicit task outer|3"];
    assert_eq!(counts, [&shares[..], &["omp parallel inner|3", "omp parallel outer|1"]].concat());
    assert_eq!(arrows, ["omp parallel|omp impl|9|9"]);
}

#[test]
fn another_tool_keeps_the_runtime_and_omnitraces_own_name_means_us() {
    let sandbox = built(CLANG_14, "omp_pauses.c", "");
    sandbox.run("gcc -shared -fPIC $TESTS/programs/other_tool.c -o other.so").ok();
    for line in [
        "OMP_TOOL_LIBRARIES=./other.so omnitrace-run -- ./app",
        "omnitrace-run -- sh -c 'OMP_TOOL_LIBRARIES=$OMP_TOOL_LIBRARIES:./other.so ./app'",
        "LD_PRELOAD=./other.so omnitrace-run -- ./app",
        "omnitrace-run -- sh -c 'LD_PRELOAD=$LD_PRELOAD:./other.so ./app'",
    ] {
        let (ran, trace) = record(&sandbox, line);
        assert_eq!(ran.stdout, "the other tool\n", "{line}");
        assert!(trace.profile("ompt").is_empty() && trace.notes().contains("Skipped: OpenMP"), "{line}");
    }
    let (_, trace) = record(&sandbox, "OMP_TOOL_LIBRARIES=/opt/lib/libomnitrace-dl.so omnitrace-run -- ./app");
    assert_eq!(trace.profile("ompt")["omp parallel region"].calls, 4);
}

#[test]
fn a_runtime_that_cannot_be_traced_is_named_unless_openmp_is_turned_off() {
    let vendors = "-L. -Wl,--no-as-needed,-rpath,. -lnvomp";
    for (compiler, flags, variables, note) in [
        ("gcc -fopenmp -s", "-static", "", "app, which has libgomp linked in"),
        ("gcc -fopenmp -s", "-l:libgomp.a", "", "app, which has libgomp linked in"),
        (CLANG_14, "", "OMP_TOOL=disabled", "libomp.so.5, as OMP_TOOL=disabled"),
        ("gcc -shared -xc /dev/null -o libnvomp.so && gcc", vendors, "", "libnvomp.so, as NVIDIA's"),
        (CLANG_14, "", "OMNITRACE_USE_OMPT=off", ""),
        (GCC, "", "OMNITRACE_USE_OMPT=off", ""),
    ] {
        let sandbox = built(compiler, "omp_pauses.c", flags);
        let (_, trace) = record(&sandbox, &format!("{variables} omnitrace-run -- ./app"));
        let notes = trace.notes();
        assert!(trace.profile("ompt").is_empty(), "{flags} {variables}");
        assert_eq!(notes.matches(&format!("OpenMP in {note}")).count(), usize::from(!note.is_empty()), "{notes}");
    }
}
