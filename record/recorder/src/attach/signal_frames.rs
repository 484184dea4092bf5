//! Finds where a thread's running signal handlers will return to. That may be any instruction, so like the thread's own
//! place it has to be moved if a patch covers it.

use libc::{REG_CSGSFS, REG_RIP, REG_RSP, ucontext_t};
use omnitrace_sampling::stacks::{fetch, read_stack};
use std::mem::offset_of;

/// A handler that has used more of its stack than this is not found.
const MOST_STACK_BYTES: usize = 1 << 20;
/// The code that the kernel has a handler return to: `mov rax, 15; syscall`.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
const USER_CODE_SEGMENT: u16 = 0x33;

/// From the start of the kernel's frame, which is the handler's return address and then the context.
const fn offset_of_register(index: i32) -> usize {
    8 + offset_of!(ucontext_t, uc_mcontext) + 8 * index as usize
}

/// The addresses at which the frames above `stack_pointer` keep an instruction pointer, each with its value.
pub fn saved_places(tid: u32, stack_pointer: u64) -> Vec<(u64, u64)> {
    let (mut places, mut stack, mut next) = (Vec::new(), Vec::new(), Some(stack_pointer & !7));
    // A handler on a stack of its own leads on to the thread's usual one.
    for _ in 0..2 {
        let Some(start) = next.take() else { break };
        read_stack(tid, start, MOST_STACK_BYTES, &mut stack);
        let word = |at: usize| Some(u64::from_le_bytes(*stack.get(at..)?.first_chunk()?));
        for frame in (0..stack.len()).step_by(8) {
            let [segments, rip, rsp] = [REG_CSGSFS, REG_RIP, REG_RSP].map(|index| frame + offset_of_register(index));
            let mut code = [0; SIGNAL_RETURN.len()];
            if word(segments).is_some_and(|segments| segments as u16 == USER_CODE_SEGMENT)
                && word(frame).is_some_and(|address| fetch(tid, address, &mut code) > 0 && code == SIGNAL_RETURN)
            {
                places.extend(word(rip).map(|value| (start + rip as u64, value)));
                next =
                    next.or(word(rsp).filter(|rsp| rsp.wrapping_sub(start) > stack.len() as u64).map(|rsp| rsp & !7));
            }
        }
    }
    places
}
