//! POSIX threads. Their creation is also where they get their timers, if they are to sample themselves.

use super::{begin, end, is_on, openmp};
use crate::binding::{Around, Call, Import, interpose};
use crate::loader::LinkMap;
use crate::x86_64::sampling::start_thread;
use crate::{process, signals, timers};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use omnitrace_apis::threads::{CREATE, LIFE, WAITS};
use omnitrace_apis::{Api, Switch};
use rustix::thread::futex;

// SAFETY: that is its signature.
static CREATE_KEY: Import<extern "C" fn(&mut u32, extern "C" fn(u64)) -> i32> =
    unsafe { Import::new(c"pthread_key_create") };
// SAFETY: that is its signature.
static SET_SPECIFIC: Import<extern "C" fn(u32, u64) -> i32> = unsafe { Import::new(c"pthread_setspecific") };

/// The key whose destructor tells of a thread's end, however that comes about, plus one.
static KEY: AtomicU32 = AtomicU32::new(0);
static LAST_SERIAL: AtomicU64 = AtomicU64::new(0);

/// A thread that has been created and has not run yet. It is vacant while `serial` is zero.
pub struct Pending {
    serial: AtomicU64,
    function: AtomicUsize,
    argument: AtomicUsize,
    /// A futex. The thread must not run on before its creator has read its handle, whose place it might free.
    gate: AtomicU32,
}

const CLOSED: u32 = 0;
const AWAITED: u32 = 1;
const OPEN: u32 = 2;

// SAFETY: all zeroes is valid for atomics.
static PENDING: [Pending; 1024] = unsafe { core::mem::zeroed() };

/// What the program asked a new thread to run.
#[repr(C)]
pub struct ThreadStart {
    function: usize,
    argument: usize,
}

pub fn bind(library: &'static LinkMap) -> Option<()> {
    // A namespace of `dlmopen` has a C library of its own, whose keys would clash with the first one's.
    if CREATE_KEY.get().is_none() {
        CREATE_KEY.bind(library);
        SET_SPECIFIC.bind(library);
    }
    let waits = (0..)
        .zip(WAITS)
        .filter(|(_, wait)| is_on(wait.1))
        .map(|(row, wait)| (wait.0, hook_for(wait.0.to_bytes()), row));
    let creation = (is_on(Switch::Threads) || timers::are_on()).then_some((c"pthread_create", create as Around, 0));
    interpose(library, waits.chain(creation))
}

fn hook_for(name: &[u8]) -> Around {
    match name.strip_prefix(b"pthread_cond_") {
        Some(rest) if rest.ends_with(b"wait") => wait_for_condition,
        Some(_) => signal_condition,
        None => wait_in,
    }
}

/// How many threads wait for the condition, or for another with a like address.
fn waiters(call: &Call) -> &'static AtomicU32 {
    static WAITERS: [AtomicU32; 509] = [const { AtomicU32::new(0) }; _];
    &WAITERS[call.arguments()[0] % WAITERS.len()]
}

fn wait_for_condition(call: &Call) -> usize {
    waiters(call).fetch_add(1, Relaxed);
    let result = wait_in(call);
    waiters(call).fetch_sub(1, Relaxed);
    result
}

/// Most signals find nobody waiting, cost next to nothing and explain nothing.
fn signal_condition(call: &Call) -> usize {
    // SAFETY: both have one argument.
    if waiters(call).load(Relaxed) == 0 { unsafe { call.forward(1) } } else { wait_in(call) }
}

fn wait_in(call: &Call) -> usize {
    if openmp::is_runtimes_own_call(call.return_address()) {
        // SAFETY: as below.
        return unsafe { call.forward(4) };
    }
    begin(Api::Threads, call.row, call.arguments()[0] as u64, &[]);
    // SAFETY: none of them has more than four arguments.
    let result = unsafe { call.forward(4) };
    // One of the threads at a barrier gets -1.
    end(Api::Threads, call.row, u64::from(result as i32 > 0), &[]);
    result
}

fn create(call: &Call) -> usize {
    let [thread, attributes, function, argument, ..] = call.arguments();
    if !process::is_recording() {
        // SAFETY: it has four arguments.
        return unsafe { call.forward(4) };
    }
    let (serial, is_traced) = (LAST_SERIAL.fetch_add(1, Relaxed) + 1, is_on(Switch::Threads));
    if is_traced {
        make_key();
        begin(Api::Threads, CREATE, serial, &[]);
    }
    let pending = loop {
        match PENDING.iter().find(|pending| pending.serial.compare_exchange(0, serial, Acquire, Relaxed).is_ok()) {
            Some(pending) => break pending,
            None => rustix::thread::sched_yield(),
        }
    };
    pending.function.store(function, Relaxed);
    pending.argument.store(argument, Relaxed);
    pending.gate.store(CLOSED, Relaxed);
    let mut handle = 0;
    let start = start_thread as *const () as usize;
    // SAFETY: `start_thread` is a thread's function that takes a `Pending`.
    let error = signals::masks::with_programs_mask(|| unsafe {
        call.forward_with([thread, attributes, start, core::ptr::from_ref(pending).expose_provenance()])
    });
    if error as i32 == 0 {
        // SAFETY: the C library has just written it.
        handle = unsafe { *(thread as *const u64) };
        if pending.gate.swap(OPEN, Release) == AWAITED {
            let _ = futex::wake(&pending.gate, futex::Flags::PRIVATE, 1);
        }
    } else {
        pending.serial.store(0, Release);
    }
    if is_traced {
        end(Api::Threads, CREATE, handle, &[]);
    }
    error
}

fn make_key() {
    extern "C" fn end_thread(serial: u64) {
        openmp::leave_region();
        end(Api::Threads, LIFE, serial, &[]);
    }
    let mut key = 0;
    if KEY.load(Relaxed) == 0 && CREATE_KEY.get().is_some_and(|create| create(&mut key, end_thread) == 0) {
        KEY.store(key + 1, Relaxed);
    }
}

/// The first thing that a new thread does.
pub extern "C" fn begin_thread(pending: &Pending) -> ThreadStart {
    while pending.gate.fetch_max(AWAITED, Acquire) != OPEN {
        let _ = futex::wait(&pending.gate, futex::Flags::PRIVATE, AWAITED, None);
    }
    let start = ThreadStart { function: pending.function.load(Relaxed), argument: pending.argument.load(Relaxed) };
    let serial = pending.serial.swap(0, Release);
    timers::start_in_thread();
    if let (Some(key), Some(set)) = (KEY.load(Relaxed).checked_sub(1), SET_SPECIFIC.get()) {
        set(key, serial);
        begin(Api::Threads, LIFE, serial, &[]);
    }
    start
}
