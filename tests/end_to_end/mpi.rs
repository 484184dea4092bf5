//! MPI calls, their arguments and their arrows, with Open MPI and with MPICH.

use crate::support::mpi::Mpi;
use crate::support::{Ran, Sandbox, Trace};

/// The MPI slices, with their arguments and the rank that made them.
const CALLS: &str = "create perfetto table call as with ranked as (select s.*, upid from slice s join thread_track t on \
    t.id = s.track_id join thread using (utid) where category = 'mpi') select id, name, ts, dur, parent_id, upid, \
    (select extract_arg(arg_set_id, 'debug.rank') from ranked init where init.upid = ranked.upid and name glob 'MPI_Init*') as own, \
    extract_arg(arg_set_id, 'debug.bytes') as bytes, extract_arg(arg_set_id, 'debug.peer') as peer, \
    extract_arg(arg_set_id, 'debug.tag') as tag, extract_arg(arg_set_id, 'debug.communicator') as communicator, \
    extract_arg(arg_set_id, 'debug.sequence') as sequence, extract_arg(arg_set_id, 'debug.size') as size, \
    extract_arg(arg_set_id, 'debug.root') as root, extract_arg(arg_set_id, 'debug.found') as found, arg_set_id from ranked";
const ENDS: &str = "create perfetto table arrow as select slice_out as sender, parent_id as receiver from flow \
    join slice on slice.id = slice_in where slice_out in (select id from call) and slice.name = 'arrival'";
const ARROWS: &str = "select substr(a.name, 5), substr(b.name, 5), a.bytes, b.bytes, count(*) from arrow join call a on \
    a.id = sender join call b on b.id = receiver group by 3, 1, 2, 4 order by 3, 1, 2, 4";
const COUNTS: &str =
    "select substr(name, 5) || ' ' || count(*) from call where found is null group by name order by name";
const COUNTERS: &str = "select (select min(own) from call where upid = t.upid), substr(t.name, 10), cast(max(value) as int) \
    from counter join process_counter_track t on t.id = track_id where t.name glob 'MPI Comm *' group by 1, 2 order by 1, 2";

/// Each query's rows, with a comma after all but the last.
fn ask<const N: usize>(trace: &Trace, queries: [&str; N]) -> [String; N] {
    let faults = "select name from stats where severity != 'info' and value > 0 union all \
                  select name from slice where dur < 0 union all select name from call \
                  where parent_id in (select id from call)";
    let answers = trace.sql_unchecked(&[&[CALLS, ENDS, faults][..], &queries].concat());
    assert!(answers[2].is_empty(), "{:?}", answers[2]);
    std::array::from_fn(|index| answers[3 + index].join(", "))
}

/// The trace of all ranks.
fn record(sandbox: &Sandbox, mpi: Mpi, ranks: u32, program: &str) -> (Ran, Trace) {
    let _ = std::fs::remove_dir_all(sandbox.path("results"));
    let ran = sandbox.run(&format!("omnitrace-run -- {} {program}", mpi.launcher(ranks))).ok();
    let mut files = walkdir::WalkDir::new(sandbox.path("results")).into_iter().flatten();
    let merged = files.find(|file| file.file_name() == "merged.proto").map(|file| Trace(file.into_path()));
    let trace = merged.or_else(|| sandbox.find_trace()).unwrap();
    let notes = trace.notes();
    assert!(!["Skipped", "Unmatched"].iter().any(|word| notes.contains(word)), "{notes}");
    (ran, trace)
}

