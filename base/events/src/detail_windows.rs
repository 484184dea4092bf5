//! The moments at which a run that is over its budget goes back to full detail for a while.
//!
//! They come from the wall clock alone, so all threads and ranks agree on them without a word to each other, and an
//! arrow within a window has both of its ends.

use crate::Nanos;

const SECOND_NS: u64 = 1_000_000_000;

/// One window starts in each second of the wall clock. It lasts until its user has recorded as much as it may.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct DetailWindows {
    /// See [`crate::Origin::wall_offset_ns`].
    pub wall_offset_ns: i64,
}

impl DetailWindows {
    /// The number of the latest window that starts at or before `time`. It is that of its second since 1970.
    pub fn latest(self, time: Nanos) -> u64 {
        let wall_ns = time.0.wrapping_add_signed(self.wall_offset_ns);
        let second = wall_ns / SECOND_NS;
        second.saturating_sub((wall_ns % SECOND_NS < phase_ns(second)).into())
    }

    pub fn start(self, window: u64) -> Nanos {
        let wall_ns = window.wrapping_mul(SECOND_NS).wrapping_add(phase_ns(window));
        Nanos(wall_ns.wrapping_add_signed(self.wall_offset_ns.wrapping_neg()))
    }
}

/// Where in its second a window starts. That varies, so that a program with a period of its own is seen in all phases.
fn phase_ns(window: u64) -> u64 {
    ((window.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) * (SECOND_NS * 3 / 4)) >> 32
}

#[test]
fn hosts_with_different_clocks_agree_on_the_windows() {
    let [first, second] = [1_800_000_000, 1_799_000_123]
        .map(|seconds: i64| DetailWindows { wall_offset_ns: seconds * SECOND_NS as i64 + seconds % 977 });
    for window in 1_800_000_001..1_800_001_000 {
        let start = first.start(window);
        assert_eq!([first.latest(start), first.latest(Nanos(start.0 - 1))], [window, window - 1]);
        assert_eq!(start.0 as i64 + first.wall_offset_ns, second.start(window).0 as i64 + second.wall_offset_ns);
    }
}
