//! Each thread samples the part of its own CPU time that perf does not see, which without perf is all of it.
//!
//! The scheduler's tick fires a thread's timer only while that thread runs, and the signal comes when it is next on its
//! way out of the kernel. So no system call is interrupted, and the stack is that of the call in which the tick fell.

use crate::buffer::nanoseconds;
use crate::process::{self, PROCESS, current_tid};
use crate::signals::{self, stacks};
use crate::x86_64::probe::thread_state;
use crate::x86_64::sampling::Context;
use crate::x86_64::{read_tsc, system_calls};
use crate::{python, shared_memory};
use core::cell::Cell;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use omnitrace_events::Task;
use omnitrace_events::arena::Arena;
use omnitrace_events::taking::Taken;
use omnitrace_events::timer::{self, FIRST_PERIOD, KERNEL_TIME, TimerSample, USER_TIME};
use rustix::time::ClockId;

/// SIGURG. Programs rarely use it and by default it does nothing, so one that arrives after `exec` is harmless.
pub const SIGNAL: u32 = 23;
/// The timer's id in a slot whose timer has been deleted.
const NO_TIMER: u32 = u32::MAX;
/// A new thread looks at this many slots for one whose thread has died, before it takes a fresh one.
const SLOTS_TO_TRY: usize = 2;

/// A timer and a signal stack outlive their thread, so a new thread takes over those of a dead one.
struct Slot {
    /// The thread's id above that of its timer, or zero.
    owner: AtomicU64,
    stack: AtomicUsize,
}

// SAFETY: all zeroes is valid for atomics.
static SLOTS: [Slot; 1 << 14] = unsafe { core::mem::zeroed() };
static USED_SLOTS: AtomicUsize = AtomicUsize::new(0);
static NEXT_TO_TRY: AtomicUsize = AtomicUsize::new(0);
/// The program handles the signal itself, or may no longer make the system calls that a sample takes.
static IS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

pub struct ThreadTimer {
    /// One more than the index of its slot while its timer runs, and otherwise zero.
    slot: Cell<usize>,
    /// The thread's whole CPU time and its user time at the latest tick, as the ticks have added them up.
    seen_ns: Cell<[u64; 2]>,
    /// Its exact CPU time at the latest tick, if it is in a process with Python.
    exact_ns: Cell<u64>,
    /// The time that is to be sampled and that no sample stands for yet.
    owed_ns: Cell<u64>,
    is_past_first_period: Cell<bool>,
}

/// The start of a timer's `siginfo_t`.
#[repr(C)]
pub struct SignalInfo {
    number_and_error: [i32; 2],
    code: i32,
}

fn coverage() -> u32 {
    shared_memory::arena().map_or(0, |arena| arena.header.timer_coverage.load(Relaxed))
}

pub fn are_on() -> bool {
    coverage() != 0 && !IS_GIVEN_UP.load(Relaxed)
}

pub fn runs_in_this_thread() -> bool {
    thread_state().timer.slot.get() != 0 && !IS_GIVEN_UP.load(Relaxed)
}

fn used_slots() -> &'static [Slot] {
    &SLOTS[..USED_SLOTS.load(Relaxed)]
}

/// In a new program or a forked child, neither of which has timers.
pub fn start_in_process() {
    used_slots().iter().for_each(|slot| slot.owner.store(0, Relaxed));
    thread_state().timer.slot.set(0);
    if are_on() {
        signals::actions::install(SIGNAL);
        start_in_thread();
    }
}

fn take_slot(owner: u64) -> Option<usize> {
    let (pid, used) = (PROCESS.pid.load(Relaxed), used_slots());
    let take_over = |index: &usize| {
        let is_vacant = |old: u64| old == 0 || !system_calls::is_thread_alive(pid, (old >> 32) as u32);
        let old = SLOTS[*index].owner.try_update(Relaxed, Relaxed, |old| is_vacant(old).then_some(owner));
        old.inspect(|&old| delete_timer_of(old)).is_ok()
    };
    let tries = if used.len() == SLOTS.len() { used.len() } else { used.len().min(SLOTS_TO_TRY) };
    let old = (0..tries).map(|_| NEXT_TO_TRY.fetch_add(1, Relaxed) % used.len());
    let fresh = || USED_SLOTS.try_update(Relaxed, Relaxed, |used| (used < SLOTS.len()).then_some(used + 1)).ok();
    old.chain(core::iter::from_fn(fresh)).find(take_over)
}

fn delete_timer_of(owner: u64) {
    if owner != 0 && owner as u32 != NO_TIMER {
        system_calls::delete_timer(owner as u32);
    }
}

fn stop(slot: &Slot) {
    if let Ok(owner) = slot.owner.try_update(Relaxed, Relaxed, |it| (it != 0).then_some(it | u64::from(NO_TIMER))) {
        delete_timer_of(owner);
    }
}