#[test]
fn each_message_has_an_arrow_to_the_call_that_completes_its_receive() {
    for mpi in Mpi::BOTH {
        let sandbox = mpi.sandbox("mpi_messages.c", "");
        let (ran, trace) = record(&sandbox, mpi, 2, "./app");
        assert_eq!(ran.stdout, "1\n");
        let [arrows, counts, counters, agreeing, communicators] = ask(
            &trace,
            [
                ARROWS,
                COUNTS,
                COUNTERS,
                "select count(*) from arrow join call a on a.id = sender join call b on b.id = receiver \
                 where a.peer = b.own and b.peer = a.own and a.tag = b.tag and a.communicator = b.communicator",
                "select count(distinct communicator) from call where name = 'MPI_Isend'",
            ],
        );
        assert_eq!(
            arrows,
            "Isend|Waitall|1|100|100, Send|Recv|8|8|1, Ssend|Recv|9|9|1, Bsend|Recv|10|10|1, Rsend|Wait|11|11|1, \
             Isend|Recv|12|12|1, Sendrecv|Sendrecv|14|14|1, Send|Testsome|20|20|1, Send|Testany|21|21|1, \
             Send|Testall|22|22|1, Send|Test|23|23|1, Send|Waitsome|24|24|1, Send|Waitany|25|25|1, Send|Waitall|26|26|1, \
             Send|Wait|27|27|1, Sendrecv_replace|Sendrecv_replace|30|30|2, Start|Waitall|30|30|3, Startall|Wait|31|31|3, \
             Send|Mrecv|40|40|1, Send|Wait|41|41|1, Send|Recv|42|42|1, Send|Recv|50|50|1, Isend|Wait|60|60|1, \
             Isend|Wait|61|61|1, Isend|Wait|62|62|1, Isend|Wait|63|63|1, Send|Wait|70|70|1, Send|Wait|71|71|1, \
             Send|Wait|72|72|1, Send|Wait|73|73|1, Send|Wait|74|74|1, Send|Wait|75|75|1",
            "{mpi:?}"
        );
        assert_eq!(
            counts,
            "Allreduce 2, Barrier 20, Bsend 1, Cancel 2, Comm_dup 2, Comm_free 9, Comm_idup 2, Comm_split 4, Finalize 2, \
             Improbe 1, Imrecv 1, Init_thread 2, Intercomm_create 2, Irecv 121, Isend 105, Mprobe 1, Mrecv 1, Probe 1, \
             Recv 8, Recv_init 2, Request_free 5, Rsend 1, Send 21, Send_init 2, Sendrecv 2, Sendrecv_replace 2, Ssend 1, \
             Start 6, Startall 6, Test 1, Testall 1, Testany 1, Testsome 1, Wait 27, Waitall 9, Waitany 2, Waitsome 2",
            "{mpi:?}"
        );
        assert_eq!(counters, "0|Recv|19, 0|Send|1408, 1|Recv|1408, 1|Send|19", "{mpi:?}");
        // All but the 100 that one call completes, and the `MPI_Sendrecv` whose `peer` is nobody.
        assert_eq!([agreeing, communicators], ["35", "5"], "{mpi:?}");
    }
}

#[test]
fn collectives_one_sided_calls_and_io_have_their_bytes() {
    for mpi in Mpi::BOTH {
        let sandbox = mpi.sandbox("mpi_collectives.c", "");
        let [bytes, counters, roots, targets, incomplete, arrows] = ask(
            &record(&sandbox, mpi, 3, "./app").1,
            [
                "select substr(name, 5), group_concat(bytes, ' ') from (select * from call where bytes is not null \
                 order by own) group by name order by name",
                COUNTERS,
                "select substr(name, 5), root, count(*) from call where root is not null and name not glob '*_init' \
                 group by 1, 2 order by 1",
                "select own, peer from call where name = 'MPI_Put' order by 1",
                "select distinct name from call where sequence is not null group by communicator, sequence, name \
                 having count(distinct own) != size or count(*) != size",
                ARROWS,
            ],
        );
        let newer = |text: &'static str| if mpi == Mpi::Mpich { text } else { "" };
        let expected = [
            "Allgatherv|24 24 24, ",
            newer("Allreduce_c|24 24 24, "),
            "Alltoall|24 24 24, Alltoallw|7 7 12, Bcast|24 24 24, Fetch_and_op|4 4 4, File_read_at|80 80 40, \
             File_write_at_all|40 40 40, Gather|8 24 8, Gatherv|4 24 12, Get|12 12 12, Get_accumulate|16 16 16, \
             Iallreduce|20 20 20, ",
            newer("Isendrecv|32 32 32, "),
            "Neighbor_alltoall|32 32 32, Put|8 8 8, Reduce|8 8 8, Reduce_scatter|24 24 24, Scan|12 12 12, \
             Scatter|36 36 0, Scatterv|4 24 12",
            newer(", Start|28 28 28, Wait|32 32 32"),
        ];
        assert_eq!(bytes, expected.concat(), "{mpi:?}");
        let mut totals = [[215, 151], [222, 243], [204, 167]];
        if mpi == Mpi::Mpich {
            for (rank, [received, sent]) in totals.iter_mut().enumerate() {
                *if rank == 0 { &mut *sent } else { &mut *received } += 28;
                (*received, *sent) = (*received + 24 + 32, *sent + 24 + 32);
            }
        }
        let rows =
            (0..).zip(totals).map(|(rank, [received, sent])| format!("{rank}|Recv|{received}, {rank}|Send|{sent}"));
        assert_eq!(counters, rows.collect::<Vec<_>>().join(", "), "{mpi:?}");
        assert_eq!(roots, "Bcast|1|3, Gather|1|3, Gatherv|1|3, Reduce|1|3, Scatter|1|2, Scatterv|1|3", "{mpi:?}");
        assert_eq!([&targets, &incomplete, &arrows], ["0|1, 1|2, 2|0", "", newer("Isendrecv|Wait|32|32|3")], "{mpi:?}");
    }
}

