//! Jobs of several ranks on one host.

use crate::support::mpi::Mpi;
use crate::support::{Ran, Sandbox, Trace, eventually, signal, test_tools};
use omnitrace_events::{Event, Owner, Reading};

/// The number of arrows between processes, and of those that arrive before they leave.
pub const ARROWS: &str = "select count(*), ifnull(sum(i.ts + i.dur < o.ts), 0) from flow join slice o on o.id = slice_out \
                          join slice i on i.id = slice_in where o.category = 'mpi'";
pub const PROCESSES: &str = "select name from process where pid > 0 order by cast(substr(name, 6) as int), pid";

pub fn summaries(ran: &Ran) -> usize {
    ran.stderr.matches("To see the timeline").count()
}

/// With `./app` rewritten to time `step`.
pub fn sandbox(mpi: Mpi) -> Sandbox {
    let sandbox = mpi.sandbox("job_ranks.c", "");
    sandbox.run("mv app plain && omnitrace-instrument -R '^step$' -o app -- ./plain && rm -rf results").ok();
    sandbox
}

#[test]
fn both_forms_leave_one_folder_and_one_summary() {
    for mpi in Mpi::BOTH {
        let (sandbox, launcher) = (sandbox(mpi), mpi.launcher(3));
        for (top, line) in [
            ("inside", format!("{launcher} omnitrace-run -o inside -- ./app 2")),
            ("outside", format!("omnitrace-run -o outside -- {launcher} ./app 2")),
        ] {
            let (ran, job) = (sandbox.run(&line).ok(), sandbox.merged_job(top));
            assert_eq!((&*ran.stdout, summaries(&ran)), ("done\n", 1), "{ran:#?}");
            let ranks = (0..3).map(|rank| format!("perfetto-trace-{rank}.proto"));
            assert_eq!(job.listing(), ["merged.proto".to_owned()].into_iter().chain(ranks).collect::<Vec<_>>());
            let frequencies = "select count(*) > 0, count(distinct name) = count(*) from counter_track where name glob 'CPU Freq* on *'";
            let [processes, arrows, frequencies] = job.merged().sql([PROCESSES, ARROWS, frequencies]);
            assert_eq!(processes, ["rank 0: app", "rank 1: app", "rank 2: app"], "{line}");
            assert_eq!([arrows, frequencies], [["8|0"], ["1|1"]], "{line}");
            assert_eq!([job.rank(1), job.merged(), job.whole()].map(|trace| trace.calls()["step"]), [2, 6, 6]);
        }
    }
}

#[test]
fn torchruns_workers_are_ranks() {
    let (sandbox, tools) = (Sandbox::new(), test_tools().join("pytorch/bin"));
    let launcher = "torchrun --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1";
    let script = "$TESTS/programs/torch_ranks.py";
    for (top, line) in [
        ("inside", format!("{launcher} --no-python omnitrace-instrument --output-path inside -- python {script}")),
        ("outside", format!("omnitrace-instrument --output-path outside -- {launcher} {script}")),
    ] {
        let ran = sandbox.run(&format!("PATH={}:$PATH GLOO_SOCKET_IFNAME=lo {line}", tools.display())).ok();
        let job = sandbox.merged_job(top);
        assert_eq!(summaries(&ran), 1, "{ran:#?}");
        let [first, second] = [0, 1].map(|rank| job.rank(rank).profile("python")["prepare [torch_ranks.py]"].total_ns);
        assert!(first >= 30_000_000 && second >= 300_000_000, "{first} {second}");
        assert_eq!(job.whole().profile("python")["prepare [torch_ranks.py]"].calls, 6);
    }
}

#[test]
fn a_script_gets_a_folder_for_each_job_and_its_flags_reach_the_ranks() {
    let sandbox = Mpi::OpenMpi.sandbox("job_ranks.c", "");
    sandbox.write("quiet.cfg", "OMNITRACE_USE_PROCESS_SAMPLING = off\n");
    let [first, second] = Mpi::BOTH.map(|mpi| mpi.launcher(2));
    sandbox.write("job.sh", format!("{first} ./app 3\nmkdir sub; cd sub\n{second} sh -c ../on_mpich\\ 5\n"));
    let build = format!("{} -O1 $TESTS/programs/job_ranks.c -o on_mpich", Mpi::Mpich.command("mpicc"));
    let ran =
        sandbox.run(&format!("{build} && omnitrace-instrument --config-file quiet.cfg -R '^step$' -- sh job.sh")).ok();
    assert_eq!(summaries(&ran), 2, "{ran:#?}");
    let jobs = sandbox.merged_jobs("results");
    let mut counts: Vec<_> = jobs.iter().map(|job| job.merged().counts_by_rank("step")).collect();
    counts.sort();
    assert_eq!(counts, [[3, 3], [5, 5]]);
    jobs.iter().for_each(|job| {
        job.merged().replay(|event| assert!(!matches!(event, Event::Reading(Reading { owner: Owner::Machine, .. }))))
    });
    assert_eq!(Trace(sandbox.path("results")).calls()["step"], 10);
}

