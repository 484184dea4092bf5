//! The processor's counters, as far as a machine without any can test them.

use crate::support::sampling::{AS_USER, record, sandbox};
use crate::support::{Sandbox, Trace};
use omnitrace_analysis::Profiler;
use omnitrace_events::{Event, Name, Nanos, Sink, Task, category};

/// The kernel lets a breakpoint use only the clocks that it lets a hardware counter use.
#[test]
fn an_event_that_interrupts_by_nmi_is_counted_on_our_clock() {
    let sandbox = sandbox("watched_words.c");
    let symbols = sandbox.run("gcc -O2 -no-pie $TESTS/programs/watched_words.c -o app && nm app | grep watched$").ok();
    let event = format!("mem:0x{}:w", symbols.stdout.split(' ').next().unwrap());
    let overflow = format!("--sample-overflow {event} 100");
    let shifted = format!("unshare --time --monotonic 5000 --boottime 90000 --fork {AS_USER}");
    for tool in [AS_USER, &shifted] {
        let trace = record(&sandbox, &format!("{tool} {overflow} -- ./app")).1;
        let profile = trace.profile(category::OVERFLOW);
        assert!(matches!([profile["often"].calls, profile["rarely"].calls], [298..=300, 98..=101]), "{profile:#?}");
        assert_eq!(trace.sql(["select end_ts - start_ts < 100e9 from trace_bounds"]), [["1"]]);
    }
    let trace = record(&sandbox, &format!("{AS_USER} --cpu-events {event} -- ./app")).1;
    assert!(!trace.notes().contains("Not counted") && !trace.readings_so_far("Thread mem:").is_empty());
}

#[test]
fn few_descriptors_are_enough_and_the_program_keeps_its_limit() {
    let line = "ulimit -Sn 24; omnitrace-sample --cpu-events page-faults minor-faults major-faults task-clock cpu-clock -- sh -c 'ulimit -Sn'";
    let sandbox = Sandbox::new();
    let (ran, trace) = sandbox.record(line);
    assert_eq!((ran.ok().stdout, trace.notes()), ("24\n".to_owned(), String::new()));
}

/// libpfm4 can be told which processor to describe. No counter is opened, but the kernel is asked for the right ones.
#[test]
fn the_processors_own_names_and_papis_sums_come_from_libpfm4() {
    let sandbox = Sandbox::new();
    let asked_for = |processor: &str, event: &str| {
        let tool = format!("LIBPFM_FORCE_PMU={processor} omnitrace-sample --cpu-events {event} -- true");
        let ran = sandbox.run(&format!(
            "strace -fo calls -e perf_event_open env {tool} && grep -om1 'TYPE_RAW.*config=0x[0-9a-f]*' calls"
        ));
        (ran.stdout.rsplit("config=0x").next().and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok()), ran.stderr)
    };
    let event_and_mask = |processor, event| asked_for(processor, event).0.map(|config| config & 0xffff);
    assert_eq!(event_and_mask("skx", "fp_arith_inst_retired.256b_packed_double"), Some(0x10c7));
    assert_eq!(event_and_mask("skx", "PAPI_DP_OPS"), Some(0x01c7));
    assert_eq!(event_and_mask("amd64_fam19h_zen3", "PAPI_FP_OPS").map(|it| it & 0xff), Some(0x03));
    assert!(asked_for("amd64_fam19h_zen3", "PAPI_DP_OPS").1.contains("PAPI_FP_OPS has both"));
}

#[test]
fn reports_show_instructions_per_cycle_and_miss_rates() {
    let (sandbox, task, mut profiler) = (Sandbox::new(), Task::main_thread(1), Profiler::default());
    for (function, amounts) in [("dense", [1000, 3000, 200, 2]), ("sparse", [4000, 1000, 400, 100])] {
        let stack = &[omnitrace_sampling::unwinding::marker(category::SAMPLED, function)];
        for (event, amount) in
            ["PAPI_TOT_CYC", "instructions", "cache-references", "cache-misses"].into_iter().zip(amounts)
        {
            profiler.accept(Event::Counted {
                task,
                time: Nanos(0),
                metric: Name::new(category::METRIC, event),
                amount,
                stack,
            });
        }
    }
    let trace = Trace(sandbox.path("trace.proto"));
    let mut writer = omnitrace_perfetto::TraceWriter::new(std::fs::File::create(&trace.0).unwrap()).unwrap();
    writer.accept(Event::Totals(&profiler.take_totals()));
    writer.accept(Event::End);
    writer.finish().unwrap();
    let text = sandbox.run("omnitrace-report trace.proto").ok().stdout;
    let rows = text.split_once("IPC").unwrap().1.lines().skip(1).take(2);
    assert_eq!(
        Vec::from_iter(rows.flat_map(str::split_whitespace)),
        ["0.25", "25.00", "sparse", "3.00", "1.00", "dense"]
    );
}
