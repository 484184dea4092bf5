//! Code gets its names from the file that the process really runs, and from whatever a distribution ships beside it.

use crate::support::sampling::{AS_USER, record, sandbox, share, stacks};
use crate::support::{Sandbox, Trace};

#[track_caller]
fn assert_mostly(trace: &Trace, frames: &[&str], context: &str) {
    let stacks = stacks(trace);
    assert!(share(&stacks, frames) > 80.0, "{context}: {:?}", stacks.get(stacks.len() / 2));
}

#[test]
fn debug_information_is_read_wherever_it_is_shipped() {
    let sandbox = Sandbox::new();
    let client_cache =
        "id=$(readelf -n app | awk '/Build ID/ { print $3 }') && mkdir -p home/.cache/debuginfod_client/$id &&
                        objcopy --only-keep-debug app home/.cache/debuginfod_client/$id/debuginfo && strip app";
    let mini =
        "objcopy --only-keep-debug app full && objcopy -S -K hot_work -K entry -K main full small && xz -f small &&
                strip app && objcopy --add-section .gnu_debugdata=small.xz app";
    for (flags, afterwards, has_inlines) in [
        ("-fno-asynchronous-unwind-tables -fno-unwind-tables", "true", true),
        ("-gsplit-dwarf", "true", true),
        ("-gsplit-dwarf -gdwarf-4", "dwp -e app && rm *.dwo", true),
        ("", "cp app twin && dwz -m $PWD/common.debug app twin", true),
        ("", client_cache, true),
        ("", mini, false),
    ] {
        let build = format!("gcc -O2 -g {flags} -c $TESTS/programs/hot_work.c && gcc hot_work.o -o app");
        sandbox.run(&format!("rm -rf home *.dw?; {build} && {afterwards}")).ok();
        let trace = sandbox.record("omnitrace-instrument --sampling-include-inlines -- ./app").1;
        let frames = ["main", "entry", "hot_work", "inner_step"];
        assert_mostly(&trace, &frames[..3 + usize::from(has_inlines)], afterwards);
        assert_eq!(trace.calls()["hot_work"], 15, "{afterwards}");
    }
}

#[test]
fn a_library_keeps_its_names_whatever_becomes_of_its_file() {
    let sandbox = sandbox("unpacks_library.c");
    for fate in ["deleted", "replaced", "memfd", "remapped"] {
        let library = "gcc -O2 -g -shared -fPIC $TESTS/programs/hot_work.c";
        sandbox.run(&format!("rm -f *.so; {library} -o library.so && {library} -DNAME=wrong -o other.so")).ok();
        assert_mostly(&record(&sandbox, &format!("{AS_USER} ./app {fate}")).1, &["main", "entry", "hot_work"], fate);
    }
}

#[test]
fn generated_code_is_named_by_its_jitdump() {
    assert_mostly(&Sandbox::with("jitdump.c", "").record("omnitrace-sample ./app").1, &["main", "generated_loop"], "");
}

#[test]
fn a_container_has_its_own_files_and_its_reason_for_having_no_probes() {
    let sandbox = Sandbox::with("hot_work.c", "-DNAME=on_host");
    sandbox.run("gcc -O2 -DNAME=in_image $TESTS/programs/hot_work.c -o image").ok();
    for (options, reason) in [
        ("", None),
        ("--tmpfs $HOME", Some("cannot see our library")),
        ("--unshare-pid --unshare-net --proc /proc", Some("its own pids or network")),
        ("--clearenv", Some("their environment lost")),
    ] {
        let container = format!("bwrap --dev-bind / / --ro-bind image $PWD/app {options}");
        let (ran, trace) =
            sandbox.record(&format!("omnitrace-instrument -- {container} /bin/sh -c '/bin/true; ./app'"));
        assert!(!ran.ok().stderr.contains("ld.so"), "{options}");
        assert_mostly(&trace, &["main", "in_image"], options);
        let (calls, notes) = (trace.calls().get("in_image").copied(), trace.notes());
        assert!(
            reason.map_or(calls == Some(15), |reason| calls.is_none() && notes.contains(reason)),
            "{options}: {notes}"
        );
    }
    // The tool may be inside as well.
    let inside = "bwrap --dev-bind / / --unshare-pid --unshare-net --proc /proc omnitrace-instrument -- ./app";
    assert_eq!(sandbox.record(inside).1.calls()["on_host"], 15);
}

#[test]
fn what_a_setuid_starter_starts_is_sampled() {
    let sandbox = sandbox("hot_work.c");
    sandbox.run("gcc $TESTS/programs/starter.c -o starter && chmod 4755 starter").ok();
    for line in ["./starter ./app", "sh -c './starter /bin/sh -c \"./app; ./app\"; true'"] {
        let trace = record(&sandbox, &format!("{AS_USER} {line}")).1;
        assert_mostly(&trace, &["main", "hot_work"], line);
        // Each run takes 450 ms of CPU time, and none of it may count twice.
        let per_run_ms =
            trace.profile("timer_sampling")["hot_work"].total_ns / 1_000_000 / line.matches("app").count() as u64;
        assert!((200..550).contains(&per_run_ms), "{line}: {per_run_ms}");
    }
}
