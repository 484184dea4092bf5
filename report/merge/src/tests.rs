//! A merged trace has what the ranks' files give when they are read one after the other, however it was made.

use crate::{Job, Merged, prepare_rank};
use omnitrace_events::*;
use omnitrace_perfetto::{Ending, Scope, TraceWriter, first_time, read};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

const STEPS: u64 = 3000;
const STEP_NS: u64 = 1_000_000;

/// Where a rank runs: its host, by how much that host's clock and wall clock are ahead, and its pid.
type Place = (&'static str, u64, u32);

fn rank_path(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("perfetto-trace-{number}.proto"))
}

/// In each step a rank trades a message with its neighbour.
fn write_rank(folder: &Path, rank: Rank, (host, ahead_ns, pid): Place) {
    let mut writer = TraceWriter::new(File::create(rank_path(folder, rank.number as usize)).unwrap()).unwrap();
    let (task, mut random) = (Task::main_thread(pid), fastrand::Rng::with_seed(rank.number.into()));
    let [send, receive] = ["MPI_Send", "MPI_Recv"].map(|name| Name::new("mpi", name));
    let (module, address) = (Name::new(category::FILE, "/app"), LinkAddress(rank.number.into()));
    let function = Name::new(category::SAMPLED, &format!("function of {}", rank.number));
    let stack = &[Frame::new(FrameInfo { function, module, address, source: None })];
    writer.accept(Event::Origin(Origin {
        host,
        clock: ahead_ns,
        wall_offset_ns: 0,
        rank: Some(rank),
        probe_cost_ns: 0,
    }));
    writer.accept(Event::Process { pid, parent: 0, name: "app" });
    writer.accept(Event::Thread { task, number: 0, name: "app" });
    for step in 1..=STEPS {
        let time = |after_ns| Nanos(ahead_ns + step * STEP_NS + after_ns);
        let (mut batch, flow) = (Batch::default(), |from: u32| step << 8 | u64::from(from));
        batch.push(Edge { time: time(0), name: send, turn: Turn::Begin }).add(Fact::FlowOut(flow(rank.number)));
        batch.push(Edge { time: time(random.u64(1..900)), name: send, turn: Turn::End });
        batch.push(Edge { time: time(1000), name: receive, turn: Turn::Begin }).unsigned(key!("bytes"), step);
        let end = Edge { time: time(random.u64(2000..9000)), name: receive, turn: Turn::End };
        batch.push(end).add(Fact::FlowIn(flow(rank.number ^ 1)));
        batch.send(Track::Calls(task), &mut writer);
        if step % 500 == 0 {
            writer.accept(Event::Sample(Sample {
                task,
                time: time(0),
                weight_ns: 1,
                cpu: None,
                stack,
                is_inferred: false,
            }));
            for (owner, name) in [(Owner::Machine, "load"), (Owner::Process(pid), "memory")] {
                let name = Name::new(category::METRIC, name);
                writer.accept(Event::Reading(Reading { owner, name, unit: "", time: time(0), value: step as f64 }));
            }
            let (sums, spread) = (Sums { calls: 500, ..Sums::default() }, Spread::default());
            let total = Total { task, caller: CallPath::ROOT.then(function), name: send, metric: None, sums, spread };
            writer.accept(Event::Totals(&[total]));
            writer.accept(Event::Flush);
        }
    }
    writer.accept(Event::Throttled { name: function, time: Nanos(ahead_ns) });
    writer.accept(Event::Note { time: Nanos(ahead_ns), note: &Note::remark("Everywhere.") });
    [Event::ThreadEnd(task), Event::ProcessEnd(pid), Event::End].into_iter().for_each(|event| writer.accept(event));
    writer.finish().unwrap();
}

fn write_job(places: &[Place], count: Option<u32>) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    (0..).zip(places).for_each(|(number, &place)| write_rank(folder.path(), Rank { job: 1, number, count }, place));
    folder
}

fn job_in(folder: &Path) -> Job {
    Job::all_under(folder, 1).pop().unwrap()
}

/// Each rank's events, with a line for each edge. Events of different tracks may come in any order, so they are sorted.
fn lines(feed: impl FnOnce(&mut dyn Sink)) -> BTreeMap<Option<u32>, Vec<String>> {
    let (mut lines, mut rank) = (BTreeMap::<_, Vec<_>>::new(), None);
    feed(&mut |event: Event<'_>| match event {
        Event::Origin(origin) => rank = origin.rank.map(|rank| rank.number),
        Event::Slices { track, edges, details } => {
            let facts = |details: &[Detail]| Vec::from_iter(details.iter().map(|detail| detail.fact));
            let line = |(edge, details)| format!("{track:?} {edge:?} {:?}", facts(details));
            lines.entry(rank).or_default().extend(detailed(edges, details).map(line));
        }
        Event::Totals([]) | Event::Traffic([]) => {}
        Event::Note { note, .. } => lines.entry(rank).or_default().push(note.to_string()),
        _ => lines.entry(rank).or_default().push(format!("{event:?}")),
    });
    lines.values_mut().for_each(|lines| lines.sort());
    lines
}

