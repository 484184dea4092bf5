//! The merge and the one summary with which a job ends.

use super::roster::{Attendance, Outcome, Roster, Seat};
use crate::output::OutputFolder;
use crate::pipeline::complete_traces;
use crate::summary::{Summary, counted, describe_ending, quoted, say};
use omnitrace_analysis::{FlatProfile, bytes, count, printable};
use omnitrace_events::{Note, NoteKind};
use omnitrace_exports::profile_files;
use omnitrace_merge::{Job, Merged, describe_ranks, prepare_rank};
use omnitrace_perfetto::Scope;
use omnitrace_settings::Settings;
use rustix::thread::{CpuSet, sched_setaffinity};
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long recorders that have outlived their launcher get to complete their traces.
const STRAGGLING: Duration = Duration::from_secs(3);
/// A prefix may add folders, and a later job may have moved files aside.
const SEARCH_DEPTH: usize = 4;

/// The rank's `trace` is complete. If it is the last, this ends the job.
pub fn end_rank(
    seat: &Seat,
    trace: &Path,
    outcome: &Outcome,
    profile: &FlatProfile,
    folder: &OutputFolder,
    settings: &Settings,
) {
    let Seat { roster, rank, is_handed_over, .. } = seat;
    let say_how_to_merge = |why: &str| {
        let (number, folder) = (rank.number, quoted(roster.folder()));
        say(&format!("omnitrace: rank {number} {why}. If no summary follows: omnitrace-report --merge {folder}\n"));
    };
    if settings.combine_traces {
        // If this fails, the merge does the work itself.
        let _ = prepare_rank(trace, *rank, slice_budget(settings));
    }
    if let Err(error) = seat.leave(outcome) {
        let results = Vec::from_iter(outcome.results().map(|line| line.to_string()));
        let results = printable(&results.join(" "), usize::MAX);
        say_how_to_merge(&format!("cannot tell the others that it has finished: {error}. {results}"));
    }
    let attendance = roster.attendance();
    if attendance.is_anyone_running() || *is_handed_over && !attendance.has_ended {
        return;
    }
    // Once MPI is up every rank has started, so those that have not come are not being recorded.
    let has_used_mpi = || profile.rows().iter().any(|row| row.name.starts_with("MPI_Init") && row.category == "mpi");
    if rank.count.is_some_and(|count| attendance.started.len() < count as usize) && !has_used_mpi() {
        return say_how_to_merge("has finished before all ranks have started");
    }
    end_job(roster, &attendance, folder.trace_folder(), settings, &[]);
}

/// For a recorder whose program has started jobs, and has ended. `results` are its own.
pub fn end_jobs(rosters: &[Roster], folder: &OutputFolder, settings: &Settings, results: &[Note]) {
    let start = Instant::now();
    for roster in rosters {
        let mut attendance = roster.attendance();
        while attendance.is_anyone_running() && start.elapsed() < STRAGGLING {
            std::thread::sleep(Duration::from_millis(20));
            attendance = roster.attendance();
        }
        end_job(roster, &attendance, folder.trace_folder(), settings, results);
    }
}

/// What only some ranks have to say names them. How they ended is left out if all ended alike.
fn results_of(outcomes: &[(u32, Outcome)]) -> Vec<Note> {
    let (mut endings, mut results) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (rank, outcome) in outcomes {
        outcome.status.iter().for_each(|&status| endings.entry(status).or_default().push(*rank));
        outcome.results().for_each(|line| results.entry(line).or_default().push(*rank));
    }
    let do_differ = endings.len() > 1;
    let endings = endings.into_iter().filter(|_| do_differ).map(|(status, ranks)| {
        Note::remark(format!(
            "The program {} ({})",
            describe_ending(Some(ExitStatus::from_raw(status))),
            describe_ranks(ranks)
        ))
    });
    let results = results.into_iter().map(|(line, ranks)| match ranks.len() == outcomes.len() {
        true => line,
        false => line.applying_to(&describe_ranks(ranks)),
    });
    endings.chain(results).collect()
}

