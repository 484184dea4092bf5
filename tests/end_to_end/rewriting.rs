//! Rewritten files, and patching in memory.

use crate::support::Sandbox;

/// `./app` calls `early` from a library that it is linked to and `late` from one that it loads.
fn with_libraries() -> Sandbox {
    let sandbox = Sandbox::new();
    let build =
        "for name in early late; do gcc -O2 -shared -fPIC -DNAME=$name $TESTS/programs/library.c -o lib$name.so; done
                 gcc -O2 $TESTS/programs/uses_libraries.c -o app -L. -learly -Wl,-rpath,'$ORIGIN'";
    sandbox.run(build).ok();
    sandbox
}

fn traced(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let (ran, trace) = sandbox.record(line);
    assert_eq!(ran.ok().stdout, "18\n");
    trace
        .calls()
        .into_iter()
        .filter(|(name, _)| !name.contains('+'))
        .map(|(name, calls)| format!("{name} {calls}"))
        .collect()
}

#[test]
fn rewritten_and_plain_files_mix_freely() {
    let sandbox = with_libraries();
    let files = [
        ("libearly.so", &["early 3", "early_starts 1"][..]),
        ("liblate.so", &["late 3", "late_starts 1"]),
        ("app", &["main 1"]),
    ];
    for choice in 0..8 {
        let chosen =
            || files.iter().enumerate().filter(move |(index, _)| choice >> index & 1 == 1).map(|(_, file)| file);
        sandbox.run("rm -rf mix; mkdir mix; cp app *.so mix").ok();
        chosen().for_each(|(file, _)| {
            drop(sandbox.run(&format!("omnitrace-instrument -i 0 -o mix/{file} -- {file}")).ok())
        });
        assert_eq!(sandbox.run("mix/app").ok().stdout, "18\n");
        assert_eq!(
            traced(&sandbox, "omnitrace-run -- mix/app"),
            chosen().flat_map(|(_, calls)| *calls).copied().collect::<Vec<_>>()
        );
    }
}

#[test]
fn patching_in_memory_takes_the_programs_own_libraries_and_those_asked_for() {
    let sandbox = with_libraries();
    assert_eq!(
        traced(&sandbox, "omnitrace-instrument -i 0 -- ./app"),
        ["early 3", "early_starts 1", "late 3", "late_starts 1", "main 1"]
    );
    assert_eq!(
        traced(&sandbox, "omnitrace-instrument -i 0 -ME libearly -- ./app"),
        ["late 3", "late_starts 1", "main 1"]
    );
    assert_eq!(traced(&sandbox, "omnitrace-instrument -i 0 -MR liblate -- ./app"), ["late 3", "late_starts 1"]);
    let opens = |options: &str| {
        sandbox
            .record(&format!("omnitrace-instrument {options} -- sqlite3 :memory: 'select 1'"))
            .1
            .calls()
            .contains_key("sqlite3_step")
    };
    assert_eq!(["", "-MI libsqlite3", "-MI ."].map(opens), [false, true, true]);
}

#[test]
fn a_rewritten_program_works_with_the_usual_tools() {
    let sandbox = Sandbox::with("nested.c", "-O0 -g");
    sandbox.run("omnitrace-instrument -i 0 -o -- ./app && omnitrace-instrument -R inner -o twice -- app.inst").ok();
    let debug = |file: &str| {
        let session = sandbox
            .run(&format!("gdb -q -batch -ex 'set print frame-arguments none' -ex 'break inner' -ex run -ex bt -ex next -ex finish ./{file}"))
            .ok()
            .stdout;
        session.lines().filter(|line| line.starts_with('#')).collect::<Vec<_>>().join("\n")
    };
    assert_eq!((debug("app.inst"), debug("app").lines().count()), (debug("app"), 3));
    let libraries = |file: &str| sandbox.run(&format!("ldd ./{file} | cut -d'(' -f1")).ok().stdout;
    assert_eq!(libraries("app.inst"), libraries("app"));
    assert_eq!(sandbox.record("strip app.inst && omnitrace-run ./app.inst").1.calls()["inner"], 6);
    assert_eq!(sandbox.record("omnitrace-run ./twice").1.calls().into_keys().collect::<Vec<_>>(), ["inner"]);
}

#[test]
fn a_file_whose_code_changed_runs_without_its_probes() {
    let sandbox = Sandbox::with("nested.c", "");
    sandbox
        .run("omnitrace-instrument -i 0 -o app.inst -- ./app && objcopy --dump-section .omnitrace=plan app.inst")
        .ok();
    let (ran, trace) = sandbox.record("gcc -O0 $TESTS/programs/nested.c -o other && objcopy --add-section .omnitrace=plan other && omnitrace-run ./other");
    ran.ok();
    assert!(trace.calls().is_empty() && trace.notes().contains("other has no probes"), "{}", trace.notes());
}

