//! The callbacks of the OpenMP tool interface. The numbers are those of the specification's `omp-tools.h`.

use super::{begin, begin_at, begin_region, begin_share, end, end_region, new_task, site_of, this_thread};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU64, AtomicUsize};
use omnitrace_apis::Api;
use omnitrace_apis::openmp::Construct::{self, *};
use omnitrace_apis::openmp::TaskSwitch;

const BEGIN: u32 = 1;
const END: u32 = 2;

pub fn callbacks() -> [(u32, *const ()); 15] {
    [
        (3, parallel_begin as _),
        (4, parallel_end as _),
        (5, task_create as _),
        (6, task_schedule as _),
        (7, implicit_task as _),
        (12, device_initialize as _),
        (16, sync_region_wait as _),
        (17, mutex_released as _),
        (20, work as _),
        (26, mutex_acquire as _),
        (27, mutex_acquired as _),
        (28, nest_lock as _),
        (33, target as _),
        (34, target_data as _),
        (35, target_submit as _),
    ]
}

/// The one word that the runtime keeps for us with each region and task: its number, [`TaskSwitch::HAS_STARTED`], and
/// the index of its site. An implicit task's stays zero.
#[repr(transparent)]
struct Data(AtomicU64);

const SITE_AT: u32 = 49;

/// A hash table of addresses, whose first entry stays zero for those that find no place.
static SITES: [AtomicUsize; 1 << (64 - SITE_AT)] = [const { AtomicUsize::new(0) }; _];

impl Data {
    #[inline]
    fn set(&self, number: u64, site: usize) {
        const MOST_TRIES: usize = 64;
        let first = site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> SITE_AT;
        let is_own = |&index: &usize| match SITES[index].load(Relaxed) {
            0 => SITES[index].compare_exchange(0, site, Relaxed, Relaxed).err().is_none_or(|other| other == site),
            other => other == site,
        };
        let index = (first.max(1)..SITES.len()).chain(1..).take(MOST_TRIES).find(is_own).unwrap_or(0);
        self.0.store((index as u64) << SITE_AT | number, Relaxed);
    }

    fn number(&self) -> u64 {
        self.0.load(Relaxed) % TaskSwitch::HAS_STARTED
    }

    fn site(&self) -> usize {
        SITES[(self.0.load(Relaxed) >> SITE_AT) as usize].load(Relaxed)
    }
}

fn region_kind(flags: u32) -> Construct {
    const IS_LEAGUE: u32 = 0x4000_0000;
    if flags & IS_LEAGUE == 0 { Parallel } else { Teams }
}

extern "C" fn parallel_begin(_task: usize, _frame: usize, region: &Data, _threads: u32, flags: u32, caller: usize) {
    region.set(begin_region(site_of(caller), region_kind(flags)), site_of(caller));
}

extern "C" fn parallel_end(region: &Data, _task: usize, flags: u32) {
    end_region(region_kind(flags), region.number());
}

/// A worker hears of the end only when it next wakes, so a share ends with its region.
extern "C" fn implicit_task(endpoint: u32, region: Option<&Data>, _task: usize, _threads: u32, index: u32) {
    if let Some(region) = region.filter(|region| endpoint == BEGIN && region.number() != 0) {
        begin_share(region.site(), region.number(), index != 0);
    }
}

extern "C" fn task_create(_parent: usize, _frame: usize, task: &Data, flags: u32, _waits: i32, caller: usize) {
    const IS_TASKWAIT: u32 = 0x10;
    if flags & IS_TASKWAIT != 0 {
        return begin(Taskwait, 0);
    }
    task.set(new_task(), site_of(caller));
    begin_at(site_of(caller), CreateTask, task.number());
}

extern "C" fn task_schedule(prior: Option<&Data>, status: u32, next: Option<&Data>) {
    const COMPLETE: u32 = 1;
    const YIELD: u32 = 2;
    const CANCEL: u32 = 3;
    const DETACH: u32 = 4;
    const SWITCH: u32 = 7;
    const TASKWAIT_COMPLETE: u32 = 8;
    let prior = prior.map_or(0, Data::number);
    match (status, next) {
        (COMPLETE | CANCEL | DETACH, Some(_)) => end(Task, prior),
        (YIELD | SWITCH, Some(next)) => {
            let word = next.0.load(Relaxed);
            if word != 0 {
                next.0.store(word | TaskSwitch::HAS_STARTED, Relaxed);
            }
            let switch = TaskSwitch { site: next.site() as u64, prior: prior | word & TaskSwitch::HAS_STARTED };
            super::super::begin(Api::OpenMp, Task as u16, next.number(), bytemuck::bytes_of(&switch));
        }
        (TASKWAIT_COMPLETE, _) => end(Taskwait, 0),
        // The fulfilment of a detached task's event, on whichever thread.
        _ => {}
    }
}

