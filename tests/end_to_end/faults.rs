//! Whatever goes wrong around it, the program is unharmed and the user is told what was lost.

use crate::support::{Sandbox, Trace, eventually, signal};
use libc::{SIGINT, SIGKILL, SIGUSR1};
use omnitrace_events::{Event, Turn};

const EXACT: &str = "omnitrace-instrument --exact -R '^step$'";
/// Runs the rest of a line with empty /tmp, /var/tmp and /dev/shm of its own, and the sandbox at /mnt.
const APART: &str = "unshare --mount sh -c 'mount --bind . /mnt && cd /mnt && for d in /tmp /var/tmp /dev/shm; do \
     mount -t tmpfs -o size=64m none $d; done; HOME=/mnt/home OMNITRACE_OUTPUT_PATH=/mnt/results exec bash -c \"$0\"'";

fn completed(sandbox: &Sandbox) -> u64 {
    u64::from_le_bytes(std::fs::read(sandbox.path("count")).unwrap().try_into().unwrap())
}

fn returns(trace: &Trace) -> u64 {
    let mut returns = 0;
    trace.for_each_edge(|_, turn| returns += u64::from(turn == Turn::End));
    returns
}

#[test]
fn no_completed_call_is_lost_whenever_the_program_is_killed() {
    let (sandbox, mut random) = (Sandbox::with("tally.c", ""), fastrand::Rng::with_seed(200));
    for round in 0..200 {
        let _ = std::fs::remove_dir_all(sandbox.path("results"));
        let mut running = sandbox.start(&format!("{EXACT} -- ./app count"));
        let program = running.line().parse().unwrap();
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..15_000)));
        signal(program, SIGKILL);
        assert_eq!(running.finish().status, -SIGKILL);
        let (trace, completed) = (sandbox.find_trace().unwrap(), completed(&sandbox));
        // The kill may come between a return and its count.
        assert!((completed..=completed + 1).contains(&returns(&trace)), "round {round}");
        if round % 50 == 0 {
            let [slices] = trace.sql(["select count(*) from slice where category = 'host'"]);
            assert_eq!(slices, [trace.calls().get("step").unwrap_or(&0).to_string()]);
        }
    }
}

/// The limit on file size leaves few buffers, so a leak would soon take them all.
#[test]
fn children_that_are_killed_in_the_midst_of_their_calls_leave_their_buffers_to_the_others() {
    let sandbox = Sandbox::with("killed_workers.c", "");
    for _ in 0..3 {
        sandbox.run("ulimit -f 2600; taskset -c 0 omnitrace-instrument --exact -R '^(step|meet)$' -- ./app").ok();
    }
    let (_, trace) = sandbox.record("omnitrace-instrument --exact -R '^(step|meet)$' -- ./app");
    assert!(trace.calls()["meet"] == 32 && is_whole(&trace));
}

const LEFT_BEHIND: &str = "find /tmp /var/tmp /dev/shm -mindepth 1";

#[test]
fn killing_everything_costs_at_most_the_last_second_and_leaves_no_files() {
    let sandbox = Sandbox::with("on_request.c", "");
    let job = format!(
        "set -m; (echo 1000; exec sleep 60) | HOME=/proc {EXACT} -- ./app > said &
         until [ $(wc -l < said) = 2 ]; do sleep 0.01; done"
    );
    sandbox.write("job", format!(": > said; {job}; sleep 1; kill -9 %1; wait; {LEFT_BEHIND}"));
    let attempt = || {
        let (ran, trace) = sandbox.record(&format!("{APART} 'bash job'"));
        assert_eq!(ran.ok().stdout, "");
        trace
    };
    // On a crowded machine the recorder may not get to run in that second.
    let trace = std::iter::repeat_with(attempt).take(5).find(|trace| trace.calls().get("step") == Some(&1000)).unwrap();
    assert_eq!(trace.sql_unchecked(&["select count(*) from slice where category = 'host'"]), [["1000"]]);
}

#[test]
fn a_second_interrupt_and_a_signal_to_the_whole_job_each_arrive_once() {
    let sandbox = Sandbox::new();
    sandbox.write("job.py", "import os, signal\nwanted = {signal.SIGINT, signal.SIGUSR1}\nsignal.pthread_sigmask(0, wanted)\nprint('ready', flush=True)\n\
         for _ in range(3): print(int(signal.sigwait(wanted)), flush=True)\nprint(signal.sigtimedwait(wanted, 0.3))\n");
    let mut running = sandbox.start("omnitrace-run -- python3 job.py");
    assert_eq!(running.line(), "ready");
    for number in [SIGINT, SIGINT, SIGUSR1] {
        signal(-running.pid(), number);
        assert_eq!(running.line(), number.to_string());
    }
    assert_eq!(running.finish().ok().stdout, "None\n");
    assert!(is_whole(&sandbox.find_trace().unwrap()));
}

fn is_whole(trace: &Trace) -> bool {
    let mut is_whole = false;
    trace.replay(|event| is_whole |= event == Event::End);
    is_whole
}

