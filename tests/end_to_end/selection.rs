//! Choosing functions, listing the choice, loops and coverage.

use crate::support::Sandbox;

fn sandbox() -> Sandbox {
    Sandbox::with("choices.cpp", "-g -O1 $TESTS/programs/library.c -DNAME=helper")
}

#[test]
fn each_option_picks_its_functions() {
    let sandbox = sandbox();
    for (options, expected) in [
        ("", "main shapes::looping shapes::through_pointer shapes::weak<int>"),
        ("-i 0", "helper helper_starts main shapes::leaf shapes::looping shapes::through_pointer shapes::weak<int>"),
        ("-i 20", "main shapes::looping"),
        ("-r 100", "main"),
        ("-i 1000 --min-instructions-loop 0", "shapes::looping"),
        ("-I leaf$", "main shapes::leaf shapes::looping shapes::through_pointer shapes::weak<int>"),
        ("-I leaf -E ^shapes", "main"),
        ("-R leaf ^helper$", "helper shapes::leaf"),
        ("-i 0 -ME choices.cpp", "helper helper_starts"),
        ("-MR 'library\\.c'", "helper helper_starts"),
        ("-i 1000 -MI 'library\\.c'", "helper helper_starts"),
        ("-i 1000 --caller-include leaf", "shapes::looping shapes::weak<int>"),
        ("-i 1000 --caller-include ^printf$", "main"),
        ("-i 1000 --dynamic-callsites", "shapes::through_pointer"),
        ("--linkage weak", "shapes::weak<int>"),
        ("--visibility protected", "shapes::through_pointer"),
        ("--instruction-exclude '^call r'", "main shapes::looping shapes::weak<int>"),
        ("-M sampling", "main"),
        ("-R weak --label args return file line", "int shapes::weak<int>(int) [choices.cpp:22]"),
    ] {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument {options} -- ./app"));
        ran.ok();
        assert_eq!(trace.calls().into_keys().collect::<Vec<_>>().join(" "), expected, "{options}");
    }
}

#[test]
fn every_function_is_listed_as_probed_or_with_a_reason() {
    let sandbox = sandbox();
    let printed = sandbox
        .run("omnitrace-instrument --simulate -E looping --print-excluded pair --print-format txt json xml -- ./app")
        .ok()
        .stdout;
    assert!(sandbox.find_trace().is_none());
    assert!(
        printed
            .lines()
            .any(|line| line.starts_with("[excluded] [/") && line.contains("choices.cpp] --> [shapes::leaf][")),
        "{printed}"
    );
    let list_in = |top: &str, kind: &str| {
        let tree: serde_json::Value =
            serde_json::from_str(&sandbox.read(format!("{top}/instrumentation/{kind}.json"))).unwrap();
        tree["omnitrace"][format!("{kind}_module_functions")]["module_functions"].as_array().unwrap().clone()
    };
    let [available, instrumented, excluded] =
        ["available", "instrumented", "excluded"].map(|kind| list_in("results", kind));
    assert_eq!((instrumented.len(), available.len(), printed.lines().count()), (3, 3 + excluded.len(), excluded.len()));
    assert!(excluded.iter().all(|function| function["heuristics"]["reason"].is_string()));
    let looping = excluded.iter().find(|function| function["function"] == "shapes::looping").unwrap();
    assert_eq!(looping["heuristics"]["reason"], "matches --function-exclude");
    assert_eq!(sandbox.read("results/instrumentation/available.txt").lines().count(), 1 + available.len());
    let parse = "python3.11 -c \"import xml.etree.ElementTree as t; print(t.parse('results/instrumentation/instrumented.xml').findall('.//function')[-1].text)\"";
    assert_eq!(sandbox.run(parse).ok().stdout, "shapes::weak<int>\n");

    let (ran, trace) = sandbox.record("omnitrace-instrument -R leaf --print-instrumented functions -- ./app");
    assert!(ran.ok().stdout.starts_with("[instrumented] [shapes::leaf]["));
    assert!(sandbox.read(trace.0.with_file_name("instrumentation/instrumented.txt")).contains("shapes::leaf"));

    // The lists grow as files are loaded.
    let script = "until [ -s lists/*/instrumented.json ]; do sleep 0.05; done; ./app";
    sandbox.run(&format!("omnitrace-instrument --print-dir lists -- bash -c '{script}'")).ok();
    let grown = list_in("lists", "instrumented");
    assert!(grown.len() > 500 && grown[grown.len() - 1]["function"] == "shapes::weak<int>");
}