#[test]
fn plans_are_cached_until_the_file_changes() {
    use std::os::unix::fs::MetadataExt;
    let sandbox = Sandbox::with("nested.c", "");
    let cached = || {
        let entries = std::fs::read_dir(sandbox.path("home/.cache/omnitrace/plans")).unwrap();
        entries.map(|entry| entry.unwrap().metadata().unwrap().ino()).collect::<std::collections::BTreeSet<_>>()
    };
    let inner_calls = |line: &str| sandbox.record(line).1.calls().get("inner").copied();
    // All start with an empty cache, as the ranks of a job do.
    let many = "for rank in $(seq 100); do omnitrace-instrument -i 0 --output-path many/$rank -- ./app >/dev/null 2>&1 & done; wait
                for rank in many/*; do omnitrace-report --format csv $rank; done | grep -c '^inner,host,6,'";
    assert_eq!(sandbox.run(many).stdout, "100\n");
    let first = cached();
    assert_eq!((inner_calls("omnitrace-instrument -i 0 -- ./app"), first.len(), cached()), (Some(6), 1, first.clone()));
    assert_eq!(inner_calls("omnitrace-instrument -i 0 -E inner -- ./app"), None);
    assert_eq!(
        inner_calls(
            "for plan in home/.cache/omnitrace/plans/*; do dd if=/dev/zero of=$plan bs=99 count=9 seek=1 conv=notrunc; done; omnitrace-instrument -i 0 -- ./app"
        ),
        Some(6)
    );
    assert_eq!(inner_calls("objcopy --redefine-sym inner=renamed app && omnitrace-instrument -i 0 -- ./app"), None);
}

#[test]
fn separate_debug_files_give_names() {
    let sandbox = Sandbox::with("nested.c", "-g");
    let split = "objcopy --only-keep-debug app app.debug && strip app && objcopy --add-gnu-debuglink=app.debug app";
    let has_name = |line: &str| {
        sandbox
            .record(&format!("{line} && omnitrace-instrument -i 0 --label file -- ./app"))
            .1
            .calls()
            .contains_key("inner [nested.c]")
    };
    assert!(has_name(split));
    assert!(has_name(&format!(
        "gcc -O2 -g -Wl,--build-id=none $TESTS/programs/nested.c -o app && {split} && mkdir .debug && mv app.debug .debug"
    )));
    assert!(!has_name("gcc -O0 -g $TESTS/programs/nested.c -o .debug/app.debug"));
}

#[test]
fn fortran_and_rust_programs_get_their_own_names() {
    let sandbox = Sandbox::new();
    sandbox.run("gfortran -O2 -fno-inline $TESTS/programs/physics.f90 -o fortran").ok();
    let mut rustc = std::process::Command::new("rustc");
    crate::support::Running::start(
        rustc.arg("-O").arg(crate::support::source("tests/programs/panics.rs")).arg("-o").arg(sandbox.path("rust")),
    )
    .finish()
    .ok();
    for (program, name, calls) in [("fortran", "physics::advance", 1000), ("rust", "panics::checked", 100)] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 -- ./{program}"));
        assert_eq!(ran.ok().stdout, sandbox.run(&format!("./{program}")).stdout);
        assert_eq!(trace.calls()[name], calls);
    }
}

#[test]
fn a_sanitizer_build_is_traced() {
    let sandbox = Sandbox::with("nested.c", "-fsanitize=address");
    let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 -- ./app");
    ran.ok();
    assert_eq!(trace.calls()["inner"], 6);
}

#[test]
fn the_compilers_own_hooks_are_traced_with_inlined_functions() {
    let sandbox = Sandbox::new();
    let program = "static volatile int sink;
                   static inline void leaf(void) { sink++; }
                   static inline void inlined(void) { leaf(); leaf(); }
                   __attribute__((noinline)) void real(void) { inlined(); }
                   __attribute__((no_instrument_function)) void hidden(void) { real(); }
                   int main(void) { for (int i = 0; i < 3; i++) { hidden(); leaf(); } return 0; }";
    sandbox.write("app.c", program);
    for build in ["gcc -O2", "gcc -O0 -no-pie", "clang-14 -O2"] {
        let (ran, trace) =
            sandbox.record(&format!("{build} -finstrument-functions app.c -o app && omnitrace-run ./app"));
        ran.ok();
        let [calls] = trace.sql([
            "select s.name, p.name, count(*), count(s.arg_set_id) from slice s join slice p on s.parent_id = p.id
                                  where s.category = 'host' group by 1, 2 order by 1, 2",
        ]);
        assert_eq!(calls, ["inlined|real|3|0", "leaf|inlined|6|0", "leaf|main|3|0", "real|main|3|0"], "{build}");
    }
    assert_eq!(sandbox.record("omnitrace-instrument -i 0 -- ./app").1.calls()["real"], 3, "probes replace the hooks");
}

#[test]
fn hooks_know_a_library_function_by_the_executables_address_for_it() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.c",
        "int helper(int), (*volatile kept)(int); int main(void) { kept = helper; return helper(0) + kept(0); }",
    );
    for flags in ["", "-fcf-protection -Wl,-z,ibtplt"] {
        let (ran, trace) = sandbox.record(&format!(
            "gcc -finstrument-functions -shared -fPIC -DNAME=helper $TESTS/programs/library.c -o libhelper.so &&
             gcc -finstrument-functions -fno-pie -no-pie {flags} app.c ./libhelper.so -o app && omnitrace-run ./app"
        ));
        ran.ok();
        assert_eq!((trace.calls()["helper"], trace.calls()["main"]), (2, 1));
    }
}

#[test]
fn a_file_with_probes_of_format_1_is_told_to_be_instrumented_again() {
    let sandbox = Sandbox::with("nested.c", "-O1");
    sandbox.run("omnitrace-instrument -o old -- ./app").ok();
    let mut bytes = std::fs::read(sandbox.path("old")).unwrap();
    let magic = omnitrace_events::plan::MAGIC;
    let version_at = bytes.windows(magic.len()).rposition(|window| window == magic).unwrap() + magic.len();
    bytes[version_at] = 1;
    sandbox.write("old", bytes);
    let said = sandbox.run("omnitrace-run -- ./old").stderr;
    assert!(said.contains("format 1, from an older release; run `omnitrace-instrument` on it again"), "{said}");

    sandbox.run("omnitrace-instrument -o new -- ./old").ok();
    let (ran, trace) = sandbox.record("omnitrace-run -- ./new");
    ran.ok();
    assert!(trace.calls().contains_key("main"));
}
