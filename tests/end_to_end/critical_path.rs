//! Programs whose critical path is known by construction. In each, the function with the most time is not on it.

use crate::support::mpi::Mpi;
use crate::support::rocm::{Rocm, simulated_gpu};
use crate::support::{Sandbox, Trace};

const STEPS: &str = "-R '^(setup|held|produced|late|final|report|hottest)$'";

/// Each link must be on the path, in this order, for all but 5% of the time that it took, and nothing else of note.
#[track_caller]
fn assert_path(sandbox: &Sandbox, line: &str, chain: &[&str]) {
    sandbox.run(line).ok();
    let text = sandbox.run("omnitrace-report --critical-path -o path.proto results").ok().stdout;
    assert!(
        chain.iter().all(|link| text.contains(&format!("  {link}\n")))
            && text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
    let [on_path] = Trace(sandbox.path("path.proto")).sql(["with links as (select s.name, ts, dur, k.name is 'Critical path' as is_on_path \
         from slice s join track k on k.id = track_id where category in ('host', 'device_hip') and s.name not in ('warm_up', 'Barrier')) \
         select name from links a where is_on_path group by name \
         having sum(dur) > 0.95 * (select sum(dur) from links b where b.name = a.name and not is_on_path) or name = 'hottest' and sum(dur) > 1e7 \
         order by min(ts)"]);
    assert_eq!(on_path, chain, "{text}");
}

#[test]
fn through_threads() {
    let line = format!("omnitrace-instrument {STEPS} --trace-thread-locks -- ./app");
    let sandbox = Sandbox::with("path_threads.c", "");
    assert_path(&sandbox, &line, &["setup", "held", "produced", "late", "final", "report"]);
    // A window that ends while only `late` is running.
    let [end] = Trace(sandbox.path("path.proto"))
        .sql(["select (min(ts + dur) - trace_start()) / 1e9 - 0.02 from slice where name = 'late'"]);
    let text = sandbox.run(&format!("omnitrace-report --critical-path --from 0.2 --to {} results", end[0])).ok().stdout;
    assert!(text.split("\n\n").nth(1).is_some_and(|steps| steps.ends_with(": late")), "{text}");
}

fn assert_openmp_path(program: &str, chain: &[&str]) {
    for compiler in ["gcc", "clang-14"] {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{compiler} -O1 -fopenmp $TESTS/programs/{program} -o app")).ok();
        assert_path(&sandbox, &format!("OMP_WAIT_POLICY=passive omnitrace-instrument {STEPS} -- ./app"), chain);
    }
}

#[test]
fn through_openmp() {
    assert_openmp_path("path_openmp.c", &["setup", "late", "produced", "final", "report"]);
}

#[test]
fn through_tasks_that_depend_on_others() {
    assert_openmp_path("path_tasks.c", &["produced", "late", "final", "report"]);
}

#[test]
fn through_probes_and_polls() {
    let line = format!("{} omnitrace-instrument {STEPS} -- ./app", Mpi::OpenMpi.launcher(2));
    let chain = ["setup", "held", "produced", "late", "final", "report"];
    assert_path(&Mpi::OpenMpi.sandbox("path_polls.c", ""), &line, &chain);
}

#[test]
fn through_mpi() {
    let line = format!("{} omnitrace-instrument {STEPS} -- ./app", Mpi::OpenMpi.launcher(3));
    assert_path(&Mpi::OpenMpi.sandbox("path_ranks.c", ""), &line, &["setup", "produced", "late", "report"]);
}

#[test]
fn its_trace_is_beside_the_runs_and_is_no_run_itself() {
    let sandbox = Mpi::OpenMpi.sandbox("path_ranks.c", "");
    sandbox.run(&format!("{} omnitrace-sample --realtime ./app", Mpi::OpenMpi.launcher(3))).ok();
    let profile = sandbox.run("omnitrace-report results").ok().stdout;
    let text = sandbox.run("omnitrace-report --critical-path --top 3 --name '^(late|report)$' results").ok().stdout;
    let [_, steps, sampled, ..] = text.split("\n\n").collect::<Vec<_>>()[..] else { panic!("{text}") };
    assert!(steps.lines().count() == 4 && steps.contains(": [waiting: sleep]") && !sampled.contains("main"), "{text}");
    sandbox.run("test -s results/job-*/critical-path.proto").ok();
    let again = sandbox.run("omnitrace-report results").ok();
    assert_eq!((again.stdout, again.stderr), (profile, String::new()));
}

#[test]
fn through_a_gpu() {
    let line = format!("{} omnitrace-instrument {STEPS} -- ./app", simulated_gpu());
    assert_path(
        &Rocm::v6().hip_program("path_gpu.hip", ""),
        &line,
        &["setup", "first_kernel", "second_kernel", "report"],
    );
}
