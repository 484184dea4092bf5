//! What the user's wall clock shows when every core is busy, and what that would be on a wide node.

use crate::measure::{Bench, Runs, Timing, heading, row};
use crate::wide_round::serial_seconds_per_chunk;
use omnitrace_events::arena::SLOTS_PER_CHUNK;
use omnitrace_events::{Event, Fact};
use omnitrace_perfetto::Scope;
use std::collections::HashSet;
use std::time::Duration;

const WIDE: f64 = 128.0;
const CROWDED_RANKS: f64 = 32.0;
/// The places of the figures that the programs print; see `loop_times.h`.
const WALL: usize = 0;
const OWN: usize = 1;
const SERIAL: usize = 2;
const SPREAD: usize = 3;

#[derive(Clone, Copy)]
struct Workload {
    name: &'static str,
    tool: &'static str,
    program: &'static str,
    steps: f64,
    /// How long a step is, in rounds of 1.5 to 2.5 ns.
    work: f64,
    /// How many records a thread writes in each step.
    slots: f64,
    /// Threads or ranks.
    width: f64,
}

fn cores() -> f64 {
    std::thread::available_parallelism().unwrap().get() as f64
}

fn build(bench: &Bench) -> [Workload; 5] {
    for (compiler, program) in [("mpicc.openmpi", "halo"), ("gcc -fopenmp", "short_regions"), ("gcc", "busy_threads")] {
        bench.run(&format!("{compiler} -O2 -pthread $ROOT/benches/programs/{program}.c -o {program}"));
    }
    [
        ("MPI halo exchange", "omnitrace-run --", "halo", 1e5, 1e4, 29.0),
        ("OpenMP regions", "omnitrace-sample", "short_regions", 1e5, 1e4, 6.0),
        ("Samples alone", "omnitrace-sample", "busy_threads", 7e5, 1600.0, 0.0),
        ("Probes", "omnitrace-instrument -i 0 --", "busy_threads", 7e5, 1600.0, 2.0),
        ("`--exact`", "omnitrace-instrument -i 0 --exact --", "busy_threads", 8e6, 160.0, 2.0),
    ]
    .map(|(name, tool, program, steps, work, slots)| Workload {
        name,
        tool,
        program,
        steps,
        work,
        slots,
        width: cores(),
    })
}

impl Workload {
    fn is_job(self) -> bool {
        self.program == "halo"
    }

    fn line(self) -> String {
        let Self { tool, program, steps, work, width, .. } = self;
        let placing = if width > cores() { "--oversubscribe --bind-to none" } else { "--bind-to hwthread" };
        let launcher = match self.is_job() {
            true => format!("mpirun.openmpi --allow-run-as-root --use-hwthread-cpus {placing} -n {width}"),
            false => format!("OMP_NUM_THREADS={width}"),
        };
        format!("{launcher} {tool} ./{program} {steps:.0} {work:.0}")
    }

    fn under(self, tool: &'static str) -> String {
        Self { tool, ..self }.line()
    }
}

pub fn slowdowns(bench: &Bench) {
    let (workloads, budget) = (build(bench), Duration::from_secs(25));
    heading(&["Slower than plain", "A step", "The loop", "The whole command"]);
    let print = |name, workload: Workload, plain: &Runs, traced: &Runs| {
        let step = format!("{:.2} µs", plain.median(|timing| timing.printed(WALL)) * 1e6 / workload.steps);
        let in_loop = traced.percent_above(plain, |timing| timing.printed(WALL));
        row(&[name, &step, &in_loop, &traced.percent_above(plain, |timing| timing.seconds)]);
    };
    let [job, others @ ..] = workloads;
    let peer = job.under("eztrace -o out -t openmpi");
    let [plain, ours, theirs] = bench.compare_for(2 * budget, [&job.under(""), &job.line(), &peer]);
    print(job.name, job, &plain, &ours);
    print("The same under EZTrace", job, &plain, &theirs);
    for workload in others {
        let [plain, ours] = bench.compare_for(budget, [&workload.under(""), &workload.line()]);
        print(workload.name, workload, &plain, &ours);
    }
}

