//! The three ways in which a program may be sampled, and what its samples say.

use super::{Sandbox, Trace};

pub const AS_USER: &str = "./confine 8192 perf $(which omnitrace-sample)";
pub const IN_CONTAINER: &str = "./confine 8192 no-perf $(which omnitrace-sample)";
pub const WAYS: [&str; 3] = ["omnitrace-sample", AS_USER, IN_CONTAINER];

pub fn sandbox(program: &str) -> Sandbox {
    let sandbox = Sandbox::with(program, "-O2 -g -fomit-frame-pointer -pthread");
    sandbox.run("gcc $TESTS/programs/confine.c -o confine && chmod -R a+rwX .").ok();
    sandbox
}

/// Returns what the program printed, too.
pub fn record(sandbox: &Sandbox, line: &str) -> (String, Trace) {
    let (ran, trace) = sandbox.record(&format!("rm -rf home; {line}"));
    (ran.ok().stdout, trace)
}

/// Each sample's frames, outermost first, as Perfetto reads them: `;a;b;`.
pub fn stacks(trace: &Trace) -> Vec<String> {
    let [stacks] = trace.sql(["with recursive path(id, names) as (\
           select c.id, ';' || f.name || ';' from stack_profile_callsite c join stack_profile_frame f on f.id = frame_id where parent_id is null \
           union all select c.id, names || f.name || ';' from path join stack_profile_callsite c on parent_id = path.id \
           join stack_profile_frame f on f.id = frame_id) \
         select names from perf_sample join path on path.id = callsite_id"]);
    stacks
}

/// The percentage of the stacks that have these frames in this order.
pub fn share(stacks: &[String], frames: &[&str]) -> f64 {
    let has_them = |stack: &&String| {
        let mut names = stack.split(';');
        frames.iter().all(|frame| names.any(|name| name == *frame))
    };
    100.0 * stacks.iter().filter(has_them).count() as f64 / stacks.len() as f64
}
