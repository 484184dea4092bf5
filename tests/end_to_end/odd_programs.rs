//! Programs that change, copy, confine or read themselves, and those of other runtimes. None may notice us.

use crate::support::Sandbox;
use crate::support::sampling::{IN_CONTAINER, sandbox};

const INSTRUMENT: &str = "omnitrace-instrument -i 0 --";

#[track_caller]
fn assert_unharmed(sandbox: &Sandbox, line: &str, timed: &str) {
    let (ran, trace) = sandbox.record(line);
    assert_eq!(ran.ok().stdout, "ok\n", "{line}");
    assert!(trace.calls().contains_key(timed), "{line}: {:?}", trace.calls());
}

#[test]
fn a_program_may_change_copy_or_confine_itself() {
    for flags in ["", "-O0", "-fno-pie -no-pie"] {
        let sandbox = Sandbox::with("odd_habits.c", &format!("{flags} -lseccomp"));
        for scene in ["writes_own_code", "copies_own_code", "confines_itself"] {
            assert_unharmed(&sandbox, &format!("{INSTRUMENT} ./app {scene}"), "hot");
        }
    }
}

#[test]
fn tasks_that_share_one_threads_state_get_no_wrong_counts() {
    let sandbox = Sandbox::with("shared_thread_state.c", "");
    let (ran, trace) = sandbox.record(&format!("{INSTRUMENT} ./app"));
    assert_eq!(ran.ok().stdout, "1000000 1000000 0\n");
    assert_eq!(Vec::from_iter(trace.calls().into_keys()), ["before", "main"]);
    assert!(trace.notes().contains("shares its thread-local storage"), "{}", trace.notes());
}

#[test]
fn a_library_may_be_unloaded_while_another_thread_is_in_the_compilers_hooks() {
    let sandbox = Sandbox::with("odd_habits.c", "-finstrument-functions -lseccomp");
    sandbox.run("gcc -O2 -finstrument-functions -shared -fPIC $TESTS/programs/hot_work.c -o library.so").ok();
    (0..3).for_each(|_| assert_unharmed(&sandbox, "taskset -c 0 omnitrace-run -- ./app unloads", "hot"));
}

#[test]
fn a_rewritten_file_keeps_what_was_appended_to_it() {
    let sandbox = Sandbox::with("odd_habits.c", "-lseccomp");
    sandbox.run("printf PAYLOAD >> app && omnitrace-instrument -i 0 -o app.inst -- ./app").ok();
    assert_unharmed(&sandbox, "omnitrace-run -- ./app.inst reads_own_end", "hot");
}

#[test]
fn a_flipped_bit_in_a_plan_costs_only_the_probes() {
    let sandbox = Sandbox::with("odd_habits.c", "-lseccomp");
    sandbox
        .run("omnitrace-instrument -i 0 -o app.inst -- ./app && objcopy --dump-section .omnitrace=plan app.inst copy")
        .ok();
    let [file, plan] = ["app.inst", "plan"].map(|name| std::fs::read(sandbox.path(name)).unwrap());
    let start = file.windows(plan.len()).position(|bytes| bytes == plan).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut damaged = file.clone();
        damaged[start + random.usize(..plan.len())] ^= 1 << random.u8(..8);
        sandbox.write("app.inst", damaged);
        let (ran, trace) = sandbox.record("omnitrace-run -- ./app.inst nothing");
        assert!(ran.stdout == "ok\n" && trace.calls().is_empty(), "{ran:?}");
    }
}

#[test]
fn a_timers_signal_needs_no_room_on_the_programs_stack() {
    let sandbox = sandbox("hot_work.c");
    sandbox.run("gcc -O2 $TESTS/programs/odd_habits.c -o app -lseccomp -Wl,-z,now").ok();
    let (ran, trace) = sandbox.record(&format!("{IN_CONTAINER} ./app runs_on_a_tiny_stack"));
    assert!(ran.ok().stdout == "ok\n" && trace.profile("timer_sampling")["burn"].calls > 0);
}

#[test]
fn an_unwinder_that_is_linked_statically_gets_through_our_code() {
    let sandbox = Sandbox::with("throws_from_handler.cpp", "-fnon-call-exceptions -static-libgcc -static-libstdc++");
    assert_unharmed(&sandbox, &format!("{INSTRUMENT} ./app"), "sum");
}

#[test]
fn loaders_that_cannot_take_the_runtime_do_not_get_it() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "#include <stdio.h>\nint main(void) { puts(\"ok\"); }");
    sandbox.run("musl-gcc a.c -o musl && gcc -m32 a.c -o narrow && gcc a.c -o usual && chmod 755 .").ok();
    sandbox.run("mkdir -m 700 home").ok();
    let other_user = "setpriv --reuid 65534 --regid 65534 --clear-groups ./usual";
    for program in ["./musl", "./narrow", other_user] {
        // The tool refuses to start a 32-bit program itself.
        for line in [program.replace("./narrow", "env ./narrow"), format!("sh -c '{program}; true'")] {
            let ran = sandbox.run(&format!("omnitrace-sample -- {line}")).ok();
            assert!(ran.stdout == "ok\n" && !ran.stderr.contains("ld.so"), "{line}: {ran:?}");
        }
    }
}

#[test]
fn haskells_code_is_planned_in_bounded_memory_and_v8_keeps_its_built_in_functions() {
    let sandbox = Sandbox::new();
    let (ran, trace) = sandbox.record("ulimit -d 1500000; omnitrace-instrument -- shellcheck --version");
    assert!(ran.ok().stdout.contains("version") && !trace.calls().is_empty());

    sandbox.write("blob.s", ".globl Builtins_Add\n.type Builtins_Add, @function\nBuiltins_Add: .nops 40\nret\n");
    sandbox.run("gcc -O2 $TESTS/programs/hot_work.c blob.s -z noexecstack -o app").ok();
    sandbox.run("omnitrace-instrument -i 0 --simulate -- ./app").ok();
    assert!(sandbox.run("grep -r Builtins_Add results --include excluded.txt").stdout.contains("copies its code"));
}

/// No processor here runs such code, so only the plan is checked: against the compiler's own list of instructions.
#[test]
fn code_for_apx_is_decoded_and_gets_probes() {
    let sandbox = Sandbox::new();
    sandbox
        .run("clang-19 -O2 -fno-inline -mapxf -S $TESTS/programs/many_registers.c -o app.s && clang-19 app.s -o app")
        .ok();
    let probed =
        sandbox.run("omnitrace-instrument -i 0 --simulate --print-instrumented functions -- ./app").ok().stdout;
    let assembly = sandbox.read("app.s");
    let body = assembly.split_once("\nmix:").unwrap().1.split_once(".Lfunc_end").unwrap().0;
    let written = body.lines().filter(|line| line.starts_with('\t') && !line.starts_with("\t.")).count();
    assert!(body.contains("%r16") && body.contains("push2") && written > 100);
    assert!(probed.contains(&format!("[mix][{written}]")) && probed.contains("[main]"), "{written}: {probed}");
}
