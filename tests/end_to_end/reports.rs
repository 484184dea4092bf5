//! The profiles and comparisons of `omnitrace-report`.

use crate::support::{Sandbox, Trace, source};
use omnitrace_analysis::Profiler;
use omnitrace_events::{
    Edge, Event, Name, Nanos, Note, NoteKind, Origin, PeerTraffic, Rank, Role, Sink, Task, Track, Turn, category, gpu,
    key,
};
use omnitrace_perfetto::TraceWriter;
use std::collections::BTreeMap;

type Row = BTreeMap<String, String>;

const MS: u64 = 1_000_000;

fn rows(sandbox: &Sandbox, arguments: &str) -> Vec<Row> {
    let report = sandbox.run(&format!("omnitrace-report --format csv {arguments}")).ok().stdout;
    csv::Reader::from_reader(report.as_bytes()).into_deserialize().map(Result::unwrap).collect()
}

/// Each row's fields in the `columns`, with spaces between.
fn table(sandbox: &Sandbox, arguments: &str, columns: &str) -> Vec<String> {
    let line = |row: &Row| columns.split(' ').map(|column| &*row[column]).collect::<Vec<_>>().join(" ");
    rows(sandbox, arguments).iter().map(line).collect()
}

/// The text report's lines, with single spaces.
fn lines(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let report = sandbox.run(&format!("omnitrace-report {arguments}")).ok().stdout;
    report.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

/// A trace whose times are exact.
struct Invented {
    writer: TraceWriter,
    profiler: Profiler,
    task: Task,
}

impl Sink for Invented {
    fn accept(&mut self, event: Event<'_>) {
        self.profiler.accept(event);
        self.writer.accept(event);
    }
}

impl Invented {
    fn write(sandbox: &Sandbox, file: &str, fill: impl FnOnce(&mut Self)) {
        let writer = TraceWriter::new(std::fs::File::create(sandbox.path(file)).unwrap()).unwrap();
        let mut trace = Self { writer, profiler: Profiler::default(), task: Task::default() };
        fill(&mut trace);
        trace.settle();
        trace.writer.accept(Event::End);
        trace.writer.finish().unwrap();
    }

    fn settle(&mut self) {
        self.writer.accept(Event::Totals(&self.profiler.take_totals()));
    }

    fn rank(&mut self, number: u32) {
        self.settle();
        let (rank, pid) = (Some(Rank { job: 1, number, count: None }), 100 + number);
        self.accept(Event::Origin(Origin { host: "host", clock: 1, wall_offset_ns: 0, rank, probe_cost_ns: 0 }));
        self.task = Task::main_thread(pid);
        self.accept(Event::Process { pid, parent: 0, name: "app" });
        self.accept(Event::Thread { task: self.task, number: 0, name: "app" });
    }

    /// One after the other from `start`, all in milliseconds.
    fn slices(&mut self, track: Track, category: &str, mut start: u64, slices: &[(&str, u64)], bytes: Option<u64>) {
        for &(name, length) in slices {
            let role = if matches!(track, Track::Lane { .. }) { Role::GpuKernel } else { Role::Plain };
            let edge = |time, turn| Edge { time: Nanos(time * MS), name: Name::with_role(category, name, role), turn };
            let mut batch = omnitrace_events::Batch::default();
            let mut facts = batch.push(edge(start, Turn::Begin));
            bytes.into_iter().for_each(|bytes| _ = facts.unsigned(key!("bytes"), bytes));
            start += length;
            batch.push(edge(start, Turn::End));
            batch.send(track, self);
        }
    }

    fn calls(&mut self, calls: &[(&str, u64)]) {
        self.slices(Track::Calls(self.task), category::HOST, 1000, calls, None);
    }
}

#[test]
fn the_tree_the_callers_and_the_statistics_agree_with_the_trace_processor() {
    let sandbox = Sandbox::with("known_times.c", "");
    let (_, trace) = sandbox.record("omnitrace-instrument -R '^(main|early|late|nap|worker)$' -- ./app");
    let tree = table(&sandbox, "--tree --threads 0 --category host results", "depth name calls");
    let (mut sorted, expected) = (tree.clone(), ["0 main 1", "1 early 1", "1 late 1", "2 nap 1", "2 nap 3"]);
    sorted.sort();
    assert_eq!(sorted, expected);
    assert!(tree.windows(2).any(|pair| pair == ["1 early 1", "2 nap 3"]), "{tree:?}");
    assert_eq!(table(&sandbox, "--tree --name '^late$' results", "name"), ["main", "late"]);
    assert_eq!(table(&sandbox, "--tree --max-depth 0 --threads 0 --category host results", "name"), ["main"]);

    // The profile leaves out the cost of one probe from each call that makes no other.
    let cost_ns =
        omnitrace_perfetto::read_origin(std::fs::File::open(&trace.0).unwrap()).unwrap().unwrap().probe_cost_ns;
    let naps = format!("with nap as (select dur - {cost_ns} as dur, parent_id from slice where name = 'nap') select");
    let [callers, flat, durations] = trace.sql([
        &format!(
            "{naps} p.name || ' ' || count(*) || ' ' || sum(s.dur) from nap s join slice p on s.parent_id = p.id \
             group by p.name order by sum(s.dur) desc"
        ),
        &format!("{naps} count(*) || ' ' || sum(dur) || ' ' || min(dur) || ' ' || max(dur) from nap"),
        &format!("{naps} dur from nap order by dur"),
    ]);
    assert_eq!(table(&sandbox, "--callers '^nap$' --category host results", "caller calls total_ns"), callers);
    assert_eq!(table(&sandbox, "--stats -n '^nap$' --category host results", "calls total_ns min_ns max_ns"), flat);
    let durations: Vec<f64> = durations.iter().map(|duration| duration.parse().unwrap()).collect();
    let mean = durations.iter().sum::<f64>() / 7.0;
    let deviation = (durations.iter().map(|duration| (duration - mean).powi(2)).sum::<f64>() / 6.0).sqrt();
    let nap = &rows(&sandbox, "--stats -n '^nap$' --category host results")[0];
    for (column, expected, error) in
        [("mean_ns", mean, 1.0), ("stddev_ns", deviation, 1.0), ("median_ns", durations[3], durations[3] / 16.0)]
    {
        assert!((nap[column].parse::<f64>().unwrap() - expected).abs() <= error, "{column} {expected} {nap:?}");
    }

    assert_eq!(
        table(&sandbox, "--by thread -n '^nap$' --category host results", "thread calls"),
        ["0 4", "1 1", "2 2"]
    );
    assert_eq!(
        table(&sandbox, "--imbalance --by thread -n '^early$' --category host results", "min_ns slowest"),
        ["0 0"]
    );
    sandbox.run("omnitrace-report --imbalance results").refused(&["two ranks", "--by thread"]);
    sandbox.run("omnitrace-report --threads 9 results").refused(&["none of the threads"]);
    sandbox.run("omnitrace-report --callers nobody results").refused(&["no name", "nobody"]);
    sandbox.run("omnitrace-report --tree --imbalance results").refused(&["only one"]);
    sandbox.run(&format!("omnitrace-report -o {} results", trace.0.display())).refused(&["would overwrite"]);
    assert_eq!(sandbox.run("omnitrace-report -o copy results").ok().stdout, "");
    assert_eq!(sandbox.read("copy"), sandbox.run("omnitrace-report results").ok().stdout);
}

#[test]
fn a_filter_leaves_the_shares_as_they_were() {
    let sandbox = Sandbox::new();
    Invented::write(&sandbox, "a.proto", |trace| trace.calls(&[("large", 90), ("small", 10)]));
    let report = lines(&sandbox, "--name small a.proto");
    assert_eq!(report[3..], ["10.0 10.0 ms 10.0 ms 1 small", ""]);
}

#[test]
fn thinning_changes_no_total_and_a_window_says_what_it_lacks() {
    let sandbox = Sandbox::with("nested.c", "");
    let (_, trace) =
        sandbox.record("omnitrace-instrument -R '^(main|outer|inner)$' --slice-budget 2000 -- ./app 50000");
    assert!(trace.notes().contains("Thinned"));
    let tree = table(&sandbox, "--tree --category host results", "depth name calls");
    assert_eq!(tree, ["0 main 1", "1 outer 50000", "2 inner 100000"]);
    assert!(sandbox.run("omnitrace-report --format csv --from 0 results").ok().stderr.contains("Thinned"));
}

#[test]
fn deep_recursion_is_folded_and_said_to_be() {
    let sandbox = Sandbox::new();
    Invented::write(&sandbox, "deep.proto", |trace| {
        trace.rank(0);
        let name = Name::new(category::HOST, "down");
        let edge = |time| Edge { time: Nanos(time), name, turn: if time < 20_000 { Turn::Begin } else { Turn::End } };
        trace.accept(Event::Slices {
            track: Track::Calls(trace.task),
            edges: &Vec::from_iter((0..40_000).map(edge)),
            details: &[],
        });
    });
    assert_eq!(table(&sandbox, "deep.proto", "calls total_ns self_ns"), ["20000 39999 39999"]);
    let tree = table(&sandbox, "--tree deep.proto", "depth name total_ns");
    assert_eq!(tree[255..], ["255 down 39489", "256 [folded] 39487"]);
    assert!(lines(&sandbox, "--tree deep.proto").iter().any(|line| line.starts_with("Folded:")));
}

#[test]
fn ranks_windows_and_gpus_have_exact_figures() {
    let sandbox = Sandbox::new();
    Invented::write(&sandbox, "job.proto", |trace| {
        for (rank, solve) in [(0, 100), (1, 400), (2, 100)] {
            trace.rank(rank);
            trace.calls(&[("setup", 50), ("solve", solve)]);
            trace.slices(Track::Calls(trace.task), "mpi", 1050 + solve, &[("MPI_Send", 450 - solve)], Some(2000));
        }
        for (queue, start) in [(1, 1100), (2, 1150), (1, 1400)] {
            let pci_address = Name::new(category::TEXT, "0000:03:00.0");
            let name = gpu::Queue { runtime: gpu::Runtime::Hip, device: 0, pci_address, id: queue }.lane();
            let lane = Track::Lane { pid: trace.task.pid, name, row: 0 };
            trace.slices(lane, "device_hip", start, &[("saxpy", 100)], None);
        }
    });
    assert_eq!(
        table(&sandbox, "--by rank -n solve job.proto", "rank total_ns"),
        ["0 100000000", "1 400000000", "2 100000000"]
    );
    assert_eq!(table(&sandbox, "--ranks 0,2 -n solve job.proto", "calls total_ns"), ["2 200000000"]);
    let uneven = table(
        &sandbox,
        "--imbalance --category host job.proto",
        "name min_ns mean_ns max_ns slowest imbalance_percent",
    );
    assert_eq!(uneven, ["solve 100000000 200000000 400000000 1 100.0", "setup 50000000 50000000 50000000 0 0.0"]);
    let window = table(&sandbox, "--from 0.04 --to 0.2 --category host job.proto", "name total_ns");
    assert_eq!(window, ["solve 350000000", "setup 30000000"]);
    let report = lines(&sandbox, "job.proto");
    for line in [
        "100.0 300 ms 3 100 ms saxpy",
        "100.0 750 ms 3 250 ms 6.00 kB MPI_Send",
        "50.0 250 ms 150 ms 250 ms Device 0 (0000:03:00.0), rank 2",
    ] {
        assert!(report.iter().any(|found| found == line), "{line} in {report:#?}");
    }
    sandbox.run("omnitrace-report --ranks 3 job.proto").refused(&["none of the ranks"]);
    sandbox.run("omnitrace-report --from 2 --to 1 job.proto").refused(&["later"]);
}

#[test]
fn every_view_fits_80_columns_keeps_names_text_and_marks_lower_bounds() {
    let (sandbox, long) = (Sandbox::new(), format!("void scan<{}>(int)", ["View<double>"; 30].join(", ")));
    let names = [&*long, "=1+1", "a,\"b\"\n\x1b[2J"];
    for (file, length) in [("a.proto", 100), ("b.proto", 10)] {
        Invented::write(&sandbox, file, |trace| {
            for rank in 0..2 {
                trace.rank(rank);
                trace.calls(&names.map(|name| (name, length)));
            }
            trace.accept(Event::Throttled { name: Name::new(category::HOST, "=1+1"), time: Nanos(1000 * MS) });
        });
    }
    for view in ["", "--tree", "--callers .", "--by thread", "--imbalance", "--diff a.proto"] {
        for more in ["", "--stats"] {
            let report = sandbox.run(&format!("omnitrace-report {view} {more} b.proto")).ok().stdout;
            assert!(report.lines().all(|line| line.len() <= 80) && !report.contains('\x1b'), "{report}");
            assert!(report.contains("scan<") && report.contains(" >"), "{report}");
            let mut found = table(&sandbox, &format!("{view} {more} b.proto"), "name");
            found.sort();
            found.dedup();
            assert_eq!(found, ["'=1+1", names[2], names[0]], "{view}");
        }
        assert!(lines(&sandbox, &format!("{view} --full-names b.proto")).iter().any(|line| line.ends_with(&long)));
    }
}

#[test]
fn a_diff_fails_on_what_got_slower_and_on_nothing_else() {
    let sandbox = Sandbox::new();
    let runs = [("a", [1000, 500, 1]), ("noisy", [1050, 300, 5]), ("slow", [1200, 500, 1])];
    for (file, [solve, load, tiny]) in runs {
        Invented::write(&sandbox, file, |trace| {
            trace.rank(0);
            trace.calls(&[("solve", solve), ("load", load), ("tiny", tiny)]);
        });
    }
    assert_eq!(table(&sandbox, "--diff a noisy", "name verdict"), ["load faster", "solve same", "tiny same"]);
    let status = |arguments| sandbox.run(&format!("omnitrace-report --diff {arguments}")).status;
    let cases = [
        "a a",
        "a slow",
        "a slow --threshold 25",
        "a slow -x solve",
        "a noisy --min-change 0",
        "a noisy --threshold 4%",
    ];
    assert_eq!(cases.map(status), [0, 3, 0, 0, 3, 3]);
    let report = sandbox.run("omnitrace-report --diff a slow").stdout;
    assert!(report.contains("slower    +20%  1.00 s  1.20 s   same  solve") && !report.contains("load"), "{report}");
    sandbox.run("omnitrace-report --diff a slow --format json").refused(&["text or csv"]);
    sandbox.run("omnitrace-report --diff a slow -n nothing").refused(&["leave nothing"]);
    sandbox.run("head -c -5 slow > cut; omnitrace-report --diff a cut").refused(&["missing"]);
}

#[test]
fn a_diff_refuses_a_run_that_was_killed_and_warns_of_one_that_failed_or_was_paused() {
    let sandbox = Sandbox::new();
    for (name, flags, ending) in
        [("whole", "", ":"), ("killed", "", "kill $$"), ("failed", "", "exit 4"), ("paused", "-d 0.1", ":")]
    {
        sandbox.run(&format!("omnitrace-sample --realtime {flags} -o {name} -- sh -c 'sleep 0.2; {ending}'"));
    }
    let diff = |runs: &str| sandbox.run(&format!("omnitrace-report --min-change 100 --diff {runs}"));
    diff("whole killed").refused(&["killed/", "signal 15"]);
    diff("killed whole").refused(&["killed/", "signal 15"]);
    assert_eq!(diff("whole whole").ok().stderr, "");
    let warnings = diff("paused failed").ok().stderr;
    assert!(
        warnings.contains(": Paused: only") && warnings.contains(": Failed: the program exited with 4"),
        "{warnings}"
    );
}

#[test]
fn format_1_gives_every_view_from_its_timeline() {
    let (sandbox, path) = (Sandbox::new(), "$TESTS/released/format-1.proto");
    let [expected] = Trace(source("tests/released/format-1.proto")).sql([
        "select p.name || ' ' || count(*) || ' ' || sum(s.dur) || ' ' || max(s.dur) from slice s join slice p \
         on s.parent_id = p.id where s.name = 'radiate' and s.category = 'host' group by p.name order by sum(s.dur) desc",
    ]);
    let radiate = format!("-n '^radiate$' --category host {path}");
    assert_eq!(table(&sandbox, &format!("--callers . --stats {radiate}"), "caller calls total_ns max_ns"), expected);
    assert_eq!(table(&sandbox, &format!("--stats {radiate}"), "calls total_ns"), ["12 135384090"]);
    let by_thread = table(&sandbox, &format!("--by thread {radiate}"), "calls");
    assert_eq!(by_thread.iter().map(|calls| calls.parse::<u32>().unwrap()).sum::<u32>(), 12);
    assert!(by_thread.len() > 1);
    assert!(table(&sandbox, &format!("--tree {radiate}"), "name").ends_with(&["radiate".into()]));
    assert!(table(&sandbox, &format!("--diff {path} {path}"), "verdict").iter().all(|verdict| verdict == "same"));
}

#[test]
fn the_critical_paths_trace_lies_in_the_runs_folder_and_is_not_taken_for_a_run() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir single job").ok();
    let long = format!("void solve<{}>(int)", "Argument, ".repeat(20));
    Invented::write(&sandbox, "single/perfetto-trace-1.proto", |trace| {
        trace.task = Task::main_thread(1);
        trace.calls(&[(&long, 30), ("print", 10)]);
    });
    for rank in 0..2 {
        Invented::write(&sandbox, &format!("job/perfetto-trace-{rank}.proto"), |trace| {
            trace.rank(rank);
            trace.calls(&[(&long, 20 + 10 * u64::from(rank)), ("print", 10)]);
        });
    }
    for folder in ["single", "job"] {
        let profile = lines(&sandbox, folder);
        for _ in 0..2 {
            let path = lines(&sandbox, &format!("--critical-path --exclude print {folder}"));
            assert_eq!(path[0], "Critical path: 40.0 ms in 1 steps");
            assert_eq!(path[path.len() - 1], "75.0 30.0 ms 30.0 ms void solve<...>(...)");
        }
        assert_eq!(lines(&sandbox, folder), profile);
        sandbox
            .run(&format!("omnitrace-report --critical-path {folder}/critical-path.proto"))
            .refused(&["has its path already"]);
    }
}

