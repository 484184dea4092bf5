//! OpenMP: `ompt` hears from LLVM's runtime, and `gomp` stands in front of GCC's. This is what they share.

mod gomp;
mod gomp_bodies;
mod gomp_regions;
mod gomp_tasks;
mod ompt;
mod ompt_start;

pub use gomp::bind as bind_gomp;
pub use ompt_start::{bind as bind_ompt, bind_offloading, is_runtimes_own_call};

use super::sending::{now, send_at};
use crate::x86_64::probe::thread_state;
use core::cell::Cell;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use omnitrace_apis::Api;
use omnitrace_apis::openmp::{Construct, REMEMBERED_REGIONS, RegionEnds};
use omnitrace_events::Ticks;
use omnitrace_events::message::Phase;

pub struct OpenMpThread {
    /// The latest region that the thread joined as a worker, or zero.
    region: Cell<u64>,
    /// The number for the next region that it opens, or zero.
    next_region: Cell<u64>,
    last_task: Cell<u64>,
    /// See `gomp_regions::Started`.
    started: Cell<u16>,
    untraced_starts: Cell<u16>,
    is_testing_lock: Cell<bool>,
}

fn this_thread() -> &'static OpenMpThread {
    &thread_state().hooks.openmp
}

#[inline(always)]
fn begin(construct: Construct, value: u64) {
    super::begin(Api::OpenMp, construct as u16, value, &[]);
}

#[inline(always)]
fn begin_at(site: usize, construct: Construct, value: u64) {
    super::begin(Api::OpenMp, construct as u16, value, &site.to_ne_bytes());
}

#[inline(always)]
fn end(construct: Construct, value: u64) {
    super::end(Api::OpenMp, construct as u16, value, &[]);
}

/// An address in the call itself. The next instruction may belong to another line.
fn site_of(return_address: usize) -> usize {
    return_address.saturating_sub(1)
}

/// Threads take their tasks' numbers in blocks, so that they do not fight over the counter.
#[inline]
fn new_task() -> u64 {
    const BLOCK: u64 = 1 << 12;
    static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
    let last = &this_thread().last_task;
    if last.get().is_multiple_of(BLOCK) {
        last.set(NEXT_BLOCK.fetch_add(BLOCK, Relaxed));
    }
    last.update(|last| last + 1);
    last.get()
}

#[inline(always)]
fn new_region() -> u64 {
    static LAST_REGION: AtomicU64 = AtomicU64::new(0);
    Some(this_thread().next_region.take())
        .filter(|&next| next != 0)
        .unwrap_or_else(|| LAST_REGION.fetch_add(1, Relaxed) + 1)
}

#[inline(always)]
fn begin_region(site: usize, construct: Construct) -> u64 {
    let region = new_region();
    begin_at(site, construct, region);
    region
}

/// A worker goes from a region's last barrier to sleep without a word, so it looks here when it wakes. If that is too
/// late, the recorder has ended its share by then.
static ENDS: RegionEnds<[AtomicU64; REMEMBERED_REGIONS]> = RegionEnds([const { AtomicU64::new(0) }; _]);

fn end_region(construct: Construct, region: u64) {
    // A locked instruction waits for all earlier stores. Right after the team's barrier there are none to wait for.
    this_thread().next_region.set(new_region());
    let ticks = now();
    ENDS.set(region, ticks.0);
    send_at(ticks, Api::OpenMp, Phase::End, construct as u16, region);
}

/// Ends a worker's latest share, at the time that its region ended.
pub fn leave_region() {
    let region = this_thread().region.take();
    if region != 0 {
        send_at(ENDS.get(region).map_or_else(now, Ticks), Api::OpenMp, Phase::End, Construct::Share as u16, region);
    }
}

fn begin_share(site: usize, region: u64, is_worker: bool) {
    if is_worker {
        leave_region();
        this_thread().region.set(region);
    }
    begin_at(site, Construct::Share, region);
}
