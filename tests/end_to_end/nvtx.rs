//! NVIDIA's annotations, with its real headers and Python package, and with no GPU.

use crate::support::{Sandbox, nvidia};

const SLICES: &str = "select s.name, ifnull(p.name, '') from slice s left join slice p on p.id = s.parent_id \
                      where s.category = 'nvtx' order by s.ts, s.depth";

fn annotated(release: u32) -> Sandbox {
    Sandbox::with("nvtx.c", &format!("{} -ldl", nvidia::include_flags(release)))
}

#[test]
fn every_kind_of_annotation_is_traced() {
    for release in nvidia::RELEASES {
        let sandbox = annotated(release);
        let (ran, trace) = sandbox.record("omnitrace-run -- ./app");
        assert_eq!(ran.ok().stdout, sandbox.run("./app").stdout);
        let [slices, rows] = trace.sql([
            SLICES,
            "select count(distinct track_id) from slice s join process_track t on t.id = track_id \
             where t.name glob 'NVTX ranges*' and s.name in ('first', 'second')",
        ]);
        let expected = [
            "outer|",
            "wide é世😀|outer",
            "mark|wide é世😀",
            "wide mark|wide é世😀",
            "extended mark|wide é世😀",
            "[unnamed]|outer",
            "first|",
            "second|",
            "third|",
            "library: solve|",
            "crossing|library: solve",
            "crossing|",
            "library: after|crossing",
            "library: transfer|",
            "library: text 7777|",
        ];
        assert_eq!(slices, expected);
        assert_eq!(rows, ["2"]);
        assert_eq!(trace.profile("nvtx")["crossing"].calls, 1);
    }
}

#[test]
fn ranges_with_payloads_pair_up_with_plain_ones() {
    let sandbox = Sandbox::with("nvtx_payloads.c", &format!("{} -ldl", nvidia::include_flags(13)));
    let (ran, trace) = sandbox.record("omnitrace-run -- ./app");
    ran.ok();
    let expected = ["lib: plain|", "lib: solve|lib: plain", "lib: mark|lib: plain", "after|", "lib: transfer|"];
    assert_eq!(trace.sql([SLICES]), [expected]);
}

#[test]
fn the_python_package_is_traced() {
    let sandbox = Sandbox::new();
    let script = "import nvtx\nwith nvtx.annotate('epoch'):\n  with nvtx.annotate('step', domain='train'):\n    \
                  nvtx.mark('loss')\nnvtx.end_range(nvtx.start_range('load', domain='data'))\n";
    sandbox.write("train.py", script);
    let packages = nvidia::folder(13);
    let (ran, trace) = sandbox.record(&format!("PYTHONPATH={} omnitrace-run -- python3 train.py", packages.display()));
    ran.ok();
    assert_eq!(trace.sql([SLICES]), [["epoch|", "train: step|epoch", "loss|train: step", "data: load|"]]);
}

#[test]
fn pytorchs_numbered_ranges_add_up_by_operator() {
    let sandbox = Sandbox::new();
    let script = "import nvtx\nfor n in range(3):\n  for name in f'aten::mm, seq = {n}, op_id = {n + 5}, sizes = [[2]]', \
                  f'aten::add, op_id = {n}', 'mine, seq = one':\n    nvtx.push_range(name); nvtx.pop_range()\n";
    sandbox.write("train.py", script);
    let trace =
        sandbox.record(&format!("PYTHONPATH={} omnitrace-run -- python3 train.py", nvidia::folder(13).display())).1;
    let [ranges] = trace.sql(["select name, count(*), ifnull(sum(extract_arg(arg_set_id, 'debug.seq')), 0), \
        ifnull(sum(extract_arg(arg_set_id, 'debug.op_id')), 0) from slice where category = 'nvtx' group by 1 order by 1"]);
    assert_eq!(ranges, ["aten::add|3|0|3", "aten::mm|3|3|18", "mine, seq = one|3|0|0"]);
}

#[test]
fn it_can_be_turned_off_and_another_tool_keeps_its_place() {
    let sandbox = annotated(13);
    let (ran, trace) = sandbox.record("omnitrace-run --use-nvtx off -- ./app");
    ran.ok();
    assert!(trace.profile("nvtx").is_empty() && !trace.notes().contains("NVTX"));

    let (ran, trace) =
        sandbox.record("NVTX_INJECTION64_PATH=./tool.so omnitrace-run -- sh -c './app; echo $NVTX_INJECTION64_PATH'");
    assert!(ran.ok().stdout.ends_with("\n./tool.so\n"));
    assert!(trace.profile("nvtx").is_empty());
    assert!(trace.notes().contains("NVTX_INJECTION64_PATH gives them to another tool"));
}