#[test]
fn messages_are_added_up_by_source_and_destination() {
    let sandbox = Sandbox::new();
    // For each rank's instalments: the peer, and the messages and bytes that were sent and then received.
    let instalments: [&[(u32, [u64; 4])]; 2] =
        [&[(1, [2, 2000, 1, 8]), (1, [1, 1000, 0, 0]), (2, [0, 0, 5, 50])], &[(0, [1, 8, 2, 2000])]];
    for (rank, instalments) in (0..).zip(instalments) {
        Invented::write(&sandbox, &format!("perfetto-trace-{rank}.proto"), |trace| {
            trace.rank(rank);
            trace.calls(&[("step", 1); 2000]);
            for &(peer, [sent_messages, sent_bytes, received_messages, received_bytes]) in instalments {
                let pid = trace.task.pid;
                let traffic = PeerTraffic { pid, peer, sent_messages, sent_bytes, received_messages, received_bytes };
                trace.accept(Event::Traffic(&[traffic]));
                trace.accept(Event::Flush);
            }
        });
    }
    let csv = |arguments: &str| sandbox.run(&format!("omnitrace-report --messages --format csv {arguments}"));
    // Rank 1 did not receive all that was sent to it, and rank 2 left no trace.
    let expected = "source,destination,messages,bytes\n0,1,3,3000\n1,0,1,8\n2,0,5,50\n";
    assert_eq!(csv(".").ok().stdout, expected);
    for merge in ["--merge", "--merge --slice-budget 1000"] {
        sandbox.run(&format!("omnitrace-report {merge} .")).ok();
        assert_eq!(csv("merged.proto").ok().stdout, expected, "{merge}");
    }
    assert!(Trace(sandbox.path("merged.proto")).notes().contains("This overview"));
    assert_eq!(csv("--ranks 1 .").ok().stdout, "source,destination,messages,bytes\n0,1,2,2000\n1,0,1,8\n");
    let text = lines(&sandbox, "--messages .");
    let routes = Vec::from_iter(text.iter().filter(|line| line.contains(" -> ")).skip(1));
    assert_eq!(routes, ["3.00 kB 3 1.00 kB 0 -> 1", "50 B 5 10 B 2 -> 0", "8 B 1 8 B 1 -> 0"]);

    csv("--from 1 .").refused(&["whole run"]);
    csv("$TESTS/released/format-3.proto").refused(&["format 3", "no totals of MPI messages"]);
    Invented::write(&sandbox, "serial.proto", |trace| trace.rank(0));
    assert!(csv("serial.proto").ok().stderr.contains("has no totals"));
}