/// What one thread does for all is taken to hold up every core, as it does in a program that runs in lock step.
pub fn recorder_time(bench: &Bench) {
    heading(&[
        "The recorder's CPU time",
        "Serial, of one core",
        "Spread, of each",
        "Serial when crowded",
        "Serial for the chunks of 128",
        "At 128 cores, derived",
    ]);
    let per_chunk = serial_seconds_per_chunk();
    for workload in build(bench) {
        let width = if workload.is_job() { CROWDED_RANKS } else { WIDE };
        let crowded = Workload { width, steps: workload.steps * cores() / width, ..workload };
        let [usual, crowded] = bench.compare(2, [&workload.line(), &crowded.line()]);
        let of_one_core = |timing: &Timing| timing.printed(SERIAL) / timing.printed(WALL);
        let share = |place| usual.median(|timing| timing.printed(place) / timing.printed(OWN));
        let (serial, spread, when_crowded) = match workload.is_job() {
            // Every rank has a recorder of its own, and all of them wake at the same moments.
            true => (0.0, share(SERIAL) + share(SPREAD), crowded.median(of_one_core) / width),
            false => (usual.median(of_one_core), share(SPREAD), crowded.median(of_one_core)),
        };
        let chunks_per_second =
            workload.steps * workload.slots / SLOTS_PER_CHUNK as f64 / usual.median(|timing| timing.printed(WALL));
        let (for_chunks, derived) = match (workload.is_job(), WIDE * chunks_per_second * per_chunk) {
            (true, _) => (0.0, spread.max(when_crowded)),
            (false, for_chunks) => (for_chunks, spread + when_crowded + for_chunks),
        };
        let [serial, spread, when_crowded, for_chunks, derived] =
            [serial, spread, when_crowded, for_chunks, derived].map(|share| format!("{:.2}%", 100.0 * share));
        row(&[workload.name, &serial, &spread, &when_crowded, &for_chunks, &derived]);
    }
}

/// It takes a minute, or eleven with the word `ten-minutes`.
pub fn long_job(bench: &Bench) {
    let [job, ..] = build(bench);
    let steps_per_minute = (60.0 * job.steps / bench.run(&job.line()).printed(WALL)).round();
    heading(&["The halo job", "Its loop", "Outside it", "Ranks' files", "All files", "Peak memory", "Arrows, merged"]);
    for minutes in [1.0, 10.0].into_iter().take(1 + usize::from(std::env::args().any(|word| word == "ten-minutes"))) {
        let steps = minutes * steps_per_minute;
        let timing = bench.run(&Workload { steps, ..job }.line());
        let out = bench.path("out");
        let folder = out.read_dir().unwrap().next().unwrap().unwrap().path();
        let (mut begun, mut ended, mut sends, mut sent_bytes) = (HashSet::new(), HashSet::new(), 0, 0);
        let merged = std::fs::File::open(folder.join("merged.proto")).unwrap();
        let merged_bytes = merged.metadata().unwrap().len() as f64;
        let mut count = |event: Event<'_>| match event {
            Event::Slices { details, .. } => details.iter().for_each(|detail| match detail.fact {
                Fact::FlowOut(flow) => _ = begun.insert(flow),
                Fact::FlowIn(flow) => _ = ended.insert(flow),
                _ => {}
            }),
            Event::Totals(totals) => {
                let of_sends = totals
                    .iter()
                    .filter(|it| (it.name.category(), it.name.text(), it.metric) == ("mpi", "MPI_Isend", None));
                sends = of_sends.fold(sends, |sum: u64, total| sum.wrapping_add(total.sums.calls));
            }
            Event::Traffic(traffic) => sent_bytes += traffic.iter().map(|peer| peer.sent_bytes).sum::<u64>(),
            _ => {}
        };
        omnitrace_perfetto::read(merged, Scope::Everything, &mut count).unwrap();
        let messages = (2.0 * steps * job.width) as u64;
        assert_eq!((sends, sent_bytes), (messages, 256 * messages));
        let [ranks_files, all_files, peak] =
            [timing.output_bytes - merged_bytes, timing.output_bytes, timing.peak_bytes]
                .map(|bytes| format!("{:.0} MB", bytes / 1e6));
        let [in_loop, outside] =
            [timing.printed(WALL), timing.seconds - timing.printed(WALL)].map(|seconds| format!("{seconds:.1} s"));
        let arrows = begun.intersection(&ended).count().to_string();
        row(&[&format!("{minutes} min"), &in_loop, &outside, &ranks_files, &all_files, &peak, &arrows]);
    }
}
