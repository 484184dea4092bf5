//! What is known about each byte of code. Threads add to it in parallel.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Its address is in data or in a register somewhere, so any indirect jump or call may lead to it.
pub const ADDRESS_TAKEN: u8 = 1;
/// A jump table leads to it.
pub const CASE: u8 = 1 << 1;
/// The unwinder may resume here.
pub const LANDING_PAD: u8 = 1 << 2;
/// A landing pad from which the function may carry on.
pub const CATCH: u8 = 1 << 3;
pub const CALLED: u8 = 1 << 4;
/// Another function jumps to it.
pub const JUMPED_TO: u8 = 1 << 5;
/// An instruction names it, which a number that happens to look like an address does not.
pub const NAMED: u8 = 1 << 6;
/// It is read or written.
pub const DATA: u8 = 1 << 7;

/// Ways in that cannot be pointed elsewhere.
pub const INDIRECT: u8 = ADDRESS_TAKEN | CASE | LANDING_PAD;
pub const ENTERED: u8 = INDIRECT | CALLED | JUMPED_TO;

pub struct Marks {
    start: u64,
    flags: Vec<AtomicU8>,
    /// Apart from the flags, so that setting it takes no locked instruction.
    starts_instruction: Vec<AtomicU8>,
}

impl Marks {
    pub fn new(code: Range<u64>) -> Self {
        let zeroes = || bytemuck::zeroed_vec((code.end - code.start) as usize);
        Self { start: code.start, flags: zeroes(), starts_instruction: zeroes() }
    }

    fn index(&self, address: u64) -> usize {
        address.wrapping_sub(self.start) as usize
    }

    /// Addresses outside the code are ignored.
    pub fn set(&self, address: u64, flags: u8) {
        if let Some(byte) = self.flags.get(self.index(address)).filter(|byte| byte.load(Relaxed) & flags != flags) {
            byte.fetch_or(flags, Relaxed);
        }
    }

    pub fn has(&self, address: u64, any_of: u8) -> bool {
        self.flags.get(self.index(address)).is_some_and(|byte| byte.load(Relaxed) & any_of != 0)
    }

    pub fn set_instruction(&self, address: u64) {
        self.starts_instruction[self.index(address)].store(1, Relaxed);
    }

    pub fn is_instruction(&self, address: u64) -> bool {
        self.starts_instruction.get(self.index(address)).is_some_and(|byte| byte.load(Relaxed) != 0)
    }
}
