//! The copy engines' queues. Unlike kernels, these packets do move data.

use crate::clock::Ticks;
use crate::engine::{Ring, Step};
use crate::memory::{Address, Memory};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const NOTHING: u8 = 0;
const COPY: u8 = 1;
const FENCE: u8 = 5;
const TRAP: u8 = 6;
const POLL: u8 = 8;
const ATOMIC_ADD: u8 = 10;
const FILL: u8 = 11;
const TIMESTAMP: u8 = 13;
const FLUSH_CACHES: u8 = 17;
/// Kinds of copy.
const LINEAR: u8 = 0;
const RECTANGLE: u8 = 4;

pub fn step(ring: &Ring, memory: &Memory) -> Step {
    let position = ring.read_pointer.u64().load(Acquire);
    if position >= ring.write_pointer.u64().load(Acquire) {
        return Step::Stalled;
    }
    let packet = ring.base.plus(position % u64::from(ring.bytes));
    let word = |index: u64| packet.plus(4 * index).u32().load(Acquire);
    let pair = |index| u64::from(word(index)) | u64::from(word(index + 1)) << 32;
    let mut event = None;
    let words = match word(0).to_le_bytes() {
        [NOTHING, ..] => 1 + (word(0) >> 16 & 0x3fff),
        [COPY, LINEAR, ..] => {
            memory.resolve(pair(5)).copy_from(memory.resolve(pair(3)), (word(1) & 0x3fff_ffff) as usize + 1);
            7
        }
        // Like a kernel, this one only takes its turn.
        [COPY, RECTANGLE, ..] => 13,
        [FENCE, ..] => {
            Address(pair(1)).u32().store(word(3), Release);
            4
        }
        [TRAP, ..] => {
            event = Some(word(1) & 0xfff_ffff);
            2
        }
        [POLL, ..] => {
            let is_in_memory = word(0) >> 31 == 1;
            if is_in_memory && Address(pair(1)).u32().load(Acquire) & word(4) != word(3) {
                return Step::Stalled;
            }
            6
        }
        [ATOMIC_ADD, ..] => {
            Address(pair(1)).u64().fetch_add(pair(3), AcqRel);
            8
        }
        [FILL, ..] => {
            let (start, last) = (memory.resolve(pair(1)), u64::from(word(4) & 0x3f_ffff));
            (0..=last).step_by(4).for_each(|offset| start.plus(offset).u32().store(word(3), Release));
            5
        }
        [TIMESTAMP, ..] => {
            Address(pair(1)).u64().store(Ticks::now().0, Release);
            3
        }
        [FLUSH_CACHES, ..] => 5,
        _ => {
            eprintln!("simulated-gpu: the copy packet {:#x} is not simulated", word(0));
            std::process::abort()
        }
    };
    ring.read_pointer.u64().store(position + 4 * u64::from(words), Release);
    Step::Done(event)
}
