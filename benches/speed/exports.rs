//! Each format of `omnitrace-report` on 5 million slices, beside uftrace's export and the trace processor's loading.

use crate::measure::{Bench, heading, is_chosen, row};

const PROGRAMS: [&str; 2] = ["tiny_calls", "varied_calls"];
const LOAD: &str = "node $ROOT/tests/perfetto/query.cjs ${TOOLS}/omnitrace-test-tools/perfetto trace.proto 'select count(*) from slice'";

pub fn exports(bench: &Bench) {
    let cache = std::env::var("XDG_CACHE_HOME").unwrap_or_else(|_| "$HOME/.cache".to_owned());
    for program in PROGRAMS.into_iter().filter(|program| is_chosen(program, &PROGRAMS)) {
        bench.run(&format!(
            "gcc -O2 $ROOT/benches/programs/{program}.c -o app && omnitrace-instrument -i 0 --exact -- ./app 5000000 && \
             mv $(find out -name 'perfetto-trace*') trace.proto && uftrace record -d calls -P . --no-libcall ./app 5000000"
        ));
        let load = bench.run(&format!("TOOLS={cache}; {LOAD}"));
        let dump = bench.run("mkdir out && uftrace dump -d calls --chrome > out/trace.json").seconds;
        println!(
            "\n{program}: the trace processor loads {} slices in {:.1} s, and `uftrace dump --chrome` takes {dump:.1} s.",
            load.stdout.trim_matches(|c: char| !c.is_ascii_digit()),
            load.seconds
        );
        heading(&["`--format`", "time", "ratio", "peak memory", "size"]);
        for format in ["json", "kernels-csv", "ctf", "sqlite", "folded", "flamegraph", "perfetto"] {
            let [runs] =
                bench.compare(3, [&format!("mkdir out && omnitrace-report --format {format} -o out/it trace.proto")]);
            let (peer, name) = if format == "json" { (dump, "uftrace's") } else { (load.seconds, "the load") };
            row(&[
                format,
                &format!("{:.2} s", runs.seconds()),
                &format!("1/{:.1} of {name}", peer / runs.seconds()),
                &format!("{:.0} MB", runs.median(|timing| timing.peak_bytes) / 1e6),
                &format!("{:.1} MB", runs.median(|timing| timing.output_bytes) / 1e6),
            ]);
        }
    }
}
