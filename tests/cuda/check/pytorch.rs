//! The checks of `workloads.py` and `jax_profile.py`.

use crate::recording::tally;
use crate::running::{Dialogue, Printed, record, run, traced};
use crate::{Table, median};
use anyhow::Result;
use omnitrace_events::gpu::BuiltInOperation;

const PYTHON: &str = "python3 workloads.py";
const LAUNCHES: f64 = 50_000.0;

pub fn training(table: &mut Table) -> Result<()> {
    const STEPS: usize = 150;
    const WARM_UP_STEPS: usize = 20;
    let line = format!("{PYTHON} train {STEPS}");
    let profiled = run(&format!("{line} profile.json"))?;
    let (first, recording) = record("training", &line)?;
    let (mut plain, mut ours) = (vec![run(&line)?], vec![first]);
    for _ in 0..2 {
        ours.push(run(&traced("training-again", &line))?);
        plain.push(run(&line)?);
    }
    let all = |runs: &[Printed], name| runs.iter().map(|run| run.one(name)).collect::<Result<Vec<_>>>();
    let losses = [all(&plain, "loss")?, all(&ours, "loss")?].concat();
    let is_same = losses.iter().all(|&loss| loss == losses[0]);
    let found = if is_same { format!("{} in all {} runs", losses[0], losses.len()) } else { format!("{losses:?}") };
    table.check("Training ResNet-18: the same loss", is_same, found);
    let (plain, ours) = (all(&plain, "seconds")?, all(&ours, "seconds")?);
    let slower = |seconds: f64| (seconds / median(plain.clone()) - 1.0) * 100.0;
    let steps = |runs: &[f64]| runs.iter().map(|seconds| seconds / STEPS as f64 * 1e3).collect::<Vec<_>>();
    let floor = run(&format!("CUDA_INJECTION64_PATH=./idle.so {line}"))?;
    let [floor, theirs] = [floor.one("seconds")?, profiled.one("seconds")?].map(slower);
    table.figure("A step, plain and ours", format!("{:.2?} and {:.2?} ms", steps(&plain), steps(&ours)));
    let ours = slower(median(ours));
    let found = format!("{ours:.1}%; with CUPTI's records thrown away {floor:.1}%, under torch.profiler {theirs:.1}%");
    table.check("At most 3% slower", ours <= 3.0, found);

    // The two spell names differently, so it is the lists of each name's count that are compared.
    let mut our_counts: Vec<_> = tally(recording.kernels().map(|kernel| kernel.name)).into_values().collect();
    let mut their_counts: Vec<_> = profiled.all("kernel").into_iter().map(|count| count as usize).collect();
    [&mut our_counts, &mut their_counts].into_iter().for_each(|counts| counts.sort_unstable());
    let [ours, theirs] =
        [&our_counts, &their_counts].map(|it| format!("{} of {} names", it.iter().sum::<usize>(), it.len()));
    table.check(
        "The same kernel counts as torch.profiler",
        our_counts == their_counts,
        format!("{ours}, and {theirs}"),
    );
    let fills = recording.work().filter(|work| work.name == BuiltInOperation::Fill.text()).count();
    let ours = [recording.work().count() - recording.kernels().count() - fills, fills];
    let theirs = ["gpu_memcpy", "gpu_memset"].map(|kind| profiled.all(kind).iter().sum::<f64>() as usize);
    table.check("The same copies and fills", ours == theirs, format!("{ours:?} and {theirs:?}"));
    let orphans = recording.work().filter(|work| recording.launch_of(work).is_none()).count();
    table.check("Each has an arrow from its launch", orphans == 0, format!("{orphans} have none"));

    let steps = recording.of("nvtx").filter(|range| range.name == "step").count();
    let workers = tally(recording.of("nvtx").filter(|range| range.name == "load").map(|range| range.track.task().pid));
    let sampled = workers.keys().filter(|pid| recording.sampled_processes.contains(pid)).count();
    let calls = recording.of("cuda_runtime").chain(recording.of("cuda_driver")).count();
    let metrics =
        tally(recording.readings.iter().map(|reading| reading.name.text()).filter(|name| name.contains("GPU")));
    table.check(
        "One trace has ranges, calls, kernels, samples, workers and metrics",
        steps == WARM_UP_STEPS + STEPS
            && sampled == 4
            && calls > 0
            && !metrics.is_empty()
            && !recording.has_note("CUPTI"),
        format!("{steps} steps, {calls} calls, {sampled} workers with ranges and samples, {} metrics", metrics.len()),
    );
    recording
        .notes
        .iter()
        .filter(|note| note.starts_with("Lost"))
        .for_each(|note| table.figure("Its summary", note.clone()));
    Ok(())
}

