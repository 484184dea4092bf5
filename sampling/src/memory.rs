//! A sampled thread's stack: the copy that came with the sample, and beyond it the process's memory as it is now.

use std::cell::RefCell;

const PAGE: u64 = 4096;
const CACHE_LINE: usize = 64;
const INNER_FRAMES_BYTES: u64 = 2048;
/// Stacks are read outwards, so this much is fetched at a time.
const FETCHED_BYTES: usize = 32 << 10;

pub struct StackMemory<'a> {
    pid: u32,
    copied_from: u64,
    copy: &'a [u8],
    /// The latest fetch, and its address.
    live: RefCell<(u64, Vec<u8>)>,
}

fn word_in(bytes: &[u8], start: u64, address: u64) -> Option<u64> {
    bytes.get(address.wrapping_sub(start) as usize..)?.first_chunk().map(|&word| u64::from_le_bytes(word))
}

/// Fills `bytes` as far as the process has memory there.
fn fetch(pid: u32, address: u64, bytes: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, ..local };
    // SAFETY: the kernel writes only to `bytes`.
    unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) }.max(0) as usize
}

impl<'a> StackMemory<'a> {
    pub fn new(pid: u32, copied_from: u64, copy: &'a [u8]) -> Self {
        Self { pid, copied_from, copy, live: RefCell::default() }
    }

    pub fn copied(&self, address: u64) -> Option<u64> {
        word_in(self.copy, self.copied_from, address)
    }

    /// A walk waits for each word before it knows the next, and the copy has left the cache. This fetches the inner
    /// frames and the `likely` addresses side by side.
    pub fn warm_up(&self, likely: impl Iterator<Item = u64>) {
        let inner = (0..INNER_FRAMES_BYTES).step_by(CACHE_LINE).map(|offset| self.copied_from.wrapping_add(offset));
        std::hint::black_box(
            inner.chain(likely).filter_map(|address| self.copied(address)).fold(0, |all, word| all ^ word),
        );
    }

    pub fn live(&self, address: u64) -> Option<u64> {
        let (start, bytes) = &mut *self.live.borrow_mut();
        word_in(bytes, *start, address).or_else(|| {
            *start = address / PAGE * PAGE;
            bytes.resize(FETCHED_BYTES, 0);
            let len = fetch(self.pid, *start, bytes);
            bytes.truncate(len);
            word_in(bytes, *start, address)
        })
    }

    /// The bytes just before `address`, which need not be on the stack.
    pub fn before<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (fetch(self.pid, address.wrapping_sub(N as u64), &mut bytes) == N).then_some(bytes)
    }
}
