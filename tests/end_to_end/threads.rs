//! The calls with which POSIX threads start and wait for each other.

use crate::support::Sandbox;

const COUNTS: &str = "select name, count(*) from slice where category = 'pthread' group by name order by name";

#[test]
fn creation_and_joins_have_arrows_however_the_program_is_bound_and_run() {
    for (flags, tool) in [
        ("-Wl,-z,lazy", "omnitrace-sample"),
        ("-Wl,-z,now -fno-plt -fexceptions", "omnitrace-instrument"),
        ("-no-pie -fno-pie", "omnitrace-run"),
    ] {
        let sandbox = Sandbox::with("thread_waits.c", flags);
        let (ran, trace) = sandbox.record(&format!("{tool} -- ./app"));
        assert_eq!(ran.ok().stdout, "120 15\n");
        let [counts, arrows, joined_in_order] = trace.sql([
            COUNTS,
            "select a.name, b.name, count(distinct a.id), count(distinct b.id), count(*) from flow \
             join slice a on a.id = slice_out join slice target on target.id = slice_in \
             join slice b on b.id = iif(target.name = 'arrival', target.parent_id, target.id) group by 1, 2 order by 1",
            "select count(*) from (select row_number() over (order by creation.ts) as created, \
             row_number() over (order by joining.ts) as joined from flow first join flow second on \
             first.slice_in = second.slice_out join slice creation on creation.id = first.slice_out \
             join slice joining on joining.id = second.slice_in) where created = joined",
        ]);
        assert_eq!(
            counts,
            [
                "pthread_barrier_wait|15",
                "pthread_cond_wait|3",
                "pthread_create|12",
                "pthread_join|12",
                "start_thread|12"
            ]
        );
        assert_eq!(arrows, ["pthread_create|start_thread|12|12|12", "start_thread|pthread_join|12|12|12"]);
        assert_eq!(joined_in_order, ["12"]);
    }
}

#[test]
fn locks_are_traced_on_request_inside_their_callers() {
    let sandbox = Sandbox::with("thread_waits.c", "");
    let (ran, trace) = sandbox.record(
        "omnitrace-instrument --trace-thread-locks --trace-thread-rw-locks --trace-thread-spin-locks \
         --trace-threads off --trace-thread-join off --trace-thread-barriers off -- ./app",
    );
    ran.ok();
    let [counts] = trace.sql(["select s.name, count(*), count(distinct extract_arg(s.arg_set_id, 'debug.object')) \
         from slice s join slice p on p.id = s.parent_id where s.category = 'pthread' and p.name = 'work' \
         and s.name glob '*_*lock' and s.name not glob '*unlock' group by 1 order by 1"]);
    assert_eq!(counts, ["pthread_mutex_lock|3|1", "pthread_rwlock_rdlock|120|1", "pthread_spin_lock|120|1"]);
    assert!(!trace.profile("pthread").contains_key("pthread_join"));

    let (_, trace) = sandbox.record("OMNITRACE_TRACE_THREAD_LOCKS=ON omnitrace-run -I spin-locks -E all -- ./app");
    let is_traced =
        ["spin", "mutex"].map(|lock| trace.profile("pthread").contains_key(&format!("pthread_{lock}_lock")));
    assert_eq!(is_traced, [true, false]);
}
