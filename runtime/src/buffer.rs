//! The probe's slow path: getting a thread its next chunk.

use crate::process::{self, PROCESS};
use crate::x86_64::probe::{reserve, thread_state};
use crate::x86_64::system_calls::current_cpu;
use crate::x86_64::{read_tsc, stack_pointer, with_signals_blocked};
use crate::{hooks, modules, python, region_metrics, shared_memory, signals, timers, unwinding};
use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};
use omnitrace_events::arena::{Arena, Header};
use omnitrace_events::record::{Cursor, Record, Tag, Words};
use omnitrace_events::taking::Taken;
use omnitrace_events::{RegionMetric, Task, Ticks};
use rustix::thread::futex;
use rustix::time::{ClockId, Timespec, clock_gettime};

/// How often a waiting thread looks whether the recorder is still there.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Signal handlers on the same thread use it too, hence the atomics.
#[repr(C)]
pub struct ThreadState {
    /// First, as probes expect.
    pub cursor: AtomicU64,
    stream: AtomicU32,
    tid: AtomicU32,
    pub unwind_record: Cell<unwinding::Record>,
    pub timer: timers::ThreadTimer,
    pub python: python::PythonThread,
    pub signals: signals::ThreadSignals,
    /// Of the peak and of the resident size.
    pub memory_shares: [region_metrics::MemoryShare; 2],
    /// The address and length of the memory in which an environment was last changed for `exec`.
    pub exec_scratch: Cell<(usize, usize)>,
    /// The hooks' own state. It is in this block so that a hook finds it and the cursor from one address.
    pub hooks: hooks::ThreadState,
}

impl ThreadState {
    /// No other thread of any process has this number. It is zero until the first record.
    #[inline(always)]
    pub fn stream(&self) -> u32 {
        self.stream.load(Relaxed)
    }

    pub fn forget_stream(&self) {
        self.cursor.store(0, Relaxed);
        self.stream.store(0, Relaxed);
    }
}

enum Refill {
    Done,
    NoneFree,
    Never,
}

/// Writes the record that a probe could not.
pub extern "C" fn record(tag: u32, stack: u64) {
    let Some(arena) = process::recording() else { return };
    if Tag(tag).kind() != Tag::RESUME {
        measure();
    }
    write_slowly(&|| Record { ticks: now(), stack, tag: Tag(tag) }.words(), Some(stack));
    modules::throttle(arena.header);
}

/// Comes before each entry and exit.
#[inline(always)]
pub fn measure() {
    #[cold]
    fn write_values() {
        for metric in
            RegionMetric::among(shared_memory::arena().map_or(0, |arena| arena.header.region_metrics.load(Relaxed)))
        {
            let value = region_metrics::measure(metric);
            write(|| Record { ticks: now(), stack: value, tag: Tag::new(metric as u32, Tag::MEASURE) }.words());
        }
    }
    if !process::is_plain() {
        write_values();
    }
}

/// `words` is called once there is a slot, so a time in them comes after any wait. The process must be recording.
#[inline(always)]
pub fn write(words: impl Fn() -> Words) {
    match reserve(1) {
        Some(slots) => slots[0].write(words()),
        None => write_slowly(&words, Some(stack_pointer())),
    }
}

/// The time on the records' clock.
#[inline(always)]
pub fn now() -> Ticks {
    #[cold]
    fn by_either_clock() -> u64 {
        let is_tsc = shared_memory::arena().is_none_or(|arena| arena.header.use_kernel_clock.load(Relaxed) == 0);
        if is_tsc { read_tsc() } else { nanoseconds(ClockId::Boottime) }
    }
    Ticks(if process::is_plain() { read_tsc() } else { by_either_clock() })
}

pub fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// With a `stack`, any wait for a chunk is recorded too, as a call from the frame there.
#[cold]
#[inline(never)]
fn write_slowly(words: &dyn Fn() -> Words, stack: Option<u64>) {
    let Some(arena) = shared_memory::arena() else { return };
    let (state, header) = (thread_state(), arena.header);
    let mut waiting_since = None;
    loop {
        if let Some(slots) = reserve(1) {
            return slots[0].write(words());
        }
        match with_signals_blocked(|| refill(arena, state)) {
            Refill::Done => {
                let Some((since, stack)) = waiting_since.take().zip(stack) else { continue };
                // One byte down the stack, the wait nests inside whatever frame this probe belongs to.
                for (ticks, kind) in [(since, Tag::ENTRY), (now(), Tag::EXIT)] {
                    write_slowly(
                        &|| Record { ticks, stack: stack - 1, tag: Tag::new(Tag::WAIT_ID, kind) }.words(),
                        None,
                    );
                }
            }
            Refill::NoneFree => {
                waiting_since.get_or_insert_with(now);
                wake_recorder(header);
                let _ = futex::wait(&header.chunk_wanted, futex::Flags::empty(), 1, Some(&PATIENCE));
            }
            Refill::Never => {
                header.lost_records.fetch_add(1, Relaxed);
                return;
            }
        }
    }
}

fn refill(arena: Arena<'static>, state: &ThreadState) -> Refill {
    let header = arena.header;
    if Cursor(state.cursor.load(Relaxed)).slots(1).is_some() {
        // A signal handler was here first.
        return Refill::Done;
    }
    // Left to count on, a cursor without a chunk would come to look valid.
    state.cursor.store(0, Relaxed);
    if header.recorder_is_gone() {
        process::turn_off();
        modules::take_out_all();
        return Refill::Never;
    }
    let pid = PROCESS.pid.load(Relaxed);
    let is_first = state.stream.load(Relaxed) == 0;
    if is_first {
        if process::current_pid() != pid {
            // A `vfork` child borrows this thread's state. A stream under its id would end while the thread goes on.
            return Refill::Never;
        }
        state.tid.store(process::current_tid(), Relaxed);
        state.stream.store(header.last_stream.fetch_add(1, Relaxed) + 1, Relaxed);
    }
    let task = Task { pid, tid: state.tid.load(Relaxed) };
    let taken = Taken::new(arena, task).or_else(|| {
        header.chunk_wanted.store(1, SeqCst);
        Taken::new(arena, task)
    });
    let Some(taken) = taken else {
        return if header.exhausted.load(Relaxed) == 0 { Refill::NoneFree } else { Refill::Never };
    };
    let (index, label) = (taken.index, taken.label());
    let Some(slots) = shared_memory::chunk(arena, index) else { return Refill::Never };
    label.stream.store(state.stream.load(Relaxed), Relaxed);
    label.origin.store(process::ORIGIN.load(Relaxed), Relaxed);
    label.is_muted.store(hooks::is_muted().into(), Relaxed);
    label.cpu.store(current_cpu(), Relaxed);
    taken.announce();
    if !is_first {
        shared_memory::warm(index, slots);
    }
    state.cursor.store(Cursor::over(slots).0, Relaxed);
    count_taken_chunk(header);
    Refill::Done
}

pub fn count_taken_chunk(header: &Header) {
    if header.chunks_taken.fetch_add(1, Relaxed) >= header.chunks_per_wake.load(Relaxed) {
        wake_recorder(header);
    }
}

/// Tells the recorder that the part of the program whose speed matters is over.
#[cold]
pub fn wind_down() {
    if let Some(arena) = process::recording() {
        arena.header.is_winding_down.store(1, Relaxed);
        wake_recorder(arena.header);
    }
}

fn wake_recorder(header: &Header) {
    if header.recorder_asleep.swap(0, SeqCst) == 1 {
        let _ = futex::wake(&header.recorder_asleep, futex::Flags::empty(), 1);
    }
}
