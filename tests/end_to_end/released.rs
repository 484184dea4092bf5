//! Traces and a rewritten file from earlier releases, with the profiles that those releases printed for the traces.

use crate::support::{Sandbox, Trace, source};
use omnitrace_events::gpu::{Queue, Runtime};
use omnitrace_events::{Event, Fact, NoteKind, Owner, Role, Track, Turn};
use std::collections::{BTreeMap, BTreeSet};

fn released_trace(format: u32) -> Trace {
    Trace(source(&format!("tests/released/format-{format}.proto")))
}

fn assert_reads_whole(format: u32) {
    let report = format!("omnitrace-report --format csv $TESTS/released/format-{format}.proto");
    let report = Sandbox::new().run(&report).ok().stdout;
    let released = std::fs::read_to_string(source(&format!("tests/released/format-{format}.csv"))).unwrap();
    assert_eq!(report.lines().count(), released.lines().count());
    assert!(report.lines().zip(released.lines()).all(|(now, then)| now.starts_with(then)), "{report}");

    let trace = released_trace(format);
    let (mut slices, mut samples, mut arrows, mut arguments) = (0, 0, 0, 0);
    trace.replay(|event| match event {
        Event::Slices { edges, details, .. } => {
            slices += edges.iter().filter(|edge| edge.turn == Turn::Begin).count();
            arrows += details.iter().filter(|detail| matches!(detail.fact, Fact::FlowIn(_))).count();
            arguments += details.iter().filter(|detail| matches!(detail.fact, Fact::Argument(..))).count();
        }
        Event::Sample(_) => samples += 1,
        _ => {}
    });
    let [counts] = trace.sql(["select count(*), (select count(*) from perf_sample), (select count(*) from flow), \
         (select count(*) from slice join args using (arg_set_id) where key glob 'debug.*' and value_type != 'bool') \
         from slice where category not in ('omnitrace', 'flow')"]);
    assert_eq!(counts, [format!("{slices}|{samples}|{arrows}|{arguments}")]);
}

#[test]
fn format_1_reads_whole() {
    assert_reads_whole(1);
}

#[test]
fn format_2_reads_whole() {
    assert_reads_whole(2);
}

/// It is the merged trace of two MPI ranks with pthreads and OpenMP. Rank 0 also starts a replay of CUDA.
#[test]
fn format_3_reads_whole() {
    assert_reads_whole(3);
}

/// The roles on the timeline, by the names' texts. The profile must have the same names.
fn roles(format: u32) -> BTreeMap<&'static str, Role> {
    let (mut drawn, mut counted) = (BTreeSet::new(), BTreeSet::new());
    released_trace(format).replay(|event| match event {
        Event::Slices { track: Track::Calls(_) | Track::Lane { .. }, edges, .. } => {
            drawn.extend(edges.iter().map(|edge| edge.name))
        }
        Event::Totals(totals) => counted.extend(totals.iter().map(|total| total.name)),
        _ => {}
    });
    assert!(!drawn.is_empty() && drawn.is_subset(&counted));
    drawn.into_iter().map(|name| (name.text(), name.role())).collect()
}

#[test]
fn names_in_old_formats_get_their_roles() {
    assert!(roles(1).values().all(|&role| role == Role::Plain));
    assert_eq!(roles(2)["MPI_Init"], Role::Mpi);
    let roles = roles(3);
    for (name, role) in [
        ("count_sleepers", Role::Plain),
        ("start_thread", Role::Life),
        ("pthread_join", Role::Join),
        ("pthread_barrier_wait", Role::Barrier),
        ("omp critical wait", Role::Acquire),
        ("omp critical main", Role::ReleaseAtEnd),
        ("MPI_Recv", Role::Mpi),
        ("MPI_Isend", Role::MpiStart),
        ("MPI_Iprobe", Role::ProbePoll),
        ("cudaMemcpy", Role::GpuWait),
        ("cudaLaunchKernel", Role::Plain),
        ("spin", Role::GpuKernel),
        ("CopyHostToDevice", Role::GpuCopy),
        ("FillBuffer", Role::GpuFill),
    ] {
        assert_eq!(roles.get(name), Some(&role), "{name} among {roles:?}");
    }
}

#[test]
fn lanes_counters_and_notes_in_format_3_get_their_fields() {
    let (mut queues, mut kinds, mut numbers, mut counters) =
        (BTreeSet::new(), BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
    released_trace(3).replay(|event| match event {
        Event::Slices { track: Track::Lane { name, .. }, .. } => {
            let Queue { runtime, device, pci_address, id } = Queue::of_lane(name).unwrap();
            assert_eq!((runtime, device, pci_address.text()), (Runtime::Cuda, 0, "0001:ab:03.0"));
            queues.insert(id);
        }
        Event::Thread { task, number, .. } => _ = numbers.insert(task, number),
        Event::Reading(reading) => {
            let owner = match reading.owner {
                Owner::Machine => "machine".to_owned(),
                Owner::Process(_) => "process".to_owned(),
                Owner::Thread(task) => format!("thread {}", numbers[&task]),
            };
            counters.insert(reading.name.text(), (owner, reading.name.role()));
        }
        Event::Note { note, .. } => _ = kinds.insert(note.kind),
        _ => {}
    });
    assert_eq!(queues, [7, 13].into());
    assert_eq!(kinds, [NoteKind::Remark, NoteKind::Skipped, NoteKind::Thinned].into());
    for (name, owner, role) in [
        ("Network Sent (S) on node1", "machine", Role::SampledCounter),
        ("CPU Memory Usage (S)", "process", Role::SampledCounter),
        ("MPI Comm Send", "process", Role::Plain),
        ("Thread CPU time [0] (S)", "thread 0", Role::SampledCounter),
        ("Thread CPU time [2] (S)", "thread 2", Role::SampledCounter),
    ] {
        assert_eq!(counters.get(name), Some(&(owner.to_owned(), role)), "{name} among {counters:?}");
    }
}

/// Release 0.2.0 rewrote it from tests/programs/nested.c.
#[test]
fn a_file_with_a_plan_in_format_2_is_traced_as_a_new_one_is() {
    let sandbox = Sandbox::with("nested.c", "");
    let calls = |line: &str| sandbox.record(line).1.calls();
    let old = calls("omnitrace-run -- $TESTS/released/plan-2.inst 2");
    assert!(old["inner"] == 4 && old == calls("omnitrace-instrument -i 0 -- ./app 2"), "{old:?}");
}
