//! The checks of `scenes.cu`.

use crate::recording::{Recording, Slice, tally};
use crate::running::{Printed, record};
use crate::{Table, median};
use anyhow::{Context, Result};
use omnitrace_events::Value;

const LAST_RECORDS_LOST: &str = "last records could be fetched";

fn check_variety(table: &mut Table, name: &str, program: &str) -> Result<()> {
    let (printed, recording) = record(name, &format!("{program} variety"))?;
    let describe = |work: &Slice| {
        let launch = recording.launch_of(work).map_or("nothing", |launch| launch.name);
        let size = work.number("bytes").or(work.number("grid_x")).unwrap_or(0);
        format!("{launch} {} {size}", work.name.trim_start_matches("void ").split('(').next().unwrap_or_default())
    };
    let found: Vec<_> = recording.work().map(describe).collect();
    let expected = [
        &["cudaMemcpy CopyHostToDevice 1024", "cudaMemset FillBuffer 512", "cudaLaunchKernel add<1> 256"][..],
        &["cudaGraphLaunch add<10> 256"; 6],
        &["cuLaunchKernel add<100> 256", "cudaLaunchKernel spin 16"],
        &["cudaMemcpyAsync CopyDeviceToDevice 256", "cudaMemcpy CopyDeviceToHost 4"],
    ];
    let is_right = found == expected.concat() && printed.one("sum")? == 161.0 && recording.of("nvtx").count() == 1;
    let found =
        if is_right { format!("{} with arrows", found.len()) } else { format!("{found:?} {:?}", recording.notes) };
    table.check("Copies, a fill, graphs and a launch through the driver", is_right, found);
    Ok(())
}

pub fn variety(table: &mut Table) -> Result<()> {
    check_variety(table, "variety", "./scenes")
}

/// Work that seems to start too early is moved to 1 ns after its launch, so only a wider gap shows alignment.
fn check_alignment(table: &mut Table, what: &str, recording: &Recording, kernels: &[&Slice]) {
    let waits: Vec<_> = recording.of("cuda_runtime").filter(|call| call.name == "cudaDeviceSynchronize").collect();
    let gaps = kernels.iter().map(|kernel| {
        let launch = recording.launch_of(kernel)?;
        let wait = waits.get(waits.partition_point(|wait| wait.begin < launch.begin))?;
        Some((kernel.begin - launch.begin, wait.end - kernel.end))
    });
    let (after, before): (Vec<_>, Vec<_>) = gaps.map(|gaps| gaps.unwrap_or((0, 0))).unzip();
    let [after, before] = [after, before].map(|gaps| gaps.into_iter().min().unwrap_or(0));
    let [shown_after, shown_before] = [after, before].map(|gap| gap as f64 / 1e3);
    let found =
        format!("at least {shown_after:.1} µs after the launch, {shown_before:.1} µs before the synchronise ends");
    table.check(what, after > 1 && before > 0, found);
}

fn check_launches(table: &mut Table, name: &str, program: &str, seconds: u32) -> Result<(Printed, Recording)> {
    let (printed, recording) = record(name, &format!("{program} launches {seconds}"))?;
    let kernels = recording.kernels_called("tiny");
    let lanes: Vec<_> = tally(kernels.iter().map(|kernel| kernel.track)).into_values().collect();
    let launches = tally(kernels.iter().filter_map(|kernel| Some(recording.launch_of(kernel)?.begin))).len();
    table.check(
        "100,000 launches on 4 streams: each kernel once",
        lanes == [25_000; 4] && launches == 100_000,
        format!("{lanes:?} on the tracks, with arrows from {launches} launches"),
    );
    let (early, late) = kernels.split_at(kernels.len() / 2);
    check_alignment(table, "The first half is aligned", &recording, early);
    check_alignment(table, &format!("The second half, {seconds} s later, is aligned"), &recording, late);

    let (events, timed) = (printed.all("event_ns"), recording.kernels_called("timed"));
    let errors =
        timed.iter().skip(1).zip(&events).map(|(kernel, ns)| ((kernel.end - kernel.begin) as f64 / ns - 1.0).abs());
    let worst = errors.fold(0.0, f64::max) * 100.0;
    table.check(
        "Kernels of 1 to 100 ms are within 2% of CUDA events",
        timed.len() == events.len() + 1 && worst <= 2.0,
        format!("{worst:.2}% at worst, of {}", events.len()),
    );
    Ok((printed, recording))
}