#[test]
fn an_abort_or_a_killed_rank_costs_no_data() {
    for (mpi, ending, is_inside) in [
        (Mpi::Mpich, "abort", true),
        (Mpi::Mpich, "kill", false),
        (Mpi::OpenMpi, "kill", true),
        (Mpi::OpenMpi, "abort", false),
    ] {
        let (sandbox, launcher) = (sandbox(mpi), mpi.launcher(3));
        let line =
            if is_inside { format!("{launcher} omnitrace-run --") } else { format!("omnitrace-run -- {launcher}") };
        let ran = sandbox.run(&format!("{line} ./app {ending}"));
        assert_ne!(ran.status, 0);
        // The launcher may return before the recorders that it could not kill.
        eventually(|| !sandbox.merged_jobs("results").is_empty());
        let merged = sandbox.merged_job("results").merged();
        assert_eq!(merged.counts_by_rank("step"), [3; 3], "{line} {ending}");
        assert_eq!(merged.counts_by_rank("MPI_Barrier"), [1; 3], "{line} {ending}");
        assert!(!merged.notes().contains("Cut off"), "{line} {ending}");
    }
}

#[test]
fn thirty_two_ranks() {
    let sandbox = sandbox(Mpi::OpenMpi);
    let ran = sandbox.run(&format!("{} omnitrace-run -- ./app 1", Mpi::OpenMpi.launcher(32))).ok();
    let merged = sandbox.merged_job("results").merged();
    let [processes, arrows] = merged.sql([PROCESSES, ARROWS]);
    assert_eq!(processes, (0..32).map(|rank| format!("rank {rank}: app")).collect::<Vec<_>>());
    assert_eq!((&*arrows[0], summaries(&ran), merged.calls()["step"]), ("62|0", 1, 32));
}

#[test]
fn ranks_that_are_not_recorded_hold_nothing_up() {
    let sandbox = sandbox(Mpi::OpenMpi);
    let ran = sandbox.run(&format!("{} omnitrace-run -- ./app 1 : -n 2 ./app 1", Mpi::OpenMpi.launcher(1))).ok();
    assert!(summaries(&ran) == 1 && sandbox.merged_job("results").merged().notes().contains("Missing: ranks 1-2 of 3"));
}

#[test]
fn the_merged_trace_fits_the_budget_and_the_ranks_keep_everything() {
    let sandbox = sandbox(Mpi::OpenMpi);
    sandbox.run(&format!("{} omnitrace-run --exact --combine-traces off -- ./app 500", Mpi::OpenMpi.launcher(2))).ok();
    assert!(sandbox.merged_jobs("results").is_empty());
    sandbox.run("omnitrace-report --merge --slice-budget 2200 results").ok();
    let job = sandbox.merged_job("results");
    let [slices, arrows] = job.merged().sql(["select count(*) between 1000 and 2200 from slice", ARROWS]);
    assert!(slices == ["1"] && arrows[0].ends_with("|0") && arrows[0] != "1000|0", "{slices:?} {arrows:?}");
    assert_eq!(
        (job.merged().profile("mpi")["MPI_Send"].calls, job.rank(1).counts_by_rank("MPI_Send")),
        (1000, vec![500])
    );
    sandbox.run("omnitrace-report --merge --exact results").ok();
    assert_eq!(job.merged().sql([ARROWS]), [["1000|0"]]);
}

/// A line that runs a rank as Slurm would, without MPI.
fn task(step: &str, rank: u32, count: u32, rest: &str) -> String {
    format!(
        "env SLURM_JOB_ID=77 SLURM_STEP_ID={step} SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS={count} omnitrace-sample {rest}"
    )
}

fn processes(trace: &Trace) -> Vec<String> {
    let mut names = Vec::new();
    trace.replay(|event| {
        names.extend(if let Event::Process { name, .. } = event { Some(name.to_owned()) } else { None })
    });
    names.dedup();
    names
}

#[test]
fn staggered_repeated_and_concurrent_jobs_sort_themselves_out() {
    let sandbox = Sandbox::new();
    let order =
        [("0", 1, "true"), ("1", 0, "echo"), ("0", 1, "pwd"), ("0", 0, "true"), ("1", 1, "echo"), ("0", 0, "pwd")];
    let printed = order.map(|(step, rank, program)| summaries(&sandbox.run(&task(step, rank, 2, program)).ok()));
    assert_eq!(printed, [0, 0, 0, 1, 1, 1]);
    for (folder, program) in [("job-77.0", "true"), ("job-77.1", "echo"), ("job-77.0.2", "pwd")] {
        let merged = sandbox.merged_job(&format!("results/{folder}")).merged();
        assert_eq!(processes(&merged), [0, 1].map(|rank| format!("rank {rank}: {program}")));
    }
    let pals = |rank| format!("PALS_APID=a-b PALS_RANKID={rank} PMI_SIZE=2 omnitrace-sample -o pals true");
    sandbox.run(&format!("{} && {}", pals(0), pals(1))).ok();
    assert_eq!(processes(&sandbox.merged_job("pals").merged()).len(), 2);
}