pub fn start_in_thread() -> Option<()> {
    let (timer, tid) = (&thread_state().timer, are_on().then(current_tid)?);
    let period_ns = shared_memory::arena()?.header.timer_period_ns.load(Relaxed);
    let id = system_calls::create_thread_timer(tid, SIGNAL)?;
    let Some(index) = take_slot(u64::from(tid) << 32 | u64::from(id)) else {
        system_calls::delete_timer(id);
        return None;
    };
    stacks::give_to_thread(&SLOTS[index].stack);
    timer.slot.set(index + 1);
    timer.seen_ns.set(system_calls::cpu_time_by_ticks());
    // With a random start, a thread that lives for part of a period gets a sample with just that probability.
    timer.owed_ns.set((read_tsc().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16).checked_rem(period_ns)?);
    timer.is_past_first_period.set(false);
    timer.exact_ns.set(0);
    signals::masks::let_timer_signal_in();
    system_calls::fire_at_every_tick(id);
    Some(())
}

/// Stops every thread's timer for good.
pub fn give_up() {
    if are_on() {
        IS_GIVEN_UP.store(true, Relaxed);
        used_slots().iter().for_each(stop);
    }
}

/// The handler of [`SIGNAL`].
pub extern "C" fn on_tick(_: i32, info: &SignalInfo, context: &mut Context) {
    const FROM_TIMER: i32 = -2;
    let (Some(arena), timer) = (process::recording().filter(|_| info.code == FROM_TIMER), &thread_state().timer) else {
        return;
    };
    let Some(slot) = SLOTS.get(timer.slot.get().wrapping_sub(1)) else { return };
    let (coverage, period_ns) = (coverage(), arena.header.timer_period_ns.load(Relaxed).max(1));
    let [all_ns, user_ns] = system_calls::cpu_time_by_ticks();
    let [all_before_ns, user_before_ns] = timer.seen_ns.replace([all_ns, user_ns]);
    // A kernel that accounts exactly, and not by ticks, always adds some user time.
    let is_in_kernel = user_ns == user_before_ns || context.is_after_system_call();
    let is_in_first_period = coverage & FIRST_PERIOD != 0
        && !timer.is_past_first_period.get()
        && nanoseconds(ClockId::ThreadCPUTime) < period_ns;
    timer.is_past_first_period.set(!is_in_first_period);
    // perf's samples cannot have Python's frames.
    let exact_ns = python::interpreter().map(|_| nanoseconds(ClockId::ThreadCPUTime));
    let runs_python = exact_ns.is_some() && python::look_for_thread(current_tid());
    let elapsed_ns = match (exact_ns, timer.exact_ns.replace(exact_ns.unwrap_or(0))) {
        // On a crowded CPU a thread may run between ticks, and nothing else would sample that time.
        (Some(now_ns), before_ns @ 1..) if runs_python => now_ns.saturating_sub(before_ns),
        _ => all_ns.saturating_sub(all_before_ns),
    };
    if is_in_first_period || runs_python || coverage & if is_in_kernel { KERNEL_TIME } else { USER_TIME } != 0 {
        let owed_ns = timer.owed_ns.get() + elapsed_ns;
        timer.owed_ns.set(owed_ns % period_ns);
        if owed_ns >= period_ns {
            send_sample(arena, context, (owed_ns / period_ns) as u32, period_ns, is_in_kernel);
        }
    }
    let is_done = coverage == FIRST_PERIOD && !is_in_first_period && python::interpreter().is_none();
    if is_done || arena.header.recorder_is_gone() {
        stop(slot);
        timer.slot.set(0);
        signals::masks::restore_on_return(context);
    }
}

fn send_sample(arena: Arena<'static>, context: &Context, periods: u32, period_ns: u64, is_in_kernel: bool) {
    let tid = current_tid();
    let taken = Taken::new(arena, Task { pid: PROCESS.pid.load(Relaxed), tid });
    let Some((chunk, taken)) = taken.and_then(|taken| Some((shared_memory::chunk(arena, taken.index)?, taken))) else {
        arena.header.lost_samples.fetch_add(1, Relaxed);
        return;
    };
    let sample = chunk.as_ptr().cast_mut().cast::<TimerSample>();
    // SAFETY: the chunk is ours until it is announced, and has room for the sample and both stacks.
    unsafe {
        let stacks = sample.add(1).cast::<u8>();
        let python_bytes = python::write_stack(tid, core::slice::from_raw_parts_mut(stacks, timer::PYTHON_BYTES));
        sample.write(TimerSample {
            time: nanoseconds(ClockId::Boottime),
            instruction_pointer: context.instruction_pointer,
            stack_pointer: context.stack_pointer,
            frame_pointer: context.frame_pointer,
            period_ns,
            parent: rustix::process::Pid::as_raw(rustix::process::getppid()) as u32,
            periods,
            is_in_kernel: is_in_kernel.into(),
            cpu: system_calls::current_cpu() as u16,
            stack_bytes: system_calls::copy_readable(
                tid,
                context.stack_pointer as usize,
                stacks.add(python_bytes),
                timer::stack_room(python_bytes),
            ) as u16,
            python_bytes: python_bytes as u16,
        });
    }
    taken.label().stream.store(timer::STREAM, Relaxed);
    taken.announce();
    crate::buffer::count_taken_chunk(arena.header);
}