/// Returns the merge's result and its file.
#[track_caller]
fn merge_and_compare(folder: &Path) -> (Merged, Vec<u8>) {
    let job = job_in(folder);
    let merged = job.merge(&job.merged_path(), Some(1_000_000), None).unwrap();
    let file = File::open(job.merged_path()).unwrap();
    for scope in [Scope::Everything, Scope::Profile] {
        let mut found = lines(|sink| assert_eq!(read(&file, scope, sink).unwrap(), Ending::Whole));
        let mut expected = lines(|sink| _ = job.read(Scope::Everything, sink));
        if scope == Scope::Profile {
            let is_compared = |line: &String| line.starts_with("Totals") || line.contains("name: \"");
            found.values_mut().chain(expected.values_mut()).for_each(|lines| lines.retain(is_compared));
        }
        assert!(found.keys().eq(expected.keys()));
        for (found, expected) in found.values().zip(expected.values()) {
            found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected));
            assert_eq!(found.len(), expected.len());
        }
    }
    assert_eq!(first_time(&file), crate::Run::Job(job.clone()).first_time());
    (merged, fs::read(job.merged_path()).unwrap())
}

/// Whether most of the rank's file is in the merged one as it was. Some may be even if it was written again.
fn is_copied(folder: &Path, number: usize, merged: &[u8]) -> bool {
    let rank = fs::read(rank_path(folder, number)).unwrap();
    let found = rank.chunks_exact(500).filter(|chunk| merged.windows(chunk.len()).any(|window| window == *chunk));
    500 * found.count() > rank.len() * 2 / 3
}

/// Has each rank prepare, and then damages its own timeline but not what it has added.
fn prepare_and_spoil(job: &Job, budget: u64) {
    for file in &job.files {
        let middle = file.path.metadata().unwrap().len() as usize * 7 / 12;
        prepare_rank(&file.path, file.rank, Some(budget)).unwrap();
        let mut bytes = fs::read(&file.path).unwrap();
        bytes[middle] ^= 0x55;
        fs::write(&file.path, bytes).unwrap();
    }
}

/// How many have both ends.
fn whole_arrows(trace: &[u8]) -> u64 {
    let mut ends = BTreeMap::<u64, u32>::new();
    let mut count_ends = |event: Event<'_>| {
        let Event::Slices { details, .. } = event else { return };
        for detail in details {
            if let Fact::FlowOut(flow) | Fact::FlowIn(flow) = detail.fact {
                *ends.entry(flow).or_default() += 1;
            }
        }
    };
    read(std::io::Cursor::new(trace), Scope::Timeline, &mut count_ends).unwrap();
    ends.values().filter(|&&ends| ends == 2).count() as u64
}

#[test]
fn ranks_are_copied_unless_their_times_or_ids_change() {
    let folder = write_job(&[("a", 0, 100), ("a", 0, 101), ("a", 0, 100), ("b", 5_000_000_000, 102)], Some(4));
    let (merged, bytes) = merge_and_compare(folder.path());
    assert_eq!([0, 1, 2, 3].map(|number| is_copied(folder.path(), number, &bytes)), [true, true, false, false]);
    assert_eq!(merged.slices, 4 * 2 * STEPS);
}

#[test]
fn ranks_that_do_not_know_their_count_are_merged_too() {
    let folder = write_job(&[("a", 0, 100), ("a", 0, 101)], None);
    assert_eq!(merge_and_compare(folder.path()).0.slices, 2 * 2 * STEPS);
}

#[test]
fn a_damaged_or_cut_off_timeline_is_not_copied() {
    let folder = write_job(&[("a", 0, 100), ("a", 0, 101), ("a", 0, 102)], Some(3));
    let [mut damaged, cut_off] = [1, 2].map(|number| fs::read(rank_path(folder.path(), number)).unwrap());
    let at = damaged.len() * 7 / 12;
    damaged[at..at + 4].iter_mut().for_each(|byte| *byte ^= 0x55);
    fs::write(rank_path(folder.path(), 1), damaged).unwrap();
    fs::write(rank_path(folder.path(), 2), &cut_off[..at]).unwrap();
    let losses = merge_and_compare(folder.path()).0.losses;
    assert_eq!(Vec::from_iter(losses.iter().map(|note| note.kind)), [NoteKind::Lost, NoteKind::CutOff]);
}

