//! MPI calls, their arguments and their arrows, with Open MPI and with MPICH.

use crate::support::Trace;
use crate::support::mpi::Mpi;

/// The MPI slices, with their arguments and the rank that made them.
const CALLS: &str = "create perfetto table call as with ranked as (select s.*, upid from slice s join thread_track t on \
    t.id = s.track_id join thread using (utid) where category = 'mpi') select id, name, ts, dur, depth, upid, \
    (select extract_arg(arg_set_id, 'debug.rank') from ranked init where init.upid = ranked.upid and name glob 'MPI_Init*') as own, \
    extract_arg(arg_set_id, 'debug.bytes') as bytes, extract_arg(arg_set_id, 'debug.peer') as peer, \
    extract_arg(arg_set_id, 'debug.tag') as tag, extract_arg(arg_set_id, 'debug.communicator') as communicator, \
    extract_arg(arg_set_id, 'debug.sequence') as sequence, extract_arg(arg_set_id, 'debug.size') as size, \
    extract_arg(arg_set_id, 'debug.root') as root, extract_arg(arg_set_id, 'debug.found') as found, arg_set_id from ranked";
const ARROWS: &str = "select substr(a.name, 5), substr(b.name, 5), a.bytes, b.bytes, count(*) from flow join call a on \
    a.id = slice_out join call b on b.id = slice_in group by 3, 1, 2, 4 order by 3, 1, 2, 4";
const COUNTS: &str =
    "select substr(name, 5) || ' ' || count(*) from call where found is null group by name order by name";
const COUNTERS: &str = "select (select min(own) from call where upid = t.upid), t.name, cast(max(value) as int) from counter \
    join process_counter_track t on t.id = track_id where t.name glob 'MPI Comm*' group by 1, 2 order by 1, 2";

/// Each query's rows, with a comma after all but the last.
fn ask<const N: usize>(trace: &Trace, queries: [&str; N]) -> [String; N] {
    let faults =
        "select name from stats where severity != 'info' and value > 0 union all select name from slice where dur < 0";
    let answers = trace.sql_unchecked(&[&[CALLS, faults][..], &queries].concat());
    assert!(answers[1].is_empty(), "{:?}", answers[1]);
    std::array::from_fn(|index| answers[2 + index].join(", "))
}

#[test]
fn each_message_has_an_arrow_to_the_call_that_completes_its_receive() {
    for mpi in Mpi::BOTH {
        let sandbox = mpi.sandbox("mpi_messages.c", "");
        let (ran, trace) = sandbox.record(&format!("omnitrace-run -- {} ./app", mpi.launcher(2)));
        assert_eq!(ran.ok().stdout, "1\n");
        let [arrows, counts, counters, mismatched] = ask(
            &trace,
            [
                ARROWS,
                COUNTS,
                COUNTERS,
                "select count(*) from flow join call a on a.id = slice_out join call b on b.id = slice_in where \
                 b.name not in ('MPI_Waitall', 'MPI_Sendrecv', 'MPI_Sendrecv_replace') and (a.peer is not b.own or \
                 b.peer is not a.own or a.tag is not b.tag or a.communicator is not b.communicator)",
            ],
        );
        assert!(arrows.starts_with("Isend|Waitall|1|100|100, ") && counts.contains("Irecv 121, Isend 105"), "{arrows}");
        assert_eq!(counters, "0|MPI Comm Recv|19, 0|MPI Comm Send|1408, 1|MPI Comm Recv|1408, 1|MPI Comm Send|19");
        assert_eq!(mismatched, "0", "{mpi:?}");
    }
}
