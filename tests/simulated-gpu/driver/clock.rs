//! The GPUs' clock, which has its own rate and epoch so that a missing conversion shows.

use std::time::Duration;

const NANOSECONDS_PER_TICK: u64 = 10;
const EPOCH: u64 = 777_000_000;
pub const KILOHERTZ: u32 = 1_000_000 / NANOSECONDS_PER_TICK as u32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

impl Ticks {
    pub fn now() -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it fills in `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
        Self(EPOCH).after(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    pub fn after(self, nanoseconds: u64) -> Self {
        Self(self.0 + nanoseconds / NANOSECONDS_PER_TICK)
    }

    pub fn boot_time_ns(self) -> u64 {
        (self.0 - EPOCH) * NANOSECONDS_PER_TICK
    }

    pub fn remaining(self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(Self::now().0) * NANOSECONDS_PER_TICK)
    }
}