extern "C" fn sync_region_wait(kind: u32, endpoint: u32, region: usize) {
    let construct = match kind {
        1..=4 | 8..=10 => Barrier,
        5 => Taskwait,
        6 => Taskgroup,
        _ => return,
    };
    if endpoint == BEGIN {
        begin(construct, 0);
    } else if construct != Barrier || region != 0 {
        // The barrier whose region is gone was its last, and ends with the share.
        end(construct, 0);
    }
}

#[inline(always)]
fn scope(construct: Construct, endpoint: u32, value: u64, caller: Option<usize>) {
    match caller {
        _ if endpoint & BEGIN == 0 => {}
        Some(caller) => begin_at(site_of(caller), construct, value),
        None => begin(construct, value),
    }
    if endpoint & END != 0 {
        end(construct, 0);
    }
}

extern "C" fn work(kind: u32, endpoint: u32, _region: usize, _task: usize, _count: u64, caller: usize) {
    let construct = match kind {
        1 | 10..=13 => Loop,
        2 => Sections,
        3 => Single,
        5 => Workshare,
        7 => Taskloop,
        _ => return,
    };
    scope(construct, endpoint, 0, Some(caller));
}

/// The wait for a mutex of this kind, and what is run under it if that is a construct.
fn mutex(kind: u32) -> Option<(Construct, Option<Construct>)> {
    match kind {
        1 | 3 if !this_thread().is_testing_lock.get() => Some((SetLock, None)),
        5 => Some((CriticalWait, Some(Critical))),
        7 => Some((OrderedWait, Some(Ordered))),
        _ => None,
    }
}

extern "C" fn mutex_acquire(kind: u32, _hint: u32, _implementation: u32, lock: u64) {
    if let Some((wait, _)) = mutex(kind) {
        begin(wait, lock);
    }
}

extern "C" fn mutex_acquired(kind: u32, lock: u64, caller: usize) {
    match mutex(kind) {
        Some((_, Some(body))) => begin_at(site_of(caller), body, lock),
        Some((wait, None)) => end(wait, 0),
        None => {}
    }
}

extern "C" fn mutex_released(kind: u32, lock: u64) {
    match mutex(kind) {
        Some((_, Some(body))) => end(body, 0),
        Some((_, None)) => begin(UnsetLock, lock),
        None => {}
    }
}

/// A lock that the thread holds already.
extern "C" fn nest_lock(endpoint: u32, lock: u64) {
    if endpoint == BEGIN { end(SetLock, 0) } else { begin(UnsetLock, lock) }
}

/// Some versions report nothing about devices to a tool without this one.
extern "C" fn device_initialize() {}

extern "C" fn target(
    kind: u32,
    endpoint: u32,
    device: u32,
    _task: usize,
    _own_task: usize,
    _data: usize,
    caller: usize,
) {
    const NOWAIT: u32 = 8;
    let constructs = [Target, TargetEnterData, TargetExitData, TargetUpdate];
    if let Some(&construct) = constructs.get(((kind & !NOWAIT) as usize).wrapping_sub(1)) {
        scope(construct, endpoint, device.into(), Some(caller));
    }
}

extern "C" fn target_data(
    endpoint: u32,
    _task: usize,
    _data: usize,
    _id: usize,
    kind: u32,
    _source: usize,
    _source_device: i32,
    _destination: usize,
    _destination_device: i32,
    bytes: u64,
) {
    const ASYNC: u32 = 16;
    let constructs = [TargetAllocate, TargetToDevice, TargetFromDevice, TargetDelete];
    if let Some(&construct) = constructs.get(((kind & !ASYNC) as usize).wrapping_sub(1)) {
        scope(construct, endpoint, bytes, None);
    }
}

extern "C" fn target_submit(endpoint: u32) {
    scope(TargetSubmit, endpoint, 0, None);
}
