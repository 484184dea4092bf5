//! Throttling, thinning and the overview: the defaults keep any run cheap and small, and say what that took.

use crate::support::{Sandbox, Trace, eventually};

#[test]
fn hot_functions_are_throttled_and_their_figures_are_lower_bounds() {
    let sandbox = Sandbox::with("on_request.c", "");
    let step = |options: &str| {
        sandbox.record(&format!("echo 10000000 | omnitrace-instrument -i 0 {options} -- ./app")).1.profile("host")["step"].clone()
    };
    let (throttled, wanted) = (step(""), step("-I step"));
    assert!(throttled.throttled && (1_000_000..10_000_000).contains(&throttled.calls), "{throttled:?}");
    assert_eq!((wanted.throttled, wanted.calls), (false, 10_000_000));
    let report = sandbox.record("echo 900000 | omnitrace-instrument -i 0 -- ./app").1;
    assert_eq!(
        (report.calls()["step"], report.profile("host")["step"].throttled),
        (900_000, false),
        "a short run is whole"
    );
}

#[test]
fn probes_come_out_safely_under_many_threads() {
    for flags in ["-O2", "-Os", "-O0"] {
        let sandbox = Sandbox::with("stampede.c", flags);
        let alone = sandbox.run("./app").ok().stdout;
        // The slower the machine, the fewer come out in one run.
        let mut taken_out = 0;
        eventually(|| {
            let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 -- ./app");
            assert_eq!(ran.ok().stdout, alone);
            let profile = trace.profile("host");
            assert_eq!((profile["run"].calls, profile["run"].throttled), (16, false));
            taken_out += profile.values().filter(|row| row.throttled).count();
            taken_out >= 300
        });
    }
}

#[test]
fn a_long_run_is_thinned_and_gets_an_overview_within_the_budget() {
    let sandbox = Sandbox::with("steady.c", "");
    let (ran, trace) = sandbox.record("omnitrace-instrument -R . --slice-budget 10000 -- ./app");
    let calls = trace.calls();
    assert_eq!((calls["brief"], calls["phase"]), (2_000_000, 200));
    let counts = "select count(*), sum(name = 'phase' and category = 'host'), sum(name = 'brief' and category = 'host') from slice";
    let numbers = |trace: &Trace| {
        trace.sql([counts])[0][0].split('|').map(|number| number.parse().unwrap()).collect::<Vec<u64>>()
    };
    let overview = Trace(trace.0.with_file_name("overview.proto"));
    let (full, fitted) = (numbers(&trace), numbers(&overview));
    assert!(
        trace.notes().contains(&format!("Thinned: {} calls", omnitrace_analysis::count(2_000_200 - full[1] - full[2]))),
        "{}",
        trace.notes()
    );
    assert!(
        full[0] > 10_000 && full[0] < 500_000 && fitted[0] <= 10_000 && fitted[1] == full[1],
        "{full:?} {fitted:?}"
    );
    assert_eq!(overview.calls(), calls);
    assert!(ran.ok().stderr.contains("overview.proto"));

    let (_, exact) = sandbox.record("omnitrace-instrument -R . --slice-budget 10000 --exact -- ./app");
    let mut edges = 0;
    exact.for_each_edge(|_, _| edges += 1);
    assert_eq!((edges, exact.0.with_file_name("overview.proto").exists()), (2 * 2_000_201, false));
}
