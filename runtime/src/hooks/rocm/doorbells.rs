//! Reads the packets that HIP has written, as it rings the queue's doorbell for them.
//!
//! HIP's records name a kernel and no more, and its calls do not say what a graph launches. The packet has the grid, all
//! the memory that the kernel gets, and which of the kernels with that name it is.

use super::functions::{QueueHeader, WholePacket};
use super::hsa::forward;
use super::{hip, tell_of};
use crate::binding::Call;
use crate::hooks::pausing;
use crate::x86_64::probe::thread_state;
use omnitrace_apis::rocm::Packet;
use omnitrace_apis::rocm::operation::PACKET;

/// The thread's state has the queue's address, and below it the count of packets.
const COUNT_BITS: u32 = 16;

pub fn reserve(call: &Call) -> usize {
    let [queue, count, ..] = call.arguments();
    if hip::is_traced_hip(call.return_address()) {
        thread_state().hooks.reserved_packets.set(queue << COUNT_BITS | count.min((1 << COUNT_BITS) - 1));
    }
    forward::<2>(call)
}

pub fn ring(call: &Call) -> usize {
    let ([signal, last, ..], reserved) = (call.arguments(), thread_state().hooks.reserved_packets.get());
    // SAFETY: HIP rings for what it has reserved before it lets go of the queue.
    if let Some(queue) = unsafe { ((reserved >> COUNT_BITS) as *const QueueHeader).as_ref() }
        && queue.doorbell == signal as u64
    {
        thread_state().hooks.reserved_packets.set(0);
        let count = if pausing::is_paused() { 0 } else { reserved % (1 << COUNT_BITS) };
        for back in (0..count).rev() {
            // SAFETY: the queue's size is a power of two.
            let packet =
                unsafe { queue.packets.add(last.wrapping_sub(back) & (queue.size as usize - 1)).read_volatile() };
            // A busy GPU may have taken it already, and leaves all of it but its kind.
            if [WholePacket::KERNEL, WholePacket::INVALID].contains(&packet.kind()) && packet.start.kernel != 0 {
                tell_of(PACKET, packet.reserved, &Packet { queue: queue.id as u16, ..packet.start });
            }
        }
    }
    forward::<2>(call)
}
