//! Each way of recording on a tiny input, a usual one and one of ten times that, beside the same work without us.

use crate::measure::{Bench, heading, row};

/// An input of size `$N`.
struct Input {
    what: &'static str,
    usual: u32,
    make: &'static str,
    /// The peer, or the program alone.
    floor: &'static str,
    /// Each has a name, and a line in which `{}` stands for the floor's.
    ways: &'static [(&'static str, &'static str)],
}

const IN_MEMORY: &str = "omnitrace-instrument -- {}";
const COLD: &str = "XDG_CACHE_HOME=$PWD/out omnitrace-instrument -- {}";
const WALL_CLOCK: &str = "omnitrace-sample --realtime {}";
const TIMERS: &str = "HOME=$PWD/open XDG_CACHE_HOME= ./confine 8192 no-perf $(which omnitrace-sample) -o open {}";

const INPUTS: &[Input] = &[
    Input {
        what: "functions",
        usual: 20_000,
        make: "make() { gcc -Wa,--defsym,COUNT=$N$2 $ROOT/benches/programs/many_functions.s -o $1; }
               make app && make hooked ,--defsym,HOOKS=1 && omnitrace-instrument ./app",
        floor: "objdump -d app > /dev/null",
        ways: &[
            ("Rewriting", "omnitrace-instrument -o out/app -- ./app"),
            ("In memory, cold", "XDG_CACHE_HOME=$PWD/out omnitrace-instrument ./app"),
            ("In memory, warm", "omnitrace-instrument ./app"),
            ("Loops", "omnitrace-instrument -l ./app"),
            ("Coverage of blocks", "omnitrace-instrument --coverage basic_block ./app"),
            ("`-finstrument-functions`", "omnitrace-run ./hooked"),
        ],
    },
    Input {
        what: "`dlopen`s",
        usual: 200,
        make: "mkdir -p lib && tee $(seq -f lib/%g.so $N) < lib.so > /dev/null && omnitrace-instrument ./crowds libraries $N",
        floor: "./crowds libraries $N",
        ways: &[("In memory, cold", COLD), ("In memory, warm", IN_MEMORY), ("Samples", "omnitrace-sample {}")],
    },
    Input {
        what: "processes",
        usual: 300,
        make: "",
        floor: "./crowds processes $N",
        ways: &[("In memory", IN_MEMORY), ("Timers", TIMERS)],
    },
    Input {
        what: "busy threads",
        usual: 300,
        make: "",
        floor: "./crowds threads $N",
        ways: &[("In memory", IN_MEMORY), ("Wall clock", WALL_CLOCK), ("Timers", TIMERS)],
    },
    Input {
        what: "idle threads",
        usual: 300,
        make: "",
        floor: "./crowds idle $N | { read pid; sleep 0.1; kill $pid; }",
        ways: &[("Attaching", "./crowds idle $N | { read pid; omnitrace-instrument -p $pid -d 0.1; kill $pid; }"), ("`-sample -p`", "./crowds idle $N | { read pid; omnitrace-sample -p $pid -d 0.1; kill $pid; }")],
    },
    Input {
        what: "thousand keys in Perl",
        usual: 400,
        make: r#"echo 'my %h; $h{$_ % 9973 . "k"} .= sprintf "%x", $_ % 7 for 1 .. 3000 * $ENV{N}' > work.pl"#,
        floor: "perl work.pl",
        ways: &[
            ("In memory", IN_MEMORY),
            ("CPU time", "omnitrace-sample {}"),
            ("Wall clock", WALL_CLOCK),
            ("Timers", TIMERS),
            ("Overflow", "omnitrace-sample --sample-overflow task-clock 1000000 -- {}"),
            ("Metrics at 1 kHz", "omnitrace-sample --use-sampling off --process-freq 1000 {}"),
            ("Periods of 2 ms", "omnitrace-instrument --trace-period 0:1:2 -- {}"),
        ],
    },
    Input {
        what: "calls",
        usual: 5_000_000,
        make: "",
        floor: "./crowds calls $N",
        ways: &[(
            "Flight recorder",
            "omnitrace-instrument --exact --trace-fill-policy ring_buffer --trace-buffer-size 10000 -- {}",
        )],
    },
    Input {
        what: "orders",
        usual: 40,
        make: "",
        floor: "for i in $(seq $N); do /bin/true; done",
        ways: &[(
            "A session",
            "omnitrace-instrument --session $$ -- ./crowds idle 1 | { read pid
             for i in $(seq $N); do omnitrace-session $$ $([ $((i % 2)) = 1 ] && echo start || echo stop); done; kill $pid; }",
        )],
    },
    Input {
        what: "lines of config",
        usual: 6_000,
        make: r#"seq -f 'OMNITRACE_DEBUG_%g = 1' $N > c.cfg
                 seq -f '"OMNITRACE_DEBUG_%g": 1,' $N | sed '1i{"omnitrace": {"settings": {' | sed '$a"exact": 1}}}' > c.json
                 seq $N | sed 's,.*,<DEBUG_&><value>1</value></DEBUG_&>,; 1s/^/<a><b><settings>/; $s,$,</settings></b></a>,' > c.xml"#,
        floor: "cat c.* > /dev/null",
        ways: &[("`-avail -a`, in three formats", "OMNITRACE_CONFIG_FILE=c.cfg:c.json:c.xml omnitrace-avail -a")],
    },
];

pub fn scaling(bench: &Bench) {
    bench.run(
        "gcc -O2 -pthread $ROOT/benches/programs/crowds.c -o crowds && gcc $ROOT/tests/programs/confine.c -o confine &&
         gcc -O2 -shared -fPIC -DNAME=call $ROOT/tests/programs/library.c -o lib.so && chmod 755 . && mkdir -m 777 open",
    );
    heading(&["Usual input", "", "One", "Usual", "Tenfold", "The floor there", "Peak memory, usual and tenfold"]);
    for Input { what, usual, make, floor, ways } in INPUTS {
        let [one, once, tenfold] = [1, *usual, 10 * usual].map(|size| {
            let run = |line: &str| bench.run(&format!("export N={size}; {line}"));
            run(make);
            ways.iter().map(|(_, way)| run(&way.replace("{}", floor))).collect::<Vec<_>>()
        });
        let floor = bench.run(&format!("export N={}; {floor}", 10 * usual)).seconds;
        for (index, (name, _)) in ways.iter().enumerate() {
            let [one, once, tenfold] = [&one, &once, &tenfold].map(|timings| &timings[index]);
            let seconds = [one.seconds, once.seconds, tenfold.seconds, floor].map(|seconds| format!("{seconds:.2} s"));
            let memory = format!("{:.0}, {:.0} MB", once.peak_bytes / 1e6, tenfold.peak_bytes / 1e6);
            let input = if index == 0 {
                format!("{} {what}", omnitrace_analysis::count((*usual).into()))
            } else {
                String::new()
            };
            row(&[&input, name, &seconds[0], &seconds[1], &seconds[2], &seconds[3], &memory]);
        }
    }
}