#[test]
fn a_batch_script_is_no_rank() {
    let sandbox = Sandbox::new();
    let (ran, trace) = sandbox.record("SLURM_JOB_ID=77 SLURM_PROCID=0 SLURM_NTASKS=4 omnitrace-sample true");
    assert_eq!((summaries(&ran), processes(&trace)), (1, vec!["true".to_owned()]));
}

#[test]
fn with_fixed_names_an_earlier_job_is_moved_aside() {
    let sandbox = Sandbox::new();
    for (step, count, program) in [("0", 3, "true"), ("1", 2, "pwd")] {
        (0..count)
            .for_each(|rank| _ = sandbox.run(&task(step, rank, count, &format!("--time-output off {program}"))).ok());
    }
    let [earlier, later] = &sandbox.merged_jobs("results")[..] else { panic!() };
    assert_eq!(
        later.listing(),
        ["earlier-than-77.1", "merged.proto", "perfetto-trace-0.proto", "perfetto-trace-1.proto"]
    );
    assert_eq!(
        (earlier.listing().len(), processes(&later.merged())),
        (4, vec!["rank 0: pwd".into(), "rank 1: pwd".into()])
    );
}

#[test]
fn what_is_left_is_merged_afterwards() {
    let sandbox = Sandbox::new();
    (0..4).for_each(|rank| _ = sandbox.run(&task("0", rank, 5, "sleep 0.6")).ok());
    let path = |rank| format!("results/job-77.0/perfetto-trace-{rank}.proto");
    let mut damaged = std::fs::read(sandbox.path(path(2))).unwrap();
    let end = damaged.len();
    damaged[end - 20..].fill(0xff);
    sandbox.write(&path(2), damaged);
    sandbox
        .run(&format!("truncate -s -9 {} && truncate -s 0 {} && omnitrace-report --merge results", path(1), path(3)))
        .ok();
    let merged = sandbox.merged_job("results").merged();
    assert_eq!(merged.sql([PROCESSES]), [["rank 0: sleep", "rank 1: sleep", "rank 2: sleep"]]);
    let notes = merged.notes();
    assert!(
        ["lacks its end. (rank 1)", "copy it again. (rank 2)", "ranks 3-4 of 5"]
            .iter()
            .all(|part| notes.contains(part)),
        "{notes}"
    );
    sandbox.run("omnitrace-sample -o alone true").ok();
    sandbox.run("omnitrace-report --merge alone").refused(&["no job"]);
}

#[test]
fn a_merge_that_takes_too_long_leaves_no_half_file() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&task("0", 0, 1, "--merge-timeout 0.000000001 true")).ok();
    assert!(ran.stderr.contains("omnitrace-report --merge"), "{ran:#?}");
    assert_eq!(
        sandbox.run("ls -A results/* | grep -v sampling").stdout,
        ".job-77.0\nmetadata.json\nperfetto-trace-0.proto\nwall_clock.json\nwall_clock.txt\n"
    );
}

#[test]
fn a_rank_gets_its_signals_and_keeps_its_status() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&task("0", 0, 1, "sh -c 'exit 3'")).status, 3);
    for (step, number) in [("1", libc::SIGTERM), ("2", libc::SIGKILL)] {
        let mut rank = sandbox.start(&task(step, 0, 1, "sh -c 'echo ready; exec sleep 1000'"));
        assert_eq!(rank.line(), "ready");
        signal(rank.pid(), number);
        let ran = rank.finish();
        assert_eq!((ran.status, summaries(&ran)), (-number, 1));
    }
}

#[test]
fn spawned_ranks_are_numbered_on_in_their_parents_job() {
    let sandbox = Mpi::OpenMpi.sandbox("mpi_spawns.c", "");
    let launcher = Mpi::OpenMpi.launcher(1).replace("self,vader", "self,vader,tcp --mca btl_tcp_if_include lo");
    let ran = sandbox.run(&format!("omnitrace-instrument -I work -- {launcher} ./app")).ok();
    let job = sandbox.merged_job("results");
    assert_eq!((job.merged().counts_by_rank("work"), summaries(&ran)), (vec![1; 5], 1));
    assert!(!job.listing().iter().any(|name| name.starts_with("earlier")));
    let messages = sandbox.run("omnitrace-report --messages --format csv results").ok().stdout;
    assert_eq!(Vec::from_iter(messages.lines().skip(1)), ["2,1,1,4", "4,3,1,4"]);
}

#[test]
fn a_command_in_the_shell_of_srun_is_no_rank_whatever_slurms_plugins_set() {
    let sandbox = Sandbox::new();
    for plugin in ["", "PMI_RANK=0 PMI_SIZE=4", "PALS_RANKID=0 PALS_APID=77.0 PMI_SIZE=4"] {
        let line = format!("SLURM_PTY_PORT=1 {plugin} {}", task("0", 0, 4, "true"));
        let mut ranks = Vec::new();
        sandbox
            .record(&format!("script -qec '{line}' /dev/null"))
            .1
            .replay(|event| ranks.extend(if let Event::Origin(origin) = event { Some(origin.rank) } else { None }));
        assert_eq!(ranks, [None], "{plugin}");
    }
}
