//! Programs under tight limits, or in odd states, still get their probes, or the summary says why not.

use crate::support::Sandbox;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with("cramped.c", "-O2 -pthread");
    sandbox.run("echo 'int n; void loaded_late(void) { n++; }' | gcc -O2 -shared -fPIC -xc - -o liblate.so").ok();
    sandbox
}

#[test]
fn a_late_library_gets_its_probes() {
    let sandbox = sandbox();
    sandbox.run("cp liblate.so $'two\\nlines.so'").ok();
    for command in [
        "./app no-main-thread ./liblate.so",
        "./app plain $'./two\\nlines.so'",
        "sh -c 'ulimit -v 60000; sleep 0.1; ./app plain ./liblate.so'",
    ] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument -i 0 -- {command}"));
        ran.ok();
        assert_eq!(trace.calls().get("loaded_late"), Some(&10), "{command}");
    }
}

#[test]
fn mlockall_fits_in_the_usual_limit() {
    let sandbox = sandbox();
    sandbox.run("gcc $TESTS/programs/confine.c -o confine && chmod -R a+rwX .").ok();
    let (ran, trace) =
        sandbox.record("./confine 8192 perf $(which omnitrace-instrument) -i 0 -- ./app locked ./liblate.so");
    ran.ok();
    assert_eq!(trace.calls().get("loaded_late"), Some(&10));
}

#[test]
fn a_lack_of_descriptors_is_reported() {
    let sandbox = sandbox();
    let (ran, trace) =
        sandbox.record("omnitrace-instrument -i 0 -- sh -c 'ulimit -n 64; ./app one-descriptor ./liblate.so'");
    ran.ok();
    assert!(
        trace.notes().contains("liblate.so has no probes: the process had too many files open"),
        "{}",
        trace.notes()
    );
}

#[test]
fn there_may_be_more_libraries_than_descriptors() {
    let sandbox = Sandbox::new();
    let (ran, trace) = sandbox.record(
        "gcc -shared -fPIC -DNAME=copy $TESTS/programs/library.c -o lib.so && tee lib{1..80}.so < lib.so > /dev/null &&
         ulimit -Sn 64 && omnitrace-instrument -i 0 -- sh -c 'LD_PRELOAD=$LD_PRELOAD:$(echo ./lib?*.so) sh -c \"ulimit -n\"'",
    );
    assert_eq!((&*ran.ok().stdout, trace.calls()["copy_starts"]), ("64\n", 80));
}