/// The wall clocks are wrong by a time that is no whole number of seconds, so each host has its windows elsewhere.
#[test]
fn a_fitted_trace_has_whole_arrows_and_is_the_same_if_the_ranks_have_prepared() {
    const BUDGET: u64 = 20_000;
    let places =
        Vec::from_iter((0..16).map(|rank| [("a", 0, 100 + rank), ("b", 5_400_000_000, 100 + rank)][rank as usize % 2]));
    let folder = write_job(&places, Some(16));
    let merge = || {
        let job = job_in(folder.path());
        let merged = job.merge(&job.merged_path(), Some(BUDGET), None).unwrap();
        assert!((BUDGET * 3 / 4..=BUDGET).contains(&merged.budgeted_slices), "{}", merged.budgeted_slices);
        assert!(merged.notes.iter().any(|note| note.kind.is_thinning() && note.text.contains("window")));
        fs::read(job.merged_path()).unwrap()
    };
    let unprepared = merge();
    // An arrow takes three slices.
    let arrows = whole_arrows(&unprepared);
    assert!(3 * arrows > BUDGET * 4 / 10, "{arrows}");

    for file in job_in(folder.path()).files {
        let len = file.path.metadata().unwrap().len();
        prepare_rank(&file.path, file.rank, Some(BUDGET)).unwrap();
        assert!(file.path.metadata().unwrap().len() > len);
    }
    assert!(merge() == unprepared);
}

#[test]
fn the_budget_holds_if_the_first_host_is_unlike_the_others() {
    const BUDGET: u64 = 6000;
    let folder = write_job(&[("a", 5_400_000_000, 100), ("b", 0, 100)], Some(2));
    // Without its receives, which are the longer calls, the first rank suggests a threshold that all of the other's pass.
    let (whole, path) = (fs::read(rank_path(folder.path(), 0)).unwrap(), rank_path(folder.path(), 0));
    let mut writer = TraceWriter::new(File::create(path).unwrap()).unwrap();
    let mut keep_sends = |event: Event<'_>| {
        let Event::Slices { track, edges, details } = event else { return writer.accept(event) };
        let mut batch = Batch::default();
        for (edge, details) in detailed(edges, details).filter(|(edge, _)| edge.name.text() == "MPI_Send") {
            batch.push(edge).copy(details);
        }
        batch.send(track, &mut writer);
    };
    read(std::io::Cursor::new(whole), Scope::Everything, &mut keep_sends).unwrap();
    writer.finish().unwrap();
    let job = job_in(folder.path());
    let merged = job.merge(&job.merged_path(), Some(BUDGET), None).unwrap();
    assert!((BUDGET * 3 / 4..=BUDGET).contains(&merged.budgeted_slices), "{}", merged.budgeted_slices);
}

/// The ranks' own timelines are spoilt after they have prepared, so the second merge can only succeed by their excerpts.
#[test]
fn excerpts_give_what_the_whole_files_give() {
    const BUDGET: u64 = 500;
    let folder = write_job(&[("a", 0, 100), ("a", 0, 101), ("b", 20_000, 100), ("b", 20_000, 101)], Some(4));
    let job = job_in(folder.path());
    let merge = || {
        job.merge(&job.merged_path(), Some(BUDGET), None).unwrap();
        lines(|sink| _ = read(File::open(job.merged_path()).unwrap(), Scope::Everything, sink).unwrap())
    };
    let expected = merge();
    prepare_and_spoil(&job, BUDGET);
    assert!(merge() == expected);
    let wider = job.merge(&job.merged_path(), Some(10 * BUDGET), None).unwrap();
    assert_eq!(wider.losses.len(), 4);
}

/// The ranks' own timelines are spoilt after they have prepared, so the merge can only succeed by their shares.
#[test]
fn ranks_fit_their_own_shares_which_have_whole_arrows_and_the_whole_profile() {
    const BUDGET: u64 = 12_000;
    let folder = write_job(&[("a", 0, 100), ("a", 0, 101), ("b", 20_000, 100), ("b", 20_000, 101)], Some(4));
    let job = job_in(folder.path());
    let totals = |lines: BTreeMap<_, Vec<String>>| {
        Vec::from_iter(lines.into_values().flatten().filter(|line| line.starts_with("Totals")))
    };
    let expected = totals(lines(|sink| _ = job.read(Scope::Everything, sink)));
    prepare_and_spoil(&job, BUDGET);
    let merged = job.merge(&job.merged_path(), Some(BUDGET), None).unwrap();
    assert_eq!(merged.losses, []);
    assert!((BUDGET * 3 / 4..=BUDGET).contains(&merged.budgeted_slices), "{}", merged.budgeted_slices);
    let left_out = omnitrace_analysis::count(4 * 2 * STEPS - merged.slices);
    assert!(merged.notes.iter().any(|note| note.text.starts_with(&format!("leaves out {left_out} slices"))));
    let trace = fs::read(job.merged_path()).unwrap();
    assert!(3 * whole_arrows(&trace) > BUDGET * 4 / 10);
    assert_eq!(totals(lines(|sink| _ = read(std::io::Cursor::new(trace), Scope::Everything, sink))), expected);
}
