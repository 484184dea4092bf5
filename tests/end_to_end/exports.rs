//! Each format of `omnitrace-report`, as the tool that it is meant for reads it.

use crate::cuda;
use crate::support::{Sandbox, Trace};
use omnitrace_analysis::Profiler;
use omnitrace_events::*;
use std::collections::BTreeMap;
use std::io::{Read, Write};

const FORMATS: [&str; 7] = ["kernels-csv", "json", "ctf", "sqlite", "folded", "flamegraph", "perfetto"];
const ODD_NAMES: [&str; 5] = [
    "=1+1",
    "a \"b\", c\nd\\",
    "</svg><script>document.title = 1</script>]]>&amp;",
    "[u8; 4] \u{1b}\u{ffff}é",
    "step 3",
];
const START: u64 = 86_400_000_000_001;
/// Names are in hexadecimal, so that every reader prints them alike. Perfetto v52 leaves some of JSON's escapes undone.
const SLICES: &str = "select hex(replace(name, '\\u001b', char(27))), category, count(*), sum(dur), min(ts) from slice \
                      where category not in ('omnitrace', 'flow') group by 1, 2 order by 1, 2";
const FLOWS: &str = "select a.ts, a.name, b.ts, hex(b.name) from flow join slice a on a.id = slice_out \
                     join slice target on target.id = slice_in \
                     join slice b on b.id = iif(target.name = 'arrival', target.parent_id, target.id) order by 1, 3";

/// Two ranks with everything that a trace can hold. Each calls `main`, and in it `recurse` to this depth.
pub fn showcase(sandbox: &Sandbox, depth: u64) -> Trace {
    let path = sandbox.path("showcase.proto");
    let mut writer = omnitrace_perfetto::TraceWriter::new(std::fs::File::create(&path).unwrap()).unwrap();
    let edge = |microseconds: u64, name, turn| Edge { time: Nanos(START + 1000 * microseconds), name, turn };
    let [main, recurse, launch, exchange] = ["main", "recurse", "launch", "exchange"].map(|it| Name::new("host", it));
    for rank in 0..2 {
        let (task, mut batch, mut profiler) = (Task::main_thread(100 + rank), Batch::default(), Profiler::default());
        let (pid, launched, sent, received) =
            (task.pid, 10 + u64::from(rank), 20 + u64::from(rank), 21 - u64::from(rank));
        let mut sink = |event: Event<'_>| {
            profiler.accept(event);
            writer.accept(event);
        };
        let place = Some(Rank { job: 1, number: rank, count: Some(2) });
        sink(Event::Origin(Origin {
            host: "node",
            clock: 1,
            wall_offset_ns: 1_700_000_000_000_000_000,
            rank: place,
            probe_cost_ns: 0,
        }));
        sink(Event::Process { pid, parent: 1, name: ODD_NAMES[1] });
        sink(Event::Thread { task, number: 0, name: ODD_NAMES[0] });
        batch.push(edge(0, main, Turn::Begin));
        for (time, name) in (0..).step_by(100).zip(ODD_NAMES) {
            batch.push(edge(time, Name::new("host", name), Turn::Begin));
            batch.push(edge(time + 100, Name::new("host", name), Turn::End));
        }
        batch.push(edge(500, launch, Turn::Begin)).add(Fact::FlowOut(launched));
        batch.push(edge(510, launch, Turn::Unwound));
        batch
            .push(edge(600 + u64::from(rank), exchange, Turn::Begin))
            .add(Fact::FlowOut(sent))
            .add(Fact::Argument(key!("share"), Value::Real(0.5)))
            .integer(key!("tag"), -3)
            .pointer(key!("buffer"), 0xbeef)
            .text(key!("say \"what\""), Name::new(category::TEXT, ODD_NAMES[1]));
        batch.push(edge(700, exchange, Turn::End)).add(Fact::FlowIn(received)).unsigned(key!("bytes"), 1u64 << 40);
        batch.edges.extend((0..depth).map(|level| edge(1000 + level, recurse, Turn::Begin)));
        batch.edges.extend((0..depth).map(|level| edge(3000 + level, recurse, Turn::End)));
        batch.push(edge(5000, main, Turn::Unfinished));
        batch.send(Track::Calls(task), &mut sink);

        let work = [(ODD_NAMES[0], Role::GpuKernel), (ODD_NAMES[1], Role::GpuKernel), ("FillBuffer", Role::GpuFill)];
        for (time, (text, role)) in (520..).step_by(50).zip(work) {
            let name = Name::with_role("device_hip", text, role);
            let mut facts = batch.push(edge(time, name, Turn::Begin));
            let figures = "device=1 queue=2 grid_x=256 grid_y=4 grid_z=1 workgroup_x=32 workgroup_y=2 workgroup_z=1 \
                           lds_bytes=3 scratch_bytes=4 vector_registers=5 scalar_registers=7 wave_size=64 corr_id=9";
            for (key, value) in figures.split(' ').filter_map(|pair| pair.split_once('=')) {
                facts.unsigned(Name::new(category::ARGUMENT, key), value.parse::<u64>().unwrap());
            }
            facts.unsigned(key!("tid"), pid).add(Fact::FlowIn(launched));
            batch.push(edge(time + 40, name, Turn::End));
        }
        batch.send(Track::Lane { pid, name: Name::new(category::TEXT, ODD_NAMES[2]), row: 0 }, &mut sink);
        batch
            .edges
            .extend([(50, Turn::Begin), (650, Turn::End)].map(|(at, turn)| edge(at, Name::new("user", "phase"), turn)));
        batch.send(Track::Regions(task), &mut sink);

        let stack = ["main", ODD_NAMES[3]].map(|function| {
            let (function, module) = (Name::new(category::SAMPLED, function), Name::new(category::FILE, "/app"));
            Frame::new(FrameInfo {
                function,
                module,
                address: LinkAddress(function.text().len() as u64),
                source: Some((module, 3)),
            })
        });
        for step in 1..=3 {
            let (time, name) = (Nanos(START + step * 1_000_000), Name::new(category::METRIC, ODD_NAMES[1]));
            sink(Event::Sample(Sample {
                task,
                time,
                weight_ns: 1_000_000,
                cpu: None,
                stack: &stack,
                is_inferred: false,
            }));
            let owner = if rank == 0 { Owner::Process(pid) } else { Owner::Machine };
            sink(Event::Reading(Reading { owner, name, unit: "MB", time, value: step as f64 / 4.0 }));
        }
        sink(Event::Throttled { name: recurse, time: Nanos(START + 4_000_000) });
        sink(Event::Note { time: Nanos(START + 5_000_000), note: &Note::remark(ODD_NAMES[1]) });
        sink(Event::ThreadEnd(task));
        sink(Event::ProcessEnd(pid));
        writer.accept(Event::Totals(&profiler.take_totals()));
    }
    writer.accept(Event::End);
    writer.finish().unwrap();
    Trace(path)
}

