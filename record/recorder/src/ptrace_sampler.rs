//! Samples the programs that cannot sample themselves where perf is forbidden, by stopping each busy thread for a moment.
//!
//! Static and musl programs cannot load the runtime, and Go's scheduler has taken the signal that its timers use.

use crate::ptrace::Stopped;
use crate::transfers::Remainder;
use memchr::memmem;
use omnitrace_capture::{CaptureHandle, program_head};
use omnitrace_events::Task;
use omnitrace_events::program_file::ProgramKind;
use omnitrace_events::timer::{STACK_BYTES, TimerSample};
use omnitrace_sampling::procfs::{Polled, State, descendants_of, schedule_of};
use omnitrace_sampling::stacks::read_stack;
use omnitrace_sampling::{now, threads_of};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A stop costs the thread far more than a signal does, so they are never closer than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
/// Looking for such programs takes at most one part in so many of a core.
const SEARCH_PARTS: u32 = 500;
/// The header of the note with Go's build id, from its type on.
const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";

fn needs_stops(pid: u32) -> bool {
    program_head(pid).is_ok_and(|head| {
        matches!(ProgramKind::of(&head), ProgramKind::Static | ProgramKind::Musl)
            || memmem::find(&head, GO_NOTE).is_some()
    })
}

#[derive(Default)]
struct Thread {
    schedule_file: Polled,
    /// The CPU time that its samples stand for.
    sampled_ns: u64,
}

impl Thread {
    /// `None` unless it is running, and has run for a period since its last sample.
    fn sample(&mut self, task: Task, period_ns: u64) -> Option<(TimerSample, Vec<u8>)> {
        let periods =
            schedule_of(task, &mut self.schedule_file)?.running_ns.saturating_sub(self.sampled_ns) / period_ns;
        let State { parent, cpu, .. } = State::of(task).filter(|state| periods > 0 && state.is_running())?;
        let (mut stopped, mut stack) = (Stopped::new(task.tid).ok()?, Vec::new());
        let registers = stopped.registers;
        read_stack(task.tid, registers.rsp, STACK_BYTES, &mut stack);
        let sample = TimerSample {
            time: now().0,
            instruction_pointer: registers.rip,
            stack_pointer: registers.rsp,
            frame_pointer: registers.rbp,
            period_ns,
            parent,
            periods: periods as u32,
            is_in_kernel: stopped.system_call().is_some().into(),
            cpu,
            stack_bytes: stack.len() as u16,
            python_bytes: 0,
        };
        self.sampled_ns += periods * period_ns;
        Remainder::of(&stopped).map_or(Ok(()), |rest| rest.finish(&mut stopped)).ok().map(|()| (sample, stack))
    }
}

fn run(program: u32, period_ns: u64, capture: &CaptureHandle) {
    let (mut pids, mut search_due, mut threads) = (Vec::new(), Instant::now(), FxHashMap::<Task, Thread>::default());
    let interval = SHORTEST_INTERVAL.max(Duration::from_nanos(period_ns));
    loop {
        std::thread::sleep(if pids.is_empty() { interval.max(search_due - Instant::now()) } else { interval });
        let start = Instant::now();
        if start >= search_due {
            pids = descendants_of(program).into_iter().chain([program]).filter(|&pid| needs_stops(pid)).collect();
            search_due = start + SEARCH_PARTS * start.elapsed();
        }
        let of_process = |&pid: &u32| threads_of(pid).unwrap_or_default().into_iter().map(move |tid| Task { pid, tid });
        let live = pids.iter().filter(|&&pid| needs_stops(pid)).flat_map(of_process);
        threads = live.map(|task| (task, threads.remove(&task).unwrap_or_default())).collect();
        for (&task, thread) in &mut threads {
            if thread.sample(task, period_ns).is_some_and(|(sample, stack)| !capture.add_sample(task, sample, stack)) {
                return;
            }
        }
    }
}

/// Starts the thread that does so for the process `program` and its descendants.
pub fn spawn(program: u32, period_ns: u64, capture: CaptureHandle) -> std::io::Result<()> {
    std::thread::Builder::new().name("ptrace-sampler".into()).spawn(move || run(program, period_ns, &capture)).map(drop)
}
