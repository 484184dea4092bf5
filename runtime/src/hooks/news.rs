//! Lets a hook send what a number stands for only once, and not with every use.
//!
//! It is once for each thread, as the recorder keeps no order between threads and a forked child has a decoder of its
//! own. Now and then something is said again, which does no harm.

use crate::x86_64::probe::thread_state;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

const PLACE_BITS: u32 = 14;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

static TOLD: [AtomicU64; 1 << PLACE_BITS] = [const { AtomicU64::new(0) }; _];
static ERA: AtomicU64 = AtomicU64::new(0);

/// Whether this thread has yet to tell of `subject`: an address, or a number that is too small to be one.
#[inline(always)]
pub fn is_news(subject: u64) -> bool {
    let stream = u64::from(thread_state().stream());
    let hash = (subject ^ (ERA.load(Relaxed) << 32 | stream).wrapping_mul(MIXER)).wrapping_mul(MIXER);
    let place = &TOLD[(hash >> (u64::BITS - PLACE_BITS)) as usize];
    // A thread gets its stream with its first record.
    let is_news = place.load(Relaxed) != hash || stream == 0;
    if is_news {
        place.store(hash, Relaxed);
    }
    is_news
}

/// For when an address may come to stand for something else.
pub fn forget_all() {
    ERA.fetch_add(1, Relaxed);
}