#[test]
fn outermost_loops_become_slices() {
    for (flags, name) in
        [("-g", "shapes::looping [{14,"), ("-O0", "shapes::looping [loop#1]"), ("-Os", "shapes::looping [loop#1]")]
    {
        let sandbox = Sandbox::with("choices.cpp", &format!("{flags} $TESTS/programs/library.c -DNAME=helper"));
        let (_, trace) = sandbox.record("omnitrace-instrument -l -R looping leaf -- ./app");
        let [rows] = trace.sql(["select s.name, ifnull(p.name, ''), count(*), count(s.arg_set_id) from slice s left join slice p on s.parent_id = p.id
                                 where s.category = 'host' and (s.depth > 0 or s.name like '%looping') group by 1, 2 order by s.depth"]);
        let found = rows[1].split('|').next().unwrap();
        assert!(found.starts_with(name), "{rows:?}");
        assert_eq!(
            rows,
            [
                "shapes::looping||2|0".to_owned(),
                format!("{found}|shapes::looping|2|0"),
                format!("shapes::leaf|{found}|50|0")
            ]
        );
    }
}

#[test]
fn coverage_counts_functions_and_blocks() {
    let sandbox = Sandbox::with("branches.c", "-O0 -g");
    let details = |options: &str| {
        let (ran, trace) = sandbox.record(&format!("omnitrace-instrument {options} -- ./app"));
        ran.ok();
        let tree: serde_json::Value =
            serde_json::from_str(&sandbox.read(trace.0.with_file_name("coverage.json"))).unwrap();
        let blocks = tree["omnitrace"]["coverage"]["details"].as_array().unwrap().clone();
        assert_eq!(sandbox.read(trace.0.with_file_name("coverage.txt")).lines().count(), blocks.len());
        (blocks, tree["omnitrace"]["coverage"]["summary"]["function_coverage"].as_f64().unwrap(), trace.calls().len())
    };
    let (functions, share, timed) = details("-M coverage");
    let counts: Vec<_> =
        functions.iter().map(|block| format!("{} {}", block["function"].as_str().unwrap(), block["count"])).collect();
    assert_eq!((counts.join(", "), share, timed), ("classify 30, main 1, never 0".to_owned(), 2.0 / 3.0, 0));
    let (blocks, _, timed) = details("--coverage basic_block");
    let count = |line: u32| {
        blocks.iter().find(|block| block["source"] == format!("branches.c:{line}")).unwrap()["count"].as_u64().unwrap()
    };
    assert_eq!(([6, 8, 10, 11].map(count), timed), ([10, 0, 10, 10], 2));
}

#[test]
fn only_real_runtimes_are_left_out_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("app.c", "int helper(int); int main(void) { return helper(0); }");
    let taken = ["utils", "dlib", "cudaSolver", "mpitools", "c-client"].map(|name| (name, true));
    for (name, is_taken) in taken.into_iter().chain(["mpi_mpifh", "cudart", "gomp-a34b3233"].map(|name| (name, false)))
    {
        let (ran, trace) = sandbox.record(&format!(
            "gcc -shared -fPIC -DNAME=helper $TESTS/programs/library.c -o lib{name}.so && gcc app.c ./lib{name}.so -o app &&
             omnitrace-instrument -i 0 -MI lib{name} -- ./app"
        ));
        assert_eq!(trace.calls().contains_key("helper"), is_taken, "{name}");
        assert_eq!(ran.ok().stderr.contains("never patched"), !is_taken, "{name}");
    }
}

#[test]
fn what_comes_with_a_vendors_runtime_is_the_systems_wherever_it_is() {
    let sandbox = Sandbox::new();
    let build = "library() { gcc -shared -fPIC -DNAME=$1 $TESTS/programs/library.c -o lib$1.so $LINK ${@:2}; }
                 LINK='-L. -Wl,--no-as-needed,-rpath,$ORIGIN'
                 library zlib; library both; library rocblas; library LLVM -lzlib; library amd_comgr -lLLVM -lboth
                 library own -lboth -lamd_comgr; gcc $TESTS/programs/nested.c -o app $LINK -lown -lrocblas";
    sandbox.run(build).ok();
    for (options, expected) in [("", "both own"), ("-MI libLLVM rocblas", "LLVM both own rocblas")] {
        let calls = sandbox.record(&format!("omnitrace-instrument -i 0 {options} -- ./app")).1.calls();
        let started: Vec<_> = calls.keys().filter_map(|name| name.strip_suffix("_starts")).collect();
        assert_eq!(started.join(" "), expected);
    }
    let listed = sandbox.run("omnitrace-instrument --simulate --print-available modules -- ./app").ok().stdout;
    assert_eq!(listed.lines().count(), 3, "{listed}");
}

#[test]
fn options_replace_the_plan_of_a_rewritten_file() {
    let sandbox = sandbox();
    sandbox.run("omnitrace-instrument -R leaf -o app.inst -- ./app").ok();
    for (options, expected) in [("", "shapes::leaf"), ("-R looping", "shapes::looping")] {
        let (_, trace) = sandbox.record(&format!("omnitrace-instrument {options} -- ./app.inst"));
        assert_eq!(trace.calls().into_keys().collect::<Vec<_>>(), [expected]);
    }
    let (_, trace) = sandbox.record("omnitrace-instrument --coverage function -- ./app.inst");
    assert!(sandbox.read(trace.0.with_file_name("coverage.txt")).contains("shapes::leaf"));
}