#[test]
fn closed_pipes_and_wayward_children() {
    let sandbox = Sandbox::with("crowd.c", "");
    let (ran, trace) = sandbox.record("omnitrace-run -- yes 2>&1 | head -n 1; echo ${PIPESTATUS[0]}");
    assert!(ran.stdout == "y\n141\n" && is_whole(&trace), "{ran:?}");

    let (ran, trace) = sandbox.record(&format!("{EXACT} -- sh -c './app 1 1; env -i ./app 1 2'"));
    assert!(
        ran.status == 0 && trace.calls()["step"] == 3 && trace.notes().contains("could not be given probes"),
        "{ran:?}"
    );

    sandbox.run("mkfifo go").ok();
    let orphan = "sh -c '(echo > go; read _ < go; ./app 100 10 && echo unharmed) & read _ < go'";
    for home in ["$HOME", "/proc"] {
        let (ran, trace) = sandbox.record(&format!("HOME={home} {EXACT} -- {orphan}; echo > go"));
        assert!(ran.stdout == "unharmed\n" && !ran.stderr.contains("ld.so"), "{ran:?}");
        assert!(trace.notes().contains("outlived the program"));
    }
}

#[test]
fn a_full_disk_is_reported_and_leaves_a_trace_that_opens() {
    let sandbox = Sandbox::with("on_request.c", "");
    let line = format!(
        "mkdir small && mount -t tmpfs -o size=300k none small && echo 2000000 | {EXACT} --output-path small -- ./app"
    );
    sandbox.write("job", format!("{line}; status=$?; cp -r small results; exit $status"));
    let (ran, trace) = sandbox.record(&format!("{APART} 'bash job'"));
    assert!(ran.status == 0 && ran.stdout.ends_with("\n2000000\n") && ran.stderr.contains("No space left"), "{ran:?}");
    assert!(returns(&trace) > 1000 && !is_whole(&trace));
    assert_ne!(trace.sql_unchecked(&["select count(*) from slice where name = 'step'"]), [["0"]]);
}

/// The stall lasts until the program has made its calls, so a program that waited for it would hang.
#[test]
fn the_program_does_not_wait_for_a_stalled_file_system() {
    let sandbox = Sandbox::with("on_request.c", "");
    sandbox.run("gcc -shared -fPIC $TESTS/programs/stalling.c -o stalling.so").ok();
    let ring = "omnitrace-instrument -R '^step$' --trace-fill-policy ring_buffer --slice-budget 100000";
    for (command, calls, is_too_much) in [(EXACT, 80_000_000, true), (ring, 3_000_000, false)] {
        let _ = std::fs::remove_dir_all(sandbox.path("results"));
        let mut running = sandbox.start(&format!("env LD_PRELOAD=./stalling.so {command} -- ./app"));
        running.line();
        eventually(|| sandbox.find_trace().is_some_and(|trace| trace.0.metadata().unwrap().len() > 0));
        sandbox.write("stalled", "");
        running.type_in(&format!("{calls}\n"));
        assert_eq!(running.line(), calls.to_string());
        std::fs::remove_file(sandbox.path("stalled")).unwrap();
        let (ran, trace) = (running.finish().ok(), sandbox.find_trace().unwrap());
        assert_eq!(trace.calls()["step"], calls);
        assert_eq!(ran.stderr.contains("because the file system stalled"), is_too_much, "{ran:?}");
    }
}

#[test]
fn odd_surroundings_change_nothing() {
    let sandbox = Sandbox::with("crowd.c", "");
    let odd = r"$'a b:c\xff'";
    sandbox
        .run(&format!(
            "mkdir {odd} home && cp app {odd}/{odd} && gcc -shared -fPIC $TESTS/programs/stalling.c -o other.so"
        ))
        .ok();
    for sanitizer in ["address", "thread"] {
        sandbox.run(&format!("gcc -O1 -pthread -fsanitize={sanitizer} $TESTS/programs/crowd.c -o {sanitizer}")).ok();
    }
    for (surroundings, program) in [
        ("mount -t tmpfs -o ro none home;", "./app"),
        ("mount -t tmpfs -o noexec none home; mount -o remount,noexec /tmp;", "./app"),
        (
            &format!("export HOME=$PWD/{odd} TMPDIR=$PWD/{odd} OMNITRACE_OUTPUT_PATH=results/{odd};"),
            &format!("./{odd}/{odd}"),
        ),
        ("ulimit -n 32 -v 1000000;", "./app"),
        ("export LD_PRELOAD=./other.so;", "sh -c 'grep -q other.so /proc/$$/maps && ./app \"$@\"' -"),
        ("", "./address"),
        ("", "setarch -R ./thread"),
    ] {
        sandbox.write(
            "job",
            format!("{surroundings} {EXACT} -- {program} 5 4 && {LEFT_BEHIND} && find results -name '*.so'"),
        );
        let (ran, trace) = sandbox.record(&format!("{APART} 'bash job'"));
        assert!(
            ran.status == 0 && ran.stdout.is_empty() && trace.calls().get("step") == Some(&60),
            "{surroundings} {program}: {ran:?}"
        );
    }
}

