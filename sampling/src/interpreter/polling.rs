//! What no record tells, and /proc has to be asked for: what each thread has used, and where it is blocked.

use super::output::Output;
use super::{Interpreter, Process, Thread};
use crate::procfs::{Blocked, Schedule};
use crate::unwind::{Scene, Stack, StackWalker, marker};
use crate::x86_64::reason_for_waiting;
use crate::{Observation, now, threads_of};
use omnitrace_events::{Nanos, Task};

impl Interpreter {
    /// Drops the processes that perf has not told us the end of.
    fn for_each_process(&mut self, mut visit: impl FnMut(u32, &mut Process, &mut StackWalker, &mut Output)) {
        self.processes.retain(|&pid, process| {
            if !self.has_perf {
                call_the_roll(pid, process);
            }
            visit(pid, process, &mut self.walker, &mut self.output);
            // A dead process's last samples may still be on their way.
            self.has_perf || !process.threads.is_empty() || now().since(process.mapped_at) < 1_000_000_000
        });
    }

    /// Reads what each process and thread has used: for the time in the kernel, and with `for_metrics` for the tracks.
    pub fn read_usage(&mut self, for_metrics: bool) {
        let (misses_kernel, markers) = (self.misses_kernel, self.markers);
        self.for_each_process(|pid, process, _, output| {
            for (&tid, thread) in &mut process.threads {
                let task = Task { pid, tid };
                let Some((usage, switches)) = thread.metrics.read(task) else { continue };
                process.metrics.context_switches += switches;
                if misses_kernel {
                    thread.ledger.note_kernel_time(usage.kernel_ns);
                    output.payments(task, |period_ns| thread.ledger.pay(Some(now()), None, period_ns, markers));
                }
                if for_metrics {
                    thread.metrics.report(task, usage, &mut output.observations);
                }
            }
            if for_metrics {
                process.metrics.read(pid, &mut output.observations);
            }
        });
    }

    /// For the processes whose end we will not hear of.
    pub fn end_metrics(&mut self, time: Nanos) {
        self.output.observations.extend(self.processes.iter().filter_map(|(&pid, it)| it.metrics.end(pid, time)));
    }

    /// Samples the threads that are blocked, without waking them.
    pub fn sample_blocked_threads(&mut self) {
        self.for_each_process(|pid, process, walker, output| {
            for (&tid, Thread { ledger, metrics, .. }) in &mut process.threads {
                let (task, time) = (Task { pid, tid }, now());
                let Some(schedule) = Schedule::of(task, &mut metrics.schedule_file) else { continue };
                ledger.note_schedule(time, schedule);
                let (category, scene) = (output.options.category, &mut Scene { pid, space: &mut process.space });
                let stack = match Blocked::of(task) {
                    Ok(Some(_)) if ledger.blocked_at.as_ref().is_some_and(|(turns, _)| *turns == schedule.turns) => {
                        None
                    }
                    Ok(Some(blocked)) => {
                        let mut stack = walker.blocked(scene, blocked.instruction_pointer, blocked.stack_pointer);
                        stack.frames.push(marker(category, reason_for_waiting(blocked.system_call)));
                        // If it has run meanwhile, its stack changed under us.
                        if Schedule::of(task, &mut metrics.schedule_file)
                            .is_none_or(|after| after.turns != schedule.turns)
                        {
                            continue;
                        }
                        Some(stack)
                    }
                    Err(error)
                        if error.kind() == std::io::ErrorKind::PermissionDenied && ledger.blocked_at.is_none() =>
                    {
                        output.observations.push(Observation::Note(
                            "Waiting threads have no stacks, because ptrace is denied (kernel.yama.ptrace_scope).",
                        ));
                        Some(Stack { frames: vec![marker(category, reason_for_waiting(None))], is_inferred: false })
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => None,
                    _ => continue,
                };
                ledger.blocked_at = stack.map(|stack| (schedule.turns, stack)).or(ledger.blocked_at.take());
                output.payments_each(output.options.blocked_period_ns, task, |period_ns| {
                    ledger.pay_blocked(time, period_ns)
                });
            }
        });
    }
}

/// Brings the list of threads up to date.
pub(super) fn call_the_roll(pid: u32, process: &mut Process) {
    let mut tids = threads_of(pid).unwrap_or_default();
    tids.sort_unstable();
    process.threads.retain(|tid, _| tids.binary_search(tid).is_ok());
    for tid in tids {
        process.thread(Task { pid, tid }, now());
    }
}
