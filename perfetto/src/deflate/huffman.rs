//! Huffman codes as deflate wants them (RFC 1951, section 3.2.2).

use std::collections::VecDeque;

pub const LONGEST: u32 = 15;

#[derive(Clone, Copy, Default)]
pub struct Code {
    /// Reversed, as deflate sends a code's top bit first.
    pub bits: u16,
    pub len: u8,
}

/// A code for every symbol, counted or not, so that the table also serves data that has not been seen yet.
pub fn codes<const N: usize>(counts: &[u32; N]) -> [Code; N] {
    let fitting =
        (0..).map(|shift| lengths(counts, shift)).find(|lengths| lengths.iter().all(|&len| u32::from(len) <= LONGEST));
    let mut codes = fitting.expect("equal weights give short codes").map(|len| Code { bits: 0, len });
    let mut next = 0u32;
    for len in 1..=LONGEST {
        for code in codes.iter_mut().filter(|code| u32::from(code.len) == len) {
            code.bits = (next.reverse_bits() >> (32 - len)) as u16;
            next += 1;
        }
        next <<= 1;
    }
    codes
}

/// Flattening the counts more shortens the longest code.
fn lengths<const N: usize>(counts: &[u32; N], flattening: u32) -> [u8; N] {
    let floor = (counts.iter().map(|&count| u64::from(count)).sum::<u64>() >> 13).max(1) << flattening;
    let mut leaves: Vec<_> = counts.iter().enumerate().map(|(node, &count)| (floor.max(count.into()), node)).collect();
    leaves.sort_unstable();
    // Inner nodes are made in the order of their weights, so the lightest node is at the front of one of two queues.
    let (mut queues, mut parents) = ([leaves.into(), VecDeque::with_capacity(N)], vec![0; 2 * N - 1]);
    for parent in N..2 * N - 1 {
        let [a, b] = [(); 2].map(|()| {
            let lighter = queues.iter_mut().filter(|queue| !queue.is_empty()).min_by_key(|queue| queue[0]);
            lighter.and_then(VecDeque::pop_front).expect("each round leaves one node fewer")
        });
        (parents[a.1], parents[b.1]) = (parent, parent);
        queues[1].push_back((a.0 + b.0, parent));
    }
    let mut depths = vec![0; 2 * N - 1];
    for node in (0..2 * N - 2).rev() {
        depths[node] = depths[parents[node]] + 1;
    }
    std::array::from_fn(|symbol| depths[symbol])
}
