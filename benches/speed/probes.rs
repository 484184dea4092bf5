//! The cost of tracing every call, beside uftrace and two bare `rdtsc`.

use crate::measure::{Bench, Runs, heading, row};

const UFTRACE: &str = "uftrace record -d out -P . --no-libcall";
const OURS: &str = "omnitrace-run --exact -- ./app.inst";

/// What the programs print: calls, then the thread's CPU time and the wall time in nanoseconds.
pub fn cpu_per_call(runs: &Runs) -> f64 {
    runs.median(|timing| timing.printed(1) / timing.printed(0))
}

fn program_seconds(runs: &Runs) -> f64 {
    runs.median(|timing| timing.printed(2) / 1e9)
}

/// In nanoseconds.
pub fn two_rdtsc(bench: &Bench) -> f64 {
    bench.run("gcc -O2 $ROOT/benches/programs/tiny_calls.c -o plain && gcc -O2 -DFLOOR $ROOT/benches/programs/tiny_calls.c -o floor");
    let [plain, floor] = bench.compare(5, ["./plain", "./floor"]);
    // The loop runs in the shadow of the clock readings, so it is not taken off.
    let two_rdtsc = cpu_per_call(&floor);
    println!("\nTwo rdtsc take {two_rdtsc:.1} ns, in a loop that takes {:.1} ns without them.", cpu_per_call(&plain));
    two_rdtsc
}

pub fn calls(bench: &Bench) {
    let two_rdtsc = two_rdtsc(bench);
    for program in ["tiny_calls", "varied_calls"] {
        bench.run(&format!(
            "gcc -O2 $ROOT/benches/programs/{program}.c -o app && omnitrace-instrument -i 0 -o app.inst -- ./app"
        ));
        for (cores, pin) in [("", ""), (", on one core", "taskset -c 0 ")] {
            let [plain, ours] = bench.compare(7, [&format!("{pin}./app"), &format!("{pin}{OURS}")]);
            let [peer] = bench.compare(3, [&format!("{pin}{UFTRACE} ./app")]);
            let [dumped] = bench.compare(1, [&format!("{pin}{UFTRACE} ./app && {pin}uftrace dump -d out --chrome > trace.json && rm -r out && mkdir out && mv trace.json out")]);
            let added = |runs| cpu_per_call(runs) - cpu_per_call(&plain);
            let bytes_per_call = |runs: &Runs| runs.median(|timing| timing.output_bytes / timing.printed(0));
            heading(&[&format!("{program}{cores}"), "omnitrace", "uftrace", "ratio"]);
            let [a, b] = [added(&ours), added(&peer)];
            row(&[
                "CPU time added per call",
                &format!("{a:.1} ns"),
                &format!("{b:.1} ns"),
                &format!("{:.2} x two rdtsc", a / two_rdtsc),
            ]);
            let [a, b] = [program_seconds(&ours), program_seconds(&peer)];
            row(&[
                "The program's wall time",
                &format!("{a:.2} s"),
                &format!("{b:.2} s"),
                &format!("{:.2} of uftrace's", a / b),
            ]);
            let [a, b] = [ours.seconds(), dumped.seconds()];
            row(&[
                "From command to a trace that opens",
                &format!("{a:.2} s"),
                &format!("{b:.1} s"),
                &format!("{:.0} x faster", b / a),
            ]);
            let [a, b] = [bytes_per_call(&ours), bytes_per_call(&dumped)];
            row(&[
                "Trace size per call",
                &format!("{a:.1} B"),
                &format!("{b:.0} B"),
                &format!("{:.0} x smaller", b / a),
            ]);
        }
        let [once, tenfold] =
            [15_000_000, 150_000_000].map(|calls| bench.run(&format!("{OURS} {calls}")).peak_bytes / 1e6);
        println!("\nPeak memory: {once:.0} MB for 15 million calls, {tenfold:.0} MB for 150 million.");
    }
}

pub fn start(bench: &Bench) {
    let lines = [
        "omnitrace-run /bin/true",
        "omnitrace-sample /bin/true",
        "omnitrace-instrument /bin/true",
        &format!("{UFTRACE} /bin/true"),
    ];
    // After a second without perf events, the kernel takes some 10 ms to open the next.
    let after_a_pause = |line: &&str| {
        let run = |_| {
            std::thread::sleep(std::time::Duration::from_millis(1200));
            bench.run(line).seconds
        };
        let mut seconds: Vec<_> = (0..5).map(run).collect();
        seconds.sort_by(f64::total_cmp);
        seconds[2]
    };
    heading(&["Start to finish", "in a row", "after a pause"]);
    for (line, runs) in lines.iter().zip(bench.compare(21, lines)) {
        row(&[
            &format!("`{line}`"),
            &format!("{:.1} ms", runs.seconds() * 1e3),
            &format!("{:.1} ms", after_a_pause(line) * 1e3),
        ]);
    }
}