fn slice_budget(settings: &Settings) -> Option<u64> {
    (!settings.exact).then_some(settings.slice_budget.into())
}

/// A launcher pins each rank to a core, but the other ranks have now left theirs. The kernel still keeps this thread and
/// those that it starts to the cores of the job's control group.
fn use_all_cores() {
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
    let _ = sched_setaffinity(None, &all);
}

/// The job's profile, and the lines of the summary about its files.
fn write_profile(job: &Job, program: &str, settings: &Settings) -> (FlatProfile, Vec<Note>) {
    let mut profile = FlatProfile::default();
    job.read(Scope::Profile, &mut profile);
    (profile, profile_files::write_for_job(job, Some(program), settings))
}

/// `None` if the traces are not to be merged.
fn merge(job: &Job, settings: &Settings) -> Option<anyhow::Result<Merged>> {
    let limit = Some(settings.merge_timeout.0).filter(|limit| !limit.is_zero());
    settings.combine_traces.then(|| job.merge(&job.merged_path(), slice_budget(settings), limit))
}

fn end_job(roster: &Roster, attendance: &Attendance, trace_folder: &Path, settings: &Settings, more: &[Note]) {
    if !roster.take_on_ending(attendance) {
        return;
    }
    let outcomes: Vec<_> = attendance.started.iter().filter_map(|&rank| Some((rank, roster.outcome(rank)?))).collect();
    let find = |folder| Job::all_under(folder, SEARCH_DEPTH).into_iter().find(|job| job.id() == outcomes[0].1.job);
    let Some(job) = outcomes.first().and_then(|_| find(roster.folder()).or_else(|| find(trace_folder))) else {
        return say(&format!("omnitrace: no rank has left a trace in {}\n", quoted(roster.folder())));
    };
    use_all_cores();
    let unfinished = job.files.iter().map(|file| &file.path).filter(|_| attendance.is_anyone_running());
    let failures = complete_traces(unfinished);
    let (merging, (profile, profile_results)) = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || merge(&job, settings));
        let profile = write_profile(&job, &outcomes[0].1.program, settings);
        (thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(|| merge(&job, settings)), profile)
    });

    let (folder, merged, mut results) = (job.folder(), job.merged_path(), results_of(&outcomes));
    results.extend(more.iter().cloned().chain(failures));
    let ranks = counted(job.files.len() as u64, "rank", "ranks");
    results.push(Note::remark(format!("Traces: {ranks} in {}", folder.display())));
    let by_hand = format!("To merge them: omnitrace-report --merge {}", quoted(folder));
    let mut file_to_open = &job.files[0].path;
    match merging {
        None => results.push(Note::remark(by_hand)),
        Some(Err(error)) => results.push(Note::new(NoteKind::Error, format!("{error:#}. {by_hand}"))),
        Some(Ok(written)) => {
            let (size, slices) = (bytes(written.bytes), count(written.slices));
            results.push(Note::remark(format!("Merged: {} ({size}, {slices} slices)", merged.display())));
            results.extend(written.notes);
            file_to_open = &merged;
        }
    }
    results.extend(profile_results);
    let all = || outcomes.iter().map(|(_, outcome)| outcome);
    let statuses = || all().filter_map(|outcome| outcome.status);
    let summary = Summary {
        program: &outcomes[0].1.program,
        status: statuses().find(|&status| status != 0).or(statuses().next()).map(ExitStatus::from_raw),
        elapsed_ns: all().map(|outcome| outcome.elapsed_ns).max().unwrap_or(0),
        ranks: Some(format!("{ranks} on {}", counted(job.host_count() as u64, "host", "hosts"))),
        processes: all().map(|outcome| outcome.processes.max(1)).sum(),
        threads: all().map(|outcome| outcome.threads.max(1)).sum(),
        profile: &profile,
        results: &results,
        file_to_open,
        trace: folder,
    };
    summary.print(settings);
}
