//! The libraries around HIP: RCCL with NCCL, and ROCTx.

use crate::support::Sandbox;
use crate::support::rocm::{Rocm, simulated_gpu};

const TOTALS: &str = "select name, cast(max(value) as int) from counter join counter_track t on t.id = track_id \
                      where name glob '*CCL Comm *' group by 1 order by 1";

fn collectives(category: &str) -> String {
    format!(
        "select name, ifnull(extract_arg(arg_set_id, 'debug.bytes'), '-'), \
         ifnull(extract_arg(arg_set_id, 'debug.return'), '-') from slice where category = '{category}' and \
         (parent_id is null or (select category from slice p where p.id = slice.parent_id) != '{category}') order by ts"
    )
}

#[test]
fn rccl_calls_have_their_sizes() {
    let rocm = Rocm::v7();
    let sandbox = rocm.hip_program("one_rank.hip", &rocm.library("rccl"));
    let (ran, trace) = sandbox.record(&format!("{} omnitrace-run -- ./app", simulated_gpu()));
    assert!(ran.ok().stdout.ends_with("reduced\n"));
    let [calls, totals] = trace.sql([&collectives("rccl"), TOTALS]);
    assert_eq!(calls, ["ncclCommInitAll|-|-", "ncclAllReduce|4096|-", "ncclCommDestroy|-|-"]);
    assert_eq!(totals, ["RCCL Comm Recv|4096", "RCCL Comm Send|4096"]);
}

#[test]
fn a_rank_counts_its_own_share_of_each_collective_once() {
    let sandbox = Sandbox::new();
    sandbox.run("gcc -shared -fPIC $TESTS/programs/mock_nccl.c -o libnccl.so").ok();
    sandbox.run("gcc $TESTS/programs/four_ranks.c ./libnccl.so -o app").ok();
    let (ran, trace) = sandbox.record("omnitrace-run -- ./app");
    ran.ok();
    let [calls, totals] = trace.sql([&collectives("nccl"), TOTALS]);
    let expected = [
        "ncclCommInitRank|-|-",
        "ncclAllGather|8000|-",
        "ncclBroadcast|200|-",
        "ncclBroadcast|600|-",
        "ncclAllToAllv|10|-",
        "ncclSend|-|4",
    ];
    assert_eq!(calls, expected);
    assert_eq!(totals, ["NCCL Comm Recv|32208", "NCCL Comm Send|8610"]);
    assert!(sandbox.record("OMNITRACE_USE_RCCLP=off omnitrace-run -- ./app").1.profile("nccl").is_empty());
}

#[test]
fn both_roctx_libraries_give_marks_and_ranges_in_one_process() {
    let (sandbox, old) = (Sandbox::with("roctx_marks.c", ""), Rocm::v7().library("roctx64"));
    sandbox.run("gcc -shared -fPIC $TESTS/programs/mock_roctx.c -o new.so").ok();
    let (ran, trace) = sandbox.record(&format!("omnitrace-run -- ./app ./new.so {old}"));
    assert_eq!(ran.ok().stdout, "1 0\n".repeat(2));
    let [slices] = trace
        .sql(["select s.name, ifnull(p.name, '-'), s.dur > 0, count(*) from slice s left join slice p \
         on p.id = s.parent_id where s.category = 'rocm_roctx' group by 1, 2, 3 order by 1"]);
    let expected = ["across threads|-|1", "inner|outer|1", "mark|inner|0", "outer|-|1"];
    assert_eq!(slices, expected.map(|slice| format!("{slice}|2")));
    assert!(!trace.notes().contains("Lost") && !trace.notes().contains("Closed"), "{}", trace.notes());
}
