//! Where perf cannot be used, each thread samples itself on a timer of its own CPU time.
//!
//! Such a timer never fires in a thread that waits, so it interrupts no system call.

use crate::binding::{Around, Call, interpose};
use crate::buffer::nanoseconds;
use crate::loader::LinkMap;
use crate::process::{self, PROCESS, current_tid};
use crate::shared_memory;
use crate::x86_64::sampling::{Context, return_from_signal};
use crate::x86_64::system_calls;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_events::Task;
use omnitrace_events::taking::Taken;
use omnitrace_events::timer::{self, TimerSample};
use rustix::time::ClockId;

/// SIGURG. Programs rarely use it and by default it does nothing, so one that arrives after `exec` is harmless.
const SIGNAL: u32 = 23;

/// Each is a thread's id above that of its timer, or zero. A timer outlives its thread and counts against
/// `ulimit -i`, so a new thread deletes that of a dead one.
static TIMERS: [AtomicU64; 1 << 13] = [const { AtomicU64::new(0) }; _];

/// The start of a timer's `siginfo_t`.
#[repr(C)]
struct SignalInfo {
    number_and_error: [i32; 2],
    code: i32,
    padding_and_timer: [i32; 2],
    overruns: u32,
}

fn period_ns() -> Option<u64> {
    shared_memory::arena().map(|arena| arena.header.timer_period_ns.load(Relaxed)).filter(|&period_ns| period_ns != 0)
}

pub fn are_on() -> bool {
    period_ns().is_some()
}

/// In a new program or a forked child, neither of which has timers.
pub fn start_in_process() {
    if !are_on() {
        return;
    }
    // A child keeps its parent's handler, which the program may have replaced.
    if TIMERS.iter().take_while(|timer| timer.swap(0, Relaxed) != 0).count() == 0 {
        // SAFETY: they are such functions.
        unsafe {
            system_calls::handle(SIGNAL, take_sample as *const () as usize, return_from_signal as *const () as usize)
        };
    }
    start_in_thread();
}

pub fn start_in_thread() {
    let Some(period_ns) = period_ns() else { return };
    let (pid, tid) = (PROCESS.pid.load(Relaxed), current_tid());
    let Some(id) = system_calls::start_thread_timer(tid, SIGNAL, period_ns) else { return };
    system_calls::unblock(SIGNAL);
    let replace_if_dead = |old: u64| {
        (old == 0 || !system_calls::is_thread_alive(pid, (old >> 32) as u32))
            .then_some(u64::from(tid) << 32 | u64::from(id))
    };
    if let Some(old @ 1..) = TIMERS.iter().find_map(|timer| timer.try_update(Relaxed, Relaxed, replace_if_dead).ok()) {
        system_calls::delete_timer(old as u32);
    }
}

/// Programs block every signal in their workers, which would then have no samples.
pub fn keep_signal_unblocked(library: &'static LinkMap) -> Option<()> {
    fn change_mask(call: &Call) -> usize {
        // SAFETY: both have three arguments.
        let result = unsafe { call.forward(3) };
        system_calls::unblock(SIGNAL);
        result
    }
    if !are_on() {
        return Some(());
    }
    interpose(library, [c"pthread_sigmask", c"sigprocmask"].map(|name| (name, change_mask as Around, 0)))
}

extern "C" fn take_sample(_: i32, info: &SignalInfo, context: &Context) {
    const FROM_TIMER: i32 = -2;
    let Some(arena) = process::recording().filter(|arena| info.code == FROM_TIMER && !arena.header.recorder_is_gone())
    else {
        return;
    };
    let tid = current_tid();
    let taken = Taken::new(arena, Task { pid: PROCESS.pid.load(Relaxed), tid });
    let Some((chunk, taken)) = taken.and_then(|taken| Some((shared_memory::chunk(arena, taken.index)?, taken))) else {
        arena.header.lost_samples.fetch_add(1, Relaxed);
        return;
    };
    let sample = chunk.as_ptr().cast_mut().cast::<TimerSample>();
    // SAFETY: the chunk is ours until it is announced, and has room for the sample and the stack.
    unsafe {
        sample.write(TimerSample {
            time: nanoseconds(ClockId::Boottime),
            instruction_pointer: context.instruction_pointer,
            stack_pointer: context.stack_pointer,
            frame_pointer: context.frame_pointer,
            parent: rustix::process::Pid::as_raw(rustix::process::getppid()) as u32,
            periods: info.overruns.saturating_add(1),
            is_in_kernel: context.is_after_system_call().into(),
            stack_bytes: system_calls::copy_readable(
                tid,
                context.stack_pointer as usize,
                sample.add(1).cast(),
                timer::STACK_BYTES,
            ) as u32,
        });
    }
    taken.label().stream.store(timer::STREAM, Relaxed);
    taken.announce();
}