/// Returns the identities of its communicators.
fn check_ring(sandbox: &Sandbox, mpi: Mpi, program: &str) -> String {
    let (ran, trace) = record(sandbox, mpi, 2, program);
    assert_eq!(ran.stdout, "3\n");
    let [counts, arrows, counters, identities] = ask(
        &trace,
        [COUNTS, ARROWS, COUNTERS, "select distinct communicator from call where communicator is not null"],
    );
    assert_eq!(
        [counts.replace("Init_thread", "Init"), arrows, counters],
        [
            "Allreduce 2, Comm_dup 2, Comm_free 2, Finalize 2, Init 2, Irecv 6, Isend 6, Recv 1, Send 1, Waitall 6",
            "Isend|Waitall|4|4|2, Isend|Waitall|8|8|2, Isend|Waitall|12|12|2, Send|Recv|20|20|1",
            "0|Recv|32, 0|Send|52, 1|Recv|52, 1|Send|32"
        ],
        "{mpi:?}"
    );
    identities
}

#[test]
fn each_fortran_binding_s_calls_come_once_and_no_two_jobs_share_a_communicator() {
    let mut identities = std::collections::BTreeSet::new();
    for mpi in Mpi::BOTH {
        for binding in ["-fallow-argument-mismatch", "-DMODULE", "-DF08"] {
            let found = check_ring(&mpi.sandbox("mpi_ring.F90", binding), mpi, "./app");
            identities.extend(found.split(", ").map(str::to_owned));
        }
    }
    assert_eq!(identities.len(), 2 * 3 * 2);
}

#[test]
fn mpi4py_s_calls_come_once() {
    check_ring(&Sandbox::new(), Mpi::OpenMpi, "/usr/bin/python3 $TESTS/programs/mpi_ring.py");
}

/// What a single rank without a launcher needs.
const ALONE: &str = "OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self UCX_TLS=self";

#[test]
fn polls_errors_and_another_tool_s_wrapper_leave_the_trace_right() {
    for mpi in Mpi::BOTH {
        let sandbox = mpi.sandbox("mpi_troubles.c", "");
        let (ran, trace) = sandbox.record(&format!("{ALONE} omnitrace-run -- ./app 200000"));
        assert_eq!(ran.ok().stdout, "1\n");
        let [counts, arrows, failed, shown] = ask(
            &trace,
            [
                COUNTS,
                "select a.bytes, b.name from arrow join call a on a.id = sender join call b on b.id = receiver order by 1",
                "select name from call where extract_arg(arg_set_id, 'debug.failed') order by ts",
                "select count(*) from call where found = 0",
            ],
        );
        assert_eq!(
            counts, "Barrier 1, Finalize 1, Init 1, Irecv 7, Recv 1, Request_free 1, Send 9, Test 1, Wait 6",
            "{mpi:?}"
        );
        assert_eq!(arrows, "1|MPI_Test, 3|MPI_Wait, 4|MPI_Wait, 5|MPI_Wait, 8|MPI_Wait", "{mpi:?}");
        assert_eq!(failed, "MPI_Send, MPI_Recv, MPI_Wait, MPI_Wait, MPI_Send", "{mpi:?}");
        let (profile, notes, shown) = (trace.profile("mpi"), trace.notes(), shown.parse::<u64>().unwrap());
        assert_eq!([profile["MPI_Test"].calls, profile["MPI_Iprobe"].calls], [400_000, 200_000]);
        let thinned = format!("Thinned: {} polls", 599_999 - shown);
        assert!((2..10_000).contains(&shown) && notes.replace(',', "").contains(&thinned), "{shown} {notes}");
        assert!(notes.contains("some MPI receives have no arrow"), "{notes}");
    }
}