#[test]
fn runs_inside_and_beside_each_other_keep_their_own_traces() {
    let sandbox = Sandbox::with("crowd.c", "");
    let calls = |folder: &str| {
        let found = sandbox.run(&format!("find {folder} -name 'perfetto-trace*'")).ok().stdout;
        let mut calls: Vec<_> =
            found.lines().map(|path| Trace(sandbox.path(path)).calls().get("step").copied()).collect();
        calls.sort();
        calls
    };
    sandbox.run(&format!("omnitrace-run -o outer -- {EXACT} --output-path inner -- ./app 1 2")).ok();
    assert_eq!([calls("outer"), calls("inner")], [[None], [Some(6)]]);
    sandbox.run(&format!("for n in 1 2 3; do {EXACT} --use-pid off -- ./app 1 $n & done; wait")).ok();
    assert_eq!(calls("results"), [3, 6, 9].map(Some));
}

#[test]
fn crowds_of_threads_and_processes_are_counted_exactly_in_bounded_memory() {
    const MOST_KILOBYTES: u64 = 300_000;
    let sandbox = Sandbox::with("crowd.c", "");
    sandbox.write("Makefile", "all: $(shell seq 2000) ;\nMakefile: ;\n%:\n\t@./app 1 1\n");
    let peak = "python3 -c 'import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)'";
    for (program, threads) in [("./app 1 2000", 2000), ("./app 25000 4", 100_000), ("make -rj 16", 2000)] {
        let (ran, trace) = sandbox.record(&format!("{peak} {EXACT} -- {program}"));
        assert_eq!(
            [trace.calls()["step"], trace.profile("pthread")["start_thread"].calls],
            [3 * threads, threads],
            "{ran:?}"
        );
        assert!(ran.stdout.trim().parse::<u64>().unwrap() < MOST_KILOBYTES, "{program}: {ran:?}");
    }
}

#[test]
fn another_user_can_neither_read_the_buffers_nor_plant_the_library() {
    let sandbox = Sandbox::with("on_request.c", "");
    let other = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let mut running = sandbox.start(&format!("{EXACT} -- ./app"));
    let (program, tool) = (running.line(), running.recorder_pid());
    let address = std::fs::read(format!("/proc/{program}/environ")).unwrap();
    let socket = String::from_utf8_lossy(&address)
        .split("OMNITRACE_RECORDER=")
        .nth(1)
        .unwrap()
        .split(':')
        .nth(1)
        .unwrap()
        .to_owned();
    let greet = format!(
        "import socket; s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); s.connect('\\0{socket}'); \
         s.send(bytes(8) + bytes([1, 0, 0, 0] * 2)); print(socket.recv_fds(s, 99, 9)[:2])"
    );
    assert_eq!(sandbox.run(&format!("cd /; {other} python3 -c \"{greet}\"")).ok().stdout, "(b'', [])\n");
    for file in [format!("{tool}/fd/"), format!("{program}/environ"), format!("{program}/mem")] {
        assert!(sandbox.run(&format!("{other} head -c 0 /proc/{file}")).stderr.contains("Permission denied"));
    }
    running.finish().ok();

    // The library goes to no folder that another user could swap for their own.
    sandbox
        .run(&format!(
            "chmod 755 . && mkdir -m 777 open && {other} mkdir -p open/theirs/omnitrace && cp /bin/printenv mpirun"
        ))
        .ok();
    for (line, start) in [
        ("XDG_CACHE_HOME=$PWD/open/theirs omnitrace-run -o own -- printenv", "/mnt/own/"),
        ("HOME=/proc TMPDIR=$PWD/open omnitrace-run -o open -- printenv", "/tmp/.omnitrace-"),
        ("omnitrace-run -o open -- ./mpirun", "/mnt/home/.cache/"),
    ] {
        let ran = sandbox.run(&format!("{APART} '{line} LD_PRELOAD'")).ok();
        assert!(ran.stdout.starts_with(start), "{line}: {ran:?}");
    }
}

#[test]
fn other_variables_stay_out_of_every_output() {
    let sandbox = Sandbox::with("crowd.c", "");
    let (ran, trace) =
        sandbox.record("TOKEN=hunter2 omnitrace-instrument -v 2 -- sh -c './app 1 1; echo ${OMNITRACE_RECORDER##*:}'");
    let mut everything = ran.stderr + &sandbox.run("find results -type f -exec cat {} +").ok().stdout;
    trace.replay(|event| everything.push_str(&format!("{event:?}")));
    assert!(everything.contains("OMNITRACE_OUTPUT_PATH"));
    assert!(["hunter2", ran.stdout.trim()].iter().all(|secret| !everything.contains(secret)));
}

#[test]
fn scribbling_over_the_buffers_neither_crashes_nor_hangs_the_recorder() {
    let sandbox = Sandbox::with("scribbler.c", "");
    for seed in 0..8 {
        // Scribbled ids must not name anyone else's processes.
        let (ran, trace) = sandbox
            .record(&format!("unshare --pid --fork --mount-proc omnitrace-instrument -R '^step$' -- ./app {seed}"));
        assert!(ran.status == 7 && is_whole(&trace), "seed {seed}: {ran:?}");
    }
}