pub fn launches(table: &mut Table) -> Result<()> {
    let (printed, recording) = check_launches(table, "launches", "./scenes", 60)?;
    // CUDA writes capitals.
    let address = printed.texts("pci").next().context("the program did not print its device")?.to_lowercase();
    let is_there = |work: &Slice| matches!(work.argument("pci"), Some(Value::Text(pci)) if pci.text() == address);
    table.check("Kernels have the device's PCI address", recording.work().all(is_there), address.clone());

    // Each is a word in a track's name, what nvidia-smi's figure is called, that figure's unit in ours, and the tolerance.
    let metrics = [
        ("Power", "watts", 1.0, 0.03),
        ("Memory Usage", "mebibytes", 1.048576, 0.01),
        ("Temperature", "celsius", 1.0, 0.03),
        ("Busy", "busy", 1.0, 0.03),
        ("Clock", "megahertz", 1.0, 0.01),
    ];
    for (word, theirs, scale, tolerance) in metrics {
        let is_meant = |name: &str| name.starts_with(&format!("GPU {word} [")) && name.ends_with(&address);
        let readings: Vec<_> = recording.readings.iter().filter(|reading| is_meant(reading.name.text())).collect();
        let ours = printed
            .all("smi_ns")
            .into_iter()
            .filter_map(|time| Some(readings.iter().rfind(|reading| reading.time.0 <= time as u64)?.value / scale));
        let (ours, smi) = (median(ours), median(printed.all(theirs)));
        let is_right = (ours / smi - 1.0).abs() <= tolerance;
        table.check(&format!("{word} agrees with nvidia-smi"), is_right, format!("{ours:.1} and {smi:.1} ({theirs})"));
    }
    Ok(())
}

fn check_endings(table: &mut Table, name: &str, program: &str) -> Result<()> {
    let (printed, recording) = record(&format!("{name}-killed"), &format!("{program} killed"))?;
    let last_end = recording.kernels().map(|kernel| kernel.end).max().unwrap_or(0);
    let lost = (printed.one("death_ns")? - last_end as f64) / 1e9;
    let is_right = lost < 1.0 && recording.has_note(LAST_RECORDS_LOST);
    table.check("A killed program loses under a second, with a note", is_right, format!("{lost:.2} s"));

    for (scene, what, has_note) in [
        ("hung", "Killed during a long kernel, it keeps those before", true),
        ("worker", "A forked worker that calls `_exit` loses nothing", false),
    ] {
        let (_, recording) = record(&format!("{name}-{scene}"), &format!("{program} {scene}"))?;
        let count = recording.kernels_called("tiny").len();
        table.check(what, count == 100 && recording.has_note(LAST_RECORDS_LOST) == has_note, format!("{count} of 100"));
    }
    Ok(())
}

pub fn endings(table: &mut Table) -> Result<()> {
    check_endings(table, "ending", "./scenes")
}

/// `$OTHER_SCENES` is a build of `scenes.cu` with another release of CUDA.
pub fn other_release(table: &mut Table) -> Result<()> {
    if std::env::var_os("OTHER_SCENES").is_none() {
        table.figure("Another release of CUDA", "not checked, as OTHER_SCENES is not set".into());
        return Ok(());
    }
    let program = "\"$OTHER_SCENES\"";
    let (printed, _) = record("other-versions", &format!("{program} versions"))?;
    table.figure("With another release", printed.texts("versions").collect());
    check_variety(table, "other-variety", program)?;
    check_launches(table, "other-launches", program, 0)?;
    check_endings(table, "other", program)
}