fn export(sandbox: &Sandbox, trace: &Trace, format: &str, flags: &str) -> Trace {
    let line = format!("rm -rf out.{format}; omnitrace-report --format {format} -o out.{format} {flags}");
    sandbox.run(&format!("{line} {}", trace.0.display())).ok();
    Trace(sandbox.path(format!("out.{format}")))
}

fn lines(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let ran = sandbox.run(line).ok();
    assert_eq!(ran.stderr, "");
    ran.stdout.lines().map(str::to_owned).collect()
}

fn sqlite(sandbox: &Sandbox, query: &str) -> Vec<String> {
    sandbox.write("query.sql", query);
    lines(sandbox, "sqlite3 -bail out.sqlite < query.sql")
}

/// The timeline's formats all have what the trace processor finds in the trace itself.
fn assert_same_counts(sandbox: &Sandbox, trace: &Trace) {
    let queries = [
        SLICES,
        FLOWS,
        "select count(*), total(value) from counter c join counter_track t on t.id = track_id where t.type not glob 'perf*'",
    ];
    let [slices, flows, readings, counts] = trace.sql([
        queries[0],
        queries[1],
        queries[2],
        "select count(*) from perf_sample union all select count(*) from slice where category = 'omnitrace' and dur = 0",
    ]);
    assert!(slices.len() > 5 && !flows.is_empty() && counts[0] != "0");
    let expected = [slices.clone(), flows.clone(), readings.clone()];
    assert_eq!(export(sandbox, trace, "json", "").sql(queries), expected);
    assert_eq!(export(sandbox, trace, "perfetto", "").sql(queries), expected);

    export(sandbox, trace, "sqlite", "");
    let views = "create temp view slice as select slices.id, parent_id, name, category, start_ns as ts, duration_ns as dur \
                 from slices join names on names.id = name_id; \
                 create temp view flow as select from_slice_id as slice_out, to_slice_id as slice_in from flows;";
    assert_eq!([SLICES, FLOWS].map(|query| sqlite(sandbox, &format!("{views}{query}"))), [slices.clone(), flows]);
    let reading_count = readings[0].split('|').next().unwrap();
    let checks =
        "pragma integrity_check; pragma foreign_key_check; select count(*) from samples; select count(*) from readings";
    assert_eq!(sqlite(sandbox, checks), ["ok", &counts[0], reading_count]);

    export(sandbox, trace, "ctf", "");
    let (mut kinds, mut time) = (BTreeMap::<String, u64>::new(), 0u64);
    for line in lines(sandbox, "babeltrace2 --clock-cycles --no-delta out.ctf") {
        let (cycles, kind) = line[1..].split_once(':').unwrap().0.split_once("] ").unwrap();
        let is_ours = line.contains("category = \"omnitrace\"");
        *kinds.entry(kind.to_owned()).or_default() += u64::from(!is_ours);
        let sign = i64::from(kind == "slice_end") - i64::from(kind == "slice_begin");
        time = time.wrapping_add_signed(if is_ours { 0 } else { sign * cycles.parse::<i64>().unwrap() });
    }
    let sum =
        |column| slices.iter().map(|row| row.split('|').nth(column).unwrap().parse::<u64>().unwrap()).sum::<u64>();
    assert_eq!([kinds["slice_begin"], kinds["slice_end"], time], [sum(2), sum(2), sum(3)]);
    assert_eq!(
        ["sample", "note", "counter"].map(|kind| kinds.get(kind).unwrap_or(&0).to_string()),
        [&counts[0], &counts[1], reading_count]
    );
}

