//! Huffman codes as deflate wants them (RFC 1951, section 3.2.2).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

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
    let mut heap: BinaryHeap<_> =
        counts.iter().enumerate().map(|(node, &count)| Reverse((floor.max(count.into()), node))).collect();
    let mut parents = vec![0; 2 * N - 1];
    for parent in N..2 * N - 1 {
        let [Reverse(a), Reverse(b)] = [(); 2].map(|()| heap.pop().expect("each round leaves one node fewer"));
        (parents[a.1], parents[b.1]) = (parent, parent);
        heap.push(Reverse((a.0 + b.0, parent)));
    }
    let mut depths = vec![0; 2 * N - 1];
    for node in (0..2 * N - 2).rev() {
        depths[node] = depths[parents[node]] + 1;
    }
    std::array::from_fn(|symbol| depths[symbol])
}
