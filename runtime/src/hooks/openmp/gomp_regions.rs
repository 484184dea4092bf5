//! Parallel regions on libgomp. Each thread of the team is made to run a function of ours, which runs the program's.

use super::gomp::{Group, arguments, construct, forward};
use super::gomp_bodies::{Body, INDEX_BITS};
use super::{begin, begin_at, begin_region, begin_share, end_region, this_thread};
use crate::binding::Call;
use core::cell::Cell;
use core::ffi::CStr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use omnitrace_apis::openmp::Construct::*;

pub const GROUPS: &[Group] = &[
    (parallel, Parallel, 4, &[c"GOMP_parallel"]),
    (parallel_with_reductions, Parallel, 4, &[c"GOMP_parallel_reductions"]),
    (parallel, Sections, 5, &[c"GOMP_parallel_sections"]),
    (parallel, Loop, 8, LOOPS),
    (teams, Teams, 5, &[c"GOMP_teams_reg"]),
    (start, Parallel, 3, &[c"GOMP_parallel_start"]),
    (start, Sections, 4, &[c"GOMP_parallel_sections_start"]),
    (start, Loop, 7, LOOP_STARTS),
    (finish, Parallel, 0, &[c"GOMP_parallel_end"]),
];

const LOOPS: &[&CStr] = &[
    c"GOMP_parallel_loop_static",
    c"GOMP_parallel_loop_dynamic",
    c"GOMP_parallel_loop_guided",
    c"GOMP_parallel_loop_runtime",
    c"GOMP_parallel_loop_nonmonotonic_dynamic",
    c"GOMP_parallel_loop_nonmonotonic_guided",
    c"GOMP_parallel_loop_nonmonotonic_runtime",
    c"GOMP_parallel_loop_maybe_nonmonotonic_runtime",
];

const LOOP_STARTS: &[&CStr] = &[
    c"GOMP_parallel_loop_static_start",
    c"GOMP_parallel_loop_dynamic_start",
    c"GOMP_parallel_loop_guided_start",
    c"GOMP_parallel_loop_runtime_start",
];

#[derive(Clone, Copy)]
#[repr(C)]
struct Region {
    /// libgomp takes a region's task reductions from the first word of its data.
    reductions: usize,
    body: Body,
    number: u64,
}

impl Region {
    #[inline(always)]
    fn begin(call: &Call, reductions: usize) -> Self {
        let ([function, data], primary) = (arguments(call), core::ptr::from_ref(this_thread()).addr());
        let body = Body { function, data, primary, work: construct(call) };
        Self { reductions, body, number: begin_region(function, Parallel) }
    }

    #[inline(always)]
    fn begin_share(&self) {
        let Body { function, primary, work, .. } = self.body;
        begin_share(function, self.number, core::ptr::from_ref(this_thread()).addr() != primary);
        if work != Parallel {
            begin_at(function, work, 0);
        }
    }

    #[inline(always)]
    fn run_share(&self) {
        self.begin_share();
        // SAFETY: the program gave it as such a function.
        unsafe { core::mem::transmute::<usize, extern "C" fn(usize)>(self.body.function)(self.body.data) };
        begin(Barrier, 0);
    }

    /// # Safety
    /// `region` stays in place until the region has ended.
    #[inline(always)]
    unsafe fn fork(region: *const Self, call: &Call) -> usize {
        extern "C" fn run_share(region: &Region) {
            region.run_share();
        }
        // SAFETY: by the caller's word, the function may read the region for as long as the team runs.
        unsafe { fork_with(run_share as *const (), region.expose_provenance(), call) }
    }

    /// The threads get the region's number and its body's index in place of a pointer.
    #[inline(always)]
    fn fork_by_index(&self, index: usize, call: &Call) -> usize {
        extern "C" fn run_share(word: usize) {
            // SAFETY: the primary thread got the index from `intern` before it started the team.
            let body = unsafe { Body::at(word) };
            Region { reductions: 0, body, number: (word >> INDEX_BITS) as u64 }.run_share();
        }
        // SAFETY: the function takes this word, and libgomp reads nothing through it in a region without reductions.
        unsafe { fork_with(run_share as *const (), (self.number as usize) << INDEX_BITS | index, call) }
    }
}

/// # Safety
/// The team may call `function` with `data` until the region has ended.
#[inline(always)]
unsafe fn fork_with(function: *const (), data: usize, call: &Call) -> usize {
    let mut arguments = arguments::<8>(call);
    [arguments[0], arguments[1]] = [function.expose_provenance(), data];
    // SAFETY: every function that forks a team starts with a function and its data, and the rest are the program's own.
    unsafe { call.forward_with(arguments) }
}

#[inline(always)]
fn run(call: &Call, reductions: usize) -> usize {
    let region = Region::begin(call, reductions);
    let result = match (reductions == 0).then(|| region.body.intern()).flatten() {
        Some(index) => region.fork_by_index(index, call),
        // SAFETY: these functions return when the region has ended.
        None => unsafe { Region::fork(&region, call) },
    };
    end_region(Parallel, region.number);
    result
}

fn parallel(call: &Call) -> usize {
    run(call, 0)
}

fn parallel_with_reductions(call: &Call) -> usize {
    // SAFETY: libgomp reads the same word.
    run(call, unsafe { *(call.arguments()[1] as *const usize) })
}

/// On the host, libgomp runs the teams one after the other.
fn teams(call: &Call) -> usize {
    let region = begin_region(call.arguments()[0], Teams);
    let result = forward(call);
    end_region(Teams, region);
    result
}

/// A region of code from before GCC 4.9, which starts the team, runs its own share, and ends the team.
/// A thread's `started` is one more than the index of its innermost. Where all are taken, it counts `untraced_starts`.
struct Started {
    is_taken: AtomicBool,
    region: Cell<Region>,
    outer: Cell<u16>,
}

// SAFETY: only the thread that has taken it writes to it, and before its team starts.
unsafe impl Sync for Started {}

// SAFETY: all zeroes is valid for each field.
static STARTED: [Started; 1024] = unsafe { core::mem::zeroed() };

fn start(call: &Call) -> usize {
    let thread = this_thread();
    let take = |place: &Started| !place.is_taken.load(Relaxed) && !place.is_taken.swap(true, Acquire);
    let Some(index) = (thread.untraced_starts.get() == 0).then(|| STARTED.iter().position(take)).flatten() else {
        thread.untraced_starts.update(|count| count + 1);
        return forward(call);
    };
    let place = &STARTED[index];
    place.outer.set(thread.started.replace(index as u16 + 1));
    place.region.set(Region::begin(call, 0));
    // SAFETY: the place stays taken until `finish`.
    let result = unsafe { Region::fork(place.region.as_ptr(), call) };
    place.region.get().begin_share();
    result
}

fn finish(call: &Call) -> usize {
    let thread = this_thread();
    let place = STARTED.get(usize::from(thread.started.get()).wrapping_sub(1));
    let Some(place) = place.filter(|_| thread.untraced_starts.get() == 0) else {
        thread.untraced_starts.update(|count| count.saturating_sub(1));
        return forward(call);
    };
    begin(Barrier, 0);
    let result = forward(call);
    end_region(Parallel, place.region.get().number);
    thread.started.set(place.outer.get());
    place.is_taken.store(false, Release);
    result
}