#[test]
fn a_real_run_has_the_same_counts_in_every_format() {
    let sandbox = crate::annotations::with_user_api("odd_names.c");
    let (ran, trace) = sandbox.record("omnitrace-instrument -i 0 --exact -- ./app");
    ran.ok();
    assert_same_counts(&sandbox, &trace);
    let regions = "select json_quote(name), calls from functions where category = 'user' order by name";
    let regions = sqlite(&sandbox, regions);
    assert_eq!(
        regions[..3],
        [r#""</svg><script>document.title = 1</script>"|3"#, r#""=1+1"|3"#, r#""a \"b\", c\nd\\"|3"#]
    );
    assert!(regions[3].starts_with("\"bad ") && regions[3].ends_with(" bytes\"|3"), "{regions:?}");
    let inner = trace.profile(category::HOST)["inner"].clone();
    let ours =
        sqlite(&sandbox, "select calls, total_ns, self_ns from functions where name = 'inner' and category = 'host'");
    assert_eq!(ours, [format!("12|{}|{}", inner.total_ns, inner.self_ns)]);
}

#[test]
fn the_table_of_kernels_has_what_a_gpu_runtime_told() {
    let sandbox = cuda::replayer(13);
    let (_, trace) = cuda::record(&sandbox, cuda::RUN, "start replay");
    let argument = |key| format!("extract_arg(arg_set_id, 'debug.{key}')");
    let [x, y, z, registers, correlation] = ["grid_x", "grid_y", "grid_z", "vector_registers", "corr_id"].map(argument);
    let [kernels] = trace.sql([&format!(
        "select name, ts, dur, {x} * {y} * {z}, {registers}, {correlation} from slice where category = 'device_cuda' and {x} order by ts"
    )]);
    assert!(kernels.len() > 3);
    export(&sandbox, &trace, "kernels-csv", "");
    let rows = "sqlite3 :memory: '.import --csv out.kernels-csv k' 'select Kernel_Name, Start_Timestamp, \
                End_Timestamp - Start_Timestamp, Grid_Size, Arch_VGPR, Correlation_ID from k order by 0 + Start_Timestamp'";
    assert_eq!(lines(&sandbox, rows), kernels);
}

#[test]
fn arguments_arrows_kernels_and_deep_stacks_reach_every_timeline() {
    let sandbox = Sandbox::new();
    let trace = showcase(&sandbox, 1200);
    assert_same_counts(&sandbox, &trace);
    let [arguments, threads] = Trace(sandbox.path("out.json")).sql([
        "select distinct s.name, key, display_value from slice s join args using (arg_set_id) where category = 'host' order by 1, 2",
        "select p.name, t.name from thread t join process p using (upid) where pid = 100 order by tid",
    ]);
    let text = format!("exchange|args.say \"what\"|{}", ODD_NAMES[1]);
    let expected =
        ["exchange|args.buffer|0xbeef", "exchange|args.bytes|1099511627776", &text, "exchange|args.share|0.5"];
    assert_eq!(arguments[..4], expected);
    assert_eq!(arguments[4..], ["exchange|args.tag|-3", "launch|args.unwound|true", "main|args.unfinished|true"]);
    let names =
        [ODD_NAMES[0], "Thread 0, from depth 500", "Thread 0, from depth 1000", ODD_NAMES[2], "Thread 0 regions"];
    assert_eq!(threads, names.map(|name| format!("{}|{name}", ODD_NAMES[1])));

    let exchange = &lines(&sandbox, "babeltrace2 --clock-gmt --clock-date out.ctf | grep 'slice_begin.*exchange'")[0];
    for part in
        ["[2023-11-15 22:13:20.000600001]", "pid = 100", "{ 0.5 }", "{ -3 }", "{ 0xBEEF }", r#"{ "a \"b\", c\nd\\" }"#]
    {
        assert!(exchange.contains(part), "{part} is not in {exchange}");
    }

    let answers = sqlite(
        &sandbox,
        "select name, pid, gpu, grid_size, accumulation_registers, duration_ns from kernels where name glob '=*';
         select calls, throttled from functions where name = 'recurse';
         select count(*) from slices s left join slices p on p.id = s.parent_id where s.depth != ifnull(p.depth + 1, 0);
         select (select sum(self_ns) from slices) = (select sum(duration_ns) from slices where depth = 0);
         select pid, host, rank from processes;
         select distinct typeof(value) from arguments where key in ('share', 'tag') order by 1;
         select distinct name, caller.line from samples join frames on frames.id = frame_id
             join frames caller on caller.id = frames.parent_id join names on names.id = caller.name_id",
    );
    let kernels = ["=1+1|100|1|1024||40000", "=1+1|101|1|1024||40000"];
    let rest = ["2400|1", "0", "1", "100|node|0", "101|node|1", "integer", "real", "main|3"];
    assert_eq!(answers, [&kernels[..], &rest].concat());

    export(&sandbox, &trace, "kernels-csv", "");
    let table = lines(
        &sandbox,
        "sqlite3 -header :memory: '.import --csv out.kernels-csv k' 'select * from k limit 1' '.headers off' \
         'select json_quote(Kernel_Name), count(*) from k group by 1'",
    );
    let header = "Dispatch_ID|GPU_ID|Queue_ID|PID|TID|Grid_Size|Workgroup_Size|LDS_Per_Workgroup|Scratch_Per_Workitem|\
                  Arch_VGPR|Accum_VGPR|SGPR|Wave_Size|Kernel_Name|Start_Timestamp|End_Timestamp|Correlation_ID";
    let first = format!("0|1|2|100|100|1024|64|3|4|5||7|64|'=1+1|{}|{}|9", START + 520_000, START + 560_000);
    assert_eq!(table, [header, &first, "\"'=1+1\"|2", r#""a \"b\", c\nd\\"|2"#]);
}

#[test]
fn a_window_of_one_rank_is_a_trace_of_its_own() {
    let sandbox = Sandbox::new();
    let trace = showcase(&sandbox, 3);
    for format in ["json", "perfetto"] {
        let cut = export(&sandbox, &trace, format, "--ranks 1 --from 0.00055 --to 0.0008");
        let [slices, pids] = cut.sql([
            "select name, dur from slice where category in ('host', 'user') order by 1",
            "select distinct pid from thread_track join thread using (utid) join process using (upid)",
        ]);
        assert_eq!(
            (slices, pids),
            (["exchange|99000", "main|250000", "phase|100000"].map(String::from).into(), vec!["101".into()])
        );
    }
    let cut = Trace(sandbox.path("out.perfetto"));
    assert_eq!(cut.sql(["select end_ts - start_ts from trace_bounds"]), [["250000"]]);
    assert_eq!(omnitrace_perfetto::read_origin(std::fs::File::open(&cut.0).unwrap()).unwrap().unwrap().rank, None);
    assert_eq!(cut.profile(category::HOST)["main"].self_ns, 151_000);
}

#[test]
fn flame_graphs_have_all_the_time_and_a_browser_shows_names_as_text() {
    let sandbox = Sandbox::new();
    let trace = showcase(&sandbox, 3);
    let [time] = trace.sql(["select sum(dur) from slice where category = 'host' and depth = 0"]);
    assert_eq!(time, ["10000000"]);
    export(&sandbox, &trace, "folded", "");
    let drawn = lines(&sandbox, "perl /usr/share/perl5/Devel/NYTProf/flamegraph.pl --countname ns out.folded").concat();
    for title in ["all (10,000,000 ns", "step_3 (200,000 ns", "[u8: 4] \\u{1b}", "exchange (199,000 ns"] {
        assert!(drawn.contains(&format!("<title>{title}")), "{title} is not in {drawn}");
    }
    for (category, stacks) in
        [("user", "phase 1200000\n"), ("timer_sampling", "main;[u8: 4] \\u{1b}\u{ffff}é 6000000\n")]
    {
        export(&sandbox, &trace, "folded", &format!("--category {category}"));
        assert_eq!(sandbox.read("out.folded"), stacks);
    }

    // One more script clicks a frame, and leaves in the page what the browser has made of each.
    export(&sandbox, &trace, "flamegraph", "");
    let probe = "<script>const all = [...document.querySelectorAll('.frame')], \
                 wide = () => all.map(it => Math.round(100 * it.width.baseVal.value / all[0].width.baseVal.value)), before = wide(); \
                 all.find(it => it.textContent.startsWith('step 3')).dispatchEvent(new Event('click')); \
                 const seen = all.map((it, at) => `${it.firstChild.textContent} ${before[at]} ${wide()[at]}`); \
                 document.documentElement.id = 'SEEN' + [...new TextEncoder().encode([document.title, ...seen].join('\\n'))] + 'SEEN'</script></svg>";
    sandbox.write("graph.svg", sandbox.read("out.flamegraph").strip_suffix("</svg>\n").unwrap().to_owned() + probe);
    let page = sandbox.run(
        "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=$PWD/browser \
         $( ((EUID)) || echo --no-sandbox) --dump-dom file://$PWD/graph.svg",
    );
    let seen = page.ok().stdout.split("SEEN").nth(1).unwrap().split(',').map(|byte| byte.parse().unwrap()).collect();
    let expected = [
        "Timed calls",
        "all (10.0 ms, 100.00%) 100 100",
        "main (10.0 ms, 100.00%, 2 calls) 100 100",
        "</svg><script>document.title = 1</script>]]>&amp; (200 us, 2.00%, 2 calls) 2 0",
        "=1+1 (200 us, 2.00%, 2 calls) 2 0",
        "[u8; 4] \\u{1b}\u{fffd}é (200 us, 2.00%, 2 calls) 2 0",
        "a \"b\", c\\nd\\ (200 us, 2.00%, 2 calls) 2 0",
        "exchange (199 us, 1.99%, 2 calls) 2 0",
        "launch (20.0 us, 0.20%, 2 calls) 0 0",
        "recurse (4.00 ms, 40.04%, 2 calls) 40 0",
        "step 3 (200 us, 2.00%, 2 calls) 2 100",
        "recurse (4.00 ms, 40.00%, 2 calls) 40 0",
        "recurse (4.00 ms, 39.96%, 2 calls) 40 0",
    ];
    assert_eq!(String::from_utf8(seen).unwrap().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_cut_off_trace_is_exported_up_to_the_cut_and_a_bad_one_leaves_nothing() {
    let sandbox = Sandbox::new();
    let trace = showcase(&sandbox, 3);
    let whole = std::fs::read(&trace.0).unwrap();
    // Just after the second rank's origin.
    let cut = whole.windows(4).rposition(|bytes| bytes == b"node").unwrap() + 60;
    let mut damaged = whole.clone();
    damaged[cut..cut + 8].fill(0x55);
    for (name, bytes) in
        [("cut", &whole[..cut]), ("damaged", &damaged), ("foreign", b"{\"traceEvents\": []}"), ("empty", b"")]
    {
        sandbox.write(name, bytes);
    }
    let contents = |format| sandbox.run(&format!("find out.{format} -type f | sort | xargs cat | sha1sum")).ok().stdout;
    for format in FORMATS {
        let report = format!("omnitrace-report --format {format}");
        for (file, words) in
            [("damaged", "is damaged at byte"), ("foreign", "not a trace that omnitrace wrote"), ("empty", "is empty")]
        {
            sandbox.run(&format!("{report} -o bad {file}")).refused(&[file, words]);
            assert_eq!(sandbox.run("ls -A | grep -e bad -e omnitrace").stdout, "");
        }
        sandbox.run(&format!("{report} -o showcase.proto cut")).refused(&["showcase.proto", "another name"]);
        sandbox.run(&format!("{report} -o no/folder cut")).refused(&["cannot write no/folder"]);
        assert!(sandbox.run(&format!("{report} -o out.{format} cut")).ok().stderr.contains("cut off"));
        if format == "perfetto" {
            assert_eq!(Trace(sandbox.path("out.perfetto")).calls()["recurse"], 3);
        } else {
            let up_to_the_cut = contents(format);
            export(&sandbox, &trace, format, "--ranks 0");
            assert_eq!(up_to_the_cut, contents(format), "{format}");
        }
        if format != "ctf" {
            sandbox.run(&format!("{report} -o /dev/full cut")).refused(&["No space left"]);
        }
    }
    sandbox.run("omnitrace-report --open foreign").refused(&["not a trace that omnitrace wrote"]);
    ["ctf", "sqlite"]
        .iter()
        .for_each(|it| sandbox.run(&format!("omnitrace-report --format {it} cut")).refused(&["-o"]));
}

#[test]
fn open_serves_one_file_once_on_loopback() {
    let sandbox = Sandbox::new();
    let trace = showcase(&sandbox, 3);
    for filter in ["", "--ranks 1"] {
        let mut server = sandbox.start(&format!("omnitrace-report --open {filter} showcase.proto"));
        let [_, link, _, ssh, _] = [(); 5].map(|()| server.line());
        let target = link.strip_prefix("  https://ui.perfetto.dev/#!/?url=http://127.0.0.1:9001").unwrap();
        let port = ssh.strip_prefix("  ssh -N -L 9001:127.0.0.1:").unwrap().split(' ').next().unwrap();
        let port: u16 = port.parse().unwrap();
        let sockets = std::fs::read_to_string(format!("/proc/{}/net/tcp", server.pid())).unwrap();
        assert!(sockets.contains(&format!(" 0100007F:{port:04X} 00000000:0000 0A")), "{sockets}");
        let connect = || std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        let ask = |request: &str| {
            let (mut client, mut answer) = (connect(), Vec::new());
            client.write_all(format!("{request} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").as_bytes()).unwrap();
            client.read_to_end(&mut answer).unwrap();
            let body = answer.split_off(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
            (String::from_utf8(answer).unwrap(), body)
        };
        let _unused = connect();
        for wrong in ["GET /", "GET /trace.proto", "GET /showcase.proto", "POST /status", &format!("PUT {target}")] {
            let (head, body) = ask(wrong);
            assert!(head.starts_with("HTTP/1.1 404") && body.is_empty(), "{wrong}: {head}");
        }
        assert!(ask(&format!("OPTIONS {target}")).1.is_empty());
        let (head, body) = ask(&format!("GET {target}"));
        assert!(head.contains("Access-Control-Allow-Origin: https://ui.perfetto.dev\r\n"), "{head}");
        server.finish().ok();
        sandbox.write("fetched", &body);
        assert_eq!(body == std::fs::read(&trace.0).unwrap(), filter.is_empty());
        assert_eq!(Trace(sandbox.path("fetched")).calls()["main"], if filter.is_empty() { 2 } else { 1 });
    }
}