#[test]
fn what_is_computed_from_a_timeline_that_lacks_calls_is_marked_where_it_is_shown() {
    for kind in [NoteKind::Remark, NoteKind::Thinned, NoteKind::Summarised, NoteKind::Overview] {
        let sandbox = Sandbox::new();
        Invented::write(&sandbox, "run.proto", |trace| {
            for rank in 0..2 {
                trace.rank(rank);
                trace.calls(&[("setup", 50), ("solve", 400)]);
            }
            trace.accept(Event::Note { time: Nanos(1400 * MS), note: &Note::new(kind, "something.") });
        });
        let shown = |arguments: &str| sandbox.run(&format!("omnitrace-report {arguments}")).ok().stdout;
        let lacks_calls = kind != NoteKind::Remark;
        shown("--format perfetto --to 0.2 -o cut.proto run.proto");
        for view in ["", "--tree", "--callers solve", "--imbalance", "--by rank", "--diff run.proto"] {
            for (input, is_estimate) in
                [("run.proto", false), ("--to 0.2 run.proto", lacks_calls), ("cut.proto", lacks_calls)]
            {
                let arguments = format!("{view} {input}");
                let text = shown(&arguments);
                assert_eq!(text.contains("Estimated: "), is_estimate, "{kind:?} {arguments}: {text}");
                // A comparison has no table where nothing has changed.
                assert!(view.contains("diff") || text.contains("  estimated: ") == is_estimate, "{arguments}: {text}");
                let marks = Vec::from_iter(rows(&sandbox, &arguments).iter().map(|row| row.get("estimated").cloned()));
                assert!(!marks.is_empty() && marks.iter().all(|mark| mark.as_deref() == is_estimate.then_some("true")));
            }
        }
        for answer in ["--critical-path -o path.proto", "--format folded", "--format flamegraph"] {
            assert_eq!(shown(&format!("{answer} run.proto")).contains("estimated: "), lacks_calls, "{kind:?} {answer}");
        }
        assert_eq!(Trace(sandbox.path("path.proto")).notes().contains("is an estimate"), lacks_calls);
    }
}
