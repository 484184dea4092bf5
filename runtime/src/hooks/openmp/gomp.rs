//! The entry points of libgomp that GCC's code calls. Those that take a function to run are in the files beside this.

use super::super::is_on;
use super::super::sending::{now, send_at};
use super::{begin, begin_at, end, gomp_regions, gomp_tasks, site_of};
use crate::binding::{Around, Call, find, interpose};
use crate::loader::LinkMap;
use core::ffi::CStr;
use omnitrace_apis::openmp::Construct::{self, *};
use omnitrace_apis::{Api, Switch};
use omnitrace_events::message::Phase;

/// Functions with their hook, their construct, and the most arguments that any of them has.
pub type Group = (Around, Construct, u8, &'static [&'static CStr]);

const GROUPS: &[Group] = &[
    (share_work, Loop, 6, LOOPS),
    (share_work, Loop, 10, LONGER_LOOPS),
    (share_work, Sections, 3, &[c"GOMP_sections_start", c"GOMP_sections2_start"]),
    (single, Single, 0, &[c"GOMP_single_start"]),
    (single_with_copy, Single, 0, &[c"GOMP_single_copy_start"]),
    (leave, Loop, 0, &[c"GOMP_loop_end_nowait", c"GOMP_sections_end_nowait"]),
    (wait, Barrier, 1, BARRIERS),
    (wait, Taskwait, 1, &[c"GOMP_taskwait", c"GOMP_taskwait_depend"]),
    (wait, Taskgroup, 0, &[c"GOMP_taskgroup_end"]),
    (wait, SetLock, 1, &[c"omp_set_lock", c"omp_set_lock_", c"omp_set_nest_lock", c"omp_set_nest_lock_"]),
    (unlock, UnsetLock, 1, &[c"omp_unset_lock", c"omp_unset_lock_", c"omp_unset_nest_lock", c"omp_unset_nest_lock_"]),
    (enter, Critical, 0, &[c"GOMP_critical_start"]),
    (enter, Critical, 1, &[c"GOMP_critical_name_start"]),
    (enter, Ordered, 0, &[c"GOMP_ordered_start"]),
    (leave, Critical, 1, &[c"GOMP_critical_end", c"GOMP_critical_name_end"]),
    (leave, Ordered, 0, &[c"GOMP_ordered_end"]),
    (offload, Target, 9, &[c"GOMP_target", c"GOMP_target_ext"]),
    (offload, TargetEnterData, 6, &[c"GOMP_target_data", c"GOMP_target_data_ext"]),
    (offload, TargetEnterData, 7, &[c"GOMP_target_enter_exit_data"]),
    (offload, TargetExitData, 0, &[c"GOMP_target_end_data"]),
    (offload, TargetUpdate, 7, &[c"GOMP_target_update", c"GOMP_target_update_ext"]),
];

const BARRIERS: &[&CStr] = &[
    c"GOMP_barrier",
    c"GOMP_barrier_cancel",
    c"GOMP_loop_end",
    c"GOMP_loop_end_cancel",
    c"GOMP_sections_end",
    c"GOMP_sections_end_cancel",
    c"GOMP_single_copy_end",
];