#[test]
fn messages_from_callbacks_have_their_own_arrows() {
    for mpi in Mpi::BOTH {
        let sandbox = mpi.sandbox("mpi_callbacks.c", "-O2");
        let (ran, trace) = sandbox.record(&format!("{ALONE} omnitrace-run -- ./app"));
        ran.ok();
        let answers = trace.sql_unchecked(&[
            CALLS,
            ENDS,
            "select a.bytes, b.bytes from arrow join call a on a.id = sender join call b on b.id = receiver order by a.ts",
            "select around.name from call join call around on around.id = call.parent_id order by call.ts",
        ]);
        let [arrows, nested] = [2, 3].map(|index| answers[index].join(", "));
        assert_eq!(arrows, "1|1, 6|6, 2|2, 2|2, 4|4", "{mpi:?}");
        assert_eq!(nested, "MPI_Comm_dup, MPI_Comm_free, MPI_Comm_free", "{mpi:?}");
    }
}

#[test]
fn exact_keeps_every_poll_inside_its_caller_and_use_mpip_turns_all_off() {
    let sandbox = Mpi::Mpich.sandbox("mpi_troubles.c", "-fno-inline");
    let (_, trace) = sandbox.record(&format!("{ALONE} omnitrace-instrument --exact -- ./app 100"));
    let [polls] = trace.sql(["select count(*) from slice s join slice p on p.id = s.parent_id \
                              where p.name = 'poll_in_vain' and s.name in ('MPI_Test', 'MPI_Iprobe')"]);
    assert_eq!(polls, ["300"]);
    let (ran, trace) = sandbox.record(&format!("{ALONE} OMNITRACE_USE_MPIP=off omnitrace-run -- ./app 100"));
    assert!(ran.ok().stdout == "1\n" && trace.profile("mpi").is_empty());
}

#[test]
fn a_program_without_mpi_finds_none_and_an_mpi_that_cannot_be_traced_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.c",
        "__attribute__((weak)) int MPI_Init(), PMPI_Init();\nint main() { return !!MPI_Init + !!PMPI_Init; }",
    );
    sandbox.write("other.c", "int PMPI_Init() { return 0; }");
    sandbox.write("linked.c", "#include <mpi.h>\nint main() { return MPI_Init(0, 0) || MPI_Finalize(); }");
    sandbox.run("gcc app.c -o app && gcc -shared other.c -o libother.so").ok();
    sandbox
        .run("gcc -s linked.c -o linked -I/usr/include/x86_64-linux-gnu/mpich -l:libmpich.a -lucp -lucs -lhwloc -lm")
        .ok();
    let (ran, trace) = sandbox.record("omnitrace-run -- ./app");
    assert!(ran.status == 0 && !trace.notes().contains("MPI"), "{ran:?}");
    let (ran, _) = sandbox.record("omnitrace-run -- sh -c 'LD_PRELOAD=$LD_PRELOAD:./libother.so ./app'");
    assert!(ran.status == 1 && ran.stderr.contains("calls of the MPI in ./libother.so"), "{ran:?}");
    for command in ["./linked", "env ./linked"] {
        let (ran, _) = sandbox.record(&format!("{ALONE} omnitrace-run -- {command}"));
        assert_eq!(ran.ok().stderr.matches("/linked, which has MPI linked in statically").count(), 1);
    }
}

#[test]
fn partitioned_transfers_have_their_bytes_and_arrows() {
    let sandbox = Mpi::Mpich.sandbox("mpi_partitions.c", "");
    sandbox.run(&format!("omnitrace-run -- {} ./app", Mpi::Mpich.launcher(2))).ok();
    let answers = ask(&sandbox.merged_job("results").merged(), [ARROWS, COUNTERS]);
    assert_eq!(answers, ["Start|Wait|3200|3200|3", "0|Send|9600, 1|Recv|9600"]);
}
