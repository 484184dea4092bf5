//! The merge and the one summary with which a job ends.

use super::roster::{Attendance, Outcome, Roster, Seat};
use crate::output::OutputFolder;
use crate::summary::{Summary, counted, describe_ending, quoted, say};
use omnitrace_analysis::{FlatProfile, bytes, count, printable};
use omnitrace_events::{Note, NoteKind};
use omnitrace_exports::profile_files;
use omnitrace_merge::{Job, describe_ranks};
use omnitrace_perfetto::Scope;
use omnitrace_settings::Settings;
use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

/// How long recorders that have outlived their launcher get to complete their traces.
const STRAGGLING: Duration = Duration::from_secs(3);
/// A prefix may add folders, and a later job may have moved files aside.
const SEARCH_DEPTH: usize = 4;

/// The rank's trace is complete. If it is the last, this ends the job.
pub fn end_rank(seat: &Seat, outcome: &Outcome, profile: &FlatProfile, folder: &OutputFolder, settings: &Settings) {
    let Seat { roster, rank, is_handed_over } = seat;
    let say_how_to_merge = |why: &str| {
        let (number, folder) = (rank.number, quoted(roster.folder()));
        say(&format!("omnitrace: rank {number} {why}. If no summary follows: omnitrace-report --merge {folder}\n"));
    };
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

fn end_job(roster: &Roster, attendance: &Attendance, trace_folder: &Path, settings: &Settings, more: &[Note]) {
    if !roster.take_on_ending(attendance) {
        return;
    }
    let outcomes: Vec<_> = attendance.started.iter().filter_map(|&rank| Some((rank, roster.outcome(rank)?))).collect();
    let find = |folder| Job::all_under(folder, SEARCH_DEPTH).into_iter().find(|job| job.id() == outcomes[0].1.job);
    let Some(job) = outcomes.first().and_then(|_| find(roster.folder()).or_else(|| find(trace_folder))) else {
        return say(&format!("omnitrace: no rank has left a trace in {}\n", quoted(roster.folder())));
    };
    let mut profile = FlatProfile::default();
    job.read(Scope::Profile, &mut profile);

    let (folder, merged, mut results) = (job.folder(), job.merged_path(), results_of(&outcomes));
    results.extend_from_slice(more);
    let ranks = counted(job.files.len() as u64, "rank", "ranks");
    results.push(Note::remark(format!("Traces: {ranks} in {}", folder.display())));
    let by_hand = format!("To merge them: omnitrace-report --merge {}", quoted(folder));
    let mut file_to_open = &job.files[0].path;
    let (budget, limit) = ((!settings.exact).then_some(settings.slice_budget.into()), settings.merge_timeout.0);
    match settings.combine_traces.then(|| job.merge(&merged, budget, Some(limit).filter(|limit| !limit.is_zero()))) {
        None => results.push(Note::remark(by_hand)),
        Some(Err(error)) => results.push(Note::new(NoteKind::Error, format!("{error:#}. {by_hand}"))),
        Some(Ok(written)) => {
            let (size, slices) = (bytes(written.bytes), count(written.slices));
            results.push(Note::remark(format!("Merged: {} ({size}, {slices} slices)", merged.display())));
            results.extend(written.notes);
            file_to_open = &merged;
        }
    }
    results.extend(profile_files::write_for_job(&job, Some(&outcomes[0].1.program), settings));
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
