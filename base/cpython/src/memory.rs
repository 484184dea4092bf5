//! Reads a process's memory through the kernel, a page at a time, so that a wild pointer is only a failure.

use crate::layout::CODE_BYTES;
use bytemuck::{Pod, Zeroable};

const PAGE: usize = 4096;
const PAGES: usize = 4;
/// So many code objects are read by one system call.
pub const CODES_AT_ONCE: usize = 32;

pub trait Memory {
    /// Copies the `pieces`, each an address and a length, to `bytes`, one after the other. Returns how many bytes came
    /// before the first that could not be read.
    fn read(&self, pieces: &[[u64; 2]], bytes: &mut [u8]) -> usize;
}

/// A frame whose code has yet to be read, or with no code the end of the frames of one native call.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Step {
    pub code: u64,
    /// The frame's instruction, or else an address in the native call's part of the stack.
    pub place: u64,
}

/// What a walk needs besides a little stack. Any bytes will do for a start.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scratch {
    pages: [[u8; PAGE]; PAGES],
    pub(crate) batch: Batch,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Batch {
    pub steps: [Step; 2 * CODES_AT_ONCE],
    pub pieces: [[u64; 2]; CODES_AT_ONCE],
    pub codes: [[u8; CODE_BYTES]; CODES_AT_ONCE],
}

/// It keeps the latest pages, so it sees memory as it was at about the time that it was made.
pub struct Reader<'a, M> {
    pub(crate) memory: &'a M,
    pages: &'a mut [[u8; PAGE]; PAGES],
    /// Each page's address with its index, the latest first.
    order: [(u64, usize); PAGES],
    pub(crate) batch: Option<&'a mut Batch>,
}

impl<'a, M: Memory> Reader<'a, M> {
    pub fn new(memory: &'a M, Scratch { pages, batch }: &'a mut Scratch) -> Self {
        Self { memory, pages, order: core::array::from_fn(|index| (u64::MAX, index)), batch: Some(batch) }
    }

    /// The rest of the page that has `address`.
    fn from(&mut self, address: u64) -> Option<&[u8]> {
        let (start, offset) = (address & !(PAGE as u64 - 1), address as usize % PAGE);
        let place = self.order.iter().position(|&(known, _)| known == start).unwrap_or(PAGES - 1);
        self.order[..=place].rotate_right(1);
        let (known, index) = &mut self.order[0];
        if *known != start {
            *known = u64::MAX;
            (self.memory.read(&[[start, PAGE as u64]], &mut self.pages[*index]) == PAGE).then(|| *known = start)?;
        }
        Some(&self.pages[*index][offset..])
    }

    /// The field at `offset` in the structure at `address`. It must not straddle pages, and an aligned one does not.
    pub(crate) fn field<T: Pod>(&mut self, address: u64, offset: u64) -> Option<T> {
        Some(bytemuck::pod_read_unaligned(self.from(address.wrapping_add(offset))?.get(..size_of::<T>())?))
    }

    /// `None` for a null pointer too.
    pub(crate) fn pointer(&mut self, address: u64, offset: u64) -> Option<u64> {
        self.field(address, offset).filter(|&pointer| pointer != 0)
    }
}
