//! Jobs on several hosts, which are namespaces of this one, and under Slurm. tests/clusters sets those up.

use crate::jobs::{ARROWS, PROCESSES, sandbox, summaries};
use crate::support::job::JobFolder;
use crate::support::mpi::Mpi;
use omnitrace_events::{Event, Origin, Sink};
use omnitrace_perfetto::TraceWriter;

const HOSTS: &str = "$TESTS/clusters/hosts";
const OPEN_MPI: &str = "mpirun.openmpi -H host1,host2,host3 --allow-run-as-root --bind-to none --mca plm rsh \
                        --mca plm_rsh_agent $TESTS/clusters/remote-shell --mca plm_rsh_no_tree_spawn 1 --mca pml ob1 \
                        --leave-session-attached --mca btl self,tcp --mca btl_tcp_if_include net0 --mca oob_tcp_if_include net0 --mca mpi_yield_when_idle 1";
const MPICH: &str = "mpirun.mpich -hosts host1,host2,host3 -iface net0 -launcher rsh \
                     -launcher-exec $TESTS/clusters/remote-shell -genv UCX_TLS self,tcp \
                     -genv SKIP_FINALIZE 1 -disable-auto-cleanup";
/// How far each rank's clock is ahead of the one before.
const AHEAD_NS: u64 = 7_000_000_000;

/// How far the merge has put any of the ranks' sends from where it belongs.
fn worst_error_ns(job: &JobFolder) -> u64 {
    let error = |(rank, merged): (u32, Vec<u64>)| {
        let own = job.rank(rank).begins_by_rank("MPI_Send").remove(&rank).unwrap();
        own.into_iter().zip(merged).map(move |(own, merged)| merged.abs_diff(own - u64::from(rank) * AHEAD_NS))
    };
    job.merged().begins_by_rank("MPI_Send").into_iter().flat_map(error).max().unwrap()
}

#[track_caller]
fn assert_one_timeline(job: &JobFolder, rounds: usize) {
    let hosts = "select distinct substr(name, -5) from counter_track where name glob 'CPU Freq*' order by 1";
    let span = "select end_ts - start_ts - (select max(dur) from slice) < 6e9 from trace_bounds";
    let [processes, arrows, hosts, span] = job.merged().sql([PROCESSES, ARROWS, hosts, span]);
    assert_eq!(processes, ["rank 0 on host1: app", "rank 1 on host2: app", "rank 2 on host3: app"]);
    assert_eq!((&*arrows[0], &*span[0]), (&*format!("{}|0", 4 * rounds), "1"));
    assert_eq!(hosts, ["host1", "host2", "host3"]);
    assert_eq!(job.merged().counts_by_rank("step"), [rounds; 3]);
}

#[test]
fn clocks_of_three_hosts_are_aligned_by_their_messages() {
    let sandbox = sandbox(Mpi::OpenMpi);
    let ran = sandbox.run(&format!("{HOSTS} {OPEN_MPI} omnitrace-run -o results -- ./app 1000")).ok();
    let job = sandbox.merged_job("results");
    assert_eq!(summaries(&ran), 1);
    assert!(worst_error_ns(&job) < 50_000);
    let pids = [0, 1, 2].map(|rank| {
        let mut pids = Vec::new();
        job.rank(rank)
            .replay(|event| pids.extend(if let Event::Process { pid, .. } = event { Some(pid) } else { None }));
        pids[0]
    });
    assert_eq!(pids, [pids[0]; 3]);

    // Time namespaces share the wall clock, which gives the answer away. So set it wrong, as a real host's may be.
    for (rank, wrong_by_ns) in [(1, 3_000_000_000), (2, -5_000_000_000)] {
        let mut writer = TraceWriter::new(std::fs::File::create(sandbox.path("copy")).unwrap()).unwrap();
        job.rank(rank).replay(|event| match event {
            Event::Origin(origin) => {
                writer.accept(Event::Origin(Origin { wall_offset_ns: origin.wall_offset_ns + wrong_by_ns, ..origin }))
            }
            _ => writer.accept(event),
        });
        writer.finish().unwrap();
        std::fs::rename(sandbox.path("copy"), job.rank(rank).0).unwrap();
    }
    sandbox.run("omnitrace-report --merge results").ok();
    assert_one_timeline(&job, 1000);
    let error_ns = worst_error_ns(&job);
    println!("the offsets are right to {error_ns} ns");
    assert!(error_ns < 50_000, "{error_ns}");
}

#[test]
fn ranks_on_other_hosts_are_handed_to_recorders_of_their_own() {
    for (mpi, launcher) in [(Mpi::OpenMpi, OPEN_MPI), (Mpi::Mpich, MPICH)] {
        let sandbox = sandbox(mpi);
        let ran = sandbox.run(&format!("{HOSTS} omnitrace-run -- {launcher} ./app 2")).ok();
        assert_eq!((&*ran.stdout, summaries(&ran)), ("done\n", 1), "{ran:#?}");
        assert_one_timeline(&sandbox.merged_job("results"), 2);
    }
}

#[test]
fn a_slurm_job_that_meets_its_time_limit_leaves_a_trace() {
    let sandbox = sandbox(Mpi::Mpich);
    let ran = sandbox.run("UCX_TLS=self,sm $TESTS/clusters/slurm $TESTS/clusters/time-limit").ok();
    assert_eq!(ran.stdout, "TIMEOUT\nTIMEOUT\n");
    for form in ["inside", "outside"] {
        let (log, merged) = (sandbox.read(format!("{form}.log")), sandbox.merged_job(form).merged());
        let [processes, arrows] = merged.sql([PROCESSES, ARROWS]);
        assert_eq!(processes, ["rank 0: wrapper.sh", "rank 0: app", "rank 1: wrapper.sh", "rank 1: app"], "{log}");
        assert_eq!((&*arrows[0], merged.counts_by_rank("step")), ("6|0", vec![3, 3]), "{log}");
    }
}
