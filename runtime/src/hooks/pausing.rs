//! Which threads the program has told us not to trace on the GPU.

use crate::process;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

const EVERY_THREAD: u32 = u32::MAX;
const VACANT: u32 = 0;

/// Thread ids.
static PAUSED: [AtomicU32; 1024] = [const { AtomicU32::new(VACANT) }; _];
static COUNT: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn is_paused() -> bool {
    #[cold]
    fn is_listed() -> bool {
        let listed = PAUSED.iter().map(|place| place.load(Relaxed)).filter(|&tid| tid != VACANT);
        listed.take(COUNT.load(Relaxed) as usize).any(|tid| tid == EVERY_THREAD || tid == process::current_tid())
    }
    COUNT.load(Relaxed) != 0 && is_listed()
}

/// Zero stands for every thread. Says whether anything has changed.
pub fn set_paused(tid: u32, is_paused: bool) -> bool {
    let tid = if tid == 0 { EVERY_THREAD } else { tid };
    let (old, new, step) = if is_paused { (VACANT, tid, 1) } else { (tid, VACANT, u32::MAX) };
    let has_changed = !(is_paused && PAUSED.iter().any(|place| place.load(Relaxed) == tid))
        && PAUSED.iter().any(|place| place.compare_exchange(old, new, Relaxed, Relaxed).is_ok());
    if has_changed {
        COUNT.fetch_add(step, Relaxed);
    }
    has_changed
}
