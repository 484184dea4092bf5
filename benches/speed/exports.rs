//! Each answer and format of `omnitrace-report`: on 5 million slices beside its peer, and as its input grows.

use crate::measure::{Bench, Timing, heading, is_chosen, row, test_tools};
use crate::traces::{SHAPES, Shape};
use std::path::{Path, PathBuf};

const SLICES: u64 = 5_000_000;
const PROGRAMS: [&str; 2] = ["tiny_calls", "varied_calls"];
const WITH_WAITS: [&str; 3] = ["locks", "kernels", "messages"];

const ANSWERS: [&str; 14] = [
    "--stats",
    "--tree",
    "--by thread",
    "--from 0",
    "--diff $RUN",
    "--critical-path",
    "--format json",
    "--format kernels-csv",
    "--format ctf",
    "--format sqlite",
    "--format folded",
    "--format flamegraph",
    "--format perfetto",
    "--merge --exact",
];

/// `None` for the merge of what is no job.
fn answer(bench: &Bench, flags: &str, run: &Path) -> Option<Timing> {
    let (is_merge, is_job) = (flags.starts_with("--merge"), run.read_dir().unwrap().count() > 1);
    let output = if is_merge { "" } else { "-o out/it" };
    let line = format!("RUN={}; mkdir out && omnitrace-report {flags} {output} $RUN", run.display());
    (is_job || !is_merge).then(|| bench.run(&line))
}

/// It stays in the target folder until the next is made, for a profiler to be run on.
fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("runs").join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// In a process of its own, as a child's peak memory starts at that of its parent.
fn generated(name: &str, shape: Shape, slices: u64) -> PathBuf {
    let (folder, mut status) = (folder(name), -1);
    // SAFETY: the benchmark has no other thread, the child never returns, and the wait only writes to the status.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(std::panic::catch_unwind(|| shape(&folder, slices)).is_err().into()),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    assert_eq!(status, 0);
    folder
}

fn beside_peers(bench: &Bench, name: &str, run: &Path, uftrace_dump_seconds: Option<f64>) {
    let query = format!("node $ROOT/tests/perfetto/query.cjs {}/perfetto", test_tools());
    bench.run(&format!("rm -f whole.proto; omnitrace-report --format perfetto -o whole.proto {}", run.display()));
    let load = bench.run(&format!("{query} whole.proto 'select count(*) from slice'"));
    let slices = load.stdout.trim_matches(|c: char| !c.is_ascii_digit());
    println!("\n{name}: the trace processor loads {slices} slices in {:.1} s.", load.seconds);
    heading(&[name, "Time", "Beside its peer", "Peak memory", "Size"]);
    for flags in &ANSWERS[4..] {
        let mut timings: Vec<_> = (0..3).filter_map(|_| answer(bench, flags, run)).collect();
        timings.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let Some(Timing { seconds, peak_bytes, output_bytes, .. }) = timings.get(1) else { continue };
        let dump = uftrace_dump_seconds.filter(|_| flags.ends_with("json")).map(|seconds| (seconds, "uftrace's"));
        let (peer, whose) = dump.unwrap_or((load.seconds, "the load"));
        row(&[
            &format!("`{flags}`"),
            &format!("{seconds:.2} s"),
            &format!("1/{:.1} of {whose}", peer / seconds),
            &format!("{:.0} MB", peak_bytes / 1e6),
            &format!("{:.1} MB", output_bytes / 1e6),
        ]);
    }
}

pub fn exports(bench: &Bench) {
    let is_wanted = |name: &str| is_chosen(name, &[&PROGRAMS[..], &WITH_WAITS].concat());
    for program in PROGRAMS.into_iter().filter(|program| is_wanted(program)) {
        let run = folder(program);
        bench.run(&format!(
            "gcc -O2 $ROOT/benches/programs/{program}.c -o app && omnitrace-instrument -i 0 --exact -- ./app {SLICES} && \
             mv $(find out -name 'perfetto-trace*') {} && uftrace record -d calls -P . --no-libcall ./app {SLICES}",
            run.display()
        ));
        let dump = bench.run("mkdir out && uftrace dump -d calls --chrome > out/trace.json");
        beside_peers(bench, program, &run, Some(dump.seconds));
    }
    for (name, shape) in SHAPES.into_iter().filter(|(name, _)| WITH_WAITS.contains(name) && is_wanted(name)) {
        beside_peers(bench, name, &generated(name, shape, SLICES), None);
    }
}

/// The word `huge` adds 50 million slices, whose exports take up to 30 GB of disk.
pub fn growth(bench: &Bench) {
    let is_huge = std::env::args().any(|word| word == "huge");
    let sizes: &[u64] = if is_huge { &[10 * SLICES] } else { &[1000, SLICES / 10, SLICES] };
    for (name, shape) in SHAPES.into_iter().filter(|(name, _)| is_chosen(name, &SHAPES.map(|(name, _)| name))) {
        let mut rows = ANSWERS.map(|flags| vec![format!("`{flags}`")]);
        for &slices in sizes {
            let run = generated(name, shape, slices);
            for (row, flags) in rows.iter_mut().zip(ANSWERS) {
                let timing = answer(bench, flags, &run);
                row.extend(timing.map(|it| format!("{:.3} s, {:.0} MB", it.seconds, it.peak_bytes / 1e6)));
            }
        }
        let titles: Vec<_> =
            [name.to_owned()].into_iter().chain(sizes.iter().map(|it| format!("{it} slices"))).collect();
        heading(&titles.iter().map(String::as_str).collect::<Vec<_>>());
        let rows = rows.iter().filter(|cells| cells.len() > 1);
        rows.for_each(|cells| row(&cells.iter().map(String::as_str).collect::<Vec<_>>()));
    }
}
