//! Beyond the budget, API calls are only added up. The totals stay exact, and the timeline keeps windows.

use crate::support::Sandbox;
use crate::support::mpi::Mpi;
use omnitrace_events::Event;
use std::collections::BTreeMap;

const PROGRAMS: &str = "$TESTS/../benches/programs";

#[test]
fn a_job_has_exact_counts_by_peer_and_arrows_in_windows_to_its_end() {
    const STEPS: u64 = 60_000;
    for mpi in Mpi::BOTH {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{} -O2 {PROGRAMS}/halo.c -o app", mpi.command("mpicc"))).ok();
        let ran = sandbox
            .run(&format!("{} omnitrace-run --slice-budget 200000 -- ./app {STEPS} 40000", mpi.launcher(2)))
            .ok();
        let merged = sandbox.merged_job("results").merged();
        let calls = ["MPI_Isend", "MPI_Irecv", "MPI_Waitall"].map(|name| merged.profile("mpi")[name].calls);
        assert_eq!(calls, [4 * STEPS, 4 * STEPS, 2 * STEPS]);
        let mut traffic = BTreeMap::<_, [u64; 3]>::new();
        merged.replay(|event| {
            for peer in if let Event::Traffic(peers) = event { peers } else { &[] } {
                let (sums, more) =
                    (traffic.entry(peer.peer).or_default(), [peer.sent_messages, peer.sent_bytes, peer.received_bytes]);
                sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            }
        });
        assert_eq!(Vec::from_iter(traffic), [0, 1].map(|peer| (peer, [2 * STEPS, 512 * STEPS, 512 * STEPS])));
        let [slices, late_arrows, backward_arrows] = merged.sql([
            "select count(*) <= 200000 from slice",
            "select count(*) > 20 from flow join slice on slice.id = slice_out \
             where ts > (select min(ts) - 2e9 from slice where name = 'MPI_Finalize')",
            "select count(*) from flow join slice sender on sender.id = slice_out join slice receiver \
             on receiver.id = slice_in where receiver.ts < sender.ts or receiver.track_id = sender.track_id",
        ]);
        assert_eq!([slices, late_arrows, backward_arrows], [["1"], ["1"], ["0"]], "{mpi:?} {ran:?}");
        assert!(merged.notes().contains("only in the totals"), "{}", merged.notes());
    }
}

#[test]
fn openmp_constructs_are_counted_exactly_and_only_an_exact_run_draws_them_all() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gcc -O2 -fopenmp {PROGRAMS}/short_regions.c -o app")).ok();
    for (option, is_whole) in [("", false), ("--exact", true)] {
        let line = format!("OMP_NUM_THREADS=3 omnitrace-run --slice-budget 50000 {option} -- ./app 30000 10");
        let trace = sandbox.record(&line).1;
        let calls = |start: &str| -> u64 {
            trace.profile("ompt").values().filter(|row| row.name.starts_with(start)).map(|row| row.calls).sum()
        };
        assert_eq!([calls("omp parallel"), calls("omp implicit task")], [30_000, 90_000]);
        let [drawn] = trace.sql(["select count(*) from slice where name like 'omp implicit task%'"]);
        assert_eq!(drawn == ["90000"], is_whole, "{drawn:?}");
    }
}