macro_rules! loop_starts {
    ($($kind:literal)+) => {
        &[$(match CStr::from_bytes_with_nul(concat!("GOMP_loop_", $kind, "start\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => unreachable!(),
        }),+]
    };
}

const LOOPS: &[&CStr] = loop_starts!(
    "static_" "dynamic_" "guided_" "runtime_"
    "nonmonotonic_dynamic_" "nonmonotonic_guided_" "nonmonotonic_runtime_" "maybe_nonmonotonic_runtime_"
    "ordered_static_" "ordered_dynamic_" "ordered_guided_" "ordered_runtime_"
    "doacross_static_" "doacross_dynamic_" "doacross_guided_" "doacross_runtime_"
);

const LONGER_LOOPS: &[&CStr] = loop_starts!(
    "" "ordered_" "doacross_" "ull_" "ull_ordered_" "ull_doacross_"
    "ull_static_" "ull_dynamic_" "ull_guided_" "ull_runtime_"
    "ull_nonmonotonic_dynamic_" "ull_nonmonotonic_guided_" "ull_nonmonotonic_runtime_" "ull_maybe_nonmonotonic_runtime_"
    "ull_ordered_static_" "ull_ordered_dynamic_" "ull_ordered_guided_" "ull_ordered_runtime_"
    "ull_doacross_static_" "ull_doacross_dynamic_" "ull_doacross_guided_" "ull_doacross_runtime_"
);

/// Nothing here calls the library but through a [`Call`], so a process may have several copies of it.
pub fn bind(library: &'static LinkMap) -> Option<()> {
    // The runtimes that only imitate libgomp's entry points all have LLVM's too.
    if !is_on(Switch::OpenMp) || find(library, c"__kmpc_fork_call").is_some() {
        return Some(());
    }
    let groups = GROUPS.iter().chain(gomp_regions::GROUPS).chain(gomp_tasks::GROUPS);
    interpose(
        library,
        groups.flat_map(|&(around, construct, count, names)| {
            names.iter().map(move |&name| (name, around, u16::from_le_bytes([construct as u8, count])))
        }),
    )
}

#[inline(always)]
pub fn construct(call: &Call) -> Construct {
    Construct::ALL[usize::from(call.row as u8)].0
}

#[inline(always)]
fn argument_count(call: &Call) -> usize {
    usize::from(call.row >> 8)
}

/// Where a function has fewer than its group's most, the rest are words of its caller's frame, which nobody looks at.
#[inline(always)]
pub fn arguments<const N: usize>(call: &Call) -> [usize; N] {
    // SAFETY: the stack goes on for much longer than that.
    core::array::from_fn(|index| unsafe { call.argument(index) })
}

#[inline(always)]
pub fn forward(call: &Call) -> usize {
    // SAFETY: the tables have the number of arguments.
    unsafe { if argument_count(call) <= 6 { call.forward(6) } else { call.forward_with(arguments::<10>(call)) } }
}

fn share_work(call: &Call) -> usize {
    begin_at(site_of(call.return_address()), construct(call), 0);
    forward(call)
}

fn single(call: &Call) -> usize {
    let is_chosen = forward(call);
    if is_chosen as u8 != 0 {
        begin_at(site_of(call.return_address()), Single, 0);
    }
    is_chosen
}

/// The threads that are not chosen wait in here for the values.
fn single_with_copy(call: &Call) -> usize {
    let (start, values) = (now(), forward(call));
    if values == 0 {
        begin_at(site_of(call.return_address()), Single, 0);
    } else {
        send_at(start, Api::OpenMp, Phase::Begin, Barrier as u16, 0);
        end(Barrier, 0);
    }
    values
}

fn wait(call: &Call) -> usize {
    begin(construct(call), call.arguments()[0] as u64);
    let result = forward(call);
    end(construct(call), 0);
    result
}

fn unlock(call: &Call) -> usize {
    begin(UnsetLock, call.arguments()[0] as u64);
    forward(call)
}

fn enter(call: &Call) -> usize {
    // The critical sections without a name share a lock that the library keeps to itself.
    const UNNAMED: u64 = 1;
    let (wait, lock) = match (construct(call), argument_count(call)) {
        (Ordered, _) => (OrderedWait, 0),
        (_, 0) => (CriticalWait, UNNAMED),
        _ => (CriticalWait, call.arguments()[0] as u64),
    };
    begin(wait, lock);
    let result = forward(call);
    begin_at(site_of(call.return_address()), construct(call), lock);
    result
}

fn leave(call: &Call) -> usize {
    end(construct(call), 0);
    forward(call)
}

fn offload(call: &Call) -> usize {
    const IS_EXIT: usize = 1 << 1;
    const DEFAULT_DEVICE: usize = u32::MAX as usize;
    let ([device, function, _, _, _, flags], site) = (call.arguments(), site_of(call.return_address()));
    let (construct, site, device) = match (construct(call), argument_count(call)) {
        (Target, _) => (Target, function, device),
        (TargetEnterData, 7) if flags & IS_EXIT != 0 => (TargetExitData, site, device),
        (TargetExitData, _) => (TargetExitData, site, DEFAULT_DEVICE),
        (other, _) => (other, site, device),
    };
    begin_at(site, construct, device as u64);
    let result = forward(call);
    end(construct, 0);
    result
}
