//! Reads a thread's stack from its process, where no sample has brought it along.

use crate::x86_64::thread_control_block_in;

/// Most stacks end within this. Each further piece is as long as all before it.
const FIRST_PIECE: usize = 16 << 10;

/// Fills `bytes` as far as the process has memory there. A process whose main thread has ended needs a thread's id.
pub fn fetch(pid: u32, address: u64, bytes: &mut [u8]) -> usize {
    fetch_pieces(pid, &[[address, bytes.len() as u64]], bytes)
}

/// The same for several pieces, each an address and a length.
pub fn fetch_pieces(pid: u32, pieces: &[[u64; 2]], bytes: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: a piece has the layout of an `iovec`, and the kernel writes only to `bytes`.
    unsafe { libc::process_vm_readv(pid as i32, &local, 1, pieces.as_ptr().cast(), pieces.len() as u64, 0) }.max(0)
        as usize
}

/// How much of `copy`, which starts at `address`, is stack, if the stack ends within it. The C library keeps a thread's
/// control block just above its stack, and whatever is mapped after that is none of our business.
pub fn stack_len(address: u64, copy: &[u8]) -> Option<usize> {
    thread_control_block_in(address, copy)
}

/// Reads up to `most` bytes from `address` on into `stack`, and says whether that reached the stack's end.
pub fn read_stack(pid: u32, address: u64, most: usize, stack: &mut Vec<u8>) -> bool {
    stack.clear();
    while stack.len() < most {
        let known = stack.len();
        stack.resize((2 * known).max(FIRST_PIECE).min(most), 0);
        let (next, room) = (address.wrapping_add(known as u64), stack.len() - known);
        let len = fetch(pid, next, &mut stack[known..]);
        if let Some(len) = stack_len(next, &stack[known..][..len]).or((len < room).then_some(len)) {
            stack.truncate(known + len);
            return true;
        }
    }
    false
}

#[test]
fn a_threads_stack_is_read_up_to_its_control_block() {
    let read_own = || {
        let (local, mut stack) = (std::hint::black_box([7u8; 40_000]), Vec::new());
        assert!(read_stack(std::process::id(), local.as_ptr() as u64, 1 << 20, &mut stack));
        assert_eq!(stack[..local.len()], local);
        // SAFETY: it only returns the calling thread's handle, which is the address of that block.
        assert_eq!(local.as_ptr() as usize + stack.len(), unsafe { libc::pthread_self() } as usize);
    };
    std::thread::spawn(read_own).join().unwrap();
}
