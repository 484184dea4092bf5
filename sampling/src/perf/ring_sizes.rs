//! How large each CPU's ring is. Rings count against the locked memory of the user, whose ranks may fill the node.

use std::ops::RangeInclusive;

/// How much of the stack a sample copies, if the ring holds [`FEWEST_COPIES`] of those. The kernel stops at the stack's end.
const STACK_BYTES: usize = 63 << 10;
/// At 300 Hz, the reader may then be 40 ms late. Only a ring that would give copies under 8 KB holds fewer.
const FEWEST_COPIES: usize = 16;
/// For all the CPUs that the program is to run on.
const ALL_OWN_RINGS_BYTES: usize = 4 << 20;
/// For all the others, to which a rank that is pinned hardly ever moves.
const ALL_OTHER_RINGS_BYTES: usize = 2 << 20;
/// Any user may lock this much for each CPU.
const USUAL_RING_BYTES: usize = 512 << 10;
pub const OWN_RING_BYTES: RangeInclusive<usize> = 64 << 10..=2 << 20;
/// It holds a few samples with short copies, or one record with the longest path.
const SMALLEST_RING_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct RingSize {
    /// A power of two.
    pub bytes: usize,
    /// How much of the stack each sample copies into it.
    pub stack_bytes: u32,
}

/// The sizes for the program's own CPUs and for the others, in the order in which they are to be tried.
pub fn choices(own_cpus: usize, other_cpus: usize, has_samples: bool) -> impl Iterator<Item = [RingSize; 2]> {
    let largest = (ALL_OWN_RINGS_BYTES / own_cpus.max(1)).next_power_of_two();
    let largest = largest.clamp(USUAL_RING_BYTES, *OWN_RING_BYTES.end());
    let first = if has_samples { largest } else { *OWN_RING_BYTES.start() };
    let halves = std::iter::successors(Some(first), |bytes| Some(bytes / 2));
    halves.take_while(|bytes| OWN_RING_BYTES.contains(bytes)).map(move |bytes| {
        let stack_bytes = (bytes / FEWEST_COPIES).clamp(OWN_RING_BYTES.start() / 8, STACK_BYTES);
        let share = (ALL_OTHER_RINGS_BYTES / (first / bytes) / other_cpus.max(1)).max(SMALLEST_RING_BYTES);
        let other_bytes = (8 * stack_bytes).next_power_of_two().min(1 << share.ilog2());
        let other = RingSize { bytes: other_bytes, stack_bytes: stack_bytes.min(other_bytes / 8) as u32 };
        [RingSize { bytes, stack_bytes: stack_bytes as u32 }, other]
    })
}

#[test]
fn a_rank_on_a_node_of_any_size_fits_the_usual_limit_on_locked_memory() {
    for cpus in [2, 16, 96, 128, 256, 384, 512] {
        let locked = |[own, other]: [RingSize; 2]| 2 * (own.bytes + 4096) + (cpus - 2) * (other.bytes + 4096);
        let fitting = choices(2, cpus - 2, true).find(|&sizes| locked(sizes) <= 8 << 20).unwrap();
        assert!(fitting[0].bytes >= USUAL_RING_BYTES, "{cpus}");
        assert!(fitting.iter().all(|size| size.bytes.is_power_of_two() && size.stack_bytes % 8 == 0));
    }
}
