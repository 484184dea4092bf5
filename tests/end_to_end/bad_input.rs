//! What cannot work is refused before anything runs, with the cause and the remedy, and damages nothing.

use crate::support::Sandbox;

const TOOLS: [&str; 4] =
    ["omnitrace-run --", "omnitrace-sample", "omnitrace-instrument --", "omnitrace-instrument -o out --"];

#[test]
fn files_that_are_no_program() {
    let sandbox = Sandbox::with("nested.c", "");
    let app = std::fs::read(sandbox.path("app")).unwrap();
    sandbox.write("truncated", &app[..app.len() / 2]);
    sandbox.write("stub", &app[..10]);
    sandbox.write("arm", [&app[..18], &[183, 0], &app[20..]].concat());
    sandbox.write("text", "echo hello\n");
    sandbox.write("empty", "");
    sandbox.run("gcc -c $TESTS/programs/nested.c -o object && chmod +x * && mkdir folder && mkfifo fifo").ok();
    for tool in TOOLS {
        for (file, cause) in [
            ("missing", "No such file"),
            ("truncated", "truncated or damaged"),
            ("stub", "truncated or damaged"),
            ("arm", "another architecture"),
            ("text", "not an ELF file"),
            ("empty", "not an ELF file"),
            ("object", "link it first"),
            ("folder", "not a regular file"),
            ("fifo", "not a regular file"),
        ] {
            sandbox.run(&format!("{tool} ./{file}")).refused(&[file, cause]);
        }
        sandbox.run(&format!("{tool} no-such-program")).refused(&["no-such-program", "PATH"]);
    }
    sandbox.run("omnitrace-run app").refused(&["write ./app"]);
    sandbox.run("chmod -x app; omnitrace-run ./app").refused(&["chmod +x"]);
    assert!(!sandbox.path("out").exists() && !sandbox.path("results").exists());
}

#[test]
fn a_script_runs_but_is_not_rewritten() {
    let sandbox = Sandbox::with("nested.c", "");
    sandbox.write("script", "#!/bin/sh\n./app\n");
    sandbox.write("orphan", "#!/no/such/interpreter\n");
    sandbox.run("chmod +x script orphan; omnitrace-instrument -o out -- ./script").refused(&["is a script"]);
    sandbox.run("omnitrace-run ./orphan").refused(&["orphan", "interpreter"]);
    assert!(sandbox.find_trace().is_none());
    assert_eq!(sandbox.record("omnitrace-instrument -i 0 -- ./script").1.calls()["inner"], 6);
}

#[test]
fn files_that_cannot_take_probes_can_be_sampled() {
    let sandbox = Sandbox::with("shares.c", "-static");
    sandbox.run("gcc -static-pie $TESTS/programs/nested.c -o pie").ok();
    for file in ["app", "pie"] {
        TOOLS[2..].iter().for_each(|tool| {
            sandbox.run(&format!("{tool} ./{file}")).refused(&["statically linked", "omnitrace-sample"])
        });
    }
    let (_, trace) = sandbox.record("omnitrace-run ./app 100");
    assert!(trace.profile("timer_sampling")["seventy"].calls > 0);
    assert!(trace.notes().contains("1 processes could not be given probes, only samples (app)"), "{}", trace.notes());

    // Simulated: only the section that Go's linker adds.
    sandbox.write(
        "go.c",
        r#"__attribute__((section(".go.buildinfo"))) char info[32] = {1}; int main(void) { return 0; }"#,
    );
    sandbox.run("gcc go.c -o go && omnitrace-instrument -o out -- ./go").refused(&["Go program", "omnitrace-sample"]);
    // Whoever runs the tests, this file is another user's or another group's.
    sandbox.run("omnitrace-instrument -- /usr/bin/chage --help").refused(&["setuid", "copy"]);
}

#[test]
fn the_input_is_never_overwritten() {
    let sandbox = Sandbox::with("nested.c", "");
    let before = std::fs::read(sandbox.path("app")).unwrap();
    sandbox.run("ln app hard && ln -s app soft").ok();
    for output in ["app", "./home/../app", "hard", "soft"] {
        sandbox.run(&format!("mkdir -p home; omnitrace-instrument -o {output} -- ./app")).refused(&["is the input"]);
    }
    assert!(std::fs::read(sandbox.path("app")).unwrap() == before);
}

#[test]
fn unwritable_outputs() {
    let sandbox = Sandbox::with("nested.c", "");
    sandbox.run("mkfifo fifo; omnitrace-instrument -o fifo -- ./app").refused(&["fifo", "not a regular file"]);
    sandbox.run("omnitrace-instrument -o app/out -- ./app").refused(&["app/out", "-o"]);
    for tool in ["omnitrace-run", "omnitrace-sample"] {
        sandbox.run(&format!("{tool} -o app/results -- ./app")).refused(&["app/results", "--output"]);
        sandbox.run(&format!("{tool} -o /proc --time-output off -- ./app")).refused(&["/proc", "--output"]);
    }
}

#[test]
fn an_earlier_run_is_moved_aside() {
    let sandbox = Sandbox::with("nested.c", "");
    let run = "omnitrace-instrument -i 0 --time-output off --use-pid off -- ./app";
    sandbox.run(&format!("{run} 1 && {run} 2 && {run} 3")).ok();
    let calls = |folder: &str| {
        crate::support::Trace(sandbox.path(format!("results/{folder}/perfetto-trace.proto"))).calls()["outer"]
    };
    assert_eq!(["earlier", "earlier.2", "."].map(calls), [1, 2, 3]);
    assert!(sandbox.run("omnitrace-report --format csv results").ok().stdout.contains("\nouter,host,3,"));
}

#[test]
fn reports_of_what_is_no_trace() {
    let sandbox = Sandbox::with("nested.c", "");
    sandbox.run("omnitrace-report missing").refused(&["missing", "No such file"]);
    sandbox.run("omnitrace-report .").refused(&["no perfetto-trace"]);
    sandbox.run("omnitrace-report app").refused(&["not a trace"]);
    sandbox.run("touch empty; omnitrace-report empty").refused(&["is empty"]);
}

#[test]
fn a_program_can_be_started_through_the_loader() {
    let sandbox = Sandbox::with("branches.c", "-O0");
    let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 -- /lib64/ld-linux-x86-64.so.2 ./app");
    ran.ok();
    assert_eq!(trace.calls()["classify"], 30);
    sandbox.run("gcc -shared -fPIC -DNAME=helper $TESTS/programs/library.c -o libhelper.so").ok();
    sandbox.run("omnitrace-instrument -- ./libhelper.so argument").refused(&["shared library"]);
}

#[test]
fn code_that_nothing_describes_is_explained() {
    for flags in ["", "-fno-pie -no-pie"] {
        let sandbox = Sandbox::with("branches.c", &format!("-s -fno-asynchronous-unwind-tables {flags}"));
        assert!(sandbox.run("omnitrace-instrument -i 0 -- ./app").ok().stderr.contains("neither symbols nor unwind"));
        sandbox.run("omnitrace-instrument -o app.inst -- ./app").refused(&["-fasynchronous-unwind-tables"]);
    }
}