/// Times drift, and differ from one process to the next, so the rivals take turns and are started again and again.
pub fn overhead(table: &mut Table) -> Result<()> {
    const STARTS: usize = 6;
    const TURNS: usize = 3;
    let line = format!("{PYTHON} launch {LAUNCHES}");
    let lines = [
        line.clone(),
        format!("CUDA_INJECTION64_PATH=./idle.so {line}"),
        format!("CUDA_INJECTION64_PATH=./idle-callbacks.so {line}"),
        format!("{line} /dev/null"),
        traced("overhead", &line),
        format!("export OMNITRACE_USE_SAMPLING=off OMNITRACE_USE_PROCESS_SAMPLING=off; {}", traced("unsampled", &line)),
    ];
    let mut times: [Vec<f64>; 6] = Default::default();
    for _ in 0..STARTS {
        let mut rivals = lines.iter().map(|line| Dialogue::start(line)).collect::<Result<Vec<_>>>()?;
        rivals.iter_mut().try_for_each(|rival| rival.listen().map(drop))?;
        for _ in 0..TURNS {
            for (times, rival) in times.iter_mut().zip(&mut rivals) {
                times.push(rival.ask()?.one("microseconds")?);
            }
        }
        rivals.iter_mut().for_each(Dialogue::hang_up);
    }
    let medians = times.clone().map(median);
    let describe = |index: usize| {
        let (least, most) = times[index].iter().fold((f64::INFINITY, 0.0), |(a, b), &time| (time.min(a), time.max(b)));
        format!("{:.2} µs ({least:.2} to {most:.2}), {:+.2}", medians[index], medians[index] - medians[0])
    };
    let titles = [
        "A launch from PyTorch, plain",
        "With CUPTI's records thrown away",
        "With an empty callback too",
        "Under torch.profiler",
    ];
    titles.iter().enumerate().for_each(|(index, title)| table.figure(title, describe(index)));
    table.figure("Ours without stack samples", describe(5));
    let share = (medians[4] - medians[0]) / (medians[3] - medians[0]);
    let found = format!("{}: {:.0}% of it", describe(4), share * 100.0);
    table.check("We add at most half of what torch.profiler adds", share <= 0.5, found);

    std::fs::write("one-line", "\n")?;
    let theirs = run(&format!("{line} profile.json < one-line"))?.one("bytes")? / LAUNCHES;
    let (_, recording) = record("bytes", &format!("{line} < one-line"))?;
    let launches = recording.kernels().filter_map(|kernel| recording.launch_of(kernel));
    let count = tally(launches.filter(|call| call.name == "cudaLaunchKernel").map(|call| call.begin)).len();
    // Two come before the loop.
    table.check("Each kernel has its `cudaLaunchKernel`", count == LAUNCHES as usize + 2, format!("{count} have"));
    let ours = recording.bytes as f64 / LAUNCHES;
    table.check(
        "We write at most 1/20 of its bytes",
        ours * 20.0 <= theirs,
        format!("{ours:.1} and {theirs:.0} for each launch, counting the whole file: 1/{:.0}", theirs / ours),
    );
    Ok(())
}

pub fn nccl(table: &mut Table) -> Result<()> {
    let (printed, recording) = record("nccl", &format!("{PYTHON} reduce 10"))?;
    let calls = recording.slices.iter().filter(|slice| slice.name == "ncclAllReduce");
    let sizes: Vec<_> = calls.map(|call| call.number("bytes").unwrap_or(0)).collect();
    let is_right = sizes == [4096; 10] && printed.one("sum")? == 1024.0;
    table.check("Ten `ncclAllReduce` of 4,096 bytes on one rank", is_right, format!("{:?}", tally(&sizes)));
    let ranges = Vec::from_iter(recording.slices.iter().filter(|slice| slice.name.starts_with("NCCL: ncclCommInit")));
    let first_call =
        recording.slices.iter().filter(|slice| slice.name == "ncclAllReduce").map(|slice| slice.begin).min();
    let have_ended = !ranges.is_empty() && ranges.iter().all(|range| Some(range.end) < first_call);
    table.check("NCCL's own ranges end with their calls", have_ended, format!("{} for the communicator", ranges.len()));
    Ok(())
}

pub fn profiler(table: &mut Table) -> Result<()> {
    let line = format!("{PYTHON} late 10");
    let (plain, (traced, recording)) = (run(&line)?.all("kernel_us"), record("profiler", &line)?);
    let (traced, before) = (traced.all("kernel_us"), recording.kernels().count());
    let (counts, plain, traced) = ([plain.len(), traced.len()], median(plain), median(traced));
    table.check(
        "torch.profiler works in a traced program, and we say that it took CUPTI",
        counts == [10; 2]
            && (traced / plain - 1.0).abs() < 0.05
            && before == 11
            && recording.has_note("asked for CUPTI"),
        format!("it sees {} kernels of {traced:.0} µs ({plain:.0} without us); we keep the {before} before", counts[1]),
    );
    Ok(())
}

pub fn jax(table: &mut Table) -> Result<()> {
    let kernels = record("jax", "python3 jax_profile.py")?.0.one("kernels")?;
    table.check(
        "JAX's profiler works in a traced program",
        kernels == 100.0,
        format!("it sees {kernels} of 100 kernels"),
    );
    Ok(())
}
